"""Tells on which side of a split each record is."""

import itertools

from tests.support.records import listed


def sides_of(ref, fractions=(0.6, 0.25, 0.15), seed=1, **options):
    """The side of each record. Copies of one must agree."""
    sides = [listed(side) for side in ref.split(fractions, seed, **options)]
    assert sorted(itertools.chain(*sides)) == sorted(listed(ref))
    found = {record: number for number, side in enumerate(sides) for record in side}
    assert all(found[record] == number for number, side in enumerate(sides) for record in side)
    return found


def assert_none_moved(before, after, least_shared=1):
    shared = before.keys() & after.keys()
    assert len(shared) >= least_shared and [r for r in shared if before[r] != after[r]] == []
