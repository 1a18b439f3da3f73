"""A record keeps its side under views, and while parts come and go."""

import random

import numpy as np
import pytest

import datalayer
from tests.support.records import Integers, listed
from tests.support.splits import assert_none_moved, sides_of


def span(low, high):
    """A dataset of its own, and no subset of a larger one."""

    class Span(Integers):
        def take(self, indices):
            return np.asarray(indices) + low

    return Span(high - low)


@pytest.fixture
def of_parts(storage):
    return lambda parts: storage.cacheable("parts", 1, parts=parts)(lambda part: np.arange(*part))()


def test_records_keep_their_side_while_other_parts_come_change_and_go(of_parts):
    rng, parts, seen, seen_again = random.Random(3), [(0, 70), (1000, 1040), (2000, 2003)], {}, {}
    for step in range(3, 15):
        ref = of_parts(parts)
        sides = sides_of(ref)
        again = sides_of(ref.split([0.7, 0.3])[0])
        for known, now in ((seen, sides), (seen_again, again)):
            assert_none_moved(known, now, least_shared=bool(known))
            known |= now
        new, place = (step * 1000, step * 1000 + rng.randint(0, 50)), rng.randrange(len(parts))
        before, rest = (
            parts[:place],
            [part for part in parts[place:] if part != parts[place] or part == (0, 70)],
        )
        parts = [[new, *parts], [*before, new, *rest], [*before, *rest][::-1], [*parts, new]][step % 4]


GROWING = {
    "a member of a concat": lambda n: datalayer.concat([span(0, n), span(5000, 5100)]),
    "a concat": lambda n: datalayer.concat([span(9000, 9000 + n)] * (n > 200) + [span(0, 100)]),
    "the latest records": lambda n: Integers(n).subset(slice(-150, None)),
    "every third": lambda n: Integers(n).subset(slice(n // 30 * 3, None, 3)),
    "backwards": lambda n: Integers(n).subset(slice(None, None, -1)),
    "a permutation": lambda n: Integers(n).subset(np.random.default_rng(n).permutation(n)),
    "drawn with repeats": lambda n: Integers(n).subset(np.random.default_rng(n).integers(0, n, 400)),
    "one dataset twice": lambda n: datalayer.concat([Integers(n), Integers(n).subset(slice(7, 99))]),
    "a side": lambda n: datalayer.concat([span(0, n), span(5000, 5100)]).split([0.6, 0.25, 0.15], 1)[0],
    "some of a side": lambda n: Integers(n).split([0.9, 0.1])[0].subset(slice(-150, None)),
    "a mix": lambda n: datalayer.mix([span(0, n), span(5000, 5100)], [n, 100]),
    "some of a mix": lambda n: datalayer.mix([span(0, n), span(5000, 5100)], [n, 100]).subset(slice(9, 250)),
}


@pytest.mark.parametrize("view", GROWING)
def test_records_keep_their_side_under_a_view_that_grows(view):
    first, *later = (sides_of(GROWING[view](n)) for n in (200, 201, 237, 290))
    assert set(first.values()) == {0, 1, 2}
    for sides in later:
        assert_none_moved(first, sides, least_shared=40)


def test_a_record_has_one_side_alone_and_under_any_view(storage, of_parts):
    a, b = of_parts([(0, 90), (100, 190)]), span(1000, 1180)
    alone = sides_of(a) | sides_of(b)
    both = datalayer.concat([b, a])
    for view in (
        both,
        both.subset(slice(33, 300)).subset(slice(5, None)),
        datalayer.mix([a, b]).subset([*range(99)]),
    ):
        assert_none_moved(alone, sides_of(view), 99)
    pairs = storage.submit([(n, -n) for n in range(100)], "pairs", 1)
    assert listed(pairs.select(0).split([0.8, 0.2])[1]) == listed(pairs.split([0.8, 0.2])[1].select(0))


def repeating():
    return datalayer.mix([span(0, 150), span(1000, 1100)])


@pytest.mark.parametrize(
    "view",
    [
        repeating,
        lambda: repeating().subset(slice(200)),
        lambda: datalayer.concat([span(0, 10), repeating()]),
        lambda: datalayer.mix([repeating()]),
    ],
)
def test_a_mix_that_repeats_records_is_not_split(view):
    for shares in ([0.5, 0.5], [len(view()) - 5, 5]):
        with pytest.raises(datalayer.DataLayerError, match="mix that repeats records"):
            view().split(shares)


def test_counts_are_refused_where_they_could_part_the_copies_of_a_record():
    ref = Integers(10)
    for view in (datalayer.concat([ref, ref]), ref.subset([1, 2, 1]), datalayer.mix([ref, ref])):
        with pytest.raises(datalayer.DataLayerError, match="more than once"):
            view.split([len(view) - 1, 1])
