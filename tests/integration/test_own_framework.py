"""The harness's core runs a trial in processes that can import no framework."""

import os

import pytest
import tensorflow as tf

from tests.support.harness_runs import Run

# An event writer that imports PyTorch or a cloud SDK, as tensorboardX does, would leave a trace too.
FORBIDDEN = ("tensorflow", "keras", "horovod", "torch", "boto3")


@pytest.fixture
def run(tmp_path):
    stubs = tmp_path / "stubs"
    stubs.mkdir()
    for name in FORBIDDEN:
        (stubs / f"{name}.py").write_text("open(__file__ + '.imported', 'w')\nraise ImportError(__name__)\n")
    path = os.pathsep.join(filter(None, [str(stubs), os.environ.get("PYTHONPATH")]))

    def run(name, batches, resume=False):
        options = {"env": {"PYTHONPATH": path, "KERAS_BACKEND": "torch"}, "batches_per_step": 3}
        length = {"batches": batches}
        return Run(
            tmp_path / name, "numpy_only:LineTrial", 1, batch=4, length=length, resume=resume, **options
        ).finish()

    yield run
    assert list(stubs.glob("*.imported")) == []


def test_a_numpy_trial_caches_trains_reports_and_resumes(run):
    unbroken, first = run("unbroken", 9), run("broken", 3)
    assert "Cached dataset 'line'" in first.stderr
    resumed = run("broken", 9, resume=True)
    assert "Resuming after batch 3" in resumed.stderr and "Reusing cached dataset" in resumed.stderr
    assert resumed.lines("training") == unbroken.lines("training")
    early, last = resumed.lines("validation")
    assert [last] == unbroken.lines("validation")
    assert last["metrics"]["val_loss"] < early["metrics"]["val_loss"] < 9

    files = sorted(map(str, (resumed.output / "trial-1" / "tensorboard").iterdir()))
    events = map(tf.compat.v1.Event.FromString, tf.data.TFRecordDataset(files).as_numpy_iterator())
    charted = {
        event.step: value.simple_value
        for event in events
        for value in event.summary.value
        if value.tag == "training/loss"
    }
    logged = {line["batches"]: line["metrics"]["loss"] for line in unbroken.lines("training")}
    assert charted == pytest.approx(logged) and list(charted) == [3, 6, 9]


def test_a_rank_behind_a_relay_is_named_with_its_host_when_it_fails(tmp_path):
    options = {"batch": 4, "length": {"batches": 1}, "flags": ["--hosts", "localhost"]}
    run = Run(tmp_path, "numpy_only:Context", 1, **options).finish(status=2)
    assert "on localhost: entrypoint: Context is not a trial class" in run.stderr
