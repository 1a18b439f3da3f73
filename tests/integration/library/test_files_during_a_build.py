"""Files that change, come or go while a factory runs."""

import os
import subprocess
import threading
from pathlib import Path

import pytest


@pytest.mark.parametrize("reader", ["python", "native"])
@pytest.mark.parametrize("editor", ["process", "thread"])
def test_a_file_that_is_edited_during_the_build_is_read_again(storage, tmp_path, reader, editor):
    import pyarrow

    path, has_read, has_edited = tmp_path / "a.txt", threading.Event(), threading.Event()
    path.write_text("old")

    def edit():
        has_read.wait()
        path.write_text("new") if editor == "thread" else subprocess.run(f"printf new > {path}", shell=True)
        has_edited.set()

    @storage.cacheable("d", 1)
    def make():
        yield path.read_bytes() if reader == "python" else pyarrow.OSFile(str(path)).read()
        has_read.set()
        has_edited.wait()

    (thread := threading.Thread(target=edit)).start()
    assert [list(make()), list(make())] == [[b"old"], [b"new"]]
    thread.join()


def test_a_file_that_the_factory_waits_for_counts_as_it_was_found(storage, tmp_path):
    path, has_looked, has_come, runs = tmp_path / "a.txt", threading.Event(), threading.Event(), []

    def deliver():
        has_looked.wait()
        path.write_text("here")
        has_come.set()

    @storage.cacheable("d", 1)
    def make():
        runs.append(1)
        while not path.exists():
            has_looked.set()
            has_come.wait()
        return [path.read_text()]

    (thread := threading.Thread(target=deliver)).start()
    assert list(make()) == list(make()) == ["here"] and len(runs) == 1
    thread.join()


def test_finished_parts_are_kept_when_the_file_that_stopped_the_build_is_removed(checkout):
    checkout.define("""
        OPTIONS, RUNS = dict(parts=["a.txt", "b.txt"]), Path("runs.log")

        def make(part):
            if part == "b.txt" and os.path.exists("stop.flag"):
                raise RuntimeError("stopped")
            with RUNS.open("a") as log:
                log.write(part)
            return [open(part).read()]
    """)
    for name in ("a.txt", "b.txt", "stop.flag"):
        checkout.write(name, name)
    with pytest.raises(RuntimeError):
        checkout.call()
    os.remove("stop.flag")
    assert checkout.call() == ["a.txt", "b.txt"] and Path("runs.log").read_text() == "a.txtb.txt"
