"""A trial's metrics and speed as TensorBoard event files."""

import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

log = logging.getLogger("harness")


class EventWriter:
    """Writes the file itself, since `tf.summary` needs the tensorboard package and differs in graph mode."""

    def __init__(self, folder: Path, batches_done: int) -> None:
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._first_step = batches_done + 1 if batches_done else 0
        self._file: Any = None
        self._has_failed = False

    def write(self, group: str, step: int, values: Mapping[str, Any]) -> None:
        """Adds the single numbers among `values`. A failure costs the charts, and not the run."""
        import tensorflow as tf

        event = tf.compat.v1.Event(wall_time=time.time(), step=step)
        for name, value in values.items():
            if isinstance(value, int | float):
                event.summary.value.add(tag=f"{group}/{name}", simple_value=value)
        if self._has_failed:
            return
        try:
            self._file = self._file or self._open()
            self._file.write(event.SerializeToString())
            self._file.flush()
        except (OSError, tf.errors.OpError) as error:
            self._has_failed = True
            log.warning("No more TensorBoard events will be written to %s: %s", self._path.parent, error)

    def _open(self) -> Any:
        import tensorflow as tf

        self._path.parent.mkdir(parents=True, exist_ok=True)
        file = tf.io.TFRecordWriter(str(self._path))
        # The start makes TensorBoard drop what an earlier attempt wrote past the checkpoint.
        start = tf.compat.v1.SessionLog(status=tf.compat.v1.SessionLog.START)
        for fields in ({"file_version": "brain.Event:2"}, {"step": self._first_step, "session_log": start}):
            file.write(tf.compat.v1.Event(wall_time=time.time(), **fields).SerializeToString())
        return file
