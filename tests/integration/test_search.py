import json

from tests.support.harness_runs import Run


def test_a_searchs_trials_share_one_dataset_and_go_on_after_a_failure(tmp_path):
    rates = [-1.0, 0.5, 0.01]
    settings = {
        "hyperparameters": {
            "global_batch_size": 4,
            "optimizer": {"rate": {"type": "categorical", "vals": rates}},
        },
        "searcher": {"name": "grid", "metric": "val_loss", "max_length": {"batches": 20}},
    }
    run = Run(tmp_path, "searched:SearchedTrial", 1, batch=4, length=None, **settings).finish(status=1)

    assert run.noted("trials") == [[1, -1.0], [2, 0.5], [3, 0.01]]
    assert run.noted("builds") == [1]
    assert "no negative rates" in run.stderr
    assert "warning" not in run.stderr.lower()
    good, poor = (
        json.loads((run.output / f"trial-{number}" / "metrics.jsonl").read_text().splitlines()[-1])
        for number in (2, 3)
    )
    assert good["batches"] == poor["batches"] == 20
    assert good["metrics"]["val_loss"] < 0.01 < 1 < poor["metrics"]["val_loss"]
