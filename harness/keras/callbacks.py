"""Calls a trial's Keras callbacks as `model.fit` would."""

from collections.abc import Sequence
from typing import Any

import keras

from harness.metrics import Metrics
from harness.schedule import Schedule

_WRITERS = (
    keras.callbacks.CSVLogger,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.ProgbarLogger,
    keras.callbacks.RemoteMonitor,
    keras.callbacks.TensorBoard,
)


class Callbacks:
    """Keeps the epoch and batch numbers that callbacks expect. Without callbacks, it costs nothing."""

    def __init__(self, callbacks: Sequence[Any], model: Any, is_chief: bool) -> None:
        # The same on every rank, since it decides where training pauses.
        self.any_given = bool(callbacks)
        kept = [each for each in callbacks if is_chief or not isinstance(each, _WRITERS)]
        self._list = keras.callbacks.CallbackList(kept, model=model)
        self._active = bool(kept)
        self._epoch = 0
        self._batch_in_epoch = 0

    def begin_training(self, schedule: Schedule, batches_done: int) -> None:
        epoch_records = schedule.epoch_records or schedule.total_records
        self._epoch = batches_done * schedule.global_batch_size // epoch_records
        epochs = -(-schedule.total_records // epoch_records)
        steps = -(-epoch_records // schedule.global_batch_size)
        self._list.set_params({"verbose": 0, "epochs": epochs, "steps": steps})
        self._list.on_train_begin()

    def begin_batch(self) -> None:
        if self._active:
            if self._batch_in_epoch == 0:
                self._list.on_epoch_begin(self._epoch)
            self._list.on_train_batch_begin(self._batch_in_epoch)

    def end_batch(self, logs: Any) -> None:
        if self._active:
            self._list.on_train_batch_end(self._batch_in_epoch, logs)
            self._batch_in_epoch += 1

    def end_epoch(self, metrics: Metrics) -> None:
        self._list.on_epoch_end(self._epoch, dict(metrics))
        self._epoch += 1
        self._batch_in_epoch = 0

    def end_training(self, metrics: Metrics) -> None:
        if self._batch_in_epoch:
            self.end_epoch(metrics)
        self._list.on_train_end(dict(metrics))

    def begin_validation(self) -> None:
        self._list.on_test_begin()

    def begin_validation_batch(self, index: int) -> None:
        if self._active:
            self._list.on_test_batch_begin(index)

    def end_validation_batch(self, index: int, logs: Any) -> None:
        if self._active:
            self._list.on_test_batch_end(index, logs)

    def end_validation(self, metrics: Metrics) -> None:
        self._list.on_test_end(dict(metrics))
