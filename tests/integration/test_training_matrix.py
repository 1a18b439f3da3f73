"""Every kind of trial trains on 2 workers from every kind of storage, with the same result."""

import sys
from pathlib import Path

import pytest

import harness
from tests.support.harness_runs import Run
from tests.support.keras_runs import run_here, two_heads_metrics
from tests.support.quick_runs import quick_run
from tests.support.saved_models import serve

# 9 records and 4 a slot: one rank has a batch more than the other, in training and in validation.
KERAS = {
    "entrypoint": "two_heads:TwoHeadsTrial",
    "batch": 8,
    "length": {"batches": 6},
    "data": {"legacy": True},
    "optimizations": {"gradient_compression": True},
}


def check_keras(run):
    from harness.keras import TFKerasTrialContext
    from tests.support.trials.two_heads import TwoHeadsTrial, records

    metrics = run.lines("validation")[-1]["metrics"]
    inputs, truth = records(9, seed=2)
    model = harness.load_checkpoint(run.output / "trial-1")
    predicted = model.predict_on_batch(inputs)
    assert metrics == pytest.approx(two_heads_metrics(predicted, truth), rel=1e-5)

    config = {
        "hyperparameters": {"global_batch_size": KERAS["batch"]},
        "searcher": {"metric": "val_loss", "max_length": KERAS["length"]},
        "reproducibility": {"experiment_seed": 7},
        "data": KERAS["data"],
        "data_layer": {"host_storage_path": str(run.output.parent / "storage")},
    }
    alone = run_here(TwoHeadsTrial, config, run.output.parent / "alone")
    context = TFKerasTrialContext.from_config(config)
    uncompressed = TwoHeadsTrial.load_model(TwoHeadsTrial(context), context, Path(alone.checkpoint) / "state")
    pairs = zip(model.get_weights(), uncompressed.get_weights(), strict=True)
    # 16-bit gradients move the weights by more than float32 rounding does, but not by much.
    assert 2e-6 < max(abs(one - other).max() for one, other in pairs) < 1e-3


ESTIMATOR = {
    "entrypoint": "estimators:CustomTrial",
    "batch": 8,
    "length": None,
    "searcher": {"metric": "loss", "max_length": {"batches": 6}},
    "data": {"held_out": 9},
}


def check_estimator(run):
    import tensorflow as tf

    estimator = harness.load_checkpoint(run.output / "trial-1")
    features, labels = sys.modules["estimators"].records(9, seed=2)
    expected = estimator.evaluate(lambda: tf.data.Dataset.from_tensors((features, labels)))
    assert run.lines("validation")[-1]["metrics"] == pytest.approx(expected, rel=1e-5)

    [served] = serve((run.output / "trial-1" / "saved_model", "serving_default", features))
    predicted = estimator.predict(lambda: tf.data.Dataset.from_tensors(features))
    assert [row[0] for row in served["chance"]] == pytest.approx(
        [each["chance"][0] for each in predicted], rel=1e-5
    )


# A kind is the arguments of `Run`, and a check of its run on shared_fs.
KINDS = [
    pytest.param(KERAS, check_keras, id="keras3"),
    pytest.param(KERAS, check_keras, id="keras2", marks=pytest.mark.estimator_env),
    pytest.param(ESTIMATOR, check_estimator, id="estimator", marks=pytest.mark.estimator_env),
]


@pytest.mark.parametrize(("arguments", "check"), KINDS)
def test_two_workers_get_the_same_metrics_from_every_storage(
    tmp_path, s3_bucket, gcs_bucket, arguments, check
):
    on_disk = quick_run(tmp_path / "shared_fs", slots=2, **arguments)
    on_s3 = quick_run(tmp_path / "s3", slots=2, data_layer=s3_bucket.config, **arguments)
    on_gcs = Run(tmp_path / "gcs", slots=2, data_layer=gcs_bucket.config, **arguments).finish()
    for run in (on_s3, on_gcs):
        assert not (run.folder / "storage").exists()
        for kind in ("training", "validation"):
            assert run.lines(kind) == on_disk.lines(kind) != []
    check(on_disk)
