"""Keras callbacks that know about a trial's validations and checkpoints."""

import logging
from typing import Any

import keras

from harness.keras.versions import write_summaries_without_tensorboard

__all__ = ["Callback", "EarlyStopping", "ReduceLROnPlateau", "TFKerasTensorBoard", "TensorBoard"]

log = logging.getLogger("harness")


class Callback(keras.callbacks.Callback):  # type: ignore[misc]
    """A Keras callback with more events, and with state that survives a restart.

    Its `on_test_end` gets the metrics under their `val_` names.

    Example:
        class CountValidations(Callback):
            count = 0

            def on_test_end(self, logs=None):
                self.count += 1

            def get_state(self):
                return self.count

            def load_state(self, state):
                self.count = state
    """

    def on_train_workload_begin(
        self, total_batches_trained: int, batches_requested: int | None, logs: dict[str, Any]
    ) -> None:
        """Called before the batches that one `training` line of `metrics.jsonl` covers."""

    def on_train_workload_end(self, total_batches_trained: int, logs: dict[str, Any]) -> None:
        """Called after those batches, with their metrics over all ranks."""

    def on_checkpoint_end(self, checkpoint_dir: str) -> None:
        """Called on the chief. Files written to `checkpoint_dir` become part of the checkpoint."""

    def get_state(self) -> Any:
        """Anything that can be pickled. A checkpoint stores the chief's."""
        return None

    def load_state(self, state: Any) -> None:
        """Called on every rank of a resumed trial, after `on_train_begin`."""


class _AfterEachValidation(Callback):
    """A mixin that reports each validation to a Keras callback as the end of an epoch."""

    validations = 0

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """An epoch may end without a validation."""

    def on_test_end(self, logs: Any = None) -> None:
        super().on_epoch_end(self.validations, logs)
        self.validations += 1


class EarlyStopping(_AfterEachValidation, keras.callbacks.EarlyStopping):  # type: ignore[misc]
    """Keras's `EarlyStopping`, with a `patience` that counts validations and not epochs.

    Example:
        def keras_callbacks(self):
            return [EarlyStopping(monitor="val_loss", patience=3)]
    """


class ReduceLROnPlateau(_AfterEachValidation, keras.callbacks.ReduceLROnPlateau):  # type: ignore[misc]
    """Keras's `ReduceLROnPlateau`, with a `patience` and `cooldown` that count validations.

    Example:
        def keras_callbacks(self):
            return [ReduceLROnPlateau(monitor="val_loss", factor=0.5, patience=2)]
    """


class TensorBoard(Callback, keras.callbacks.TensorBoard):  # type: ignore[misc]
    """Keras's `TensorBoard`, writing into the trial's folder. Each `training` line counts as an epoch.

    Example:
        def keras_callbacks(self):
            return [TensorBoard(histogram_freq=1)]
    """

    reports = 0

    def __init__(self, log_dir: Any = None, *args: Any, **options: Any) -> None:
        if log_dir is not None:
            log.warning("TensorBoard's log_dir has no effect: event files go to the trial's folder.")
        super().__init__("logs", *args, **options)
        write_summaries_without_tensorboard(self)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """A trial's epochs may be too long to wait for, or of unknown size."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """See `on_epoch_begin`."""

    def on_train_workload_begin(
        self, total_batches_trained: int, batches_requested: int | None, logs: dict[str, Any]
    ) -> None:
        super().on_epoch_begin(self.reports, logs)

    def on_train_workload_end(self, total_batches_trained: int, logs: dict[str, Any]) -> None:
        super().on_epoch_end(self.reports, _single_numbers(logs))
        self.reports += 1

    def on_test_end(self, logs: Any = None) -> None:
        super().on_test_end(_single_numbers(logs or {}))


TFKerasTensorBoard = TensorBoard


def _single_numbers(logs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in logs.items() if not isinstance(value, list)}
