"""Machines that read a storage through a local cache.

Record i of a dataset is 8,000 bytes filled with its `base` + i, and a shard has 10 records.
"""

import contextlib
import json
import threading

import numpy as np
import pytest

import datalayer
from datalayer.shards.cache import CacheDirectory
from tests.support.records import start_python

SHARD = r"[.]mdb$"
SHARD_BYTES = 102_400

READER = """
    import json, resource, sys, numpy as np, datalayer
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    url, options, shuffle, *names = sys.argv[1:]
    storage = datalayer.open_storage(url, **json.loads(options))
    refs = [storage.fetch(name, 1) for name in names]
    for ref in refs:
        batches = [batch.copy() for batch in ref.stream(shuffle=shuffle == "True").batches(16)]
        records = np.concatenate(batches).reshape(len(ref), -1)
        assert (records == records[:, :1]).all()
        first = records.min()
        print(np.sort(records[:, 0]).tolist() == list(range(first, first + len(ref))), first)
"""


class Machine:
    """A cache folder, and the ways to read a storage through it."""

    def __init__(self, url, options, cache):
        self.url, self.options, self.cache = url, options | {"cache_dir": str(cache)}, cache

    def open(self, limit=None):
        return datalayer.open_storage(self.url, cache_limit=limit, **self.options)

    def start(self, *names, limit=None, shuffle=False):
        return start_python(
            READER, self.url, json.dumps(self.options | {"cache_limit": limit}), shuffle, *names
        )

    def shards(self):
        return sorted(self.cache.glob("shards/*.mdb"))

    @contextlib.contextmanager
    def watched(self):
        """Yields a list of the folder's sizes, downloads in flight included."""
        sizes, done = [0], threading.Event()
        directory = CacheDirectory(self.cache)

        def watch():
            while not done.wait(0.002):
                with directory._locked():
                    sizes.append(sum(file.size_bytes for file in directory.files()))

        thread = threading.Thread(target=watch)
        thread.start()
        try:
            yield sizes
        finally:
            done.set()
            thread.join()


def records(shards, base=0):
    return (np.full(1000, base + number) for number in range(10 * shards))


@pytest.fixture
def machines(tmp_path):
    def make(bucket, name="reader"):
        return Machine(bucket.url, bucket.options, tmp_path / name)

    return make


@pytest.fixture
def build_shards(machines):
    def build_shards(bucket, name, shards, base=0):
        storage = machines(bucket, "builder").open()
        return storage.cacheable(name, 1, shard_size=80_000)(records)(shards, base)

    return build_shards
