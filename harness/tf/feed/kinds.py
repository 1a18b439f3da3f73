"""Tells what kind of data a trial returned, and refuses the kinds that cannot be fed."""

from typing import Any

import tensorflow as tf

from datalayer.frameworks.tensorflow.endless import is_endless
from datalayer.frameworks.tensorflow.private.datasets import Stage, describe
from harness.errors import HarnessError


def is_sequence(data: Any) -> bool:
    # In Keras 3, Sequence is another name for PyDataset.
    return isinstance(data, tf.keras.utils.Sequence)


def never_ends(dataset: Any) -> bool:
    # In a graph the cardinality has no value yet, and a filter hides it anywhere.
    is_known_endless = tf.executing_eagerly() and dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    return bool(is_known_endless) or is_endless(describe(dataset))


def is_arrays(data: Any) -> bool:
    return isinstance(data, tuple) and tf.executing_eagerly() and not _has_graph_tensors(data)


def stages_of(dataset: Any, role: str) -> Stage:
    if isinstance(dataset, tf.data.Dataset):
        return describe(dataset)
    found = f"the {role} data is a {type(dataset).__name__}"
    if not tf.executing_eagerly() or hasattr(dataset, "get_next") or _has_graph_tensors(dataset):
        raise HarnessError(
            f"{found}, but tensors and iterators cannot be repeated, shared among ranks or resumed. "
            "Return the batched tf.data.Dataset itself, from a cache decorator or context.wrap_dataset."
        )
    raise HarnessError(
        f"{found}, but must be a tf.data.Dataset, a tuple of NumPy arrays such as (x, y), or a Keras "
        "Sequence. For a generator, yield its records from a function with a cache decorator."
    )


def _has_graph_tensors(data: Any) -> bool:
    leaves = tf.nest.flatten(data, expand_composites=True)
    return any(tf.is_tensor(leaf) and not hasattr(leaf, "numpy") for leaf in leaves)
