"""tf.data's eager iterator, with a quicker `next`, and an end that cannot hang."""

import contextlib
import gc
import itertools
import operator
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import iterator_ops
from tensorflow.python.eager import context
from tensorflow.python.ops import gen_dataset_ops

# A read that takes longer is waiting for the network, or for the thread that dropped its iterator.
_END_TIMEOUT_S = 1.0
_ENDING = "datalayer-end"
# In the first line of an error, after the name of the operation or of the stage.
_INTERRUPT = re.compile(r".*?(?:^|}} |Map: )(KeyboardInterrupt|SystemExit): (.*)")


class StreamIterator(iterator_ops.OwnedIterator):  # type: ignore[misc]
    _build: Callable[[list[Any]], Any] | None
    """Makes an element of its flat tensors, unless it has composite ones."""
    _iterator_resource: Any

    def __next__(self) -> Any:
        """TensorFlow's own works out the element's structure each time, which takes most of its time."""
        state = context.context()
        try:
            if self._build is None or not state.executing_eagerly() or state.is_async():
                return super().__next__()
            tensors = gen_dataset_ops.iterator_get_next(
                self._iterator_resource, self._flat_output_types, self._flat_output_shapes
            )
        except tf.errors.OutOfRangeError:
            raise StopIteration from None
        except tf.errors.UnknownError as error:
            _raise_if_interrupt(error.message)
            raise
        return self._build(tensors)

    def __del__(self) -> None:
        """Destroying an iterator waits for its read, so that is done on a thread of its own.

        The garbage collector may drop an iterator on any thread, even on one that the read waits for.
        """
        if self._iterator_resource is None or sys.is_finalizing():
            return
        # A list is emptied from its end, so the dataset's Python functions last as long as the reads.
        held, self._iterator_resource = [self._dataset, self._iterator_resource], None
        thread = threading.Thread(target=held.clear, name=_ENDING, daemon=True)
        with contextlib.suppress(RuntimeError):  # Python is exiting, or may start no more threads.
            thread.start()
            thread.join(_END_TIMEOUT_S)


def _raise_if_interrupt(message: str) -> None:
    """A signal's handler may run inside a read, and TensorFlow keeps only the text of what it raises."""
    if found := _INTERRUPT.match(message):
        kind, code = found.groups()
        if kind == "KeyboardInterrupt":
            raise KeyboardInterrupt from None
        raise SystemExit(int(code) if code.isdecimal() else code or None) from None


def as_stream_iterator(iterator: Any) -> Any:
    if type(iterator) is iterator_ops.OwnedIterator and tf.executing_eagerly():
        iterator._build = _builder(iterator.element_spec)
        iterator.__class__ = StreamIterator
    return iterator


def _builder(spec: Any) -> Callable[[list[Any]], Any] | None:
    """For tensors in plain dicts and tuples. tf.data carries a dict's values in the order of their keys."""
    numbers = itertools.count()

    def builder(part: Any) -> Callable[[list[Any]], Any]:
        if type(part) is tf.TensorSpec:
            return operator.itemgetter(next(numbers))
        if type(part) is tuple:
            items = list(map(builder, part))
            return lambda tensors: tuple([item(tensors) for item in items])
        if type(part) is dict:
            by_key = {key: builder(part[key]) for key in sorted(part)}
            pairs = [(key, by_key[key]) for key in part]
            return lambda tensors: {key: item(tensors) for key, item in pairs}
        raise NotImplementedError

    try:
        return builder(spec)
    except NotImplementedError:
        return None


def end_iterators() -> None:
    """Destroy every iterator while Python can still run the reads that its threads have begun.

    A finalizing interpreter kills any other thread that enters it. An iterator that is destroyed
    after that waits for its read for ever, and the program never exits.
    """
    for found in gc.get_objects():
        if type(found) in (iterator_ops.OwnedIterator, StreamIterator):
            found._iterator_resource = None
    for thread in threading.enumerate():
        if thread.name == _ENDING:
            thread.join()
