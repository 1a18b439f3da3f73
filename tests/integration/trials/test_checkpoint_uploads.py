"""Checkpoints upload while training goes on, and none counts until it is whole."""

import errno
import logging
import os
import random
import signal
import sys
import threading

import pytest

import harness
from datalayer.revisions.watching.recorder import recording
from datalayer.stores import retries
from harness.checkpoints.uploads import Uploader
from harness.errors import HarnessError
from harness.experiment.runner import run_experiment
from master_config import parse_experiment
from tests.support.harness_runs import Run, wait_until
from tests.support.proxy import ALWAYS
from tests.support.scripted import Counter, InProcess

WEIGHT_AT_4 = "batch-000000004/state/weight"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Six batches, with a checkpoint after every second, each better than the last."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(bucket=None, events=None, resume=False, **settings):
        config = {
            "entrypoint": "tests.support.scripted:ScriptedTrial",
            "hyperparameters": {"global_batch_size": 4},
            "searcher": {"metric": "val_loss", "max_length": {"batches": 6}},
            "min_validation_period": {"batches": 2},
            "data": {"losses": {2: 3, 4: 2, 6: 1}},
            "checkpoint_storage": (bucket.config if bucket else {}) | {"save_trial_latest": 1},
        }
        run.launcher = InProcess(events)
        experiment = parse_experiment(config | settings)
        (outcome,) = run_experiment(
            experiment, tmp_path, tmp_path / "out", resume=resume, launcher=run.launcher
        )
        return outcome

    return run


def whole(bucket):
    keys = (entry.key.split("/") for entry in bucket.direct.entries(""))
    return [int(key[-2][6:]) for key in keys if key[-1] == "checkpoint.json"]


def trial_url(bucket):
    (run_id,) = bucket.direct.folders("")
    return f"{bucket.url}/{run_id}/trial-1"


def uploads_have_ended():
    return all(thread.name != "checkpoint-upload" for thread in threading.enumerate())


def test_training_goes_on_and_the_older_checkpoint_stands_until_the_newer_is_whole(run, s3_bucket, tmp_path):
    hold, seen = s3_bucket.proxy.hold("write", "batch-000000004/checkpoint.json"), {}

    def look():
        hold.wait()
        seen["whole"] = whole(s3_bucket)
        seen["loaded"] = harness.load_checkpoint(trial_url(s3_bucket), **s3_bucket.options)[0]
        with pytest.raises(HarnessError, match="there is no checkpoint"):
            harness.load_checkpoint(
                f"{trial_url(s3_bucket)}/checkpoints/batch-000000004", **s3_bucket.options
            )
        hold.release()

    result = run(s3_bucket, {6: look}).result
    assert seen == {"whole": [2], "loaded": 2}
    assert whole(s3_bucket) == [6] and result.best_checkpoint == result.checkpoint
    assert not (tmp_path / "out" / "trial-1" / ".scratch").exists()


def test_slow_uploads_leave_one_checkpoint_on_the_disk_and_draw_no_random_number(
    run, bucket, tmp_path, monkeypatch
):
    staged, states, save = [], [], Counter.save

    def count_and_save(self, folder):
        save(self, folder)
        staged.append(len(list((tmp_path / "out" / "trial-1" / ".scratch").rglob("weight"))))
        states.append(random.getstate())

    monkeypatch.setattr(Counter, "save", count_and_save)
    assert run(bucket).status == "finished"
    assert staged == [1, 1, 1, 1]  # The first is written before the first validation.
    assert len(set(states)) == 1


@pytest.mark.parametrize(("event", "newest"), [("preempt", 5), (KeyError("mine"), 4)])
def test_a_trial_that_breaks_off_waits_for_its_uploads(run, s3_bucket, event, newest):
    run(s3_bucket, {5: event})
    assert max(whole(s3_bucket)) == newest and uploads_have_ended()


def test_a_failed_upload_ends_the_trial_at_the_next_batch_and_keeps_the_older_checkpoint(run, s3_bucket):
    hold = s3_bucket.proxy.hold("write", WEIGHT_AT_4)

    def refuse():
        hold.release(403)
        wait_until(uploads_have_ended, timeout_s=60)

    outcome = run(s3_bucket, {5: refuse, 6: "preempt"})
    assert "The checkpoint after batch 4 was not saved" in str(outcome.error)
    assert list(run.launcher.events) == [6] and whole(s3_bucket) == [2]


