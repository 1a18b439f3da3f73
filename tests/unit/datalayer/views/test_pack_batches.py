"""Packed rows as streams give them: many batches from one read, of one pack or of several."""

import numpy as np
import pytest

import datalayer
from datalayer.records.selection.segments import Segments, positions, segment_ids
from tests.support.packing import Documents, documents, expected_rows
from tests.support.records import assert_same


@pytest.mark.parametrize("length", [1, 7, 100, 2048])
def test_ids_and_positions_equal_those_of_plain_python(length):
    rng = np.random.default_rng(length)
    for _ in range(20):
        rows, ids, counted = [], [], []
        for _ in range(rng.integers(1, 6)):
            total = length if rng.random() < 0.5 else rng.integers(1, length + 1)
            cuts = rng.integers(1, total + 1, rng.choice([0, 2, 9, 70]))
            rows.append(sizes := np.diff(np.unique([0, *cuts, total])).tolist())
            ids += [n for n, size in enumerate(sizes, 1) for _ in range(size)] + [0] * (length - total)
            counted += [n for size in sizes for n in range(size)] + [0] * (length - total)
        bounds, padding = np.cumsum([0, *map(len, rows)]), np.array([length - sum(row) for row in rows])
        segments = Segments(np.concatenate(rows), bounds, padding)
        for make, expected in ((segment_ids(segments), ids), (positions(segments, length), counted)):
            assert make(0, len(rows)).tolist() == expected
            assert make(len(rows) - 1, len(rows)).tolist() == expected[-length:]


def assert_streams(ref, expected, size):
    """Rows are told apart by all their tokens."""
    rows = {tuple(row[0]): row for row in zip(*expected.values(), strict=True)}
    seen = set()
    for batch in ref.stream(shuffle=True).batches(size):
        for row in zip(*(batch[key].tolist() for key in expected), strict=True):
            assert row == rows[tuple(row[0])]
            seen.add(tuple(row[0]))
    assert seen == set(rows)


OPTIONS = [{}, {"eos": {"tokens": 2}}, {"whole": True, "pad": -1}, {"whole": True, "eos": {"tokens": 2}}]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_large_reads_equal_plain_python(storage, options):
    records = documents(np.random.default_rng(0).integers(0, 300, 700).tolist())
    ref = storage.submit(records, "d", 1, shard_size=2**17)
    expected = expected_rows(records, ["tokens"], 300, **options)
    assert_streams(ref.pack("tokens", 300, **options), expected, 8)


def test_very_long_rows(storage):
    records = documents([30_000, 5, 41_000, 9_000])
    packed = storage.submit(records, "d", 1).pack("tokens", 20_000)
    assert_streams(packed, expected_rows(records, ["tokens"], 20_000), 2)


@pytest.mark.parametrize("join", [datalayer.mix, datalayer.concat])
def test_joined_packs_equal_plain_python(storage, join):
    records = documents(np.random.default_rng(1).integers(0, 40, 400).tolist())
    packs, expected = [], {"tokens": [], "segment_ids": [], "positions": []}
    for number, options in enumerate(OPTIONS):
        own = records[number::4]
        packed = storage.submit(own, "d", number, shard_size=3000).pack("tokens", 40, **options)
        packs.append(packed.subset(slice(number, None)) if number else packed)
        for key, rows in expected_rows(own, ["tokens"], 40, **options).items():
            expected[key] += rows[number:]
    joined = join(packs)
    assert_streams(joined, expected, 7)
    mapped = joined.stream(shuffle=True).map(lambda row: row).batches(7)  # It takes a read's rows in parts.
    for found, batch in zip(mapped, joined.stream(shuffle=True).batches(7), strict=True):
        assert_same(found, batch)


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_pack_of_a_pack_is_refused(storage, is_stored):
    rows = Documents(documents([3, 4])).pack("tokens", 5)
    rows = storage.submit(rows, "rows", 1) if is_stored else rows
    for source in (rows, rows.select("tokens"), datalayer.concat([rows, rows.subset([0])])):
        with pytest.raises(datalayer.DataLayerError, match="packed already"):
            source.pack("tokens", 10)


def test_records_with_ids_and_positions_of_their_own_can_be_packed(storage):
    names = ("tokens", "segment_ids", "positions")
    ref = storage.submit([dict.fromkeys(names, np.arange(n, dtype=np.int32)) for n in (3, 2)], "d", 1)
    assert ref.pack("tokens", 5)[0]["tokens"].tolist() == [0, 1, 2, 0, 1]
