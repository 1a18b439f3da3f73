"""Runs each step in a fresh process with a time limit, so that none inherits another's threads or heap.

Importing the frameworks takes longer than most steps. So one server imports them, and forks the steps.
"""

import atexit
import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.errors import BenchmarkError
from benchmarks.processes import OFFLINE

Answer = TypeVar("Answer")

_LOG = "step.log"


class Isolation:
    """Changes this process's environment, which the server inherits."""

    def __init__(self, modules: Iterable[str], scratch: Path, limit_s: float) -> None:
        # Loaders keep notes in the user's folders, which would outlive the files that they are about.
        places = dict.fromkeys(("XDG_CACHE_HOME", "HF_HOME", "LITDATA_CACHE_DIR"), str(scratch))
        # The user's own credentials, endpoints and proxies must play no part.
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        places |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
        os.environ.update(OFFLINE | places, NO_GCE_CHECK="true", CUDA_VISIBLE_DEVICES="")
        os.environ.update(no_proxy="127.0.0.1", NO_PROXY="127.0.0.1")
        self._context, self._scratch, self._limit_s = (
            multiprocessing.get_context("forkserver"),
            scratch,
            limit_s,
        )
        self._context.set_forkserver_preload(list(modules))

    def call(self, work: Callable[[], Answer]) -> Answer:
        """`work` is pickled. Whatever goes wrong with it raises a BenchmarkError, and shows its output."""
        (self._scratch / _LOG).write_bytes(b"")
        reading, writing = self._context.Pipe(duplex=False)
        process = self._context.Process(target=_work, args=(work, writing, self._scratch, self._limit_s))
        with writing:
            process.start()
        try:
            answer: Answer | BenchmarkError = BenchmarkError(f"no answer within {self._limit_s:g} s")
            if reading.poll(self._limit_s):
                answer = reading.recv()
        except EOFError:
            answer = BenchmarkError("its process died")
        finally:
            reading.close()
            assert process.pid
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # With it go the workers that it started.
            process.kill()
            process.join()
        if isinstance(answer, BenchmarkError):
            print((self._scratch / _LOG).read_text(errors="replace")[-4000:], end="", file=sys.stderr)
            raise answer
        return answer


def _work(work: Callable[[], Any], answers: Connection, scratch: Path, limit_s: float) -> None:
    os.setpgid(0, 0)
    signal.setitimer(signal.ITIMER_REAL, 2 * limit_s)  # In case the benchmark itself is killed.
    with (scratch / _LOG).open("wb") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    gc.freeze()
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)
    multiprocessing.set_start_method("fork", force=True)
    atexit._clear()
    try:
        answer = work()
    except BenchmarkError as error:
        answer = error
    except Exception:
        traceback.print_exc()
        answer = BenchmarkError(traceback.format_exc().strip().splitlines()[-1])
    atexit._run_exitfuncs()  # Mosaic frees its shared memory there.
    answers.send(answer)