@pytest.mark.parametrize(("events", "last"), [({}, 6), ({3: "preempt"}, 3)])
def test_a_trial_whose_last_upload_fails_has_failed(run, s3_bucket, tmp_path, events, last):
    s3_bucket.proxy.fail(403, "write", f"batch-{last:09d}/checkpoint.json")
    outcome = run(s3_bucket, events)
    assert outcome.status == "failed" and f"after batch {last} was not saved" in str(outcome.error)
    assert not (tmp_path / "out" / "trial-1" / "result.json").exists()


def test_an_upload_that_fails_beside_the_trial_is_reported_too(run, s3_bucket, caplog):
    hold = s3_bucket.proxy.hold("write", WEIGHT_AT_4)

    def fail():
        hold.release(403)
        raise KeyError("mine")

    assert "KeyError: 'mine'" in str(run(s3_bucket, {5: fail}).error)
    assert "The checkpoint after batch 4 was not saved" in caplog.text


def test_an_outage_is_waited_out_and_announced(run, s3_bucket, monkeypatch, caplog):
    # Twelve failures take several times as long as a server that never answered is given.
    monkeypatch.setattr(retries, "RETRY_FOR_S", 0.15)
    s3_bucket.proxy.fail(503, "write", WEIGHT_AT_4, times=12)
    with caplog.at_level(logging.INFO, "datalayer"):
        assert run(s3_bucket).status == "finished"
    assert "Waiting for s3://" in caplog.text and "answers again" in caplog.text


def test_a_file_that_a_callback_links_is_saved_as_it_was(run, s3_bucket, tmp_path, monkeypatch):
    live, hold = tmp_path / "live", s3_bucket.proxy.hold("write", "batch-000000004/experiment.yaml")

    def link(self, folder):
        live.write_text(str(self.weight))
        (folder / "weight").symlink_to(live)
        os.link(live, folder / "hard")

    def change():
        live.write_text("changed")
        hold.release()
        raise KeyError

    monkeypatch.setattr(Counter, "save", link)
    run(s3_bucket, {5: change})
    assert harness.load_checkpoint(trial_url(s3_bucket), **s3_bucket.options)[0] == 4


def test_an_upload_is_no_source_of_a_dataset_that_is_built_meanwhile(tmp_path):
    (path := tmp_path / "weights").touch()
    uploader = Uploader(lambda is_uploading: None)
    with recording() as found:
        uploader.start(1, path.read_bytes)
        uploader.wait()
        assert not found.reads
        path.read_bytes()
        assert found.reads


def test_a_full_disk_is_one_line_and_the_run_resumes_from_the_checkpoint_before(run, monkeypatch):
    save = Counter.save

    def save_until_full(self, folder):
        if self.weight == 4:
            with open("/dev/full", "wb") as file:
                file.write(b"weights")
        save(self, folder)

    with monkeypatch.context() as patch:
        patch.setattr(Counter, "save", save_until_full)
        (line,) = str(run().error).splitlines()
    assert "Cannot write the checkpoint after batch 4 to" in line and os.strerror(errno.ENOSPC) in line
    assert run(resume=True).status == "finished" and run.launcher.starts == [(1, 2)]


def test_kill_9_in_mid_upload_resumes_from_the_checkpoint_before(s3_bucket, tmp_path):
    storage = s3_bucket.config | {"save_trial_latest": 1, "save_trial_best": 0}
    options = {"checkpoint_storage": storage, "min_checkpoint_period": {"batches": 2}, "resume": True}

    def start():
        return Run(tmp_path, "numpy_only:LineTrial", 1, batch=4, length={"batches": 6}, **options)

    hold = s3_bucket.proxy.hold("write", "batch-000000004/state/slope", times=ALWAYS)
    with start() as killed:
        hold.wait()
        killed.process.kill()
        killed.finish(-signal.SIGKILL)
    assert whole(s3_bucket) == [2]
    s3_bucket.proxy.heal()
    resumed = start().finish()
    assert "Resuming after batch 2" in resumed.stderr and "damaged" not in resumed.stderr
    assert [line["batches"] for line in resumed.lines("training")] == [2, 4, 6]
    assert whole(s3_bucket) == [6]
