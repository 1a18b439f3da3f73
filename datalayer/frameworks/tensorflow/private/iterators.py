"""How tf.data's iterators hand elements to Python, and how they end."""

import atexit
import gc
from collections.abc import Callable, Sequence
from typing import Any

from tensorflow.python.data.ops import iterator_ops
from tensorflow.python.eager import context
from tensorflow.python.framework import ops
from tensorflow.python.ops import gen_dataset_ops


class QuickIterator(iterator_ops.OwnedIterator):  # type: ignore[misc]
    """An ordinary iterator, for a dataset of dense tensors that `build` nests into an element.

    TensorFlow's own works the nesting out anew for each element, which takes three times as long as
    fetching it.
    """

    def __init__(self, dataset: Any, build: Callable[[Sequence[Any]], Any]) -> None:
        with ops.colocate_with(dataset._variant_tensor):
            super().__init__(dataset)
        self._build = build
        self._types = tuple(dtype.as_datatype_enum for dtype in self._flat_output_types)
        self._shapes = tuple(None if s.rank is None else tuple(s) for s in self._flat_output_shapes)

    def _next_internal(self) -> Any:
        if not context.executing_eagerly() or context.is_async():
            return super()._next_internal()
        return self._build(
            gen_dataset_ops.iterator_get_next(self._iterator_resource, self._types, self._shapes)
        )


@atexit.register
def _end_iterators() -> None:
    """Destroy every iterator while Python can still run the reads that its threads have begun.

    A finalizing interpreter kills any other thread that enters it. An iterator that is destroyed
    after that waits for its read for ever, and the program never exits.
    """
    for found in gc.get_objects():
        if type(found) in (iterator_ops.OwnedIterator, QuickIterator):
            found._iterator_resource = None
