"""The part of a stream that turns a rank's positions into records. It knows nothing of passes."""

import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeVar

from datalayer.base.indices import Indices
from datalayer.base.memory import memory_limit_bytes
from datalayer.order.base import Order, Span
from datalayer.reading.source import ReadSize, RecordSource
from datalayer.records.selection.base import Selection, Shapes
from datalayer.records.spec import Schema
from datalayer.streaming.lookahead import Lookahead
from datalayer.streaming.padding import Padding
from datalayer.streaming.positions import schema_with_positions, with_positions
from datalayer.streaming.read_ahead import PreparedRead, made_ahead
from datalayer.streaming.read_plan import Batches, ReadPlan, with_bounds
from datalayer.streaming.transforms.chain import Chain
from datalayer.streaming.transforms.mapped import MappedBatch, MappedPass, read_batches
from datalayer.streaming.transforms.sampling import Sample, sample
from datalayer.streaming.transforms.workers import run_ahead
from datalayer.streaming.windows import Read, read_in_windows

Item = TypeVar("Item")
Make = Callable[[Selection | MappedBatch, list[int]], Iterable[Item]]
"""Copies out of a read, given the bounds of its batches, and gives at most an item for each.

It may run twice for a read, and on several threads at once.
"""

_RECORDS_AT_ONCE = 1024
# Large batches that are made ahead take the memory of at most this many usual reads, about 8 MiB each.
_USUAL_READS_AHEAD = 32
_MADE_READ_BYTES = 32 * 2**20
# A thread with less to gather for a read would only contend for the GIL.
_WORTH_A_THREAD_BYTES = 2**18
_LONG_READ_FACTOR = 4
# Each field of each batch is a Python object, which takes more memory than a few numbers do.
_MAX_BATCHES_PER_READ = 256
_MAPPED_READ_BYTES = 8 * 2**20


