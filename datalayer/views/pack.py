"""Rows of one length, made of records of any length: `pack`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from datalayer.base.arguments import whole_number
from datalayer.base.indices import Indices
from datalayer.errors import RecordError, UsageError
from datalayer.order.arithmetic import starts_of
from datalayer.reading.footprint import Footprint
from datalayer.reading.source import ReadSize, RecordSource
from datalayer.records.selection.base import Selection
from datalayer.records.selection.packed import PackedSelection, TokenSlices
from datalayer.records.selection.segments import Segments
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Field, Schema
from datalayer.views.base import View
from datalayer.views.pack_cut import CutRows
from datalayer.views.pack_fields import ADDED_FIELDS, packed_fields
from datalayer.views.pack_rows import Rows
from datalayer.views.pack_tokens import read_tokens
from datalayer.views.pack_whole import WholeRows

MAX_LENGTH = 2**24
_READ_BYTES = 4 * 2**20
_MAX_READ_ROWS = 16384


def _has_packed_rows(source: RecordSource) -> bool:
    """By the fields that `pack` adds, since a pack may have been stored."""
    fields = dict(zip(source.schema.paths, source.schema.fields, strict=True))
    ids, positions = map(fields.get, ADDED_FIELDS)
    if ids is not None and ids == positions and ids.is_vector and ids.stacks and ids.dtype == "int32":
        return True
    return isinstance(source, View) and any(map(_has_packed_rows, source.sources))


class Packed(View):
    def __init__(
        self, source: RecordSource, fields: Any, length: int, whole: bool, pad: Any, eos: Any
    ) -> None:
        self.source, self.length = source, whole_number("length", length, 1, MAX_LENGTH)
        if not isinstance(whole, bool | np.bool_):
            raise UsageError(f"whole is {whole!r}, but must be True or False.")
        if _has_packed_rows(source):
            raise UsageError(
                "pack() got rows that are packed already. It would take their padding for tokens, and lose "
                "where their records begin. Pack the original records to the length that you need."
            )
        self.fields = packed_fields(source.schema, fields, pad, eos)
        dtypes = {field.name: source.schema.fields[field.number].dtype for field in self.fields}
        dtypes |= dict.fromkeys(ADDED_FIELDS, "int32")
        schema = Schema.from_spec(dtypes, lambda dtype: Field(dtype, (self.length,)))
        self._rows: Rows = (WholeRows if whole else CutRows)(source, self.fields, self.length)
        super().__init__(
            [source],
            len(self._rows),
            ShapedSchema(schema, ((self.length,),) * len(dtypes)),
            "pack",
            f"{'whole' if whole else 'cut'}, length {self.length}",
            *(field.recipe for field in self.fields),
        )

    @property
    def read_size(self) -> ReadSize:
        size, records_per_row = self.source.read_size, max(1, len(self.source)) / max(1, len(self))
        # The source's sizes allow for its local cache.
        rows = min(_READ_BYTES // sum(self.shaped_schema.widths.values()), size.records / records_per_row)
        # Rows that are put together a batch at a time most often take one read of the source.
        lazy_rows = max(rows, size.lazy_records / (1.25 * (records_per_row + 1)))
        records, lazy_records = (max(1, min(_MAX_READ_ROWS, int(count))) for count in (rows, lazy_rows))
        return ReadSize(records, lazy_records, is_lazy=True)

    def share_read(self, paths: Sequence[str] | None = None) -> float:
        return self.source.share_read([self.source.schema.paths[field.number] for field in self.fields])

    def find_footprint(self, name: str) -> Footprint:
        """A row counts for the shard in which it begins, though it may go on in the next."""
        whole = self.source.footprint
        if not (whole.record_map and len(self)):
            return super().find_footprint(name)
        return whole.thinned(name, np.diff(self._rows.count_before(starts_of(whole.record_map.counts))))

    def select(self, indices: Indices) -> Selection:
        pieces = self._rows.pieces(indices)
        tokens = read_tokens(self.source, self.fields, pieces, self.length)
        sizes = np.minimum(pieces.stops, tokens.lengths + (self.fields[0].eos is not None)) - pieces.starts
        least = sizes.min(initial=1)
        if least < 0 or (np.diff(starts_of(sizes)[pieces.bounds]) != pieces.totals).any():
            raise RecordError(
                "Some records have other lengths than when pack() was called. A DataRef's take() must always "
                "give the same records. If the data has changed, pack it again."
            )
        kept = slice(None) if least else sizes > 0
        bounds = pieces.bounds if least else np.searchsorted(np.flatnonzero(sizes), pieces.bounds)
        segments = Segments(sizes[kept], bounds, self.length - pieces.totals)
        slices = [
            TokenSlices.of(each.at(kept), segments, field.pad, field.eos)
            for each, field in zip(tokens.strings, self.fields, strict=True)
        ]
        holders = [tokens.holder] if tokens.holder else []
        return PackedSelection(self.schema, self.length, segments, slices, holders)
