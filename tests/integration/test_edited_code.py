"""Each trial and each promotion imports the user's code anew, and gets the same from it."""

import json
import os
import sys
from pathlib import Path

import pytest

import harness
from harness.distributed.stopping import Preemption
from harness.experiment.runner import run_experiment
from master_config import parse_experiment
from tests.support.harness_runs import TRIALS
from tests.support.scripted import InProcess

MAIN = """
import importlib, inspect, random
from notes import note
from numpy_only import LineTrial, X
from parts import scaling

SPLIT = random.sample(range(100), 5)

class Trial(LineTrial):
    @classmethod
    def open_datasets(cls, trial, context):
        from parts.late import NAME

        def direct(number):
            return [(1.0, scaling.scale())]

        def by_name(number):
            return [(1.0, importlib.import_module("parts.scaling").scale())]

        cached, number = context.experimental.storage.cacheable, context.get_trial_id()
        note(context, "starts", {
            "values": [scaling.scale(), NAME, inspect.getsource(scaling.scale).split()[-1]],
            "cached": [float(cached(each.__name__, "v1")(each)(number)[0][1]) for each in (direct, by_name)],
            "split": SPLIT,
            "words": list({f"word{each}" for each in range(20)}),
        })
        return super().open_datasets(trial, context)
"""
SCALING = "def scale():\n    return {}\n"


@pytest.fixture
def code(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(TRIALS), str(Path(__file__).parents[2])]))
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    parts = tmp_path / "code" / "parts"
    parts.mkdir(parents=True)
    (parts.parent / "main.py").write_text(MAIN)
    (parts / "__init__.py").touch()
    (parts / "scaling.py").write_text(SCALING.format(3))
    (parts / "late.py").write_text("NAME = 'first'")
    return parts.parent


def test_an_edit_in_mid_search_waits_for_the_next_run(code, tmp_path):
    def edit(update):
        if update.state == "paused":
            (code / "main.py").write_text("half a (line")
            (code / "parts" / "scaling.py").write_text("\n\n" + SCALING.format(500))
            (code / "parts" / "late.py").unlink(missing_ok=True)

    def run(name, **options):
        (tmp_path / name).mkdir()
        halving = {"name": "async_halving", "num_rungs": 2, "divisor": 2, "max_trials": 2}
        config = {
            "entrypoint": "main:Trial",
            "hyperparameters": {"global_batch_size": 2},
            "searcher": {"metric": "val_loss", "max_length": {"batches": 2}, **halving},
            "data": {"notes": str(tmp_path / name)},
            "data_layer": {"type": "shared_fs", "host_storage_path": str(tmp_path / "storage")},
        }
        outcomes = list(run_experiment(parse_experiment(config), code, tmp_path / name / "out", **options))
        assert sorted(outcome.status for outcome in outcomes) == ["finished", "stopped"]
        return outcomes, list(map(json.loads, (tmp_path / name / "starts").read_text().splitlines()))

    outcomes, starts = run("edited", on_update=edit)
    assert len(starts) >= 3 and all(start == starts[0] for start in starts)
    assert (starts[0]["values"], starts[0]["cached"]) == ([3, "first", "3"], [3, 3])
    for outcome in outcomes:
        assert Path(outcome.result.checkpoint, "code", "main.py").read_text() == MAIN
        assert Path(outcome.result.checkpoint, "code", "parts", "late.py").read_text() == "NAME = 'first'"

    # What the earlier code built after the edit must not pass for the work of the later code.
    (code / "main.py").write_text(MAIN)
    (code / "parts" / "late.py").write_text("NAME = 'the second'")
    expected = starts[0] | {"values": [500, "the second", "500"], "cached": [500, 500]}
    assert all(start == expected for start in run("next")[1])


EDITED = """
from numpy_only import LineTrial, X

SCALE = {scale}

class Trial(LineTrial):
    @classmethod
    def open_datasets(cls, trial, context):
        @context.experimental.cache_train_dataset("line", "v1")
        def make():
            with open(context.get_data_config()["file"]) as file:
                return zip(X, SCALE * float(file.read()) * X)

        return make()
"""


def test_a_paused_trial_keeps_its_data_when_a_resume_brings_edits(tmp_path, monkeypatch, caplog):
    monkeypatch.syspath_prepend(TRIALS)
    halving = {"name": "async_halving", "num_rungs": 2, "divisor": 2, "max_trials": 2}
    config = {
        "entrypoint": "edited:Trial",
        "hyperparameters": {"global_batch_size": 2},
        "searcher": {"metric": "val_loss", "max_length": {"batches": 8}, **halving},
        "data": {"file": str(tmp_path / "factor")},
        "data_layer": {"type": "shared_fs", "host_storage_path": str(tmp_path / "storage")},
    }

    def run(scale, factor, stop_at_a_pause=False):
        (tmp_path / "edited.py").write_text(EDITED.format(scale=scale))
        (tmp_path / "factor").write_text(factor)
        preemption = Preemption()
        options = {"resume": True, "launcher": InProcess(), "preemption": preemption}
        options["on_update"] = lambda new: stop_at_a_pause and new.state == "paused" and preemption.request()
        outcomes = list(run_experiment(parse_experiment(config), tmp_path, tmp_path / "out", **options))
        del sys.modules["edited"]
        return {outcome.trial_id: outcome.status for outcome in outcomes}

    assert run(3, "1", stop_at_a_pause=True) == {1: "preempted"}
    assert run(300, "2.0") == {1: "finished", 2: "stopped"}
    assert 0 < harness.load_checkpoint(tmp_path / "out" / "trial-1") < 3
    del sys.modules["edited"]
    assert "factor changed. Earlier trials read what was there before" in caplog.text
    assert caplog.text.count("Resuming with edits to edited.py") == 1
