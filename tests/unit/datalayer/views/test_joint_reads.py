"""A mix reads all its datasets at once, and works its order out in blocks. Neither changes a record."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import datalayer
from datalayer.reading.mapped_selection import MappedSelection
from datalayer.reading.refs import source_of
from tests.support.records import Integers

APART = 10**6


def record(number):
    return {"id": number, "row": np.full(7, number, np.int32), "text": "x" * (number % 5) + str(number)}


@pytest.fixture
def refs(storage, tmp_path):
    """Of one shard and of many, compressed, in another storage, and grown between its parts."""

    def records(source, low, high):
        return map(record, range(source * APART + low, source * APART + high))

    for parts in ([0, 80], [0, 40, 80]):
        grown = storage.cacheable("grown", 1, parts=parts)(lambda low: records(3, low, low + 40))()
    return [
        storage.submit(records(0, 0, 90), "one", 1),
        storage.submit(records(1, 0, 300), "many", 1, shard_size=2000, compression="zstd"),
        datalayer.open_storage(tmp_path / "other").submit(records(2, 0, 50), "one", 1),
        grown,
    ]


VIEWS = {
    "mix": datalayer.mix,
    "concat": lambda refs: datalayer.concat([*refs, refs[1]]),
    "equal splits": lambda refs: datalayer.mix([ref.split([0.7, 0.3])[0] for ref in refs]),
    "other sides": lambda refs: datalayer.mix([ref.split([0.7, 0.3])[n % 2] for n, ref in enumerate(refs)]),
    "nested": lambda refs: datalayer.mix(
        [datalayer.mix(refs[:2]), datalayer.concat(refs[1:]).subset(slice(None, None, -3)), refs[2]]
    ),
}


def expected_id(source, index):
    """By way of each source in turn."""
    if hasattr(source, "by_source"):
        ((inner, _, within),) = source.by_source(np.array([index]))
        return expected_id(inner, within[0])
    if hasattr(source, "in_source"):
        return expected_id(source.source, source.in_source(np.array([index]))[0])
    return source.select(np.array([index])).records(slice(0, 1))[0]["id"]


@pytest.mark.parametrize("view", VIEWS)
def test_one_gather_gives_what_each_source_would(refs, view):
    ref = VIEWS[view](refs)
    source = source_of(ref)
    indices = np.random.default_rng(0).integers(0, source.index_limit, 120)
    expected = [record(int(expected_id(source, index))) for index in indices]
    for each in (source, source_of(pickle.loads(pickle.dumps(ref)))):
        selection = each.select(indices)
        assert isinstance(selection, MappedSelection)
        np.testing.assert_equal(selection.records(slice(0, len(indices))), expected)


def test_views_of_the_same_datasets_map_each_shard_once(refs, tmp_path):
    """Linux allows a process only so many mappings."""
    views = [datalayer.mix([ref.split([0.5, 0.3, 0.2])[side] for ref in refs]) for side in range(3)]
    for view in views:
        assert len(view[:]["id"]) == len(view)
    (path,) = (tmp_path / "other").rglob("*.mdb")
    assert Path("/proc/self/maps").read_text().count(str(path)) == 1


def test_a_shard_that_is_damaged_later_is_named_with_its_own_dataset(refs, tmp_path):
    stream = datalayer.mix(refs).stream(shuffle=True)
    list(stream.batches(64))
    (path,) = (tmp_path / "other").rglob("*.mdb")
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.seek(9000)
        file.write(b"damage")
    with pytest.raises(datalayer.DamagedDataError, match=str(path)):
        list(stream.batches(64))


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_runs_and_blocks_give_the_order_of_single_positions(seed, shuffle):
    random = np.random.default_rng(seed)
    lengths = random.integers(1, 10 ** (2 + seed), random.integers(2, 12))
    sources = [Integers(10**12).subset(range(n * APART, n * APART + size)) for n, size in enumerate(lengths)]
    ref = datalayer.mix(sources, random.integers(1, 9, len(sources)).tolist())
    source, order = source_of(ref), ref.stream(shuffle, seed=seed).order

    def at(positions):
        return source.select(order.indices(positions)).batch(slice(0, len(positions)))

    for step in (1, 2, 3, 8):
        positions = len(ref) - 50 + step * np.arange(3000)
        apart = np.empty_like(positions)
        for first in range(5):  # Too far apart for a run.
            apart[first::5] = at(positions[first::5])
        assert (at(positions) == apart).all()
        assert (np.concatenate(list(map(at, np.array_split(positions, 40)))) == apart).all()
