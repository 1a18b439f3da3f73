"""A stream gives the same batches however its bytes come: in place, or through any cache, despite faults."""

import contextlib
import itertools
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import datalayer
from tests.support.buckets import Bucket
from tests.support.varied import plain, varied_records

RECORDS = list(varied_records(720, 8000))
SHARD, SHARD_BYTES = r"[.]mdb$", 1_400_000
CACHES = {"large": "1GB", "one shard": 2_000_000, "no shard": 100_000}
FAULTS = (503, 500, "reset", "lost", "cut", "garbled")
NUMBERS = ["n", "image", "score"]


@dataclass
class Places:
    folder: Path
    bucket: Bucket

    def assert_same(self, read, seed, tiny="no shard"):
        """`read` gets the plain dataset and the compressed one."""

        def found(storage):
            return plain(list(read(storage.fetch("plain", 1), storage.fetch("zstd", 1))))

        def cached(location, limit, **options):
            cache = tempfile.mkdtemp(dir=self.folder.parent)
            return datalayer.open_storage(location, cache_dir=cache, cache_limit=limit, **options)

        expected = found(datalayer.open_storage(self.folder))
        assert expected
        draws, proxy = random.Random(seed), self.bucket.proxy
        for name in ("large", tiny):
            proxy.heal()
            for fault in draws.sample(FAULTS, 2):
                proxy.fail(fault, "read", SHARD, skip=draws.randrange(6))
            # Not `assert a == b`, whose report would compare megabytes.
            if found(cached(self.bucket.url, CACHES[name], **self.bucket.options)) != expected:
                pytest.fail(f"The batches differ through the cache {name!r}.")
        if found(cached(self.folder, CACHES["no shard"])) != expected:
            pytest.fail("The batches differ by ranges of a folder.")


@contextlib.contextmanager
def stored(server, root):
    with contextlib.closing(Bucket(server)) as bucket:
        remote = datalayer.open_storage(bucket.url, cache_dir=root / "writer", **bucket.options)
        for storage in (datalayer.open_storage(root / "storage"), remote):
            storage.submit(RECORDS, "plain", 1, shard_size=SHARD_BYTES)
            storage.submit(RECORDS, "zstd", 1, shard_size=SHARD_BYTES, compression="zstd")
        yield Places(root / "storage", bucket)


@pytest.fixture(scope="module")
def places(s3_server, tmp_path_factory):
    with stored(s3_server, tmp_path_factory.mktemp("same")) as both:
        yield both


def with_noise(record, rng):
    return {"n": record["n"], "sum": record["image"].sum() + rng.normal(), "size": len(record["blob"])}


def resumed(ref):
    first, second = (
        ref.stream(True, 3, start=len(ref) - 100, epochs=2, with_position=True) for _ in range(2)
    )
    batches = first.batches(50, pad=0)
    yield from (next(batches) for _ in range(3))
    second.load_state_dict(first.state_dict())
    yield from itertools.islice(second.batches(64, pad=0), 2)


STREAMS = {
    "stored order": lambda ref, packed: datalayer.concat([ref, packed]).stream(),
    "ranks": lambda ref, packed: (
        record for rank, each in enumerate([ref, packed, ref]) for record in each.stream(True, 1, rank, 3)
    ),
    "resumed": lambda ref, packed: resumed(packed.select(["tokens", "late"]).fill_nulls(0)),
    "windowed": lambda ref, packed: ref.stream(datalayer.WindowedShuffle(3 * SHARD_BYTES), 2, 1, 2),
    "views": lambda ref, packed: (
        datalayer.mix(
            [
                ref.split([0.3, 0.7], seed=4)[0],
                packed.filter(lambda batch: batch["n"] % 5 == 0, fields=["n"]).subset(slice(3, None, 2)),
            ],
            weights=[2, 1],
        )
        .select(["late", "text", "image"])
        .fill_nulls({"late": -1, "text": "none"})
        .stream(True, 5)
        .batches(32)
    ),
    "packs": lambda ref, packed: (
        batch
        for rows in (ref.pack("tokens", 128, eos=0), packed.pack("tokens", 64, whole=True))
        for batch in rows.stream(True, 6, 1, 2).batches(16)
    ),
    "length groups": lambda ref, packed: (
        packed.select(["tokens", "blob"])
        .stream(True, 7, 0, 2, group_by_length="tokens", group_size=128)
        .batches(16, pad=0)
    ),
    "maps": lambda ref, packed: ref.stream(True, 8, 1, 4).random_map(with_noise, threads=2).batches(16),
    "takes": lambda ref, packed: [
        ref[7],
        packed[-1],
        ref.select(NUMBERS).take([700, 3, 3, 400]),
        packed[300],
    ],
}


def test_the_datasets_hold_their_source_in_several_schemas(places):
    storage = datalayer.open_storage(places.folder)
    ref, packed = storage.fetch("plain", 1), storage.fetch("zstd", 1)
    assert len(ref.manifest.shards) >= 5 and packed.manifest.size_bytes < ref.manifest.size_bytes / 2
    for each in (ref, packed):
        for record, source in zip(each, RECORDS, strict=True):
            assert all(np.array_equal(record[key], source.get(key)) for key in RECORDS[-1])


@pytest.mark.parametrize("name", STREAMS)
def test_numpy_batches_are_the_same(places, name):
    before = len(places.bucket.proxy.requests)
    places.assert_same(STREAMS[name], name, ["one shard", "no shard"][list(STREAMS).index(name) % 2])
    requests = places.bucket.proxy.requests[before:]
    assert any(request.status == 206 for request in requests)


@pytest.mark.both_envs
def test_tf_data_batches_are_the_same(places):
    def read(ref, packed):
        return datalayer.concat([ref, packed]).select(NUMBERS).stream(True, 9, 1, 2).to_tf_dataset().batch(32)

    places.assert_same(read, "tf.data")


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
def test_the_batches_of_a_pytorch_loader_with_workers_are_the_same(places):
    def read(ref, packed):
        rows = datalayer.concat([ref, packed]).select(NUMBERS)
        assert rows[0]["n"] == 0  # So the workers are forked from a process that has fetched ranges.
        return rows.stream(True, 10, 0, 2).to_torch_loader(32, num_workers=2)

    places.assert_same(read, "torch")


def test_batches_from_gcs_are_the_same(gcs_server, tmp_path):
    with stored(gcs_server, tmp_path) as places:
        places.assert_same(STREAMS["views"], "gcs")
