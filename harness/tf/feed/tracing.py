"""Tools for calling Python from inside a tf.data pipeline, at the right moment."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def without_autograph(function: Callable[..., Any]) -> Any:
    """AutoGraph would rewrite the function and all that it calls, which takes long and gains nothing."""
    return tf.autograph.experimental.do_not_convert(function)


def call_python(action: Callable[..., object], first: Any, *others: Any) -> Any:
    """An operation that passes scalar tensors to `action` as Python numbers, and gives the first back."""

    def call(*numbers: Any) -> Any:
        action(*(number.item() for number in numbers))
        return numbers[0]

    return tf.reshape(tf.numpy_function(call, [first, *others], first.dtype), [])


def read_one_ahead(dataset: Any) -> Any:
    """The same elements, each handed over only when the one after it has been read."""
    optional, spec = tf.experimental.Optional, dataset.element_spec

    # scan's state must be plain tensors, and an Optional is one whatever it holds.
    def box(*parts: Any) -> Any:
        return _only_tensor(optional.from_value(parts if type(spec) is tuple else parts[0]))

    def unbox(tensor: Any) -> Any:
        return tf.nest.pack_sequence_as(tf.OptionalSpec(spec), [tensor], expand_composites=True).get_value()

    nothing = _only_tensor(optional.empty(spec))
    boxes = dataset.map(without_autograph(box)).concatenate(tf.data.Dataset.from_tensors(nothing))
    return (
        boxes.scan(nothing, without_autograph(lambda held, new: (new, held)))
        .skip(1)
        .map(without_autograph(unbox))
    )


def _only_tensor(optional: Any) -> Any:
    return tf.nest.flatten(optional, expand_composites=True)[0]
