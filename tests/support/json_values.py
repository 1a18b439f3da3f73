"""Random JSON values, and whether a stored record came back as it went in."""

import numpy as np

_SCALARS = [None, True, False, 0, -7, 2**53 + 1, -(2**63), 2**63, 10**30, 1.5, -0.0, float("inf")]
_SCALARS += [float("nan"), "", "é\0", "\ud800"]


def random_value(rng, depth=3):
    kind = rng.random() if depth else 0
    if kind < 0.45:
        return rng.choice(_SCALARS)
    if kind < 0.6:
        item = rng.choice([1, 2.5, "a", True, [], [1, 2], ["b"], [[3.5]]])
        return [item] * rng.randrange(3)
    if kind < 0.7:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return {key: random_value(rng, depth - 1) for key in rng.sample("abc", rng.randrange(4))}


def mutated(rng, value):
    """The value with one change, so that most fields keep their types for a while."""
    if not isinstance(value, dict) or rng.random() < 0.05:
        return rng.choice([None, 3, 0.5, [], random_value(rng, 2), random_value(rng, 2)])
    key = rng.choice("abcd")
    if rng.random() < 0.2:
        return {other: value[other] for other in reversed(value) if other != key}
    return {**value, key: mutated(rng, value.get(key))}


def random_records(rng, runs):
    """Runs of equal records, each a mutation of an earlier one."""
    kinds, records = (
        [{key: random_value(rng, 2) for key in "abc"} if rng.random() < 0.8 else random_value(rng)],
        [],
    )
    for _ in range(runs):
        kinds.append(mutated(rng, rng.choice(kinds)))
        records += [rng.choice(kinds[-2:])] * rng.choice([1, 1, 2, 5, 110])
    return records


def same(found, expected):
    """A list may come back as an array, a missing key as None, and a whole number as an equal float."""
    if isinstance(found, np.ndarray | np.generic):
        found = found.tolist()
    if isinstance(expected, dict):
        fits = isinstance(found, dict) and found.keys() >= expected.keys()
        return fits and all(same(found[key], expected.get(key)) for key in found)
    if isinstance(expected, list):
        return isinstance(found, list) and len(found) == len(expected) and all(map(same, found, expected))
    if type(found) is not type(expected) and (type(found), type(expected)) != (float, int):
        return False
    return found == expected or (found != found and expected != expected)
