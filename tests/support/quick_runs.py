"""Runs real ranks without the `harness` command, so that many runs share one import of TensorFlow."""

import contextlib
import functools
import logging
import os
from unittest import mock

from harness.base.logs import LOGGERS, show_logs
from harness.experiment.runner import run_experiment
from harness.launch.forking import RankStarter
from harness.launch.local import LocalLauncher, rank_environment
from master_config import load_experiment
from tests.support.environments import tensorflow_only
from tests.support.harness_runs import TRIALS, RunFolder


class _SharedStarter(RankStarter):
    """A `RankStarter` imports anew for another environment. This one keeps to the first test's."""

    def __init__(self):
        super().__init__()
        self._environ = tensorflow_only() | {"OMP_NUM_THREADS": "1", "TF_NUM_INTRAOP_THREADS": "1"}

    def start(self, number, environ, own_names, *others):
        own = {name: environ[name] for name in own_names if name.startswith("HOROVOD_")}
        own |= {name: value for name, value in os.environ.items() if name.startswith("XDG_")}
        return super().start(number, rank_environment(self._environ, {}, own), own, *others)


_starter = functools.cache(_SharedStarter)


@contextlib.contextmanager
def _logging_to(file):
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, LOGGERS):
            stack.callback(logger.setLevel, logger.level)
            stack.enter_context(mock.patch.multiple(logger, handlers=[], propagate=False))
        stack.enter_context(contextlib.redirect_stderr(file))
        show_logs()
        yield


def quick_run(folder, entrypoint, slots, *, resume=False, **settings):
    """As `Run(...).finish()`, but the launcher is this process. So no trial may signal its parent."""
    run = RunFolder(folder, entrypoint, slots, **settings)
    # With a share of the machine, what the ranks print goes through the launcher's stderr.
    launcher = LocalLauncher(slots, share=[{}] * slots, starter=_starter())
    with (folder / "stderr").open("w") as stderr, _logging_to(stderr):
        config = load_experiment(folder / "experiment.yaml")
        outcomes = list(run_experiment(config, TRIALS, run.output, resume=resume, launcher=launcher))
    assert {each.status for each in outcomes} == {"finished"}, ([each.error for each in outcomes], run.stderr)
    return run
