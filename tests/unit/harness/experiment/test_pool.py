import threading
from pathlib import Path

import pytest

from harness.distributed.stopping import Preempted, Preemption
from harness.errors import RankError, UsageError
from harness.experiment.pool import Pool
from harness.job.spec import Job, Progress, TrialResult, TrialSpec
from harness.launch.slot_pool import local_launchers
from master_config import parse_experiment
from tests.support.harness_runs import wait_until


def experiment(slots_per_trial=1, **searcher):
    search = {"name": "random", "metric": "loss", "max_trials": 9, "max_length": {"batches": 1}}
    return parse_experiment(
        {
            "hyperparameters": {"global_batch_size": 4},
            "resources": {"slots_per_trial": slots_per_trial},
            "searcher": search | searcher,
        }
    )


def job(trial_id):
    return Job(experiment(), TrialSpec(trial_id, 0, {}), Path(), Path())


class Scripted:
    def __init__(self, run):
        self.run = run


def succeed(job, preemption, on_progress):
    on_progress(Progress(1, 1, None))
    return TrialResult(1, 4, {})


@pytest.mark.parametrize(
    ("gpus", "slots", "config", "trials"),
    [
        ("", None, experiment(2), 1),
        ("", 5, experiment(2), 2),
        ("0,1,2,3,4", None, experiment(2), 2),
        ("0,1,2,3", 2, experiment(), 2),
        ("0,1,2,3", None, experiment(max_concurrent_trials=3), 3),
        ("0,1,2,3", None, experiment(max_trials=2), 2),
    ],
)
def test_as_many_trials_run_at_once_as_the_slots_and_the_searcher_allow(
    monkeypatch, gpus, slots, config, trials
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    assert len(local_launchers(slots, config)) == trials


@pytest.mark.parametrize(
    ("slots", "size", "message"),
    [(1, 2, "one trial needs 2"), (3, 1, "only 2 can be seen"), (None, 3, "3 slots need a GPU each")],
)
def test_slots_that_cannot_be_had_are_refused(monkeypatch, slots, size, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with pytest.raises(UsageError, match=message):
        local_launchers(slots, experiment(size))


def test_progress_is_shown_on_the_callers_thread():
    seen = []
    pool = Pool([Scripted(succeed)] * 2, Preemption(), lambda *_: seen.append(threading.current_thread()))
    with pool:
        pool.start(job(1))
        assert pool.wait().status == "finished"
    assert seen == [threading.current_thread()] * 2


def test_an_error_in_the_launcher_reaches_the_caller_and_ends_the_other_trials():
    ended = []

    def train_until_abandoned(job, preemption, on_progress):
        wait_until(lambda: preemption.abandoned, timeout_s=20)
        ended.append(job.trial.trial_id)
        raise Preempted

    launchers = [Scripted(train_until_abandoned), Scripted(lambda *_: 1 / 0)]
    with pytest.raises(ZeroDivisionError), Pool(launchers, Preemption(), lambda *_: None) as pool:
        pool.start(job(1))
        pool.start(job(2))
        pool.wait()
    assert ended == [1]


@pytest.mark.parametrize("healthy", [0, 1])
def test_slots_that_fail_every_trial_at_once_do_not_get_them_all(healthy):
    may_end = threading.Semaphore(0)

    def fail(*_):
        raise RankError("out of memory")

    def succeed_slowly(*arguments):
        assert may_end.acquire(timeout=20)
        return succeed(*arguments)

    launchers = [Scripted(fail), Scripted(succeed_slowly if healthy else fail)]
    waiting, statuses, running = list(range(1, 41)), [], 0
    with Pool(launchers, Preemption(), lambda *_: None) as pool:
        while waiting or pool.is_busy:
            while waiting and pool.has_room:
                pool.start(job(waiting.pop()))
                running += 1
            if running == 1:
                may_end.release()
            statuses.append(pool.wait().status)
            running -= 1
    assert len(statuses) == 40
    assert statuses.count("failed") == (7 if healthy else 40)
