"""Lists of variables in a checkpoint's `.npz` files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from harness.errors import HarnessError

Arrays = list[NDArray[Any]]


def values_of(variables: Sequence[Any]) -> Arrays:
    return [np.asarray(variable.numpy()) for variable in variables]


def write_arrays(path: Path, arrays: Sequence[NDArray[Any]]) -> None:
    np.savez(path, *(array.astype(bytes) if array.dtype == object else array for array in arrays))


def read_arrays(path: Path) -> Arrays:
    with np.load(path, allow_pickle=False) as stored:
        return [stored[f"arr_{index}"] for index in range(len(stored.files))]


def fits(variables: Sequence[Any], arrays: Arrays) -> bool:
    return len(variables) == len(arrays) and all(
        tf.TensorShape(variable.shape).is_compatible_with(array.shape)
        for variable, array in zip(variables, arrays, strict=True)
    )


def assign(variables: Sequence[Any], arrays: Arrays, what: str) -> None:
    """Changes nothing unless all of them fit."""
    advice = "Use the code and the settings that wrote the checkpoint, or start a new run."
    if len(variables) != len(arrays):
        raise HarnessError(
            f"the checkpoint has {len(arrays)} variables for {what}, but the trial has {len(variables)}. "
            + advice
        )
    for variable, array in zip(variables, arrays, strict=True):
        if not fits([variable], [array]):
            raise HarnessError(
                f"{getattr(variable, 'path', variable.name)} of {what} has shape {tuple(variable.shape)}, "
                f"but {array.shape} in the checkpoint. {advice}"
            )
    for variable, array in zip(variables, arrays, strict=True):
        # NumPy stores bfloat16 and its like as untyped bytes.
        variable.assign(array.view(variable.numpy().dtype) if array.dtype.kind == "V" else array)
