import queue

import numpy as np
import pytest

from datalayer.api.ref import StoredRef
from datalayer.reading import whole_shards
from datalayer.shards.in_place import InPlaceShards
from datalayer.stores.shared_fs import SharedFsStore


@pytest.mark.parametrize(
    "through", [lambda ref: ref, lambda ref: ref.subset(slice(None))], ids=["ref", "view"]
)
@pytest.mark.parametrize(("shuffle", "expected"), [(True, range(20)), (False, range(5, 12))])
def test_the_shards_that_a_stream_needs_next_are_asked_for_and_may_be_missing(
    storage, tmp_path, through, shuffle, expected
):
    manifest, asked = storage.submit(np.arange(200), "d", 1, shard_size=80).manifest, queue.Queue()

    class Provider(InPlaceShards):
        def prefetch(self, key, shard):
            asked.put(manifest.shards.index(shard))
            return super().prefetch(key, shard)

    ref = StoredRef(manifest, Provider(SharedFsStore(tmp_path / "missing")))
    stream = through(ref).stream(shuffle=shuffle)
    stream.lookahead.advance(stream.next_span(), 55, 10)
    assert sorted(asked.get(timeout=30) for _ in expected) == list(expected)


def test_a_shard_that_is_in_memory_is_looked_at_once(storage, monkeypatch):
    monkeypatch.setattr(whole_shards, "_TRUST_A_LOOK_S", 3600)
    stored, looks = storage.submit(np.arange(200), "d", 1, shard_size=80), []

    class Provider(InPlaceShards):
        def is_ready(self, key, shard):
            looks.append(stored.manifest.shards.index(shard))
            return True

    ref = StoredRef(stored.manifest, Provider(stored.source.dataset.provider.store))
    assert np.concatenate(list(ref.stream().batches(50))).tolist() == list(range(200))
    assert sorted(looks) == list(range(20))


def test_a_python_that_cannot_ask_the_page_cache_still_reads(storage, monkeypatch):
    monkeypatch.delattr("os.RWF_NOWAIT", raising=False)
    ref = storage.submit(np.arange(200), "d", 1, shard_size=80)
    assert np.concatenate(list(ref.stream().batches(50))).tolist() == list(range(200))
