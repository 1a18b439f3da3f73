"""The user's code at fixed moments of a PyTorch trial."""

import logging
from collections.abc import Mapping
from typing import Any

from harness.errors import HarnessError, did_you_mean

log = logging.getLogger("harness")


class PyTorchCallback:
    """Return instances from the trial's `build_callbacks`. A method runs on every rank unless it says so.

    Example:
        class LowestLoss(PyTorchCallback):
            lowest = float("inf")

            def on_validation_end(self, metrics):
                self.lowest = min(self.lowest, metrics["val_loss"])

            def state_dict(self):
                return {"lowest": self.lowest}

            def load_state_dict(self, state_dict):
                self.lowest = state_dict["lowest"]
    """

    def on_trial_startup(self, first_batch_idx: int, checkpoint_uuid: str | None) -> None:
        """First in each process. `checkpoint_uuid` names the checkpoint that it will resume from, if any."""

    def on_trial_shutdown(self) -> None:
        """Last in each process, also after a pause, SIGTERM or an error."""

    def on_training_start(self) -> None:
        """Before this process's first batch, and after a checkpoint has been loaded."""

    def on_training_epoch_start(self, epoch_idx: int) -> None:
        """Before an epoch's first batch."""

    def on_training_epoch_end(self, epoch_idx: int) -> None:
        """After an epoch's last batch, and before a validation that is due there."""

    def on_validation_start(self) -> None:
        """The models are in eval mode already."""

    def on_validation_epoch_start(self) -> None:
        """Right after `on_validation_start`, but without gradients."""

    def on_validation_epoch_end(self, outputs: list[Any]) -> None:
        """Gets what `evaluate_batch` returned on this rank, batch by batch, on the CPU."""

    def on_validation_end(self, metrics: dict[str, Any]) -> None:
        """All ranks get the same metrics."""

    def on_checkpoint_save_start(self, checkpoint: dict[str, Any]) -> None:
        """On the chief. What you add or change in `checkpoint` is saved."""

    def on_checkpoint_load_start(self, checkpoint: dict[str, Any]) -> None:
        """What you change in `checkpoint` is loaded."""

    def on_checkpoint_end(self, checkpoint_dir: str) -> None:
        """On the chief. Files that you write there are stored with the checkpoint."""

    def state_dict(self) -> dict[str, Any]:
        """On the chief, for each checkpoint: tensors, numbers and strings, in dicts, lists and tuples."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Gets the chief's state back."""


class Callbacks:
    """A trial's callbacks, which are called in the order of their dict."""

    def __init__(self, by_name: Any) -> None:
        if not isinstance(by_name, Mapping):
            raise HarnessError(
                f"build_callbacks returned a {type(by_name).__name__}, but must return a dict of callbacks "
                'by name, such as {"plateau": Plateau()}.'
            )
        for name, callback in by_name.items():
            if not isinstance(callback, PyTorchCallback):
                raise HarnessError(
                    f"the callback {name!r} is {callback!r}, but must be an instance of a class that "
                    "derives from harness.pytorch.PyTorchCallback."
                )
            _warn_of_unknown_hooks(name, callback)
        self.by_name: dict[str, PyTorchCallback] = dict(by_name)

    def call(self, method: str, *arguments: Any) -> None:
        for callback in self.by_name.values():
            getattr(callback, method)(*arguments)

    def any_defines(self, method: str) -> bool:
        return any(defines(callback, method, PyTorchCallback) for callback in self.by_name.values())


def _warn_of_unknown_hooks(name: str, callback: PyTorchCallback) -> None:
    known = [method for method in vars(PyTorchCallback) if method.startswith("on_")]
    for method in dir(type(callback)):
        if method.startswith("on_") and method not in known:
            log.warning(
                "the callback %r has a method %s, which the harness never calls.%s",
                name,
                method,
                did_you_mean(method, known),
            )


def defines(instance: Any, method: str, base: type) -> bool:
    """Whether `instance` has its own `method` in place of the one in `base`."""
    return getattr(getattr(instance, method), "__func__", None) is not getattr(base, method)
