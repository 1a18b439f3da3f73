"""Ends tf.data's iterators before the interpreter does."""

import gc

from tensorflow.python.data.ops import iterator_ops


def end_iterators() -> None:
    """Destroy every iterator while Python can still run the reads that its threads have begun.

    A finalizing interpreter kills any other thread that enters it. An iterator that is destroyed
    after that waits for its read for ever, and the program never exits.
    """
    for found in gc.get_objects():
        if type(found) is iterator_ops.OwnedIterator:
            found._iterator_resource = None
