"""Runs each step in a fresh process with a time limit, so that none inherits another's threads or heap.

Importing the frameworks takes longer than most steps. So one server imports them, and forks the steps.
"""

import atexit
import contextlib
import gc
import multiprocessing
import os
import signal
import tempfile
import traceback
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.errors import BenchmarkError
from benchmarks.processes import OFFLINE

Answer = TypeVar("Answer")


class Isolation:
    """Changes this process's environment, which the server inherits."""

    def __init__(self, modules: Iterable[str], scratch: Path, limit_s: float) -> None:
        # Loaders keep notes in the user's folders, which would outlive the files that they are about.
        places = dict.fromkeys(("XDG_CACHE_HOME", "HF_HOME", "LITDATA_CACHE_DIR"), str(scratch))
        os.environ.update(OFFLINE | places, NO_GCE_CHECK="true", no_proxy="*")
        os.environ.update(CUDA_VISIBLE_DEVICES="", TF_CPP_MIN_LOG_LEVEL="3")
        self._context, self._scratch, self._limit_s = (
            multiprocessing.get_context("forkserver"),
            scratch,
            limit_s,
        )
        self._context.set_forkserver_preload(list(modules))

    def call(self, work: Callable[[], Answer]) -> Answer:
        """`work` is pickled. Whatever goes wrong with it raises a BenchmarkError."""
        reading, writing = self._context.Pipe(duplex=False)
        process = self._context.Process(target=_work, args=(work, writing, self._scratch, self._limit_s))
        with writing:
            process.start()
        try:
            if not reading.poll(self._limit_s):
                raise BenchmarkError(f"no answer within {self._limit_s:g} s")
            answer: Answer | BenchmarkError = reading.recv()
        except EOFError:
            raise BenchmarkError("its process died") from None
        finally:
            reading.close()
            assert process.pid
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # With it go the workers that it started.
            process.kill()
            process.join()
        if isinstance(answer, BenchmarkError):
            raise answer
        return answer


def _work(work: Callable[[], Any], answers: Connection, scratch: Path, limit_s: float) -> None:
    os.setpgid(0, 0)
    signal.setitimer(signal.ITIMER_REAL, 2 * limit_s)  # In case the benchmark itself is killed.
    os.dup2(2, 1)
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