class StreamReads:
    source: RecordSource
    order: Order
    lookahead: Lookahead
    with_position: bool
    chain: Chain | None = None

    def set_chain(self, chain: Chain) -> None:
        self.chain = chain
        for name in ("schema", "_sample"):
            vars(self).pop(name, None)

    @property
    def record_schema(self) -> Schema:
        """Without positions. After a transform it comes from a sample, so ask only where it is needed."""
        return self._sample.schema if self.chain else self.source.schema

    @functools.cached_property
    def schema(self) -> Schema:
        return schema_with_positions(self.record_schema) if self.with_position else self.record_schema

    @property
    def common_shapes(self) -> Shapes:
        shapes = self.record_schema.static_shapes if self.chain else self.source.common_shapes
        return [()] * bool(self.with_position) + list(shapes)

    @property
    def read_size(self) -> ReadSize:
        """For `read_with_schema`."""
        if not self.chain:
            return self.source.read_size
        records = max(1, min(self.records_at_once, _MAPPED_READ_BYTES // self._sample.record_bytes))
        return ReadSize(records, records)

    @property
    def records_at_once(self) -> int:
        """How many records are worth turning into Python objects in one go."""
        size = self.source.read_size
        return min(size.records, _RECORDS_AT_ONCE * size.scale)

    @property
    def records_ahead(self) -> int:
        """How many records are worth a read of `make_ahead`. After a transform, a read is one batch."""
        size = self.source.read_size
        return 1 if self.chain else size.lazy_records if size.is_lazy else size.records

    def read(self, span: Span, reads: Iterable[Indices]) -> Iterator[Selection | MappedBatch]:
        """This rank's records in a pass, by ascending numbers. Transforms run ahead, with no fixed schema."""
        if self.chain:
            return self._mapped(span, reads, self.chain.steps[-1].declared)
        return map(self._finished, self._stored(span, reads))

    def read_with_schema(self, span: Span, reads: Iterable[Indices]) -> Iterator[Selection]:
        """As `read`, but every read has the stream's `schema`."""
        if not self.chain:
            return map(self._finished, self._stored(span, reads))
        batches = self._mapped(span, reads, self._sample.schema)
        return (batch.collated(slice(0, batch.count))[0] for batch in batches)

    def make_ahead(
        self,
        span: Span,
        reads: Iterable[Batches],
        make: Make[Item],
        with_schema: bool = False,
        on_demand: bool = False,
    ) -> Generator[Item, None, None]:
        """What `make` gives for each read. From the second on, threads make them ahead where that is safe.

        With `on_demand`, threads only call `make`, and the consumer takes its items. That suits Python
        objects, which need the GIL, and are quickest in memory that was just freed.
        """
        rest, read = iter(reads), self.read_with_schema if with_schema else self.read
        if self.chain:
            for bounds, mapped in with_bounds(rest, functools.partial(read, span)):
                yield from make(mapped, bounds)
            return
        for bounds, found in with_bounds(rest, functools.partial(self._in_windows, span)):
            yield from make(self._finished(found), bounds)
            del found

        on_demand = on_demand or self.source.read_size.is_lazy
        # The size of padded batches is known only once they are made.
        room_bytes = 0 if on_demand else _MADE_READ_BYTES if None in self.source.common_shapes else None

        def prepared(steps: Indices, bounds: list[int]) -> PreparedRead[Item]:
            self._advance(span, steps)
            return PreparedRead(
                lambda: self._finished(self._read_at(span, steps)),
                lambda selection: make(selection, bounds),
                len(bounds) - 1,
                room_bytes,
            )

        if (first := next(rest, None)) is None:
            return
        yield from prepared(*first).begin()
        is_all_python = on_demand and self._stacked_bytes() * self.records_ahead < _WORTH_A_THREAD_BYTES
        max_ahead = 0 if is_all_python else self._max_reads_ahead(len(first.steps))
        yield from made_ahead(itertools.starmap(prepared, rest), max_ahead)

    def plan_ahead(self, batch_size: int, drop_remainder: bool, padding: Padding) -> ReadPlan:
        """For `make_ahead`. A read has a fixed cost, which wide records repay only in a longer one."""
        records, size = self.records_ahead, self.source.read_size
        if not self.chain and size.scale == 1 and not padding.values(self.schema):
            factor = min(_LONG_READ_FACTOR, 1 + memory_limit_bytes() // 2**30)
            records = min(factor * records, max(records, size.lazy_records))
        return ReadPlan(batch_size, min(records, _MAX_BATCHES_PER_READ * batch_size), drop_remainder)

    def gives_objects(self, padding: Padding) -> bool:
        """Whether batches have a Python object for each stored record, and so are best made `on_demand`."""
        if self.chain:
            return False
        padded = padding.values(self.schema)
        return not all(field.stacks or number in padded for number, field in enumerate(self.schema.fields))

    def _stacked_bytes(self) -> int:
        """About how much of a record is gathered without the GIL."""
        return sum(self.source.shaped_schema.widths.values())

    def _max_reads_ahead(self, batch_size: int) -> int:
        size = self.source.read_size
        # In a tight cache, the shards of later reads would push out those of earlier ones.
        if size.is_lazy or not self.source.is_thread_safe or not self.source.footprint.fits_cache():
            return 0
        return _USUAL_READS_AHEAD * size.records // (size.scale * max(batch_size, size.records))

    def _finished(self, read: Read) -> Selection:
        selection = read.selection
        return with_positions(selection, read.positions, self.schema) if self.with_position else selection

    def _stored(self, span: Span, reads: Iterable[Indices]) -> Iterator[Read]:
        rest = iter(reads)
        yield from self._in_windows(span, rest)
        yield from map(functools.partial(self._read_now, span), rest)

    def _in_windows(self, span: Span, reads: Iterator[Indices]) -> Iterator[Read]:
        """Takes reads for as long as their shards are neither cached nor in memory."""
        lookahead = self.lookahead
        locate, is_needed = functools.partial(self._locate, span), lookahead.watch_for_windows()
        return read_in_windows(
            self.source, reads, locate, is_needed, lookahead.is_in_a_bucket, self.order.is_uniform
        )

    def _read_now(self, span: Span, steps: Indices) -> Read:
        self._advance(span, steps)
        return self._read_at(span, steps)

    def _read_at(self, span: Span, steps: Indices) -> Read:
        positions = span.at(steps)
        indices = self.order.indices(positions)
        return Read(positions, indices, self.source.select(indices))

    def _advance(self, span: Span, steps: Indices) -> None:
        self.lookahead.advance(span, int(steps[0]), int(steps[-1] - steps[0]) + 1)

    def _mapped(
        self, span: Span, batches: Iterable[Indices], declared: Schema | None
    ) -> Iterator[MappedBatch]:
        assert self.chain
        mapping = MappedPass(self.source, self.chain, self.with_position, declared)
        jobs = read_batches(mapping, batches, self.records_at_once, functools.partial(self._stored, span))
        return run_ahead(jobs, self.chain.threads)

    def _locate(self, span: Span, steps: Indices) -> tuple[Indices, Indices]:
        self._advance(span, steps)
        positions = span.at(steps)
        return positions, self.order.indices(positions)

    @functools.cached_property
    def _sample(self) -> Sample:
        assert self.chain
        return sample(self.source, self.chain)
