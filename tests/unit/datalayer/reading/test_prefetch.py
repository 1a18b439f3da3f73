import queue

import numpy as np
import pytest

from datalayer.api.ref import StoredRef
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
