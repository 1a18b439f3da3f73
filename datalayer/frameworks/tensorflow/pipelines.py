"""The tf.data graphs that read a stream. Their elements are flat tensors (see `to_flat_tensors`)."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from datalayer.base.indices import MAX_POSITION
from datalayer.frameworks.tensorflow.batch_wire import BatchWire
from datalayer.frameworks.tensorflow.private import to_flat_tensors
from datalayer.frameworks.tensorflow.private.functions import plain_flat_map, plain_map
from datalayer.frameworks.tensorflow.wire import StackedWire, tensor_spec, wire_for
from datalayer.order.base import Span
from datalayer.records.selection.base import Selection
from datalayer.records.values import Array
from datalayer.streaming.engine import StreamEngine
from datalayer.streaming.read_plan import ReadPlan

_PARALLEL_READS = 2


class Pipelines:
    """A pass is opened inside the graph, at its first read, because Keras makes iterators that it never uses.

    From then on a read is a pure function of the pass's bounds, so reads can run in parallel.
    """

    def __init__(self, stream: StreamEngine, assert_length: bool) -> None:
        self.stream = stream
        self.schema = stream.schema
        self.specs = list(map(tensor_spec, self.schema.fields, self.schema.paths))
        shapes = stream.common_shapes
        self.wires = list(map(wire_for, itertools.count(), self.schema.fields, self.specs, shapes))
        self._assert_length = assert_length
        self._flat_order = tf.nest.flatten(self.schema.tree.build(range(len(self.specs))))
        """The numbers of the fields, in the order in which tf.data carries them."""

    def records(self) -> Any:
        wires = self.wires

        def send(selection: Selection) -> list[Array]:
            return [array for wire in wires for array in wire.send(selection, slice(0, selection.count))]

        def decoded(*tensors: Any) -> Any:
            def decode(row: Any) -> tuple[Any, ...]:
                rest = iter(tensors)
                return self._flat(self.specs, [wire.receive(_next(rest, wire.specs), row) for wire in wires])

            return plain_map(tf.data.Dataset.range(wires[0].count(tensors)), decode)

        stacked = all(isinstance(wire, StackedWire) for wire in wires)
        stacked = stacked and all(field.kind == "dense" for field in self.schema.fields)
        cuts = ReadPlan(1, self.stream.source.read_size.records)
        reads = self._reads(cuts, send, [spec for wire in wires for spec in wire.specs])
        return self._counted(plain_flat_map(reads, self._slices if stacked else decoded), cuts)

    def batches(self, cuts: ReadPlan, wires: Sequence[BatchWire], specs: Sequence[Any]) -> Any:
        def send(selection: Selection) -> list[Array]:
            size = min(cuts.batch_size, selection.count)
            return [array for wire in wires for array in wire.send(selection, size)]

        def decoded(*tensors: Any) -> Any:
            rest = iter(tensors)
            shared, sliced = zip(
                *((_next(rest, w.shared), _next(rest, w.sliced)) for w in wires), strict=True
            )

            def decode(*slices: Any) -> tuple[Any, ...]:
                triples = zip(wires, shared, slices, strict=True)
                return self._flat(specs, [wire.receive(*tensors) for wire, *tensors in triples])

            return plain_map(tf.data.Dataset.from_tensor_slices(sliced), decode)

        reads = self._reads(cuts, send, [spec for wire in wires for spec in (*wire.shared, *wire.sliced)])
        split = decoded if any(wire.shared for wire in wires) else self._slices
        return self._counted(plain_flat_map(reads, split), cuts)

    def length(self, batch_size: int, drop_remainder: bool) -> int:
        if self.stream.epochs is None:
            return int(tf.data.INFINITE_CARDINALITY)
        records = self.stream.plan.steady_length()
        if records is None:
            return int(tf.data.UNKNOWN_CARDINALITY)
        return records // batch_size if drop_remainder else -(-records // batch_size)

    def _counted(self, dataset: Any, cuts: ReadPlan) -> Any:
        length = self.length(cuts.batch_size, cuts.drop_remainder)
        if self._assert_length and length != tf.data.UNKNOWN_CARDINALITY:
            return dataset.apply(tf.data.experimental.assert_cardinality(length))
        return dataset

    def _reads(self, cuts: ReadPlan, send: Callable[[Selection], list[Array]], specs: Sequence[Any]) -> Any:
        stream = self.stream

        def begin() -> list[Any]:
            span = stream.begin_pass()
            stop = MAX_POSITION if span.stop is None else span.stop
            return [
                np.array([span.start, stop, span.rank, span.world_size]),
                np.int64(cuts.count(span.count)),
            ]

        def read(number: Array, bounds: Array) -> list[Array]:
            span = Span(*bounds.tolist())
            return send(stream.select(span, *cuts.at(span.count, int(number))))

        def one_pass(_: Any) -> Any:
            bounds, reads = _call(begin, [], [tf.TensorSpec([4], tf.int64), tf.TensorSpec([], tf.int64)])
            return tf.data.Dataset.zip(
                (tf.data.Dataset.range(reads), tf.data.Dataset.from_tensors(bounds).repeat())
            )

        numbered = plain_flat_map(tf.data.Dataset.range(1), one_pass)
        return plain_map(numbered, lambda *where: tuple(_call(read, list(where), specs)), _PARALLEL_READS)

    def _slices(self, *tensors: Any) -> Any:
        # Slices along the first axis share their tensor's memory.
        return tf.data.Dataset.from_tensor_slices(tuple(tensors[number] for number in self._flat_order))

    def _flat(self, specs: Sequence[Any], leaves: Sequence[Any]) -> tuple[Any, ...]:
        return to_flat_tensors(self.schema.tree.build(specs), self.schema.tree.build(leaves))


def _next(tensors: Any, specs: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(itertools.islice(tensors, len(specs)))


def _call(function: Callable[..., Any], arguments: list[Any], specs: Sequence[Any]) -> list[Any]:
    tensors = tf.numpy_function(function, arguments, [spec.dtype for spec in specs])
    tensors = tensors if isinstance(tensors, list) else [tensors]
    for tensor, spec in zip(tensors, specs, strict=True):
        tensor.set_shape(spec.shape)
    return tensors
