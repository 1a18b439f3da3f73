"""Python's side effects inside a tf.data pipeline, and the delays that they need."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

# Calling Python costs about 0.1 ms, so waits are reported only once they add up to this.
_REPORT_AFTER_S = 0.01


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


class WaitTimer:
    """Adds up how long the reader of a dataset waits for its elements."""

    def __init__(self, clock: Callable[[], Any]) -> None:
        self._clock = clock
        self.waited_s = 0.0

    def timing(self, dataset: Any) -> Any:
        def add(unreported_s: Any, timed: Any) -> Any:
            asked_at, element = timed
            total_s = unreported_s + tf.maximum(self._clock() - asked_at, 0.0)
            left_s = tf.cond(
                total_s < _REPORT_AFTER_S, lambda: total_s, lambda: total_s - call_python(self._add, total_s)
            )
            return tf.reshape(left_s, []), element

        # zip reads its inputs in order, so the clock is read just before the wait begins.
        clock = tf.data.Dataset.range(2**62).map(without_autograph(lambda _: self._clock()))
        timed = tf.data.Dataset.zip((clock, dataset)).scan(
            tf.constant(0.0, tf.float64), without_autograph(add)
        )
        # Behind a prefetch that TensorFlow added, this would time the reading and not the waiting.
        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False
        return timed.with_options(options)

    def _add(self, seconds: float) -> None:
        self.waited_s += seconds
