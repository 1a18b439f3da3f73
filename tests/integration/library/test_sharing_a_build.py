"""Several processes that ask for one dataset."""

import os
import pty
import signal
import subprocess
import sys

from tests.support.records import output_of, start_python

SLOW_BUILD = """
    import sys, time, datalayer

    @datalayer.open_storage(sys.argv[1]).cacheable("[red]d", 1)
    def make():
        print("ran")
        for number in range(10):
            time.sleep(0.1)
            yield number

    ref = make()
    print(ref.revision, sum(ref))
"""


def test_processes_that_ask_at_once_run_the_factory_once(root):
    processes = [start_python(SLOW_BUILD, root) for _ in range(4)]
    lines = [line for process in processes for line in output_of(process).splitlines()]
    assert lines.count("ran") == 1
    assert len(set(lines)) == 2 and lines[-1].endswith(" 45")


def test_a_terminal_gets_a_bar_with_the_name_as_typed(root):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", f"if 1:{SLOW_BUILD}", root]
    subprocess.run(command, stderr=theirs, env={**os.environ, "TERM": "xterm"}, check=True, timeout=60)
    screen = ""
    while "Cached" not in screen:
        screen += os.read(ours, 2**16).decode(errors="replace")
    os.close(ours), os.close(theirs)
    assert "━" in screen and "Building [red]d" in screen


def test_importing_the_library_loads_no_framework():
    script = "import sys, datalayer; print([*{'tensorflow', 'boto3', 'google.cloud'} & {*sys.modules}])"
    assert output_of(start_python(script)) == "[]"


SHARED_BUILD = """
    import os, signal, sys, time, datalayer
    root, log, workers, together = sys.argv[1:]

    def builders():
        return {line.split()[1] for line in open(os.environ["LOG"])}

    os.environ.update(LOG=log, TOGETHER=together)

    @datalayer.open_storage(root).cacheable("d", 1, parts=range(8), workers=int(workers), ignore="DIE_AT")
    def make(part):
        if os.environ.get("DIE_AT") == str(part):
            os.kill(os.getpid(), signal.SIGKILL)
        with open(os.environ["LOG"], "a") as file:
            print(part, os.getpid(), file=file)
        while len(builders()) < int(os.environ["TOGETHER"]):
            time.sleep(0.01)
        return [part] * 3

    ref = make()
    print(ref.revision, [shard.digest for shard in ref.manifest.shards], sum(ref))
"""


def test_workers_and_waiters_share_the_parts_and_a_killed_build_keeps_its_own(tmp_path):
    def built(log):
        return [line.split() for line in (tmp_path / log).read_text().splitlines()]

    killed = start_python(
        SHARED_BUILD, tmp_path / "a", tmp_path / "1", 1, 1, env=os.environ | {"DIE_AT": "5"}
    )
    killed.communicate()
    assert killed.returncode == -signal.SIGKILL
    alone = output_of(start_python(SHARED_BUILD, tmp_path / "a", tmp_path / "1", 1, 1))
    assert [part for part, _ in built("1")] == list("01234567") and alone.endswith(" 84")

    callers = [start_python(SHARED_BUILD, tmp_path / "b", tmp_path / "2", workers, 3) for workers in (1, 2)]
    assert [output_of(caller) for caller in callers] == [alone] * 2
    assert sorted(part for part, _ in built("2")) == list("01234567")
    assert len({pid for _, pid in built("2")}) == 3
    assert len(list((tmp_path / "b").rglob("*.mdb"))) == 1


HELD_BUILD = """
    import os, signal, sys, datalayer

    @datalayer.open_storage(sys.argv[1]).cacheable("d", 1, parts=range(2), workers=2)
    def make(part):
        if os.getpid() != caller:
            print(os.getpid(), flush=True)
        signal.pause()

    caller = os.getpid()
    make()
"""


def test_a_busy_worker_ends_when_its_caller_is_killed(tmp_path):
    with start_python(HELD_BUILD, tmp_path) as caller:
        worker = int(caller.stdout.readline())
        caller.kill()
        # The worker shares the caller's output, so that ends only when both have.
        assert caller.communicate(timeout=60)[0] == "" and worker != caller.pid


KILLED_LATE = """
    import os, signal, sys, datalayer
    root, first, last = sys.argv[1:]

    @datalayer.open_storage(root).cacheable("d", 1, parts=range(int(first), 300), ignore="last")
    def make(part):
        print(part, flush=True)
        if part == int(last):
            os.kill(os.getpid(), signal.SIGKILL)
        return [part]

    ref = make()
    assert list(ref) == list(range(int(first), 300))
"""


def test_a_late_kill_costs_a_few_parts_whatever_is_added_in_front(root):
    start_python(KILLED_LATE, root, 0, 295).communicate()
    again = list(map(int, output_of(start_python(KILLED_LATE, root, -1, 300)).split()))
    assert again[0] == -1 and 285 < again[1] <= 295 and again[1:] == list(range(again[1], 300))
    left = [path for path in root.rglob("*") if path.is_file() and path.name != "outcome.json"]
    assert sorted(path.suffix for path in left) == [".json", ".mdb"]


KILLED_WORKER = """
    import os, signal, sys, time, datalayer
    from datalayer.building import lease

    lease.TAKEOVER_AFTER_S = 10**6
    root, mark = sys.argv[1:]

    @datalayer.open_storage(root).cacheable("d", 1, parts=range(2), workers=2)
    def make(part):
        if os.getpid() != caller:
            open(mark, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        while not os.path.exists(mark):
            time.sleep(0.01)
        return [part]

    caller = os.getpid()
    print(*make())
"""


def test_the_parts_of_a_killed_worker_are_taken_over_without_a_wait(root, tmp_path):
    assert output_of(start_python(KILLED_WORKER, root, tmp_path / "mark")) == "0 1"
