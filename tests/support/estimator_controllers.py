"""Drives an Estimator trial's controller by hand, in this process."""

import importlib
import json

import pytest

from harness.distributed.collective import Alone
from harness.job.spec import Slot
from harness.search.plan import plan_trials
from harness.trial.env import EnvContext
from master_config import parse_experiment
from tests.support.environments import SUPPORT


@pytest.fixture
def estimators(monkeypatch):
    monkeypatch.syspath_prepend(SUPPORT / "trials")
    return importlib.import_module("estimators")


@pytest.fixture
def start_estimator(config, tmp_path):
    """Gives a begun controller, and its trial."""
    config["data"] = {"notes": str(tmp_path)}
    begun = []

    def start_estimator(trial_class, saved=None, rank=0, size=1, **resumed):
        experiment = parse_experiment(config)
        env = EnvContext(experiment, plan_trials(experiment)[0], Slot(rank, size), **resumed)
        context = trial_class.context_class(env, Alone())
        trial = trial_class(context)
        controller = trial_class.make_controller(trial, context)
        if saved:
            controller.restore(saved)
        controller.begin(None)
        begun.append(controller)
        return controller, trial

    yield start_estimator
    for controller in begun:
        controller.end({})


def train(controller, batches):
    trained, metrics = controller.train(batches, lambda: True)
    assert trained == batches
    return metrics


def noted(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def folder(path):
    path.mkdir()
    return path
