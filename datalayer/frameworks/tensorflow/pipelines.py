"""The tf.data graphs that read a stream. Their elements are flat tensors (see `to_flat_tensors`)."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from datalayer.base.indices import MAX_POSITION
from datalayer.frameworks.tensorflow.batch_converters import BatchConverter
from datalayer.frameworks.tensorflow.converters import (
    StackedConverter,
    converter_for,
    refuse_what_no_tensor_holds,
    tensor_spec,
)
from datalayer.frameworks.tensorflow.private.datasets import to_flat_tensors
from datalayer.frameworks.tensorflow.private.functions import (
    numbered_calls,
    plain_flat_map,
    plain_map,
    sliced,
)
from datalayer.order.base import Span
from datalayer.records.selection.base import Selection
from datalayer.records.values import Array
from datalayer.streaming.engine import StreamEngine
from datalayer.streaming.numbered_reads import NumberedReads
from datalayer.streaming.read_plan import ReadPlan

# Each string is copied three times on its way into a tensor. A few megabytes of them stay in the CPU's
# cache meanwhile, and in memory that malloc has not given back to the system.
_TEXT_READ_DIVISOR = 3


class Pipelines:
    """A pass begins inside the graph, at its first read, because Keras makes iterators that it never uses.

    From then on a read is a pure function of the pass's bounds, which each iterator has for itself.
    """

    def __init__(self, stream: StreamEngine, assert_length: bool) -> None:
        refuse_what_no_tensor_holds(stream.record_schema)
        self.stream = stream
        self.schema = stream.schema
        self.specs = list(map(tensor_spec, self.schema.fields, self.schema.paths))
        self.is_dense = all(field.kind == "dense" for field in self.schema.fields)
        self._has_text = not stream.chain and any(field.is_text for field in self.schema.fields)
        shapes = stream.common_shapes
        self.converters = list(map(converter_for, itertools.count(), self.schema.fields, self.specs, shapes))
        self._assert_length = assert_length
        self._flat_order = tf.nest.flatten(self.schema.tree.build(range(len(self.specs))))
        """The numbers of the fields, in the order in which tf.data carries them."""

    def records(self) -> Any:
        converters = self.converters

        def to_arrays(selection: Selection, rows: slice) -> list[Array]:
            return [array for converter in converters for array in converter.to_arrays(selection, rows)]

        def decoded(*tensors: Any) -> Any:
            def decode(row: Any) -> tuple[Any, ...]:
                rest = iter(tensors)
                return self._flat(
                    self.specs,
                    [converter.from_tensors(_next(rest, converter.specs), row) for converter in converters],
                )

            return plain_map(tf.data.Dataset.range(converters[0].count(tensors)), decode)

        stacked = self.is_dense and all(isinstance(converter, StackedConverter) for converter in converters)
        plan = ReadPlan(1, self.stream.read_size.records)
        reads = self._reads(plan, to_arrays, [spec for converter in converters for spec in converter.specs])
        return self._elements(reads, None if stacked else decoded, plan)

    def batches(self, plan: ReadPlan, converters: Sequence[BatchConverter], specs: Sequence[Any]) -> Any:
        def to_arrays(selection: Selection, rows: slice) -> list[Array]:
            size = min(plan.batch_size, rows.stop - rows.start)
            return [array for converter in converters for array in converter.to_arrays(selection, rows, size)]

        def decoded(*tensors: Any) -> Any:
            rest = iter(tensors)
            pairs = ((_next(rest, each.shared), _next(rest, each.sliced)) for each in converters)
            shared, rows = zip(*pairs, strict=True)

            def decode(*slices: Any) -> tuple[Any, ...]:
                triples = zip(converters, shared, slices, strict=True)
                return self._flat(
                    specs, [converter.from_tensors(*tensors) for converter, *tensors in triples]
                )

            return plain_map(tf.data.Dataset.from_tensor_slices(rows), decode)

        reads = self._reads(
            plan,
            to_arrays,
            [spec for converter in converters for spec in (*converter.shared, *converter.sliced)],
        )
        stacked = not any(converter.shared for converter in converters)
        return self._elements(reads, None if stacked else decoded, plan)

    def length(self, batch_size: int, drop_remainder: bool) -> int:
        if self.stream.epochs is None:
            return int(tf.data.INFINITE_CARDINALITY)
        records = self.stream.plan.steady_length()
        if records is None:
            return int(tf.data.UNKNOWN_CARDINALITY)
        return records // batch_size if drop_remainder else -(-records // batch_size)

    def _elements(self, reads: Any, decoded: Callable[..., Any] | None, plan: ReadPlan) -> Any:
        """Without `decoded`, an element is a row of each of a read's tensors."""
        dataset = plain_flat_map(reads, decoded) if decoded else sliced(reads, self._flat_order)
        length = self.length(plan.batch_size, plan.drop_remainder)
        if self._assert_length and length != tf.data.UNKNOWN_CARDINALITY:
            return dataset.apply(tf.data.experimental.assert_cardinality(length))
        return dataset

    def _reads(
        self, plan: ReadPlan, to_arrays: Callable[[Selection, slice], list[Array]], specs: Sequence[Any]
    ) -> Any:
        stream, reads_at_once = self.stream, 0
        if self._has_text:
            usual, lazy = stream.read_size.records, stream.read_size.lazy_records
            plan = dataclasses.replace(
                plan, records_per_read=min(plan.records_per_read, usual // _TEXT_READ_DIVISOR)
            )
            reads_at_once = max(1, lazy // max(plan.batch_size, plan.records_per_read))
        reads = NumberedReads(stream, plan, to_arrays, reads_at_once)

        def begin() -> tuple[Array, int]:
            span = stream.begin_pass()
            stop = MAX_POSITION if span.stop is None else span.stop
            return np.array([span.start, stop, span.rank, span.world_size]), plan.count(span.count)

        def read(bounds: Array, number: int) -> list[Array]:
            return reads.read(Span(*bounds.tolist()), number)

        dataset = numbered_calls(begin, read, specs)
        # A prefetch has a thread of its own. A parallel map would wait for reads on the model's threads.
        # Stored text is selected ahead already, and its copies are quickest on the thread that takes them.
        return dataset if reads_at_once and stream.source.is_thread_safe else dataset.prefetch(1)

    def _flat(self, specs: Sequence[Any], leaves: Sequence[Any]) -> tuple[Any, ...]:
        return to_flat_tensors(self.schema.tree.build(specs), self.schema.tree.build(leaves))


def _next(tensors: Any, specs: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(itertools.islice(tensors, len(specs)))
