"""The folder that stands in for an estimator's `model_dir` while a trial runs."""

import shutil
import tempfile
import time
import weakref
from pathlib import Path
from typing import Any

import tensorflow as tf

from harness.estimator.private import move_model_dir
from harness.job.metrics import Metrics


def give_own_model_dir(estimator: Any) -> None:
    """An empty folder that lasts as long as the estimator, so ranks and trials never share one."""
    folder = tempfile.mkdtemp(prefix="harness-estimator-")
    weakref.finalize(estimator, shutil.rmtree, folder, ignore_errors=True)
    move_model_dir(estimator, folder)


def fill_model_dir(estimator: Any, saved: Path) -> None:
    shutil.copytree(saved, estimator.model_dir, dirs_exist_ok=True)


def record_evaluation(estimator: Any, name: str | None, metrics: Metrics) -> None:
    """Adds to the event file that `stop_if_no_decrease_hook` and its like read."""
    event = tf.compat.v1.Event(wall_time=time.time(), step=metrics["global_step"])
    for tag, value in metrics.items():
        if isinstance(value, int | float):
            event.summary.value.add(tag=tag, simple_value=value)
    folder = Path(estimator.eval_dir(name))
    folder.mkdir(parents=True, exist_ok=True)
    # TensorFlow's writer cannot append, but files of records can be joined.
    single = folder / "newest"
    with tf.io.TFRecordWriter(str(single)) as writer:
        writer.write(event.SerializeToString())
    with (folder / "events.out.tfevents.harness").open("ab") as events:
        events.write(single.read_bytes())
    single.unlink()
