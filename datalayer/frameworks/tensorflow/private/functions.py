"""`map` and `flat_map` without the overhead that pays off only for large functions.

tf.data optimises each function anew for every iterator, in case it spans devices, and hands each call to
a thread pool. The first adds tens of milliseconds to a pass, and the second tens of microseconds to a call.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops, map_op, structured_function
from tensorflow.python.ops import gen_dataset_ops

from datalayer.frameworks.tensorflow.private.descendants import unwatched_type
from datalayer.frameworks.tensorflow.private.one_op import ON_ONE_DEVICE, OneOp, can_stay_on_one_device
from datalayer.records.values import Array

_CAN_STAY_SERIAL = "force_synchronous" in inspect.signature(gen_dataset_ops.map_dataset).parameters
# Arithmetic on this many numbers takes about as long as a call through the thread pool.
_MAX_NUMBERS_INLINE = 2**15
_CALLS_PYTHON = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


class _Applied(dataset_ops.UnaryDataset):  # type: ignore[misc]
    """What `op` makes of a dataset and a function, which was traced or is a `OneOp`."""

    def __init__(self, source: Any, traced: Any, spec: Any, op: Callable[..., Any]) -> None:
        self._input_dataset, self._traced, self._spec = source, traced, spec
        function = traced.function
        variant = op(source._variant_tensor, function.captured_inputs, f=function, **self._flat_structure)
        super().__init__(source, variant)

    @property
    def element_spec(self) -> Any:
        return self._spec

    def _functions(self) -> list[Any]:
        return [] if isinstance(self._traced, OneOp) else [self._traced]


def plain_flat_map(source: Any, function: Callable[..., Any]) -> Any:
    traced = _trace(source, function)
    return _Applied(source, traced, traced.output_structure.element_spec, gen_dataset_ops.flat_map_dataset)


def plain_map(source: Any, function: Callable[..., Any]) -> Any:
    """The function runs in the thread that asks for its result."""
    traced = _trace(source, function)
    return _Applied(source, traced, traced.output_structure, _map_op)


def numbered_calls(
    begin: Callable[[], tuple[Array, int]], call: Callable[[Array, int], list[Array]], specs: Sequence[Any]
) -> Any:
    """For each iterator, `begin` gives an int64 vector and a count. `call` gets it with each number."""
    tokens: list[bytes] = []

    def begin_or_call(*where: Array) -> list[Array]:
        """One function serves both, so that only `one_pass` is traced. TensorFlow keeps it alive."""
        if where:
            return call(where[0], int(where[1]))
        state, count = begin()
        # Constants would each be an operation to trace.
        return [np.asarray(each, np.int64) for each in (count, state, 0, 1)]

    def one_pass(_: Any) -> Any:
        # tf.data's rewrites crash on a `repeat` whose count is not the first result of its operation.
        count, state, zero, one = tf.numpy_function(begin_or_call, [], [tf.int64] * 4)
        if not tokens:  # In tf.data's debug mode, later calls are eager.
            tokens.append(state.op.get_attr("token"))
        vector = {"output_types": [tf.int64], "output_shapes": [[None]]}
        states = gen_dataset_ops.repeat_dataset(
            gen_dataset_ops.tensor_dataset([state], [[None]]), count, **vector
        )
        numbers = gen_dataset_ops.range_dataset(zero, count, one, [tf.int64], [[]])
        return gen_dataset_ops.zip_dataset([states, numbers], [tf.int64] * 2, [[None], []])

    once, pair = tf.data.Dataset.range(1), (tf.TensorSpec([None], tf.int64), tf.TensorSpec([], tf.int64))
    numbered = _Applied(once, _trace(once, one_pass), pair, gen_dataset_ops.flat_map_dataset)
    taken, given = [tf.int64] * 2, [spec.dtype for spec in specs]
    function = OneOp("PyFunc", taken, given, "output", token=tokens[0], Tin=taken, Tout=given)
    return _Applied(numbered, function, tuple(specs), _map_op)


def sliced(source: Any, order: Sequence[int]) -> Any:
    """The rows of each element's tensors, which come in this order. Unlike `unbatch`, it copies nothing."""
    whole = source.element_spec
    specs = tuple(tf.TensorSpec(whole[number].shape[1:], whole[number].dtype) for number in order)
    cut = OneOp(
        "TensorSliceDataset",
        [spec.dtype for spec in whole],
        [tf.variant],
        "handle",
        order,
        Toutput_types=[spec.dtype for spec in specs],
        output_shapes=[spec.shape for spec in specs],
    )
    return _Applied(source, cut, specs, gen_dataset_ops.flat_map_dataset)


def _map_op(*inputs: Any, **settings: Any) -> Any:
    settings |= {"force_synchronous": True} if _CAN_STAY_SERIAL else {}
    return gen_dataset_ops.map_dataset(
        *inputs, use_inter_op_parallelism=False, preserve_cardinality=True, **settings
    )


def _trace(source: Any, function: Callable[..., Any]) -> Any:
    # AutoGraph would rewrite the function and all that it calls, which takes long and gains nothing.
    as_written = tf.autograph.experimental.do_not_convert(function)
    trace = functools.partial(
        structured_function.StructuredFunctionWrapper, as_written, "Dataset.map()", source
    )
    traced = trace(defun_kwargs={ON_ONE_DEVICE: True})
    ends = [*traced.function.inputs, *traced.function.outputs]
    return traced if can_stay_on_one_device([tensor.dtype for tensor in ends]) else trace()


class InlineMapDataset(_Applied):
    """A user's `map`, as TensorFlow traced it, run in the thread that asks for its results."""

    def __init__(self, mapped: Any) -> None:
        super().__init__(mapped._input_dataset, mapped._map_func, mapped.element_spec, _inline_map_op)

    def map(self, *arguments: Any, **options: Any) -> Any:
        return inline_if_small(super().map(*arguments, **options))


def inline_if_small(mapped: Any) -> Any:
    """The result of a `map`, or a faster equivalent if it is serial and only does a little arithmetic."""
    if not _CAN_STAY_SERIAL or unwatched_type(mapped) is not map_op._MapDataset:
        return mapped
    operations = mapped._map_func.function.graph.get_operations()
    tensors = [tensor for op in operations if op.type != "Identity" for tensor in op.outputs]
    small = (
        all(map(_is_simple, operations))
        and all(_holds_numbers(tensor.dtype) and tensor.shape.is_fully_defined() for tensor in tensors)
        and sum(tensor.shape.num_elements() for tensor in tensors) <= _MAX_NUMBERS_INLINE
    )
    return InlineMapDataset(mapped) if small else mapped


def _inline_map_op(*inputs: Any, f: Any, **structure: Any) -> Any:
    # A `batch` straight after the map would be fused with it, into a stage that uses the thread pool.
    return gen_dataset_ops.zip_dataset([_map_op(*inputs, f=f, **structure)], **structure)


def _is_simple(op: Any) -> bool:
    calls_a_function = any(attribute.type in ("func", "list(func)") for attribute in op.op_def.attr)
    return not (calls_a_function or op.device or op.type in _CALLS_PYTHON)


def _holds_numbers(dtype: Any) -> bool:
    return bool(dtype.is_numeric or dtype.is_bool)
