"""Datasets that stand for a stream, and what a pipeline is made of."""

import collections
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.util import structure

from datalayer.frameworks.tensorflow.private.graphs import outside_any_graph
from datalayer.records.nesting import Node
from datalayer.streaming.engine import StreamEngine

# Classes whose names differ from the method that makes them.
_METHODS = {
    "parallel_map": "map",
    "inline_map": "map",
    "parallel_batch": "batch",
    "parallel_interleave": "interleave",
    "options": "with_options",
    "tensor_slice": "from_tensor_slices",
    "tensor": "from_tensors",
    "dense_to_sparse_batch": "sparse_batch",
    "directed_interleave": "sample_from_datasets",
}


class _FirstStage(tf.data.Dataset):  # type: ignore[misc]
    """A dataset without inputs."""

    _spec: Any

    @property
    def element_spec(self) -> Any:
        return self._spec

    def _inputs(self) -> list[Any]:
        return []


class StreamBacked(_FirstStage):
    """The first stage of a pipeline: the dataset that `build` returns, under another `element_spec`.

    Its elements are flat tensors (see `to_flat_tensors`). In eager mode it is built only when it is needed,
    which spares a dataset that is batched at once the tracing of its single records.
    """

    def __init__(
        self, build: Callable[[], Any], element_spec: Any, stream: StreamEngine, fused: "Stage | None" = None
    ) -> None:
        self._build, self._spec = build, element_spec
        self._inner = None if tf.executing_eagerly() else build()
        self.stream = stream
        self.fused = fused
        super().__init__(None)

    @property
    def _variant_tensor(self) -> Any:
        if self._inner is None:
            # The first to need it may be a function that is being traced, and that it outlives.
            self._inner = outside_any_graph(self._build)
        return self._inner._variant_tensor


class StandIn(_FirstStage):
    """Dense tensors that are never read. On it, a batching method checks its arguments and finds its spec."""

    def __init__(self, element_spec: Any) -> None:
        self._spec = element_spec
        empty = [np.empty(0, dtype.as_numpy_dtype) for dtype in structure.get_flat_tensor_types(element_spec)]
        tensors = list(map(tf.constant, empty))
        super().__init__(tf.raw_ops.TensorDataset(components=tensors, output_shapes=[[0]] * len(tensors)))


@dataclass(frozen=True)
class Stage:
    """One operation of a pipeline, named as the user typed it. A Stream's dataset is "stream"."""

    op: str
    inputs: tuple["Stage", ...] = ()
    batch_size: int | None = None
    """For "batch" and "padded_batch", if it is known before the pipeline runs."""
    drop_remainder: bool = False
    count: int | None = None
    """For "repeat", "take" and "skip", likewise. -1 is endless."""
    stream: StreamEngine | None = None

    def walk(self) -> Iterator["Stage"]:
        """This stage and all that feed it."""
        yield self
        for stage in self.inputs:
            yield from stage.walk()

    def zipped_with_themselves(self) -> list[StreamEngine]:
        """For a "zip", the streams that feed more than one of its inputs."""
        branches = [{leaf.stream for leaf in branch.walk()} for branch in self.inputs if self.op == "zip"]
        uses = collections.Counter(stream for streams in branches for stream in streams if stream)
        return [stream for stream, count in uses.items() if count > 1]


def describe(dataset: Any) -> Stage:
    """The operations that make up a dataset. Those inside a function, as in `flat_map`, do not show."""
    if isinstance(dataset, StreamBacked):
        return dataset.fused or Stage("stream", stream=dataset.stream)
    if type(dataset).__name__ == "DatasetV1Adapter":
        return describe(dataset._dataset)
    op = op_of(dataset)
    batches = op in ("batch", "padded_batch")
    return Stage(
        op,
        tuple(map(describe, dataset._inputs())),
        batch_size=_static(dataset, "_batch_size") if batches else None,
        drop_remainder=batches and bool(_static(dataset, "_drop_remainder")),
        count=_static(dataset, "_count") if op in ("repeat", "take", "skip") else None,
    )


def op_of(dataset: Any) -> str:
    """The name of the method that made a dataset."""
    kind = re.sub(r"^_|Dataset(V\d)?$", "", type(dataset).__name__)
    name = re.sub(r"(?<!^)(?=[A-Z])", "_", kind).lower()
    return _METHODS.get(name, name)


@dataclass(frozen=True)
class Padding:
    """What `padded_batch` does to one field. None in `shape` is the longest in the batch."""

    shape: tuple[int | None, ...]
    value: Any

    def keeps_shape(self, shape: Sequence[int | None]) -> bool:
        return len(shape) == len(self.shape) and all(
            ours in (None, theirs) for ours, theirs in zip(self.shape, shape, strict=True)
        )


def paddings_of(padded: Any, tree: Node) -> list[Padding] | None:
    """For each field of what `padded_batch` returned, if all is known before the pipeline runs."""
    shapes = list(map(tf.get_static_value, tree.flatten(padded._padded_shapes)))
    values = list(map(tf.get_static_value, tree.flatten(padded._padding_values)))
    if any(found is None for found in (*shapes, *values)):
        return None
    return [
        Padding(tuple(None if size < 0 else size for size in shape.tolist()), value)
        for shape, value in zip(shapes, values, strict=True)
    ]


def to_flat_tensors(element_spec: Any, element: Any) -> tuple[Any, ...]:
    """The tensors in which tf.data carries an element: sorted by key, with composite ones packed."""
    return tuple(structure.to_tensor_list(element_spec, element))


def _static(dataset: Any, attribute: str) -> int | None:
    value = tf.get_static_value(getattr(dataset, attribute, None))
    return None if value is None else int(value)
