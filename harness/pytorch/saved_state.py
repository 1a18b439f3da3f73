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


def uncompiled(model: torch.nn.Module) -> torch.nn.Module:
    """A compiled model puts a prefix before every name, which the plain class would not load."""
    return getattr(model, "_orig_mod", model)


class SavedState:
    """Moves the state of all that a trial has wrapped to and from a checkpoint."""

    def __init__(self, context: PyTorchTrialContext, callbacks: Callbacks) -> None:
        self._context = context
        self._callbacks = callbacks

    def collect(self) -> Checkpoint:
        context, scaler = self._context, self._context.updates.scaler
        gradients = (parameter.grad for parameter in parameters_of(context.models, context.optimizers))
        return {
            "models_state_dict": [uncompiled(model).state_dict() for model in context.models],
            "optimizers_state_dict": [optimizer.state_dict() for optimizer in context.optimizers],
            "optimizer_groups": self._groups(),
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
        load_each("model", list(map(uncompiled, self._context.models)), checkpoint["models_state_dict"])
        parameters, stored = self._outside_models(), checkpoint["other_parameters"]
        with must_fit("tensors that only an optimizer holds"):
            if (now := [each.shape for each in parameters]) != (then := [each.shape for each in stored]):
                raise ValueError(f"their shapes are {now}, but were {then}")
        for parameter, values in zip(parameters, stored, strict=True):
            parameter.detach().copy_(values)

    def load_all(self, checkpoint: Checkpoint) -> None:
        context = self._context
        self.load_weights(checkpoint)
        self._add_missing_groups(checkpoint.get("optimizer_groups", []))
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

    def _groups(self) -> list[list[list[int | None]]]:
        """For each group of each optimizer, where its parameters stand among those of the models."""
        index = {each: number for number, each in enumerate(parameters_of(self._context.models, []))}
        return [
            [[index.get(each) for each in group["params"]] for group in optimizer.param_groups]
            for optimizer in self._context.optimizers
        ]

    def _add_missing_groups(self, stored: list[list[list[int]]]) -> None:
        """Those that the trial added while it trained, as when it thaws a layer."""
        parameters = dict(enumerate(parameters_of(self._context.models, [])))
        for optimizer, groups in zip(self._context.optimizers, stored, strict=False):
            for group in groups[len(optimizer.param_groups) :]:
                with must_fit("parameter groups"):
                    optimizer.add_param_group({"params": [parameters[number] for number in group]})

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
