"""Calls a trial's Keras callbacks as `model.fit` would, and carries them over a restart."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from harness.job.metrics import Metrics
from harness.job.schedule import Schedule
from harness.keras.callback_state import dump_state, keys_for, load_state, own_part
from harness.keras.callbacks import Callback, EarlyStopping, ReduceLROnPlateau, TensorBoard
from harness.keras.csv_rows import drop_rows_after, mark_rows

_STATE = "callbacks.pickle"
_WRITERS = (
    keras.callbacks.CSVLogger,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.ProgbarLogger,
    keras.callbacks.RemoteMonitor,
    keras.callbacks.TensorBoard,
)


class CallbackRunner:
    """Keeps the epoch and batch numbers that callbacks expect. Without callbacks, it costs nothing."""

    def __init__(self, callbacks: Sequence[Any], model: Any, is_chief: bool, events_dir: Path | None) -> None:
        # The same on every rank, since it decides where training pauses.
        self.watch_epochs = any(
            type(each) not in (EarlyStopping, ReduceLROnPlateau, TensorBoard) for each in callbacks
        )
        self.need_validated_epochs = any(map(_reads_validation_at_epoch_end, callbacks))
        self.restore_weights = any(getattr(each, "restore_best_weights", False) for each in callbacks)
        keyed = zip(keys_for(list(callbacks)), callbacks, strict=True)
        self._kept = {key: each for key, each in keyed if is_chief or not _is_chief_only(each)}
        kept = list(self._kept.values())
        for each in kept:
            if isinstance(each, TensorBoard) and events_dir is not None:
                each.log_dir = str(events_dir)
        self._list = keras.callbacks.CallbackList(kept, model=model)
        self._ours = [each for each in kept if isinstance(each, Callback)]
        self._active = bool(kept)
        self._epoch = 0
        self._batch_in_epoch = 0
        self._epoch_records: int | None = None
        # Callbacks may have seen a resumed epoch begin, or even end. Neither event must be repeated.
        self._epochs_begun = self._epochs_ended = 0
        self._validation: Metrics = {}
        self._restored: dict[str, Any] | None = None

    def save(self, folder: Path) -> None:
        state = {
            "validation": self._validation,
            "callbacks": {key: dump_state(each) for key, each in self._kept.items()},
            "epochs": (self._epoch_records, self._epochs_begun, self._epochs_ended),
            "rows": {key: mark_rows(each) for key, each in self._loggers().items()},
        }
        (folder / _STATE).write_bytes(pickle.dumps(state))
        for each in self._ours:
            each.on_checkpoint_end(str(folder))

    def restore(self, folder: Path) -> None:
        """Takes effect in `begin_training`, because `on_train_begin` resets most callbacks."""
        self._restored = state = pickle.loads((folder / _STATE).read_bytes())
        for key, logger in self._loggers().items():
            logger.append = True
            if mark := state.get("rows", {}).get(key):
                drop_rows_after(logger, mark)

    def warm_start(self, folder: Path) -> None:
        """Gives callbacks only what their `get_state` returned. Epochs and patience count from the start."""
        dumped = pickle.loads((folder / _STATE).read_bytes())["callbacks"]
        self._restored = {
            "validation": {},
            "callbacks": {key: own_part(each) for key, each in dumped.items()},
        }

    def _loggers(self) -> dict[str, Any]:
        return {key: each for key, each in self._kept.items() if isinstance(each, keras.callbacks.CSVLogger)}

    def begin_training(self, schedule: Schedule, batches_done: int) -> None:
        epoch_records = schedule.epoch_records or schedule.total_records
        self._epoch, records_in_epoch = schedule.epoch_after(batches_done)
        self._batch_in_epoch = records_in_epoch // schedule.global_batch_size
        self._epoch_records = schedule.epoch_records
        self._epochs_begun, self._epochs_ended = self._epoch + bool(self._batch_in_epoch), self._epoch
        epochs = -(-schedule.total_records // epoch_records)
        steps = -(-epoch_records // schedule.global_batch_size)
        self._list.set_params({"verbose": 0, "epochs": epochs, "steps": steps})
        self._list.on_train_begin()
        if self._restored is not None:
            self._resume_from(self._restored)
            self._restored = None

    def _resume_from(self, state: dict[str, Any]) -> None:
        self._validation = state["validation"]
        # Epochs of another size have other numbers.
        if "epochs" in state and state["epochs"][0] == self._epoch_records:
            _, self._epochs_begun, self._epochs_ended = state["epochs"]
            if self._epochs_ended < min(self._epochs_begun, self._epoch):
                # The validation at its end failed, so that epoch has yet to end.
                self._epoch = self._epochs_ended
        for key, each in self._kept.items():
            has_own_state = key in state["callbacks"] and load_state(each, state["callbacks"][key])
            if self._epoch < self._epochs_begun and not has_own_state:
                # Its on_epoch_end may need what its on_epoch_begin sets up.
                each.on_epoch_begin(self._epoch, {})

    def begin_workload(self, batches_done: int, batches: int) -> None:
        for each in self._ours:
            each.on_train_workload_begin(batches_done, batches, {})

    def end_workload(self, batches_done: int, metrics: Metrics) -> None:
        for each in self._ours:
            each.on_train_workload_end(batches_done, dict(metrics))

    def begin_batch(self) -> None:
        if self._active:
            if self._epoch >= self._epochs_begun:
                self._epochs_begun = self._epoch + 1
                self._list.on_epoch_begin(self._epoch)
            self._list.on_train_batch_begin(self._batch_in_epoch)

    def end_batch(self, logs: Any) -> None:
        if self._active:
            self._list.on_train_batch_end(self._batch_in_epoch, logs)
            self._batch_in_epoch += 1

    def end_epoch(self, metrics: Metrics) -> None:
        if self._epoch >= self._epochs_ended:
            self._epochs_ended = self._epoch + 1
            self._list.on_epoch_end(self._epoch, metrics | self._validation)
        self._epoch += 1
        self._batch_in_epoch = 0

    def end_training(self, metrics: Metrics) -> None:
        if self._batch_in_epoch:
            self.end_epoch(metrics)
        self._list.on_train_end(metrics | self._validation)

    def begin_validation(self) -> None:
        self._list.on_test_begin()

    def begin_validation_batch(self, index: int) -> None:
        if self._active:
            self._list.on_test_batch_begin(index)

    def end_validation_batch(self, index: int, logs: Any) -> None:
        if self._active:
            self._list.on_test_batch_end(index, logs)

    def end_validation(self, metrics: Metrics) -> None:
        self._validation = {f"val_{name}": value for name, value in metrics.items()}
        for each in self._kept.values():
            each.on_test_end(dict(self._validation if isinstance(each, Callback) else metrics))


def _reads_validation_at_epoch_end(callback: Any) -> bool:
    """Given an old validation or none, such a callback would stop too early, or never."""
    if isinstance(callback, EarlyStopping | ReduceLROnPlateau):
        return False
    monitors = str(getattr(callback, "monitor", "")).startswith("val_")
    if isinstance(callback, keras.callbacks.ModelCheckpoint):
        return (monitors and callback.save_best_only) or "{val_" in str(callback.filepath)
    return monitors


def _is_chief_only(callback: Any) -> bool:
    return isinstance(callback, _WRITERS) or bool(getattr(callback, "_chief_worker_only", False))
