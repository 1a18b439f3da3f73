"""Trials that share a machine, as real processes. They train in NumPy, so the GPUs need not exist."""

import json
import os
import signal
from collections import Counter

import pytest

from tests.support.harness_runs import TRIALS, Run, is_running, wait_until
from tests.support.hosts import FIRST, SECOND, two_hosts

HALVING = {"name": "async_halving", "num_rungs": 2, "divisor": 2, "max_trials": 4}


def start(folder, searcher, length, handicap, *flags, hold_at=None, scale=3, env=None, **options):
    if hold_at:
        (folder / "notes").mkdir()
        (folder / "notes" / "hold").touch()
    return Run(
        folder,
        "side_by_side:NotingTrial",
        1,
        batch=4,
        length=None,
        flags=flags,
        env=env,
        data={"hold_at": hold_at or 1},
        hyperparameters={"global_batch_size": 4, "handicap": handicap, "scale": scale},
        searcher={"metric": "val_loss", "max_length": {"batches": length}, **searcher},
        **options,
    )


def one_of(*values):
    return {"type": "categorical", "vals": list(values)}


def results(run):
    paths = sorted(run.output.glob("trial-*/result.json"))
    return {int(path.parent.name[6:]): json.loads(path.read_text()) for path in paths}


def wait_for_ranks_to_end(run):
    wait_until(lambda: not any(is_running(each["pid"]) for each in run.noted("starts")), timeout_s=20)


def test_trials_fill_the_gpus_share_each_build_and_all_save_on_sigterm(tmp_path):
    search = (tmp_path, {"name": "grid"}, 400, one_of(1, 2))
    options = {"scale": one_of(3, 5), "max_restarts": 1}
    with start(*search, hold_at=1, env={"CUDA_VISIBLE_DEVICES": "5,2,7"}, **options) as run:
        assert sorted(run.wait_for_note("held", 3)) == [1, 2, 3]
        (run.notes / "crash-2").touch()
        run.wait_for_note("held", 4)
        run.process.terminate()
        run.finish(status=143)
    starts = run.noted("starts")
    assert sorted((each["trial"], each["gpu"]) for each in starts) == [(1, "5"), (2, "2"), (2, "2"), (3, "7")]
    assert {each["threads"] for each in starts} == {str(max(1, len(os.sched_getaffinity(0)) // 3))}
    assert len(list(run.output.glob("trial-*/checkpoints/*/checkpoint.json"))) == 3
    lines = run.stderr.splitlines()
    for number in (1, 2, 3):
        assert f"[trial {number}] printed by {number}" in lines
        assert f"[trial {number}] 100% of {number}" in lines
    assert "warning: [trial 2] the trial failed: the process exited with status 3" in run.stderr

    (run.notes / "hold").unlink()
    before = len(run.noted("batches"))
    run = start(*search, "--slots", "2", resume=True, **options).finish()
    assert sorted(run.noted("builds")) == [3, 5]
    assert not {tuple(each) for each in run.noted("batches")[before:]} & {(1, 1), (2, 1), (3, 1)}
    # The line's slope is the scale, and the loss grows by a thousandth of its squared distance from 3.
    losses = [each["result"]["metrics"]["val_loss"] for each in results(run).values()]
    assert losses == pytest.approx([1, 1.004, 2, 2.004])


def test_a_killed_search_resumes_on_other_slots_and_its_winner_never_noticed_a_pause(tmp_path):
    handicap = {"type": "double", "minval": 1, "maxval": 100}
    with start(tmp_path, HALVING, 8, handicap, "--slots", "2", hold_at=5) as run:
        run.wait_for_note("held", 1)
        run.process.kill()
        run.finish(status=-signal.SIGKILL)
    (run.notes / "hold").unlink()
    saved = {int(path.parts[-4][6:]) for path in run.output.glob("trial-*/*/*/checkpoint.json")}
    # At once, while the ranks of the first run may still be ending.
    run = start(tmp_path, HALVING, 8, handicap, "--slots", "3", resume=True).finish()
    wait_for_ranks_to_end(run)

    ended = results(run)
    assert list(ended) == [1, 2, 3, 4] and len(saved) >= 2
    trained = Counter(map(tuple, run.noted("batches")))
    assert all(trained[number, 1] == 1 for number in saved)
    reports = json.loads((run.output / "search.json").read_text())["reports"]
    assert Counter(each["trial_id"] for each in reports) == {
        number: each["result"]["batches"] // 4 for number, each in ended.items()
    }
    winner = min(ended, key=lambda number: ended[number]["result"]["metrics"]["val_loss"])
    assert ended[winner]["status"] == "finished"
    unpaused = start(tmp_path / "random", {"name": "random", "max_trials": winner}, 8, handicap).finish()
    assert results(unpaused)[winner]["result"]["metrics"] == ended[winner]["result"]["metrics"]


def test_ctrl_c_ends_all_trials_and_no_more_run_than_the_searcher_allows(tmp_path):
    searcher = {"name": "grid", "max_concurrent_trials": 2}
    with start(tmp_path, searcher, 10**6, one_of(-1, 1, 2, 3), "--slots", "4", hold_at=1) as run:
        run.wait_for_note("held", 2)
        run.process.send_signal(signal.SIGINT)
        run.finish(status=130)
    assert sorted(each["trial"] for each in run.noted("starts")) == [2, 3]
    assert not any(is_running(each["pid"]) for each in run.noted("starts"))
    assert results(run)[1]["reason"] == "no head starts"
    assert "Only 2 of the 4 slots are used" in run.stderr and "Traceback" not in run.stderr


def test_trials_on_hosts_get_their_own_gpus_and_need_to_see_the_results(tmp_path):
    with two_hosts(tmp_path) as hosts:
        hosts.environ["CUDA_VISIBLE_DEVICES"] = "5,2"
        experiment = {
            "entrypoint": "side_by_side:NotingTrial",
            "hyperparameters": {"global_batch_size": 4, "handicap": one_of(1, 2, 3)},
            "searcher": {"name": "grid", "metric": "val_loss", "max_length": {"batches": 2}},
            "data": {"notes": str(tmp_path)},
            "data_layer": {"host_storage_path": str(tmp_path / "storage")},
        }
        (tmp_path / "experiment.yaml").write_text(json.dumps(experiment))
        command = [
            "run",
            tmp_path / "experiment.yaml",
            TRIALS,
            "--hosts",
            f"{FIRST}:1,{SECOND}:2",
            "--slots",
            3,
        ]
        done = hosts.harness(*command, "--output", tmp_path / "out")
        starts = map(json.loads, (tmp_path / "starts").read_text().splitlines())
        assert sorted((each["trial"], each["gpu"]) for each in starts) == [(1, "5"), (2, "5"), (3, "2")]
        assert (tmp_path / "builds").read_text() == "3\n"
        assert "[trial 3] printed by 3" in done.stderr.splitlines()

        private = f"checkpoint_storage.host_path={hosts.private}"
        refused = hosts.harness(*command, "--output", tmp_path / "other", "--set", private, status=2)
        assert f"on {SECOND}: the first host writes the checkpoints" in refused.stderr
