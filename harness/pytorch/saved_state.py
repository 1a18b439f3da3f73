"""What a PyTorch trial's checkpoint holds: one dict, in one file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from harness.errors import HarnessError
from harness.pytorch.callbacks import Callbacks
from harness.pytorch.context import PyTorchTrialContext
from harness.pytorch.plain_state import plain_state
from harness.pytorch.replicas import parameters_of

STATE_FILE = "state_dict.pth"

Checkpoint = dict[str, Any]


def write_file(value: Any, path: Path) -> None:
    # Through a Python file, whose errors say that a disk is full. Those of PyTorch's own writer do not.
    with path.open("wb") as file:
        torch.save(value, file)


class SavedState:
    """Moves the state of all that a trial has wrapped to and from a checkpoint."""

    def __init__(self, context: PyTorchTrialContext, callbacks: Callbacks) -> None:
        self._context = context
        self._callbacks = callbacks

    def collect(self) -> Checkpoint:
        context, scaler = self._context, self._context.updates.scaler
        gradients = (parameter.grad for parameter in parameters_of(context.models, context.optimizers))
        return {
            "models_state_dict": [model.state_dict() for model in context.models],
            "optimizers_state_dict": [optimizer.state_dict() for optimizer in context.optimizers],
            "lr_schedulers_state_dict": [scheduler.state_dict() for scheduler in context.lr_schedulers],
            "scaler_state_dict": {} if scaler is None else scaler.state_dict(),
            "callbacks": {name: each.state_dict() for name, each in self._callbacks.by_name.items()},
            "other_parameters": [parameter.detach() for parameter in self._outside_models()],
            "gradients": {index: each.detach() for index, each in enumerate(gradients) if each is not None},
            "epochs_started": context.progress.epochs_started,
        }

    def check(self) -> None:
        """Refuses now what `write` would refuse hours later."""
        plain_state(self.collect(), "checkpoint")

    def write(self, folder: Path, more: Checkpoint) -> None:
        checkpoint = self.collect() | more
        self._callbacks.call("on_checkpoint_save_start", checkpoint)
        write_file(plain_state(checkpoint, "checkpoint"), folder / STATE_FILE)
        self._callbacks.call("on_checkpoint_end", str(folder))

    def read(self, folder: Path) -> Checkpoint:
        if not (folder / STATE_FILE).exists():
            raise HarnessError(
                f"the checkpoint has no {STATE_FILE}, so no PyTorch trial wrote it. Use one that did."
            )
        checkpoint: Checkpoint = torch.load(folder / STATE_FILE, map_location="cpu", weights_only=True)
        self._callbacks.call("on_checkpoint_load_start", checkpoint)
        return checkpoint

    def load_weights(self, checkpoint: Checkpoint) -> None:
        load_each("model", self._context.models, checkpoint["models_state_dict"])
        parameters, stored = self._outside_models(), checkpoint["other_parameters"]
        with must_fit("tensors that only an optimizer holds"):
            if (now := [each.shape for each in parameters]) != (then := [each.shape for each in stored]):
                raise ValueError(f"their shapes are {now}, but were {then}")
        for parameter, values in zip(parameters, stored, strict=True):
            parameter.detach().copy_(values)

    def load_all(self, checkpoint: Checkpoint) -> None:
        context = self._context
        self.load_weights(checkpoint)
        load_each("optimizer", context.optimizers, checkpoint["optimizers_state_dict"])
        load_each("scheduler", context.lr_schedulers, checkpoint["lr_schedulers_state_dict"])
        self.load_scaler_and_callbacks(checkpoint)
        for index, parameter in enumerate(parameters_of(context.models, context.optimizers)):
            gradient = checkpoint["gradients"].get(index)
            parameter.grad = None if gradient is None else gradient.to(parameter.device, parameter.dtype)
        context.progress.epochs_started = checkpoint["epochs_started"]

    def load_scaler_and_callbacks(self, checkpoint: Checkpoint) -> None:
        # A scaler that was switched off, as on a CPU, has saved nothing.
        if self._context.updates.scaler is not None and checkpoint["scaler_state_dict"]:
            self._context.updates.scaler.load_state_dict(checkpoint["scaler_state_dict"])
        for name, callback in self._callbacks.by_name.items():
            if name in checkpoint["callbacks"]:
                callback.load_state_dict(checkpoint["callbacks"][name])

    def _outside_models(self) -> list[torch.Tensor]:
        """Tensors that an optimizer trains and no model holds, such as a temperature."""
        models = self._context.models
        return parameters_of(models, self._context.optimizers)[len(parameters_of(models, [])) :]


def load_each(kind: str, targets: Sequence[Any], states: Sequence[Any]) -> None:
    with must_fit(f"{kind}s"):
        if len(targets) != len(states):
            raise ValueError(f"the trial wraps {len(targets)}, but the checkpoint has {len(states)}")
    for number, (target, state) in enumerate(zip(targets, states, strict=True), start=1):
        with must_fit(f"{kind} {number}"):
            target.load_state_dict(state)


@contextmanager
def must_fit(what: str) -> Iterator[None]:
    try:
        yield
    except torch.cuda.OutOfMemoryError:
        raise
    except (RuntimeError, ValueError, KeyError) as error:
        reason = " ".join(str(error).split()).rstrip(". ")
        raise HarnessError(
            f"the checkpoint does not fit the trial's {what}: {reason}. Use the code and hyperparameters "
            "that wrote it, or adapt it in a callback's on_checkpoint_load_start."
        ) from None
