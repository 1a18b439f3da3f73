"""Datasets that a release stored must open in every later one. Never write these samples again."""

import shutil
from collections import namedtuple
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import datalayer
from datalayer.cli import main
from tests.support.json_values import same
from tests.support.records import assert_same, read

SAMPLES = Path(__file__).parent / "samples"
Row = namedtuple("Row", "number raw half sparse")


def version_1_records():
    for n in range(12):
        ragged = datalayer.Ragged(np.arange(n, dtype="f4"), (np.array([0, n // 2, n]),))
        yield {"n": n, "image": np.full((20, 15), n, "u1"), "rest": ("é" * n, ragged)}


def test_format_version_1_opens():
    storage = datalayer.open_storage(SAMPLES / "format-1")
    ref = storage.cacheable("sample", "v1")(lambda count, name: None)(12, "text")
    assert_same(tuple(ref), tuple(version_1_records()))
    assert read(record["n"] for record in ref.stream(shuffle=True)) == [10, 4, 11, 7, 0, 2, 8, 5, 6, 1, 9, 3]


def test_the_same_records_still_have_the_same_revision(storage):
    stored = datalayer.open_storage(SAMPLES / "format-1").fetch("sample", "v1")
    assert storage.submit(version_1_records(), "d", 1).revision == stored.revision


def rows(part):
    for n in range(10 * part, 10 * part + 3):
        sparse = datalayer.Sparse(np.array([[n]]), np.array([n / 2]), np.array([50]))
        yield Row(n, b"\0" * n, np.full(n % 3, n, ml_dtypes.bfloat16), sparse)


def from_parts(storage, parts):
    """The sample was built from the parts 1, 2, 3 and then from 3, 1, 4, so it has segments."""
    return storage.cacheable("parts", "v1", parts=parts, on_change="error")(rows)()


def test_a_dataset_of_parts_opens_shows_no_drift_and_lends_its_parts(root):
    storage = datalayer.open_storage(shutil.copytree(SAMPLES / "format-1", root))
    stored = storage.fetch("parts", "v1")
    assert stored.manifest.segments and stored.manifest.fingerprint
    for parts in ([1, 2, 3], [3, 1, 4], [4, 3]):
        ref = from_parts(storage, parts)
        assert_same(tuple(ref), tuple(row for part in parts for row in rows(part)))
        assert set(ref.manifest.shards) <= set(stored.manifest.shards)
    assert len(list(root.glob("parts/v1/train/manifests/*"))) == 3


def test_every_stored_byte_is_as_it_was_written():
    assert main(["verify", str(SAMPLES / "format-1")]) == 0


def version_2_part(part):
    """Each part is wider than the one before it."""
    for n in range(4):
        record = {"n": n + part / 2 if part else n, "text": "ab" * 900 * n, "tokens": [n] * n}
        yield record | ({"chat": [{"role": "user", "content": None}], "age": n or None} if part == 2 else {})


@pytest.mark.parametrize("by_ranges", [False, True])
def test_format_version_2_opens(tmp_path, by_ranges):
    cache = {"cache_dir": tmp_path, "cache_limit": 1000} if by_ranges else {}
    ref = datalayer.open_storage(SAMPLES / "format-2", **cache).fetch("sample", "v1")
    records = [record for part in range(3) for record in version_2_part(part)]
    assert len(ref) == 12 and all(map(same, ref, records))
    assert [record["n"] for record in ref.split([0.5, 0.5], seed=1)[0]] == [1.0, 2.0, 0.5, 3.5, 1.0, 3.0]
    assert ref.pack("tokens", 4)[4]["tokens"].tolist() == [3, 3, 0, 0]
    assert main(["verify", str(SAMPLES / "format-2")]) == 0


def test_the_default_window_of_version_1_shards_keeps_its_order():
    ref = datalayer.open_storage(SAMPLES / "format-1").fetch("sample", "v1")
    for view in (ref, datalayer.mix([ref, ref.subset(slice(6))])):
        default, fixed = (view.stream(datalayer.WindowedShuffle(*window)) for window in ((), ["8GiB"]))
        assert default.state_dict()["order"] == fixed.state_dict()["order"]
