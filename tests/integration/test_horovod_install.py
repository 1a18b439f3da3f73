import logging
import os
import shutil
import sys

import pytest

from harness.distributed.horovod.install import (
    check_tools,
    fetch_source,
    run_step,
    wheel_folder,
)
from harness.distributed.horovod.patches import drop_unbuildable_xla_ops
from harness.errors import HarnessError


def path_with(folder, *programs):
    for name in programs:
        (folder / name).touch(mode=0o755)
    return {"PATH": str(folder)}


def test_every_missing_program_is_named(tmp_path):
    with pytest.raises(HarnessError, match=r"PATH: a C\+\+ compiler .*, cmake, make\."):
        check_tools(path_with(tmp_path))
    with pytest.raises(HarnessError, match=r"PATH: cmake\."):
        check_tools(path_with(tmp_path, "clang++", "make"))


def test_the_compiler_that_cxx_names_is_the_one_looked_for(tmp_path):
    environment = path_with(tmp_path, "g++", "cmake", "make")
    check_tools(environment)
    with pytest.raises(HarnessError, match=r"compiler \(g\+\+-99\)"):
        check_tools({**environment, "CXX": "g++-99 -O2"})


def test_a_wheel_is_kept_for_one_tensorflow_python_and_set_of_gpu_options():
    folder = wheel_folder("2.22.0", {})
    assert sys.implementation.cache_tag in folder.name
    assert folder == wheel_folder("2.22.0", {"HOROVOD_LOG_LEVEL": "debug"})
    assert folder != wheel_folder("2.15.1", {})
    assert folder != wheel_folder("2.22.0", {"HOROVOD_GPU_OPERATIONS": "NCCL"})


def test_an_archive_with_another_hash_is_refused_before_its_code_runs(tmp_path):
    source = tmp_path / "horovod-0.28.1"
    source.mkdir()
    (source / "setup.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    shutil.make_archive(tmp_path / "links" / source.name, "gztar", tmp_path, source.name)
    offline = {**os.environ, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path / "links")}
    (tmp_path / "work").mkdir()
    with pytest.raises(HarnessError, match="DO NOT MATCH THE HASHES"):
        fetch_source(tmp_path / "work", tmp_path / "install.log", offline)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("shipped", [True, False])
def test_the_xla_ops_are_dropped_only_when_their_headers_are_gone(tmp_path, shipped):
    text = '#include "tensorflow/xla.h"\n#include "../own.h"\n'
    ops = tmp_path / "horovod" / "tensorflow" / "xla_mpi_ops.cc"
    ops.parent.mkdir(parents=True)
    ops.write_text(text)
    (tmp_path / "include" / "tensorflow").mkdir(parents=True)
    if shipped:
        (tmp_path / "include" / "tensorflow" / "xla.h").touch()
    drop_unbuildable_xla_ops(tmp_path, tmp_path / "include")
    assert ops.read_text() == (text if shipped else "")


def test_a_failed_step_shows_the_end_of_its_log(tmp_path):
    script = "import sys; print(*(f'line {n}.' for n in range(100)), sep='\\n'); sys.exit(3)"
    with pytest.raises(HarnessError, match="Compiling failed with exit status 3") as caught:
        run_step("Compiling", [sys.executable, "-c", script], tmp_path / "install.log")
    assert "line 99." in str(caught.value)
    assert "line 1." not in str(caught.value)
    assert "line 1." in (tmp_path / "install.log").read_text()


def test_a_long_step_reports_its_progress(tmp_path, caplog):
    # The step ends only once its progress has been logged.
    script = (
        "import os, time\nprint('[ 42%]', flush=True)\nwhile not os.path.exists('seen'): time.sleep(0.01)"
    )
    messages = []

    class Watcher(logging.Handler):
        def emit(self, record):
            messages.append(record.getMessage())
            if "42%" in messages[-1]:
                (tmp_path / "seen").touch()

    logger, watcher = logging.getLogger("harness.distributed.horovod.install"), Watcher()
    logger.addHandler(watcher)
    try:
        with caplog.at_level(logging.INFO, logger.name):
            run_step("Compiling", [sys.executable, "-c", script], tmp_path / "install.log", heartbeat_s=0.02)
    finally:
        logger.removeHandler(watcher)
    assert messages[0] == "Compiling..."
    assert "still going" in messages[-1]
