"""The part of a stream that turns a rank's positions into records. It knows nothing of passes."""

import functools
from collections.abc import Iterable, Iterator

from datalayer.base.indices import Indices
from datalayer.order.base import Order, Span
from datalayer.reading.source import ReadSize, RecordSource
from datalayer.records.selection.base import Selection, Shapes
from datalayer.records.selection.user_batch import static_shapes
from datalayer.records.spec import Schema
from datalayer.streaming.lookahead import Lookahead
from datalayer.streaming.positions import schema_with_positions, with_positions
from datalayer.streaming.transforms.chain import Chain
from datalayer.streaming.transforms.mapped import MappedBatch, MappedPass, read_batches
from datalayer.streaming.transforms.sampling import Sample, sample
from datalayer.streaming.transforms.workers import run_ahead
from datalayer.streaming.windows import Read, read_in_windows

_RECORDS_AT_ONCE = 1024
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
        shapes = static_shapes(self.record_schema) if self.chain else self.source.common_shapes
        return [()] * bool(self.with_position) + list(shapes)

    @property
    def read_size(self) -> ReadSize:
        """For `select_at` and `read_with_schema`."""
        if not self.chain:
            return self.source.read_size
        records = max(1, min(self.records_at_once, _MAPPED_READ_BYTES // self._sample.record_bytes))
        return ReadSize(records, records)

    @property
    def records_at_once(self) -> int:
        """How many records are worth turning into Python objects in one go."""
        size = self.source.read_size
        return min(size.records, _RECORDS_AT_ONCE * size.scale)

    def reads_ahead(self) -> bool:
        """Whether `read` would do more than call `select_at` for one read after another."""
        return self.chain is not None or self.lookahead.watch_for_windows()()

    def select_at(self, span: Span, steps: Indices) -> Selection:
        """Some of this rank's records in a pass, by their ascending numbers in it. Not after a transform."""
        assert self.chain is None
        return self._finished(self._read_now(span, steps))

    def read(self, span: Span, reads: Iterable[Indices]) -> Iterator[Selection | MappedBatch]:
        """As `select_at`, for one read after another. Transforms run ahead, and keep no fixed schema."""
        if self.chain:
            return self._mapped(span, reads, self.chain.steps[-1].declared)
        return map(self._finished, self._stored(span, reads))

    def read_with_schema(self, span: Span, reads: Iterable[Indices]) -> Iterator[Selection]:
        """As `read`, but every read has the stream's `schema`."""
        if not self.chain:
            return map(self._finished, self._stored(span, reads))
        batches = self._mapped(span, reads, self._sample.schema)
        return (batch.collated(slice(0, batch.count))[0] for batch in batches)

    def _finished(self, read: Read) -> Selection:
        selection = read.selection
        return with_positions(selection, read.positions, self.schema) if self.with_position else selection

    def _stored(self, span: Span, reads: Iterable[Indices]) -> Iterator[Read]:
        rest, lookahead = iter(reads), self.lookahead
        locate, is_needed = functools.partial(self._locate, span), lookahead.watch_for_windows()
        yield from read_in_windows(
            self.source, rest, locate, is_needed, lookahead.is_in_a_bucket, self.order.is_uniform
        )
        yield from map(functools.partial(self._read_now, span), rest)

    def _read_now(self, span: Span, steps: Indices) -> Read:
        positions, indices = self._locate(span, steps)
        return Read(positions, indices, self.source.select(indices))

    def _mapped(
        self, span: Span, batches: Iterable[Indices], declared: Schema | None
    ) -> Iterator[MappedBatch]:
        assert self.chain
        mapping = MappedPass(self.source, self.chain, self.with_position, declared)
        jobs = read_batches(mapping, batches, self.records_at_once, functools.partial(self._stored, span))
        return run_ahead(jobs, self.chain.threads)

    def _locate(self, span: Span, steps: Indices) -> tuple[Indices, Indices]:
        self.lookahead.advance(span, int(steps[0]), int(steps[-1] - steps[0]) + 1)
        positions = span.at(steps)
        return positions, self.order.indices(positions)

    @functools.cached_property
    def _sample(self) -> Sample:
        assert self.chain
        return sample(self.source, self.chain)
