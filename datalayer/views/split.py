"""Disjoint random sides of a dataset: `split`."""

import itertools
import math
import numbers
from typing import Any

import numpy as np

from datalayer.base.arguments import whole_number
from datalayer.base.indices import Indices
from datalayer.errors import UsageError
from datalayer.format.part_table import read_split_keys
from datalayer.order.arithmetic import key_of, unit_interval
from datalayer.order.members import Mask, Part, Share, shares_of
from datalayer.order.origins import Origins, as_indices
from datalayer.order.partition import Partition
from datalayer.order.permutation import hashed
from datalayer.order.sides import weights_of
from datalayer.reading.source import RecordSource
from datalayer.reading.stored import StoredSource
from datalayer.records.nesting import describe_path
from datalayer.views.base import FractionSplit, View, unwrapped, views_in
from datalayer.views.concat import Concatenation
from datalayer.views.field_hashes import field_hashes
from datalayer.views.field_view import FieldView
from datalayer.views.mix import Mixture
from datalayer.views.select import Selected
from datalayer.views.subset import Subset, positive_numbers

_KEYS_AT_ONCE = 2**20


def split(dataset: RecordSource, shares: Any, seed: int, key: Any) -> list[View]:
    listed, seed = positive_numbers("split()'s argument", shares, "[0.9, 0.1]"), whole_number("seed", seed)
    if any(isinstance(view, Mixture) and view.repeats for view in views_in(dataset)):
        raise UsageError(
            "split() got a mix that repeats records, so one record could land on several sides. Split each "
            "dataset first, and mix the sides afterwards."
        )
    are_counts = all(isinstance(share, numbers.Integral) for share in listed)
    if key is None and are_counts and sum(listed) == len(dataset):
        return _by_counts(dataset, tuple(map(int, listed)), seed)
    if key is not None and are_counts and len(listed) > 1:
        raise UsageError(
            f"split() got the counts {listed} and key={key!r}, but records with one key stay together, so "
            "the sizes cannot be exact. Leave key= out, or give fractions that add up to 1."
        )
    if not math.isclose(sum(listed), 1, abs_tol=1e-6):
        counts = f", or whole numbers that add up to the {len(dataset):,} records" if key is None else ""
        raise UsageError(
            f"split() got {listed}, which add up to {sum(listed):g}. Give fractions that add up to 1{counts}."
        )
    weights = weights_of(listed)
    sides = _by_fractions(dataset, weights, seed) if key is None else _by_key(dataset, weights, seed, key)
    if not all(map(len, sides)):
        remedy = "Give that part a larger share, or try another seed."
        if key is not None:
            remedy = (
                "If this is a side of a split with the same key, fractions and seed, its records all land "
                f"on that side again: pass another seed, such as seed={seed + 1}. Otherwise {key!r} has too "
                "few different values for that part's share."
            )
        raise UsageError(f"{listed} of {len(dataset):,} records leaves a part empty. {remedy}")
    if key is None:
        for number, side in enumerate(sides):
            side.split = FractionSplit(dataset, tuple(map(float, listed)), seed, number)
    return sides


def _by_counts(dataset: RecordSource, counts: tuple[int, ...], seed: int) -> list[View]:
    if any(map(_repeats_a_record, views_in(dataset))):
        raise UsageError(
            "split() got counts for a view that has a record more than once, which could land on several "
            "sides. Give fractions, which keep the copies of a record together, or split first."
        )
    partition = Partition(counts, f"split/{seed}")
    return [Subset(dataset, Part(partition, number)) for number in range(len(counts))]


def _repeats_a_record(view: RecordSource) -> bool:
    if isinstance(view, Subset):
        return isinstance(view.members, np.ndarray) and len(np.unique(view.members)) < len(view)
    if isinstance(view, Concatenation | Mixture):
        sources = [source.revision or id(unwrapped(source)) for source in view.used]
        return len(set(sources)) < len(sources)
    return False


def _by_fractions(dataset: RecordSource, weights: tuple[int, ...], seed: int) -> list[View]:
    if isinstance(dataset, FieldView):
        return [dataset.over(side) for side in _by_fractions(dataset.source, weights, seed)]
    if isinstance(dataset, Mixture):  # Each side is a mix again, so it needs no list of its members.
        each = zip(*(_by_fractions(source, weights, seed) for source in dataset.used), strict=True)
        return [Mixture(sides, list(map(len, sides))) if any(map(len, sides)) else sides[0] for sides in each]
    if isinstance(dataset, Subset) and isinstance(mask := dataset.members, Mask):  # Nor does a filter's side.
        whole = dataset.source
        shares = shares_of(_origins(whole, range(len(whole))), weights, seed)
        return [Subset(Subset(whole, share), mask.among(share)) for share in shares]
    return [
        Subset(dataset, share) for share in shares_of(_origins(dataset, range(len(dataset))), weights, seed)
    ]


def _origins(dataset: RecordSource, which: range | Indices) -> Origins:
    """The origins of some of a dataset's records."""
    if isinstance(dataset, FieldView):
        return _origins(dataset.source, which)
    if isinstance(dataset, Subset):
        members = dataset.members
        if isinstance(members, Part | Share):
            return members.origins.picked(which)
        if isinstance(members, range) and isinstance(which, range):
            first, step = members.start + which.start * members.step, members.step * which.step
            return _origins(dataset.source, range(first, first + len(which) * step, step))
        return _origins(dataset.source, dataset.in_source(as_indices(which)))
    if isinstance(dataset, Concatenation):
        each = [_origins(source, range(len(source))) for source in dataset.sources]
        return Origins.joined(each).picked(which)
    if isinstance(dataset, Mixture) and len(which):
        shares = list(dataset.by_source(as_indices(which)))
        joined = Origins.joined([_origins(source, indices) for source, _, indices in shares])
        return joined.picked(np.argsort(np.concatenate([places for _, places, _ in shares])))
    if isinstance(dataset, StoredSource) and dataset.manifest.part_count:
        return Origins.of_parts(*read_split_keys(dataset.manifest, dataset.read_table)).picked(which)
    return Origins.of_sequence(len(dataset)).picked(which)


def _by_key(dataset: RecordSource, weights: tuple[int, ...], seed: int, key: Any) -> list[View]:
    try:
        keys = Selected(dataset, key)
    except UsageError as error:
        raise UsageError(f"split() cannot use key={key!r}. {error}") from None
    for field, path in zip(keys.schema.fields, keys.schema.paths, strict=True):
        if not field.is_array:
            raise UsageError(
                f"split() cannot use key={key!r}, since {describe_path(path)} is {field.kind}. Choose a "
                "field of numbers or strings."
            )
    # The fractions count too, so that a side can be split again by others with the same seed.
    rule, fields = key_of(f"key, weights {weights}, seed {seed}"), range(len(keys.schema.fields))
    bounds = [bound / sum(weights) for bound in itertools.accumulate(weights[:-1])]
    sides = np.empty(len(dataset), np.min_scalar_type(len(weights)))
    for low in range(0, len(dataset), _KEYS_AT_ONCE):
        hashes = field_hashes(keys, fields, np.arange(low, min(low + _KEYS_AT_ONCE, len(dataset))))
        draws = unit_interval(hashed(rule, hashes.view(np.int64)))
        sides[low : low + len(draws)] = np.searchsorted(bounds, draws, side="right")
    return [Subset(dataset, np.flatnonzero(sides == number)) for number in range(len(weights))]
