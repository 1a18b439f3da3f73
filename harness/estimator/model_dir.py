"""The folder that stands in for an estimator's `model_dir` while a trial runs."""

import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from harness.estimator.private import move_model_dir
from harness.job.metrics import Metrics
from harness.worker.tensorboard import scalars_event


def give_own_model_dir(estimator: Any) -> None:
    """An empty folder that lasts as long as the estimator, so ranks and trials never share one."""
    folder = tempfile.mkdtemp(prefix="harness-estimator-")
    weakref.finalize(estimator, shutil.rmtree, folder, ignore_errors=True)
    move_model_dir(estimator, folder)


def fill_model_dir(estimator: Any, saved: Path) -> None:
    shutil.copytree(saved, estimator.model_dir, dirs_exist_ok=True)


def record_evaluation(estimator: Any, name: str | None, metrics: Metrics) -> None:
    """Adds to the event file that `stop_if_no_decrease_hook` and its like read."""
    folder = Path(estimator.eval_dir(name))
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "events.out.tfevents.harness").open("ab") as events:
        events.write(scalars_event(metrics["global_step"], metrics))
