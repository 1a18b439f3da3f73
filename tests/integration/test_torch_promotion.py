"""A search on two slots, with a warm start, a trial that raises `InvalidHP`, and a promotion."""

import json

import pytest
import torch

from tests.support.harness_runs import Run
from tests.support.keras_runs import run_here
from tests.support.records import Integers
from tests.support.trials.torch_ranks import RECORDS, VALIDATION_RECORDS, Trial, clip, loss_of, make_model


def val_loss_after(*stretches):
    """A plain loop, which begins another shuffle for each seed and number of batches."""
    model, optimizer = make_model()
    for seed, batches in stretches:
        stream = Integers(RECORDS).stream(shuffle=True, seed=seed, epochs=None).batches(6)
        for _ in range(batches):
            loss_of(model, torch.tensor(next(stream))).backward()
            clip(model.parameters())
            optimizer.step()
            optimizer.zero_grad()
    return loss_of(model, torch.arange(VALIDATION_RECORDS)).item()


def test_forked_ranks_start_warm_pause_and_go_on_as_a_plain_loop_does(config, tmp_path):
    config |= {"searcher": {"max_length": {"batches": 3}}, "reproducibility": {"experiment_seed": 5}}
    source = run_here(Trial, config | {"data": {"notes": str(tmp_path)}}, tmp_path / "source")
    searcher = {"name": "async_halving", "metric": "val_loss", "max_length": {"batches": 12}}
    searcher |= {"num_rungs": 2, "divisor": 2, "max_trials": 2, "source_checkpoint": source.checkpoint}
    options = {"batch": 6, "length": None, "searcher": searcher, "max_restarts": 1}
    run = Run(tmp_path, "torch_promoted:PromotedTrial", 2, **options).finish()

    assert "too deep" in run.stdout + run.stderr and "Traceback" not in run.stderr
    trained = {number: [] for number in (1, 2, 3)}
    for number, batch, is_forked in run.noted("batches"):
        trained[number].append(batch)
        assert is_forked, run.stderr
    assert sorted(trained.values()) == [[0, 1], list(range(6)), list(range(12))]
    for number in (2, 3):
        batches = len(trained[number])
        folder = run.output / f"trial-{number}" / "checkpoints" / f"batch-{batches:09}"
        saved = json.loads((folder / "checkpoint.json").read_text())
        expected = val_loss_after((5, 3), (saved["trial"]["seed"], batches))
        assert saved["history"]["validation"]["metrics"]["val_loss"] == pytest.approx(expected, rel=1e-4)


def test_a_restart_after_one_ranks_failed_validation_trains_no_batch_again(tmp_path):
    options = {"batch": 6, "length": {"batches": 4}, "max_restarts": 1}
    run = Run(tmp_path, "torch_ranks:FailsToValidate", 2, **options).finish()
    assert "Restart 1 of 1" in run.stderr
    assert [each["batch"] for each in run.noted("trained-0")] == [0, 1, 2, 3]
    (line,) = run.lines("validation")
    assert line["metrics"]["val_loss"] == pytest.approx(val_loss_after((7, 4)), rel=1e-4)
