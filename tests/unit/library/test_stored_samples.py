"""Datasets that a release stored must open in every later one. Never write these samples again."""

from pathlib import Path

import numpy as np

import datalayer
from tests.support.records import assert_same, read

SAMPLES = Path(__file__).parent / "samples"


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
