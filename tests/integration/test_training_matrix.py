"""Every kind of trial trains on 2 workers from every kind of storage, with the same result."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import harness
from tests.support.harness_runs import Run
from tests.support.keras_runs import run_here, two_heads_metrics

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

# Names neither our packages nor the trial's code.
SERVE = """
import json, sys
import tensorflow.compat.v1 as tf

with tf.Session(graph=tf.Graph()) as session:
    signature = tf.saved_model.load(session, ["serve"], sys.argv[1]).signature_def["serving_default"]
    feeds = {signature.inputs[name].name: value for name, value in json.load(sys.stdin).items()}
    print(session.run(signature.outputs["chance"].name, feeds)[:, 0].tolist())
assert not {"harness", "datalayer", "horovod"} & set(sys.modules)
"""


def check_estimator(run):
    import tensorflow as tf

    estimator = harness.load_checkpoint(run.output / "trial-1")
    features, labels = sys.modules["estimators"].records(9, seed=2)
    expected = estimator.evaluate(lambda: tf.data.Dataset.from_tensors((features, labels)))
    assert run.lines("validation")[-1]["metrics"] == pytest.approx(expected, rel=1e-5)

    command = [sys.executable, "-I", "-c", SERVE, run.output / "trial-1" / "saved_model"]
    inputs = json.dumps({name: array.tolist() for name, array in features.items()})
    served = subprocess.run(command, input=inputs, capture_output=True, text=True, timeout=120)
    assert served.returncode == 0, served.stderr
    predicted = estimator.predict(lambda: tf.data.Dataset.from_tensors(features))
    assert json.loads(served.stdout) == pytest.approx([each["chance"][0] for each in predicted], rel=1e-5)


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
    on_disk = Run(tmp_path / "shared_fs", slots=2, **arguments).finish()
    for bucket in (s3_bucket, gcs_bucket):
        run = Run(tmp_path / bucket.kind, slots=2, data_layer=bucket.config, **arguments).finish()
        assert not (tmp_path / bucket.kind / "storage").exists()
        for kind in ("training", "validation"):
            assert run.lines(kind) == on_disk.lines(kind) != []
    check(on_disk)
