"""A validation that raises loses no training."""

import pytest

from harness.distributed.stopping import Preemption
from harness.job.spec import Job, Slot
from harness.search.plan import plan_trials
from harness.worker.rank import run_rank
from master_config import parse_experiment
from master_config.sections.length import Length
from tests.support.harness_runs import lines_in
from tests.support.scripted import Counter, InProcess


@pytest.mark.parametrize(
    ("settings", "events", "pause_at", "failed_at"),
    [
        ({}, {}, None, 6),
        ({"min_validation_period": {"batches": 2}, "checkpoint_policy": "none"}, {}, None, 2),
        ({}, {3: "stop"}, None, 3),
        ({}, {6: "stop"}, None, 6),
        ({}, {}, Length(batches=4), 4),
    ],
)
def test_a_resume_validates_and_ends_as_an_unbroken_run(
    tmp_path, monkeypatch, settings, events, pause_at, failed_at
):
    monkeypatch.syspath_prepend(tmp_path)
    config = {
        "entrypoint": "tests.support.scripted:ScriptedTrial",
        "hyperparameters": {"global_batch_size": 4},
        "searcher": {"metric": "val_loss", "max_length": {"batches": 6}},
    }
    experiment = parse_experiment(config | settings)

    def run(output):
        InProcess.current = InProcess(events)
        job = Job(experiment, plan_trials(experiment)[0], tmp_path, output, resume=True, pause_at=pause_at)
        result = run_rank(job, Slot(), Preemption())
        files = sorted(
            str(path.relative_to(output)) for path in output.rglob("*") if "events" not in path.name
        )
        lines = [(line["kind"], line["batches"], line["metrics"]) for line in lines_in(output)]
        return result.batches, result.stopped, result.paused, result.best_validation, lines, files

    with monkeypatch.context() as broken:
        broken.setattr(Counter, "validate", lambda self: 1 / 0)
        for _ in range(2):
            with pytest.raises(ZeroDivisionError):
                run(tmp_path / "mended")
    mended = run(tmp_path / "mended")
    assert InProcess.current.starts == [(1, failed_at)]
    assert mended == run(tmp_path / "unbroken")
