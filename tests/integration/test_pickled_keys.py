"""A pickle holds none of the keys that a storage was given, and workers still get them."""

import copy
import io
import multiprocessing
import os
import pickle
import time
from pathlib import Path

import cloudpickle
import pytest

import datalayer
from tests.support.records import output_of, read, start_python
from tests.support.servers import ACCESS_KEY, SECRET_KEY


@pytest.fixture
def storage(s3_bucket, tmp_path):
    return datalayer.open_storage(s3_bucket.url, **s3_bucket.options, cache_dir=tmp_path / "cache")


@pytest.fixture
def ref(s3_bucket, storage, tmp_path):
    """Built through another cache, so that reading it needs the keys."""
    builder = datalayer.open_storage(s3_bucket.url, **s3_bucket.options, cache_dir=tmp_path / "builder")
    builder.submit(range(10), "numbers", 1)
    return storage.fetch("numbers", 1)


def holds_a_key(data):
    return ACCESS_KEY.encode() in data or SECRET_KEY.encode() in data


def test_nothing_that_leads_to_the_storage_pickles_its_keys(storage, ref):
    stream = ref.stream(shuffle=True)
    assert sorted(read(stream)) == list(range(10))
    views = [ref.split([0.5, 0.5])[0], datalayer.concat([ref, ref]), datalayer.mix([ref, ref], [1, 1])]
    for value in [storage, ref, stream, *views]:
        for protocol in range(2, pickle.HIGHEST_PROTOCOL + 1):
            assert not holds_a_key(pickle.dumps(value, protocol))
    assert not holds_a_key(cloudpickle.dumps(lambda: (storage, ref, stream, views)))


def test_torch_saves_no_keys_and_its_spawned_workers_get_them(ref):
    import torch

    dataset, saved = ref.stream().to_torch(), io.BytesIO()
    torch.save({"ref": ref, "dataset": dataset}, saved)
    assert not holds_a_key(saved.getvalue())
    loader = torch.utils.data.DataLoader(dataset, None, num_workers=1, multiprocessing_context="spawn")
    assert read(loader) == list(range(10))


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_in_the_same_process_has_the_keys(storage, ref, copied):
    assert read(copied(ref).stream()) == list(range(10))
    assert read(copied(storage).submit(range(3), "more", 1).stream()) == [0, 1, 2]


def test_a_spawned_pool_gets_the_keys_with_its_task(ref):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(read, [ref.stream()]) == list(range(10))


def test_the_workers_of_a_build_get_the_keys(storage, tmp_path):
    folder = str(tmp_path)

    @storage.cacheable("builders", 1, parts=[0, 1], workers=2)
    def make(part):
        Path(folder, f"begun-{part}").touch()
        deadline = time.monotonic() + 60
        while not Path(folder, f"begun-{1 - part}").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        return [os.getpid()]

    assert len(set(read(make().stream()))) == 2


@pytest.mark.parametrize("remedy", ["open_storage", "environment"])
def test_a_copy_elsewhere_says_what_to_do_and_then_works(s3_bucket, ref, tmp_path, remedy):
    (tmp_path / "ref.pickle").write_bytes(pickle.dumps(ref))
    script = """
        import os, pickle, sys
        import datalayer
        path, remedy, url, endpoint_url, access_key, secret_key = sys.argv[1:]
        ref = pickle.load(open(path, "rb"))
        try:
            ref[7]
        except datalayer.errors.StorageError as error:
            print(error)
        if remedy == "environment":
            os.environ.update(AWS_ACCESS_KEY_ID=access_key, AWS_SECRET_ACCESS_KEY=secret_key)
        else:
            keys = {"access_key": access_key, "secret_key": secret_key}
            datalayer.open_storage(url, endpoint_url=endpoint_url, **keys)
        print(ref[7])
    """
    arguments = [tmp_path / "ref.pickle", remedy, s3_bucket.url, s3_bucket.proxy.url, ACCESS_KEY, SECRET_KEY]
    error, record = output_of(start_python(script, *arguments)).splitlines()
    assert "a pickle holds no keys. Call open_storage" in error
    assert record == "7"
