"""One wrong bit in what is stored gives an error or the right records, and nothing else."""

import collections
import contextlib
import json
import os
import random

import pytest

import datalayer
from datalayer.errors import DamagedDataError, UnsupportedFormatError
from tests.support.varied import plain, varied_records

FLIPS = 1000
# A shard's other bytes are LMDB's own pages, and padding.
REGIONS = ("blocks", "small blocks", "checksums", "header", "anywhere", "manifest")


def regions_of(root, ref):
    """For each kind of place, its files and their ranges."""
    folder, regions = root / ref.manifest.name, collections.defaultdict(list)
    for path in sorted(folder.rglob("manifests/*.json")):
        regions["manifest"].append((path, 0, path.stat().st_size))
    for shard in ref.manifest.shards:
        [path], (start, size_bytes, _) = folder.rglob(f"{shard.digest}.mdb"), shard.header
        header = json.loads(path.read_bytes()[start : start + size_bytes])
        regions["header"].append((path, start, size_bytes))
        regions["anywhere"].append((path, 0, shard.size_bytes))
        for key, size in header["blocks"].items():
            regions["blocks" if size > 4096 else "small blocks"].append((path, header["starts"][key], size))
        checks = header["checksums"]
        chunks = -(-(checks["high"] - checks["low"]) // checks["chunk_bytes"])
        regions["checksums"].append((path, checks["start"], 4 * chunks))
    return regions


@contextlib.contextmanager
def flipped(path, offset, bit):
    path.chmod(0o644)
    with path.open("r+b") as file:
        [byte] = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte ^ 1 << bit]), offset)
        yield
        os.pwrite(file.fileno(), bytes([byte]), offset)


@pytest.mark.parametrize("way", ["mapped", "by ranges"])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_no_flipped_bit_gives_a_wrong_record(storage, root, tmp_path, compression, way):
    ref = storage.submit(varied_records(12, 4000), "d", 1, shard_size=40_000, compression=compression)
    regions, draws = regions_of(root, ref), random.Random(f"{compression} {way}")
    order = draws.sample(range(len(ref)), len(ref))
    expected, refused = plain(ref.__getitems__(order)), collections.Counter()
    assert len(ref.manifest.shards) > 1
    del ref
    # No shard fits this cache.
    options = {"cache_dir": tmp_path / "cache", "cache_limit": 1000} if way == "by ranges" else {}

    def read():
        return plain(datalayer.open_storage(root, **options).fetch("d", 1).__getitems__(order))

    kinds = [REGIONS[number % len(REGIONS)] for number in range(FLIPS // 4)]
    for kind in kinds:
        path, start, size_bytes = draws.choice(regions[kind])
        offset, bit = start + draws.randrange(size_bytes), draws.randrange(8)
        with flipped(path, offset, bit):
            try:
                is_right = read() == expected
            except (DamagedDataError, UnsupportedFormatError):
                refused[kind] += 1
            else:
                assert is_right, f"bit {bit} of byte {offset} in {path.name}, in {kind}"
    assert refused["header"] == kinds.count("header")
    # Ranges skip chunks that hold only padding, and a manifest has bytes that mean nothing.
    assert all(refused[kind] > 0.8 * kinds.count(kind) for kind in REGIONS if kind != "anywhere")
    # Only a mapped shard is checked as a whole.
    assert (refused["anywhere"] == kinds.count("anywhere")) == (way == "mapped")
    assert read() == expected
