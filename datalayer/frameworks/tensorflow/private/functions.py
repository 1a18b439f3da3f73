"""`map` and `flat_map` without the overhead that pays off only for large functions.

tf.data optimises each function anew for every iterator, in case it spans devices, and hands each call to
a thread pool. The first adds tens of milliseconds to a pass, and the second tens of microseconds to a call.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops, map_op, structured_function
from tensorflow.python.ops import gen_dataset_ops

from datalayer.frameworks.tensorflow.private.descendants import unwatched_type

_CAN_STAY_SERIAL = "force_synchronous" in inspect.signature(gen_dataset_ops.map_dataset).parameters
# Arithmetic on this many numbers takes about as long as a call through the thread pool.
_MAX_NUMBERS_INLINE = 2**15
_CALLS_PYTHON = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


class _Applied(dataset_ops.UnaryDataset):  # type: ignore[misc]
    """What `op` makes of a dataset and a traced function."""

    def __init__(self, source: Any, traced: Any, spec: Any, op: Callable[..., Any], **settings: Any) -> None:
        self._input_dataset, self._traced, self._spec = source, traced, spec
        function = traced.function
        variant = op(
            source._variant_tensor, function.captured_inputs, f=function, **settings, **self._flat_structure
        )
        super().__init__(source, variant)

    @property
    def element_spec(self) -> Any:
        return self._spec

    def _functions(self) -> list[Any]:
        return [self._traced]


def plain_flat_map(source: Any, function: Callable[..., Any]) -> Any:
    traced = _trace(source, function)
    return _Applied(source, traced, traced.output_structure.element_spec, gen_dataset_ops.flat_map_dataset)


def plain_map(source: Any, function: Callable[..., Any]) -> Any:
    """The function runs in the thread that asks for its result."""
    traced = _trace(source, function)
    return _Applied(source, traced, traced.output_structure, _map_op)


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
    # tf.data takes this attribute to mean that a function stays on one device. It also changes how int32
    # values enter and leave, in a way that tf.data's own graph rewrites mistake for something else.
    traced = trace(defun_kwargs={"experimental_ints_on_device": True})
    ends = [*traced.function.inputs, *traced.function.outputs]
    return trace() if any(tensor.dtype == tf.int32 for tensor in ends) else traced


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
