"""A Stream as a tf.data.Dataset, whose `batch` reads whole batches."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from datalayer.adapters.tensorflow.private import Stage, StreamBacked, to_flat_tensors
from datalayer.adapters.tensorflow.wire import StackedWire, tensor_spec, wire_for
from datalayer.cuts import Cuts
from datalayer.format.values import Array
from datalayer.order import MAX_POSITION, Span
from datalayer.stream import Stream

_PARALLEL_READS = 2


def as_dataset(stream: Stream, assert_length: bool = True) -> "Records":
    """Without `assert_length`, a pass may have any length, and only `cardinality()` tells the usual one."""
    return Records(_Source(stream, assert_length))


class _Source:
    """Builds the pipelines that read a stream.

    A pass is opened inside the graph, at its first read, because Keras makes iterators that it never
    uses. From then on a read is a pure function of the pass's bounds, so reads can run in parallel.
    """

    def __init__(self, stream: Stream, assert_length: bool) -> None:
        self.stream = stream
        self.assert_length = assert_length
        self.schema = stream.ref._schema
        self.specs = list(map(tensor_spec, self.schema.fields, self.schema.paths))
        shapes = stream.ref._common_shapes
        self._wires = list(map(wire_for, itertools.count(), self.schema.fields, self.specs, shapes))
        self.stacked = all(isinstance(wire, StackedWire) for wire in self._wires) and all(
            field.kind == "dense" for field in self.schema.fields
        )
        # The order in which tf.data carries the fields.
        self._flat_order = tf.nest.flatten(self.schema.tree.build(range(len(self.specs))))

    def records(self) -> Any:
        split = self._slices if self.stacked else self._decoded
        return self._counted(self._reads(None, False).flat_map(_traced(split)), 1, False)

    def batches(self, batch_size: int, drop_remainder: bool) -> Any:
        reads = self._reads(batch_size, drop_remainder)
        return self._counted(reads.flat_map(_traced(self._slices)), batch_size, drop_remainder)

    def length(self, batch_size: int, drop_remainder: bool) -> int:
        if self.stream.epochs is None:
            return int(tf.data.INFINITE_CARDINALITY)
        records = self.stream.steady_length()
        if records is None:
            return int(tf.data.UNKNOWN_CARDINALITY)
        return records // batch_size if drop_remainder else -(-records // batch_size)

    def _counted(self, dataset: Any, batch_size: int, drop_remainder: bool) -> Any:
        length = self.length(batch_size, drop_remainder)
        if self.assert_length and length != tf.data.UNKNOWN_CARDINALITY:
            return dataset.apply(tf.data.experimental.assert_cardinality(length))
        return dataset

    def _reads(self, batch_size: int | None, drop_remainder: bool) -> Any:
        """A dataset of the wires' tensors. With a batch size, their first axis counts batches.

        The graph is kept small and flat, since TensorFlow optimises it anew for every iterator.
        """
        stream, wires = self.stream, self._wires
        cuts = Cuts(batch_size or 1, stream.ref._records_a_read, drop_remainder)
        specs = [spec for wire in wires for spec in wire.specs]
        if batch_size:
            specs = [tf.TensorSpec([None, *spec.shape], spec.dtype) for spec in specs]

        def begin() -> list[Any]:
            span = stream.begin_pass()
            stop = MAX_POSITION if span.stop is None else span.stop
            return [
                np.array([span.start, stop, span.rank, span.world_size]),
                np.int64(cuts.count(span.count)),
            ]

        def read(number: Array, bounds: Array) -> list[Array]:
            span = Span(*bounds.tolist())
            first, count = cuts.at(span.count, int(number))
            selection = stream.select(span, first, count)
            arrays = [array for wire in wires for array in wire.send(selection, slice(0, count))]
            if not batch_size:
                return arrays
            size = min(batch_size, count)
            return [array.reshape(count // size, size, *array.shape[1:]) for array in arrays]

        def one_pass(_: Any) -> Any:
            bounds, reads = _call(begin, [], [tf.TensorSpec([4], tf.int64), tf.TensorSpec([], tf.int64)])
            return tf.data.Dataset.zip(
                (tf.data.Dataset.range(reads), tf.data.Dataset.from_tensors(bounds).repeat())
            )

        return (
            tf.data.Dataset.range(1)
            .flat_map(_traced(one_pass))
            .map(
                _traced(lambda number, bounds: tuple(_call(read, [number, bounds], specs))),
                num_parallel_calls=_PARALLEL_READS,
                deterministic=True,
            )
        )

    def _slices(self, *tensors: Any) -> Any:
        # Slices along the first axis share their tensor's memory.
        return tf.data.Dataset.from_tensor_slices(tuple(tensors[number] for number in self._flat_order))

    def _decoded(self, *tensors: Any) -> Any:
        def decode(row: Any) -> tuple[Any, ...]:
            rest = iter(tensors)
            leaves = [wire.receive([next(rest) for _ in wire.specs], row) for wire in self._wires]
            return to_flat_tensors(self.schema.tree.build(self.specs), self.schema.tree.build(leaves))

        count = self._wires[0].count(tensors)
        return tf.data.Dataset.range(count).map(_traced(decode))


class _Counted(StreamBacked):
    def __init__(self, inner: Any, specs: Sequence[Any], source: _Source, fused: Stage | None) -> None:
        self._source = source
        super().__init__(inner, source.schema.tree.build(specs), source.stream, fused)

    def __iter__(self) -> Any:
        # With nothing chained on there is nothing to tune, and the tuner's thread can hold up the end of a
        # pass for as long again as the pass took. A pipeline that users build on this one keeps its tuner.
        options = tf.data.Options()
        options.autotune.enabled = False
        return iter(self.with_options(options))

    def cardinality(self) -> Any:
        if self.fused is None:
            return tf.constant(self._source.length(1, False), tf.int64)
        return tf.constant(
            self._source.length(self.fused.batch_size or 1, self.fused.drop_remainder), tf.int64
        )


class Records(_Counted):
    """The records of a stream, one at a time."""

    def __init__(self, source: _Source) -> None:
        super().__init__(source.records(), source.specs, source, None)

    def batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        num_parallel_calls: Any = None,
        deterministic: Any = None,
        name: Any = None,
    ) -> Any:
        """As `tf.data.Dataset.batch`, which also serves wherever shapes vary or an argument is unusual."""
        plain = super().batch(batch_size, drop_remainder, num_parallel_calls, deterministic, name)
        size, drop = tf.get_static_value(batch_size), tf.get_static_value(drop_remainder)
        if not self._source.stacked or size is None or drop is None or np.ndim(size) or not 0 < size < 2**40:
            return plain
        stage = Stage("batch", (Stage("stream", stream=self.stream),), int(size), bool(drop))
        specs = self._source.schema.tree.flatten(plain.element_spec)
        return _Counted(self._source.batches(int(size), bool(drop)), specs, self._source, stage)


def _call(function: Callable[..., Any], arguments: list[Any], specs: Sequence[Any]) -> list[Any]:
    tensors = tf.numpy_function(function, arguments, [spec.dtype for spec in specs])
    tensors = tensors if isinstance(tensors, list) else [tensors]
    for tensor, spec in zip(tensors, specs, strict=True):
        tensor.set_shape(spec.shape)
    return tensors


def _traced(function: Callable[..., Any]) -> Any:
    """AutoGraph would rewrite the function and all that it calls, which takes long and gains nothing."""
    return tf.autograph.experimental.do_not_convert(function)
