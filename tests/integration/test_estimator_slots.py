"""Estimator trials on real Horovod ranks, against one process and scikit-learn."""

import numpy as np
import pytest
from sklearn import metrics

from tests.support.harness_runs import Run
from tests.support.quick_runs import quick_run

pytestmark = pytest.mark.estimator_env


def run(folder, trial, slots, start=quick_run, **settings):
    searcher = {"metric": "loss", "max_length": {"batches": 12}}
    settings = {"min_validation_period": {"batches": 5}, "searcher": searcher} | settings
    return start(folder / str(slots), f"estimators:{trial}", slots, batch=12, length=None, **settings)


def global_batches(run, slots):
    ranks = [run.noted(f"trained-{rank}") for rank in range(slots)]
    return [sorted(id for part in parts for id in part["ids"]) for parts in zip(*ranks, strict=True)]


def assert_same_metrics(found, expected, rel=1e-5):
    for kind in ("training", "validation"):
        for line, other in zip(found.lines(kind), expected.lines(kind), strict=True):
            assert line["batches"] == other["batches"]
            assert line["metrics"] == pytest.approx(other["metrics"], rel=rel)


def test_one_two_and_three_slots_agree_with_each_other_and_with_scikit_learn(tmp_path):
    runs = {slots: run(tmp_path, "CustomTrial", slots, data={"clip": 0.1}) for slots in (1, 2, 3)}
    for slots in (2, 3):
        assert global_batches(runs[slots], slots) == global_batches(runs[1], 1)
        assert_same_metrics(runs[slots], runs[1])
        assert runs[slots].noted("built") == [True]
        assert runs[slots].noted("closed") == [12]

    # 31 records make three batches on each rank.
    last = [batch for rank in range(3) for batch in runs[3].noted(f"validated-{rank}")[-3:]]
    ids = np.concatenate([batch["ids"] for batch in last])
    chance = np.concatenate([batch["chance"] for batch in last])[np.argsort(ids)]
    assert sorted(ids) == list(range(31))
    generator = np.random.default_rng(2)
    labels = generator.normal(size=(31, 4)).astype("float32")[:, 0] + generator.normal(size=31) > 0
    assert runs[3].lines("validation")[-1]["metrics"] == pytest.approx(
        {
            "loss": metrics.log_loss(labels, chance),
            "accuracy": metrics.accuracy_score(labels, chance > 0.5),
            "precision": metrics.precision_score(labels, chance > 0.5),
            "recall": metrics.recall_score(labels, chance > 0.5),
            "auc": metrics.roc_auc_score(labels, chance),
            "median": np.median(chance),
            "last_id": 30,
            "global_step": 12,
        },
        rel=1e-5,
    )


def test_a_summed_loss_and_a_rank_without_validation_records_change_nothing(tmp_path):
    data = {"held_out": 2, "as_tensorflow_1": True}
    alone, shared = (run(tmp_path, "SummingTrial", slots, data=data) for slots in (1, 3))
    assert_same_metrics(shared, alone)
    assert list((shared.output / "trial-1" / "tensorboard" / "model_fn").glob("events.*"))


def test_an_unwrapped_optimizer_aggregates_and_compresses_and_one_ranks_hook_stops_all(tmp_path):
    settings = {
        "optimizations": {"aggregation_frequency": 2, "gradient_compression": True},
        "data": {"steps": 2, "stop_at": 10},
    }
    alone = run(tmp_path, "CannedTrial", 1, **settings)
    shared = run(tmp_path, "CannedTrial", 2, Run, **settings).finish()
    last, expected = (each.lines("validation")[-1] for each in (shared, alone))
    assert last["batches"] == last["metrics"]["global_step"] == 10
    # 16-bit gradients show in the last digits, which can move a record across one of the AUC's thresholds.
    for name, value in expected["metrics"].items():
        assert last["metrics"][name] == pytest.approx(value, rel=2e-2 if "auc" in name else 1e-3), name
    assert "deprecated" not in shared.stderr
    assert shared.stderr.count("ends validation after 24 records") == 1
