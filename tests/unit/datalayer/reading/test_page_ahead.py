import queue

import numpy as np
import pytest

from datalayer.reading.page_ahead import PageAhead


@pytest.mark.parametrize(("shuffle", "expected"), [(True, range(20)), (False, range(5, 12))])
def test_the_shards_that_a_stream_needs_next_are_asked_for_and_may_be_missing(
    storage, tmp_path, shuffle, expected
):
    ref = storage.submit(np.arange(200), "d", 1, shard_size=80)
    stream, asked = ref.stream(shuffle=shuffle), queue.Queue()

    def path_of(shard):
        asked.put(ref.manifest.shards.index(shard))
        return tmp_path / "missing"

    ahead = PageAhead(ref.manifest, ref._layout, path_of)
    ahead.advance(stream.order, stream.next_span(), 55, 10)
    assert sorted(asked.get(timeout=30) for _ in expected) == list(expected)
