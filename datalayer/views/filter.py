"""The records for which a user's function is true: `filter`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from datalayer.base.indices import Indices
from datalayer.base.progress import Progress, Status
from datalayer.errors import UsageError
from datalayer.order.arithmetic import Flags
from datalayer.order.members import Mask
from datalayer.reading.copied import CopiedSelection
from datalayer.reading.source import RecordSource
from datalayer.records.selection.joined_fields import JoinedFields
from datalayer.records.spec import Schema
from datalayer.views.field_reads import read_fields
from datalayer.views.select import Selected
from datalayer.views.subset import Subset

_BATCH_BYTES = 8 * 2**20
_MIN_BATCH_RECORDS = 4
_MAX_BATCH_RECORDS = 2**14
_BATCH_RECORDS_OF_UNKNOWN_SIZE = 256
_EXAMPLE = 'such as lambda batch: batch["score"] > 0.5'


def filtered(source: RecordSource, fn: Callable[[Any], Any], fields: Any) -> Subset:
    if not callable(fn):
        raise UsageError(
            f"filter() got {fn!r:.100}, but needs a function from a batch to a mask, {_EXAMPLE}."
        )
    try:
        visible = source if fields is None else Selected(source, fields)
    except UsageError as error:
        raise UsageError(f"filter() cannot use fields={fields!r}. {error}") from None
    kept = _kept(visible, fn)
    if isinstance(source, Subset) and isinstance(source.members, Mask):  # Two filters in a row make one.
        return Subset(source.source, Mask(len(source.source), map(source.in_source, kept)))
    return Subset(source, Mask(len(source), kept))


def _kept(visible: RecordSource, fn: Callable[[Any], Any]) -> Iterator[Indices]:
    total, step, low = len(visible), _batch_size(visible), 0
    with Progress("Filtering", lambda: Status(f"{low:,} of {total:,} records", low, total)):
        for low in range(0, total, step):
            mask = _mask(visible, fn, np.arange(low, min(low + step, total)))
            if not low:
                _require_same_answers(visible, fn, mask)
            yield low + np.flatnonzero(mask)


def _batch_size(visible: RecordSource) -> int:
    """It follows from the fields alone, so that every machine makes the same calls."""
    widths = visible.shaped_schema.widths
    most = _MAX_BATCH_RECORDS if len(widths) == len(visible.schema.fields) else _BATCH_RECORDS_OF_UNKNOWN_SIZE
    return max(_MIN_BATCH_RECORDS, min(most, _BATCH_BYTES // max(1, sum(widths.values()))))


def _batch(visible: RecordSource, indices: Indices) -> Any:
    schema, rows = visible.schema, slice(0, len(indices))
    copied = CopiedSelection(schema, visible.common_shapes, len(indices))
    for selection, numbers, places in read_fields(visible, range(len(schema.fields)), indices):
        own = Schema(schema.tree, tuple(selection.schema.fields[number] for number in numbers))
        group = JoinedFields(own, [(selection, number) for number in numbers])
        if len(places) == len(indices) and own == schema:
            return group.batch(rows)
        copied.copy_from(group, places)
    return copied.batch(rows)


def _mask(visible: RecordSource, fn: Callable[[Any], Any], indices: Indices) -> Flags:
    result = fn(_batch(visible, indices))
    items = result if isinstance(result, list | tuple) else ()
    if np.ma.is_masked(result) or any(item is np.ma.masked for item in items):
        is_null = [item is np.ma.masked for item in items] or np.ma.getmaskarray(result)
        row = int(np.argwhere(np.atleast_1d(is_null))[0, 0])
        which = f" for record {indices[row]:,}" if row < len(indices) and np.ndim(is_null) else ""
        raise UsageError(
            f"filter()'s function gave a null{which}, which is neither true nor false. Return "
            "np.ma.filled(mask, False) to drop such records, or np.ma.filled(mask, True) to keep them."
        )
    try:
        mask = np.asarray(result)
    except ValueError:
        mask = np.empty(len(items), object)
    if mask.dtype == object and mask.ndim and all(isinstance(item, bool | np.bool_) for item in mask.flat):
        mask = mask.astype(bool)
    if mask.shape != indices.shape or mask.dtype != bool:
        found = f"{mask.dtype} values of shape {mask.shape}" if mask.ndim else f"{result!r:.100}"
        raise UsageError(
            f"filter()'s function gave {found} for a batch of {len(indices):,} records, but must give one "
            f"bool for each, {_EXAMPLE}. For text or lists, loop over the batch: "
            '[len(text) > 20 for text in batch["text"]].'
        )
    return mask


def _require_same_answers(visible: RecordSource, fn: Callable[[Any], Any], first: Flags) -> None:
    """Every process filters on its own, so ranks would silently disagree about what the dataset is."""
    if len(first) < _MIN_BATCH_RECORDS:
        return
    again = np.concatenate([_mask(visible, fn, half) for half in np.array_split(np.arange(len(first)), 2)])
    if len(differing := np.flatnonzero(first != again)):
        raise UsageError(
            f"filter()'s function gave two answers for record {differing[0]:,}, but it must depend on "
            "that record alone: not on chance, on earlier calls or on the rest of the batch. Use split() for "
            "a random share, or work out the indices and pass them to subset()."
        )
