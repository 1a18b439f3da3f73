"""Packs of a dataset that is five times as large as the local cache."""

import numpy as np
import pytest

import datalayer

SHARD = r"[.]mdb$"


@pytest.mark.parametrize("shuffle", ["stored", "windowed"])
def test_a_cut_pack_downloads_only_what_it_reads(s3_bucket, storage, tmp_path, shuffle):
    lengths = np.random.default_rng(0).integers(0, 900, 2400)
    records = [{"tokens": np.full(length, n, "int32")} for n, length in enumerate(lengths)]
    writer = datalayer.open_storage(s3_bucket.url, cache_dir=tmp_path / "writer", **s3_bucket.options)
    shards = writer.submit(records, "d", 1, shard_size=100_000).manifest.shards
    limit = 8 * max(shard.size_bytes for shard in shards)
    reader = datalayer.open_storage(
        s3_bucket.url, cache_dir=tmp_path / "reader", cache_limit=limit, **s3_bucket.options
    )
    packed = reader.fetch("d", 1).pack("tokens", 256)
    assert s3_bucket.proxy.count("read", SHARD) == 0 and len(shards) >= 40

    order = datalayer.WindowedShuffle(limit // 2) if shuffle == "windowed" else False
    found = np.concatenate([batch["tokens"] for batch in packed.stream(order).batches(16)])
    # In a window, the last row of each shard fetches the next shard too.
    assert s3_bucket.proxy.count("read", SHARD) <= (3 if order else 1.1) * len(shards)
    local = storage.submit(records, "d", 1, shard_size=100_000).pack("tokens", 256)
    assert np.array_equal(found, next(local.stream(order).batches(len(local)))["tokens"])
