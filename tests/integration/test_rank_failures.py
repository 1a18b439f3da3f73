"""However a run breaks off, no process is left and the user sees the cause."""

import os
import signal

import psutil
import pytest

from tests.support.harness_runs import Run, is_running, wait_until


@pytest.fixture
def training(tmp_path):
    """A run of 2 ranks that is under way. Afterwards, its ranks and their children must be gone."""
    data = {"records": 1000, "errors": [0]}
    with Run(tmp_path, "counting:EndlessTrial", 2, batch=4, length={"batches": 10**6}, data=data) as run:
        run.wait_for_note("trained-0", 2)
        noted = run.noted("processes")
        run.pids = {each["rank"]: each["pid"] for each in noted}
        yield run
        pids = [each[key] for each in noted for key in ("pid", "child")]
        assert len(pids) == 4
        wait_until(lambda: not any(map(is_running, pids)), timeout_s=20)
        assert "horovod" not in run.stderr.lower()


def test_a_ranks_exception_is_the_only_traceback(training):
    (training.notes / "raise").touch()
    training.finish(status=1)
    assert training.stderr.count("Traceback") == 1
    assert "rank 1 of 2 failed" in training.stderr
    assert "in misbehave" in training.stderr
    assert training.stderr.endswith("ZeroDivisionError: the first [real] mistake\n")


def test_a_killed_rank_is_named_instead_of_the_errors_that_it_causes(training):
    os.kill(training.pids[1], signal.SIGKILL)
    training.finish(status=1)
    assert "rank 1 of 2 failed: the process was ended by signal 9" in training.stderr
    assert "Traceback" not in training.stderr


def test_ctrl_c_ends_a_run_that_listens_on_loopback_only(training):
    processes = map(psutil.Process, [training.process.pid, *training.pids.values()])
    addresses = {each.laddr.ip for process in processes for each in process.net_connections()}
    assert addresses and addresses <= {"127.0.0.1", "::1"}

    training.process.send_signal(signal.SIGINT)
    training.finish(status=130)
    assert "Traceback" not in training.stderr


def test_ranks_end_themselves_when_the_launcher_is_killed(training):
    training.process.kill()
    wait_until(lambda: not any(map(is_running, training.pids.values())), timeout_s=20)
