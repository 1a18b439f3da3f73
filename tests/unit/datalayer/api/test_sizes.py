"""Input that would take all the memory, or the address space."""

import itertools

import numpy as np
import pytest

import datalayer
from datalayer.base import indices
from datalayer.reading.refs import source_of


def holds_itself():
    found = []
    found += [found, found]
    return found


@pytest.mark.parametrize("method", ["take", "subset", "__getitem__"])
@pytest.mark.parametrize(
    "make",
    [holds_itself, itertools.count, lambda: itertools.repeat(0), lambda: range(-1, 10**13)],
    ids=["holds itself", "count", "repeat", "range"],
)
def test_endless_indices_are_refused(storage, monkeypatch, method, make):
    monkeypatch.setattr(indices, "_MAX_INDICES_FROM_ITERATOR", 1000)
    with pytest.raises(datalayer.DataLayerError, match="indices"):
        getattr(storage.submit(range(5), "d", 1), method)(make())


@pytest.mark.parametrize("make", [holds_itself, itertools.count])
def test_endless_lists_of_other_kinds_are_refused(storage, make):
    ref = storage.submit(range(5), "d", 1)
    for call in (ref.split, datalayer.concat, lambda weights: datalayer.mix([ref, ref], weights)):
        with pytest.raises(datalayer.DataLayerError):
            call(make())


def test_a_part_that_holds_itself_is_refused(storage):
    with pytest.raises(datalayer.DataLayerError, match=r"Part 1 .* holds itself"):
        storage.cacheable("d", 1, parts=[[1], holds_itself()])(lambda part: [1])()


def test_indices_may_come_from_a_long_iterator(storage):
    taken = storage.submit(range(5), "d", 1).take(number % 5 - 5 for number in range(70_000))
    assert taken.tolist() == [0, 1, 2, 3, 4] * 14_000


def test_records_of_an_odd_size_take_about_their_size_in_address_space(storage):
    images = np.random.default_rng(0).integers(0, 256, (12, 299, 299, 3), np.uint8)
    ref = storage.submit(images, "d", 1, shard_size="1MB")
    order = [11, 0, 5, 5, 3]
    assert np.array_equal(ref.take(order), images[order])
    assert source_of(ref).dataset.reader.table.arena._size_bytes < 1.1 * images.nbytes
