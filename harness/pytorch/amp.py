"""Runs a model's forward pass in mixed precision."""

import threading
from typing import Any

import torch

from harness.pytorch.batches import map_leaves


class _OpenRegions(threading.local):
    def __init__(self) -> None:
        self.stack: list[Any] = []


_OPEN = _OpenRegions()


def autocast_forward(model: torch.nn.Module) -> None:
    """By hooks: a replaced `forward` would make a deep copy of the model run the original's weights."""
    model.register_forward_pre_hook(_enter, prepend=True)
    model.register_forward_hook(_leave, always_call=True)


def _enter(model: torch.nn.Module, inputs: Any) -> None:
    region = torch.autocast("cuda" if torch.cuda.is_available() else "cpu")
    # Under PyTorch 2.6 this returns None.
    region.__enter__()
    _OPEN.stack.append(region)


def _leave(model: torch.nn.Module, inputs: Any, outputs: Any) -> Any:
    _OPEN.stack.pop().__exit__(None, None, None)
    # The loss is computed outside the region, where nothing would reconcile dtypes.
    return map_leaves(_as_float32, outputs)


def _as_float32(value: Any) -> Any:
    is_half = isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_half else value
