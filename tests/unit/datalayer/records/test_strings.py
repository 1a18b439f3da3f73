import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from datalayer.records.selection.strings import Strings

LENGTHS = st.one_of(st.integers(0, 70), st.sampled_from([511, 512, 513, 1024, 1025, 8191, 8192, 20_000]))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(LENGTHS, st.integers(0, 3)), min_size=1, max_size=40),
    st.randoms(use_true_random=True),
    st.booleans(),
)
def test_each_string_arrives_and_the_gaps_stay(pairs, random, are_many):
    pairs = pairs * (300 // len(pairs) if are_many else 1)
    strings = [np.random.default_rng(seed).bytes(length) for seed, (length, _) in enumerate(pairs)]
    stored, order = Strings.of(strings), random.sample(range(len(pairs)), len(pairs))
    pieces = [strings[number] + b"-" * pairs[number][1] for number in order]
    out = np.full(sum(map(len, pieces)), ord("-"), np.uint8)
    targets = np.cumsum([0, *map(len, pieces)])[:-1]
    Strings(stored.source, stored.starts[order], stored.lengths[order]).copy_to(out, targets)
    assert out.tobytes() == b"".join(pieces)
