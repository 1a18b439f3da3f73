"""Disjoint random sides of a dataset: `split`."""

import itertools
import math
import numbers
from typing import Any

import numpy as np

from datalayer.arguments import whole_number
from datalayer.errors import UsageError
from datalayer.format.spec import describe_path
from datalayer.order import Indices, hashed
from datalayer.ref import DataRef
from datalayer.stored_ref import StoredRef
from datalayer.views.arithmetic import key_of, unit_interval
from datalayer.views.base import FractionSplit, View, views_in
from datalayer.views.concatenation import Concatenation
from datalayer.views.field_hashes import field_hashes
from datalayer.views.fields import Selected
from datalayer.views.members import Part, Share, shares_of
from datalayer.views.mixture import Mixture
from datalayer.views.origins import Origins, as_indices
from datalayer.views.partition import Partition
from datalayer.views.sides import weights_of
from datalayer.views.subsets import Subset, positive_numbers

_KEYS_AT_ONCE = 2**20


def split(ref: DataRef, shares: Any, seed: int, key: Any) -> list[DataRef]:
    listed, seed = positive_numbers("split()'s argument", shares, "[0.9, 0.1]"), whole_number("seed", seed)
    if any(isinstance(view, Mixture) and view._repeats for view in views_in(ref)):
        raise UsageError(
            "split() got a mix that repeats records, so one record could land on several sides. Split each "
            "dataset first, and mix the sides afterwards."
        )
    are_counts = all(isinstance(share, numbers.Integral) for share in listed)
    if key is None and are_counts and sum(listed) == len(ref):
        return _by_counts(ref, tuple(map(int, listed)), seed)
    if key is not None and are_counts and len(listed) > 1:
        raise UsageError(
            f"split() got the counts {listed} and key={key!r}, but records with one key stay together, so "
            "the sizes cannot be exact. Leave key= out, or give fractions that add up to 1."
        )
    if not math.isclose(sum(listed), 1, abs_tol=1e-6):
        counts = f", or whole numbers that add up to the {len(ref):,} records" if key is None else ""
        raise UsageError(
            f"split() got {listed}, which add up to {sum(listed):g}. Give fractions that add up to 1{counts}."
        )
    weights = weights_of(listed)
    sides = _by_fractions(ref, weights, seed) if key is None else _by_key(ref, weights, seed, key)
    if not all(map(len, sides)):
        remedy = "Give that part a larger share, or try another seed."
        if key is not None:
            remedy = (
                "If this is a side of a split with the same key, fractions and seed, its records all land "
                f"on that side again: pass another seed, such as seed={seed + 1}. Otherwise {key!r} has too "
                "few different values for that part's share."
            )
        raise UsageError(f"{listed} of {len(ref):,} records leaves a part empty. {remedy}")
    if key is None:
        for number, side in enumerate(sides):
            side._split = FractionSplit(ref, tuple(map(float, listed)), seed, number)
    return list(sides)


def _by_counts(ref: DataRef, counts: tuple[int, ...], seed: int) -> list[DataRef]:
    if any(map(_repeats_a_record, views_in(ref))):
        raise UsageError(
            "split() got counts for a view that has a record more than once, which could land on several "
            "sides. Give fractions, which keep the copies of a record together, or split first."
        )
    partition = Partition(counts, f"split/{seed}")
    return [Subset(ref, Part(partition, number)) for number in range(len(counts))]


def _repeats_a_record(view: DataRef) -> bool:
    if isinstance(view, Subset):
        return isinstance(view._members, np.ndarray) and len(np.unique(view._members)) < len(view)
    if isinstance(view, Concatenation | Mixture):
        sources = [source.revision or id(source) for source in view._used]
        return len(set(sources)) < len(sources)
    return False


def _by_fractions(ref: DataRef, weights: tuple[int, ...], seed: int) -> list[View]:
    if isinstance(ref, Selected):
        return [Selected(side, ref._fields) for side in _by_fractions(ref._source, weights, seed)]
    if isinstance(ref, Mixture):  # Each side is a mix again, so it needs no list of its members.
        each = zip(*(_by_fractions(source, weights, seed) for source in ref._used), strict=True)
        return [Mixture(sides, list(map(len, sides))) if any(map(len, sides)) else sides[0] for sides in each]
    return [Subset(ref, share) for share in shares_of(_origins(ref, range(len(ref))), weights, seed)]


def _origins(ref: DataRef, which: range | Indices) -> Origins:
    """Those of some of a reference's records."""
    if isinstance(ref, Selected):
        return _origins(ref._source, which)
    if isinstance(ref, Subset):
        members = ref._members
        if isinstance(members, Part | Share):
            return members.origins.picked(which)
        if isinstance(members, range) and isinstance(which, range):
            first, step = members.start + which.start * members.step, members.step * which.step
            return _origins(ref._source, range(first, first + len(which) * step, step))
        return _origins(ref._source, ref._in_source(as_indices(which)))
    if isinstance(ref, Concatenation):
        return Origins.joined([_origins(source, range(len(source))) for source in ref._sources]).picked(which)
    if isinstance(ref, Mixture) and len(which):
        shares = list(ref._shares(as_indices(which)))
        by_source = Origins.joined([_origins(source, indices) for source, _, indices in shares])
        return by_source.picked(np.argsort(np.concatenate([places for _, places, _ in shares])))
    if isinstance(ref, StoredRef) and ref.manifest.parts:
        lengths = [part.records for part in ref.manifest.parts]
        return Origins.of_parts(ref.manifest.split_keys, lengths).picked(which)
    return Origins.of_sequence(len(ref)).picked(which)


def _by_key(ref: DataRef, weights: tuple[int, ...], seed: int, key: Any) -> list[View]:
    try:
        keys = Selected(ref, key)
    except UsageError as error:
        raise UsageError(f"split() cannot use key={key!r}. {error}") from None
    for field, path in zip(keys._schema.fields, keys._schema.paths, strict=True):
        if not field.is_array:
            raise UsageError(
                f"split() cannot use key={key!r}, since {describe_path(path)} is {field.kind}. Choose a "
                "field of numbers or strings."
            )
    # The fractions count too, so that a side can be split again by others with the same seed.
    rule, fields = key_of(f"key, weights {weights}, seed {seed}"), range(len(keys._schema.fields))
    bounds = [bound / sum(weights) for bound in itertools.accumulate(weights[:-1])]
    sides = np.empty(len(ref), np.min_scalar_type(len(weights)))
    for low in range(0, len(ref), _KEYS_AT_ONCE):
        hashes = field_hashes(keys, fields, np.arange(low, min(low + _KEYS_AT_ONCE, len(ref))))
        luck = unit_interval(hashed(rule, hashes.view(np.int64)))
        sides[low : low + len(luck)] = np.searchsorted(bounds, luck, side="right")
    return [Subset(ref, np.flatnonzero(sides == number)) for number in range(len(weights))]
