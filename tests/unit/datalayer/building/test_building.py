import logging
import os
import pty
import subprocess
import sys
import time
import tracemalloc

import numpy as np

from datalayer.base import progress as report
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


def test_a_build_s_memory_does_not_grow_with_the_dataset(storage):
    tracemalloc.start()
    storage.submit((np.zeros(50_000, "u1") for _ in range(4000)), "d", 1, shard_size="2MB")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Of a hundred shards. The peak is between three and seven, as far as the disk falls behind.
    assert peak_bytes < 8 * 2 * 10**6


def test_a_long_build_logs_its_progress(storage, caplog, monkeypatch):
    monkeypatch.setattr(report, "LOG_INTERVAL_S", 0.01)

    def records():
        yield from range(3)
        deadline = time.monotonic() + 30
        while "3 records" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.01)

    with caplog.at_level(logging.INFO):
        storage.submit(records(), "d", 1)
        storage.submit([0, 1, 2], "d", 1)
    assert "Building d: 3 records" in caplog.text and "Reusing cached" in caplog.text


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
