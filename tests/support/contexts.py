"""Fixtures for tests of trials: a small experiment, a rank's context in it, and what it warned of."""

import logging

import pytest

from harness.distributed.collective import Alone
from harness.job.spec import Slot
from harness.search.plan import plan_trials
from harness.trial.env import EnvContext
from master_config import parse_experiment


@pytest.fixture
def config(tmp_path):
    return {
        "hyperparameters": {"global_batch_size": 6, "size": 3, "rate": 0.1},
        "data": {"files": ["a"]},
        "data_layer": {"host_storage_path": str(tmp_path / "storage")},
    }


@pytest.fixture
def make_context(config):
    """The context that one rank would get. Feeding needs no collective, so ranks can share a process."""
    from harness.keras import TFKerasTrialContext

    def make(rank=0, size=1):
        experiment = parse_experiment(config)
        env = EnvContext(experiment, plan_trials(experiment)[0], Slot(rank, size, rank))
        return TFKerasTrialContext(env, Alone())

    return make


@pytest.fixture
def warnings_logged(caplog):
    return lambda: [text for *source, text in caplog.record_tuples if source == ["harness", logging.WARNING]]
