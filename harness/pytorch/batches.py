"""Batches as a trial sees them: tensors in any nest of dicts, lists and tuples."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence

from harness.errors import HarnessError

TorchData: TypeAlias = dict[str, torch.Tensor] | Sequence[torch.Tensor] | torch.Tensor


def map_leaves(function: Callable[[Any], Any], data: Any) -> Any:
    """A copy of `data` with the same containers, and `function` applied to all that is inside them."""
    kind = type(data)
    if kind is list or kind is tuple:
        return kind([map_leaves(function, item) for item in data])
    if kind is torch.Tensor or isinstance(data, PackedSequence):
        return function(data)
    if isinstance(data, tuple) and hasattr(data, "_make"):
        return data._make([map_leaves(function, item) for item in data])
    if isinstance(data, dict):
        mapped = copy.copy(data)
        for key, value in data.items():
            mapped[key] = map_leaves(function, value)
        return mapped
    return function(data)


def on_cpu(value: Any) -> Any:
    return value.detach().cpu() if isinstance(value, torch.Tensor) else value


def to_device(data: Any, device: Any) -> Any:
    """Moves the tensors in `data`, and all else that has a `to` method. NumPy's numbers become tensors.

    Example:
        images, labels = to_device((images, labels), torch.device("cuda"))
    """
    device = device if isinstance(device, torch.device) else torch.device(device)
    kind = device.type

    def move(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value if kind == "cpu" and value.is_cpu else value.to(device, non_blocking=kind == "cuda")
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            # A tensor can share only memory that is writable and has no negative strides.
            return move(torch.from_numpy(np.require(value, requirements=["C", "W"])))
        if callable(getattr(value, "to", None)):
            moved = value.to(device)
            return value if moved is None else moved
        if isinstance(value, MutableMapping):
            return type(value)(map_leaves(move, dict(value)))  # type: ignore[call-arg]
        if _is_dataclass(value):
            moved = copy.copy(value)
            for field in dataclasses.fields(value):
                object.__setattr__(moved, field.name, map_leaves(move, getattr(value, field.name)))
            return moved
        return value

    return map_leaves(move, data)


def data_length(data: Any) -> int:
    """The records in a batch: the length of its first tensor or array.

    Example:
        assert data_length({"image": torch.zeros(8, 28, 28), "label": torch.zeros(8)}) == 8
    """
    if (length := _first_length(data)) is None:
        raise HarnessError(
            f"cannot count the records of a batch that is a {type(data).__name__} with no tensor or array "
            "in it. Define the trial's get_batch_length(batch)."
        )
    return length


def _first_length(data: Any) -> int | None:
    if isinstance(data, torch.Tensor | np.ndarray):
        return len(data) if data.ndim else None
    if isinstance(data, PackedSequence):
        return int(data.batch_sizes[0])
    if _is_dataclass(data):
        data = [getattr(data, field.name) for field in dataclasses.fields(data)]
    items = data.values() if isinstance(data, Mapping) else data if isinstance(data, list | tuple) else ()
    return next((length for length in map(_first_length, items) if length is not None), None)


def _is_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(type(value))
