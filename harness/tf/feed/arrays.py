"""A tuple of NumPy arrays as a dataset of records, so that it is fed as a cached one is."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from datalayer import DataRef
from datalayer.base.indices import Indices
from datalayer.frameworks.tensorflow.dataset import as_dataset
from datalayer.reading.refs import SourceRef, UserSource
from datalayer.records.nesting import Node, describe_path, join_path
from harness.errors import HarnessError
from harness.trial.env import EnvContext
from harness.trial.feed.source import TrialStream

_BYTES_PER_READ = 4 * 2**20
_MAX_RECORDS_PER_READ = 8192


class Arrays(DataRef):
    """Record i is row i of every array. The arrays are not copied, so they may be memory-mapped."""

    def __init__(self, arrays: tuple[Any, ...], role: str) -> None:
        if not 1 <= len(arrays) <= 3:
            raise HarnessError(
                f"the {role} data is a tuple of {len(arrays)}, but must be (x, y) or (x, y, weights). "
                "Put several inputs in a dict or a list: ([x1, x2], y)."
            )
        nested = as_structure(arrays)
        self._tree = Node.of(nested)
        self._arrays = [np.asarray(leaf) for leaf in self._tree.flatten(nested)]
        self._floatx = tf.keras.backend.floatx()
        _check_rows(self._arrays, self._tree.paths(), role)

    def __len__(self) -> int:
        return len(self._arrays[0])

    def take(self, indices: Sequence[int] | Indices) -> Any:
        rows = np.asarray(indices)
        return self._tree.build([cast_like_keras(array[rows], self._floatx) for array in self._arrays])

    @property
    def records_per_read(self) -> int:
        record_bytes = sum(array[:1].nbytes for array in self._arrays)
        return max(1, min(_MAX_RECORDS_PER_READ, _BYTES_PER_READ // max(1, record_bytes)))


def batch_arrays(arrays: tuple[Any, ...], role: str, env: EnvContext, shuffle: bool) -> Any:
    """An exact pipeline over the arrays' rows."""
    rows = Arrays(arrays, role)
    stream = TrialStream(
        SourceRef(UserSource(rows, rows.records_per_read)),
        split="train" if role == "training" else role,
        shuffle=shuffle,
        skip_shuffle_at_epoch_end=False,
        seed=env.trial_seed,
        slot=env.slot,
    )
    return as_dataset(stream, assert_length=False).batch(env.per_slot_batch_size)


def as_structure(value: Any, path: str = "") -> Any:
    """As Keras reads its data: a list of arrays is several inputs, and a None at the end is no weights."""
    if np.ma.isMaskedArray(value) and np.ma.is_masked(value):
        raise HarnessError(
            f"in the trial's data, {describe_path(path)} has masked values, which a tensor cannot hold. "
            "Read it from ref.fill_nulls(0), or call the array's filled()."
        )
    if isinstance(value, Mapping):
        return {key: as_structure(item, join_path(path, key)) for key, item in value.items()}
    if isinstance(value, list) and not any(isinstance(item, Mapping) or _is_array(item) for item in value):
        return np.asarray(value)
    if not isinstance(value, list | tuple):
        return value
    items = [as_structure(item, join_path(path, number)) for number, item in enumerate(value)]
    while items and items[-1] is None:
        items.pop()
    return tuple(items)


def cast_like_keras(array: Any, floatx: str) -> Any:
    """`model.fit` turns NumPy's default float64 into its own float type, and models count on that."""
    return array.astype(floatx, copy=False) if array.dtype == np.float64 else array


def _is_array(value: Any) -> bool:
    return bool(len(getattr(value, "shape", ())))


def _check_rows(arrays: Sequence[Any], paths: Sequence[str], role: str) -> None:
    for array, path in zip(arrays, paths, strict=True):
        if not array.ndim:
            raise HarnessError(
                f"in the {role} data, {describe_path(path)} is a {type(array.item()).__name__}, but must be "
                "an array with a row for each record. For sparse or ragged data, return a tf.data.Dataset."
            )
        if len(array) != len(arrays[0]):
            raise HarnessError(
                f"in the {role} data, {describe_path(path)} has {len(array):,} rows, but "
                f"{describe_path(paths[0])} has {len(arrays[0]):,}. Give every array a row for each record."
            )
    if not arrays or not len(arrays[0]):
        raise HarnessError(f"the {role} data has no rows, but a trial needs at least one record.")
