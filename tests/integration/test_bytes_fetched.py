"""A read from a bucket downloads about what it needs, by the bytes that the server sends."""

import contextlib

import numpy as np
import pytest

import datalayer
from tests.support.buckets import Bucket

COUNT, RECORD_BYTES = 512, 110_000


@pytest.fixture(scope="module")
def images():
    return np.random.default_rng(0).integers(0, 256, (COUNT, RECORD_BYTES), np.uint8)


@pytest.fixture(scope="module")
def filled(s3_server, tmp_path_factory, images):
    with contextlib.closing(Bucket(s3_server)) as bucket:
        writer = datalayer.open_storage(bucket.url, cache_dir=tmp_path_factory.mktemp("w"), **bucket.options)
        writer.submit(({"image": row, "n": n} for n, row in enumerate(images)), "d", 1, shard_size="16MiB")
        yield bucket


@pytest.fixture
def fresh(filled, tmp_path):
    """The dataset through an empty cache, and a count of the bytes sent since."""
    bucket = Bucket(filled.server, filled.prefix)

    def fetch(cache_limit):
        storage = datalayer.open_storage(
            bucket.url, cache_dir=tmp_path, cache_limit=cache_limit, **bucket.options
        )
        return storage.fetch("d", 1)

    with contextlib.closing(bucket):
        yield fetch, lambda: sum(request.reply_bytes for request in list(bucket.proxy.requests))


both_caches = pytest.mark.parametrize("cache_limit", ["1GB", "6MB"])


@both_caches
def test_one_record(fresh, images, cache_limit):
    fetch, sent = fresh
    assert np.array_equal(fetch(cache_limit)[7]["image"], images[7])
    assert RECORD_BYTES < sent() < 2 * RECORD_BYTES


@both_caches
def test_the_first_batch_of_one_rank_of_eight(fresh, images, cache_limit):
    fetch, sent = fresh
    batches = fetch(cache_limit).stream(True, rank=0, world_size=8).batches(16)
    batch = next(batches)
    assert sent() < 1.5 * 16 * RECORD_BYTES
    assert np.array_equal(batch["image"], images[batch["n"]])


def test_an_epoch_of_one_rank_of_four_through_a_small_cache(fresh, images):
    fetch, sent = fresh
    batches = list(fetch("6MB").stream(True, rank=2, world_size=4).batches(16))
    assert all(np.array_equal(batch["image"], images[batch["n"]]) for batch in batches)
    assert len(batches) == 8 and sent() < 1.2 * COUNT / 4 * RECORD_BYTES


@both_caches
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_small_field(fresh, shuffle, cache_limit):
    fetch, sent = fresh
    numbers = np.concatenate(list(fetch(cache_limit).select("n").stream(shuffle).batches(64)))
    assert sorted(numbers) == list(range(COUNT)) and sent() < 200_000


@both_caches
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_small_split(fresh, images, shuffle, cache_limit):
    fetch, sent = fresh
    _, held_out = fetch(cache_limit).split([COUNT - 20, 20], seed=1)
    batch = next(held_out.stream(shuffle).batches(20))
    assert np.array_equal(batch["image"], images[batch["n"]])
    assert sent() < 1.5 * 20 * RECORD_BYTES
