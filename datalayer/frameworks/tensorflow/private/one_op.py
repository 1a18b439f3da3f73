"""Functions of one operation, written out. Tracing one takes some milliseconds for each of its tensors."""

import itertools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.python.framework import function

ON_ONE_DEVICE = "experimental_ints_on_device"
"""tf.data takes this attribute to mean that a function stays on one device."""
_numbers = itertools.count()


class OneOp:
    """Takes and gives tensors of these dtypes. `output` is the operation's own name for what it gives.

    The operation gets the function's arguments in `order`. An attribute is bytes, dtypes or shapes.
    """

    def __init__(
        self,
        op: str,
        taken: Sequence[Any],
        given: Sequence[Any],
        output: str,
        order: Sequence[int] | None = None,
        **attributes: bytes | Sequence[Any],
    ) -> None:
        definition = FunctionDef()
        signature = definition.signature
        signature.name, signature.is_stateful = f"datalayer_{op}_{next(_numbers)}", True
        for number, dtype in enumerate(taken):
            signature.input_arg.add(name=f"in_{number}", type=dtype.as_datatype_enum)
        for number, dtype in enumerate(given):
            signature.output_arg.add(name=f"out_{number}", type=dtype.as_datatype_enum)
            definition.ret[f"out_{number}"] = f"op:{output}:{number}"
        inputs = [f"in_{number}" for number in order or range(len(taken))]
        node = definition.node_def.add(name="op", op=op, input=inputs)
        for name, value in attributes.items():
            _set(node.attr[name], value)
        definition.attr["_tf_data_function"].b = True
        if can_stay_on_one_device([*taken, *given]):
            definition.attr[ON_ONE_DEVICE].b = True
        self.function = function._from_definition(definition)
        # Asking for this makes the function known to eager mode, for as long as it lives.
        self._definition = self.function.definition


def can_stay_on_one_device(dtypes: Sequence[Any]) -> bool:
    """Whether a function that takes and gives these may have the attribute ON_ONE_DEVICE.

    That also changes how int32 values enter and leave, which tf.data's rewrites mistake for something else.
    """
    return tf.int32 not in dtypes


def _set(attribute: Any, value: Any) -> None:
    if isinstance(value, bytes):
        attribute.s = value
    elif isinstance(value[0], tf.DType):
        attribute.list.type.extend(dtype.as_datatype_enum for dtype in value)
    else:
        attribute.list.shape.extend(shape.as_proto() for shape in value)
