"""A Stream as a tf.data.Dataset, whose `batch`, `padded_batch` and `ragged_batch` read whole batches."""

import atexit
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from datalayer.frameworks.tensorflow.batch_converters import batch_converter_for
from datalayer.frameworks.tensorflow.branches import check_branches
from datalayer.frameworks.tensorflow.pipelines import Pipelines
from datalayer.frameworks.tensorflow.private.datasets import (
    Padding,
    Stage,
    StandIn,
    StreamBacked,
    paddings_of,
)
from datalayer.frameworks.tensorflow.private.descendants import watch_descendants
from datalayer.frameworks.tensorflow.private.functions import inline_if_small
from datalayer.frameworks.tensorflow.private.iterators import end_iterators
from datalayer.streaming.engine import StreamEngine
from datalayer.streaming.read_plan import ReadPlan

# A read has a fixed cost inside tf.data, which matters even for batches of megabytes.
_MIN_BATCHES_PER_READ = 2
# More would gain nothing, and a short loop would leave them all unused.
_MAX_BATCHES_PER_READ = 256
# One long record can make a padded batch far larger than its stored bytes, which reads are sized by.
_MAX_PADDED_BATCHES_PER_READ = 32

atexit.register(end_iterators)


def as_dataset(stream: StreamEngine, assert_length: bool = True) -> "Records":
    """Without `assert_length`, a pass may have any length, and only `cardinality()` tells the usual one."""
    return Records(Pipelines(stream, assert_length))


class _StreamDataset(StreamBacked):
    def __init__(
        self, build: Callable[[], Any], specs: Sequence[Any], pipelines: Pipelines, fused: Stage | None
    ) -> None:
        self._pipelines = pipelines
        super().__init__(build, pipelines.schema.tree.build(specs), pipelines.stream, fused)
        watch_descendants(self, check_branches)

    def __iter__(self) -> Any:
        # There is nothing to tune in this dataset alone, and waiting for the tuner's thread to end can
        # double the time of a pass. A pipeline that users build on this one keeps its tuner.
        options = tf.data.Options()
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        return iter(self.with_options(options))

    def cardinality(self) -> Any:
        if self.fused is None:
            return tf.constant(self._pipelines.length(1, False), tf.int64)
        return tf.constant(
            self._pipelines.length(self.fused.batch_size or 1, self.fused.drop_remainder), tf.int64
        )


class Records(_StreamDataset):
    """The records of a stream, one at a time.

    The batching methods give the same results as TensorFlow's own, and fall back on those for unusual
    fields or arguments.
    """

    def __init__(self, pipelines: Pipelines) -> None:
        super().__init__(pipelines.records, pipelines.specs, pipelines, None)

    def map(self, *arguments: Any, **options: Any) -> Any:
        return inline_if_small(super().map(*arguments, **options))

    def batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        num_parallel_calls: Any = None,
        deterministic: Any = None,
        name: Any = None,
    ) -> Any:
        arguments = batch_size, drop_remainder, num_parallel_calls, deterministic, name
        plain = None if self._pipelines.is_dense else super().batch(*arguments)
        return self._fused(plain, batch_size, drop_remainder) or plain or super().batch(*arguments)

    def padded_batch(
        self,
        batch_size: Any,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: Any = False,
        name: Any = None,
    ) -> Any:
        arguments = batch_size, padded_shapes, padding_values, drop_remainder, name
        plain = self._stand_in().padded_batch(*arguments)
        paddings = paddings_of(plain, self._pipelines.schema.tree)
        fused = paddings and self._fused(plain, batch_size, drop_remainder, paddings)
        return fused or super().padded_batch(*arguments)

    def ragged_batch(
        self, batch_size: Any, drop_remainder: Any = False, row_splits_dtype: Any = tf.int64, name: Any = None
    ) -> Any:
        arguments = batch_size, drop_remainder, row_splits_dtype, name
        fused = self._fused(self._stand_in().ragged_batch(*arguments), batch_size, drop_remainder)
        return fused or super().ragged_batch(*arguments)

    def _stand_in(self) -> Any:
        return StandIn(self.element_spec) if self._pipelines.is_dense else super()

    def _fused(
        self, plain: Any, batch_size: Any, drop_remainder: Any, paddings: Sequence[Padding] = ()
    ) -> _StreamDataset | None:
        """The batches of `plain`, or those of `batch` without it. None if TensorFlow must make them."""
        size, drop = tf.get_static_value(batch_size), tf.get_static_value(drop_remainder)
        pipelines, schema = self._pipelines, self._pipelines.schema
        is_usual = (
            np.ndim(size) == 0 and np.asarray(size).dtype.kind == "i" and np.asarray(drop).dtype == bool
        )
        if not (is_usual and 0 < size < 2**40):
            return None
        if plain:
            specs = schema.tree.flatten(plain.element_spec)
        else:
            rows = tf.TensorShape([int(size) if drop else None])
            specs = [tf.TensorSpec(rows.concatenate(spec.shape), spec.dtype) for spec in pipelines.specs]
        each = (schema.fields, schema.paths, pipelines.converters, specs, paddings or itertools.repeat(None))
        converters = list(filter(None, map(batch_converter_for, itertools.count(), *each)))
        if len(converters) < len(specs):
            return None
        usual, lazy = self.stream.read_size.records, self.stream.read_size.lazy_records
        records = max(usual, min(_MIN_BATCHES_PER_READ * int(size), lazy // 2))
        max_batches = _MAX_PADDED_BATCHES_PER_READ if paddings else _MAX_BATCHES_PER_READ
        plan = ReadPlan(int(size), min(records, max_batches * int(size)), bool(drop))
        op = "padded_batch" if paddings else "batch"
        stage = Stage(op, (Stage("stream", stream=self.stream),), int(size), bool(drop))
        return _StreamDataset(lambda: pipelines.batches(plan, converters, specs), specs, pipelines, stage)
