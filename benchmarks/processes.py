"""Gives each step a fresh process, so that no run inherits another's threads, heap or tuning.

Importing a framework takes longer than most steps. So each loader's module is imported once, by a parent
that does nothing else, and its steps are forked from that.
"""

import atexit
import contextlib
import gc
import importlib
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.errors import BenchmarkError

Answer = dict[str, Any]
_T = TypeVar("_T")

_IMPORT_LIMIT_S = 600
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "NO_GCE_CHECK": "true",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}


def in_turns(sides: Sequence[_T], runs: int) -> Iterator[_T]:
    """Who goes first rotates, so that a machine that speeds up or slows down favours nobody."""
    for run in range(runs):
        first = run % len(sides)
        yield from [*sides[first:], *sides[:first]]


def in_new_interpreter(work: Callable[..., _T], *arguments: Any) -> _T:
    """For work that needs no framework, and so no parent."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(work, *arguments).result()


class Processes(contextlib.AbstractContextManager["Processes"]):
    def __init__(self, scratch: Path, limit_s: float = 900) -> None:
        self._scratch, self._limit_s = scratch, limit_s
        self._parents: dict[str, subprocess.Popen[bytes]] = {}

    def __exit__(self, *_: object) -> None:
        for parent in self._parents.values():
            with contextlib.suppress(BrokenPipeError, subprocess.TimeoutExpired), parent:
                parent.terminate()
                parent.wait(10)  # If its input closed now, the signal would interrupt its exit.

    def call(self, module: str, work: Callable[[], _T]) -> _T:
        """`work` is pickled, and runs where `module` is imported. Any failure raises a BenchmarkError."""
        parent = self._parents.get(module) or self._start(module)
        assert parent.stdin and parent.stdout
        try:
            parent.stdin.write(pickle.dumps((work, self._limit_s)))
            parent.stdin.flush()
            answer: _T | BenchmarkError = pickle.loads(pickle.load(parent.stdout))
        except (EOFError, BrokenPipeError):
            raise BenchmarkError(
                f"{module} did not load. `make bench` puts the peers in .venv-bench"
            ) from None
        if isinstance(answer, BenchmarkError):
            raise answer
        return answer

    def _start(self, module: str) -> "subprocess.Popen[bytes]":
        # Loaders keep notes in the user's folders, which would outlive the files that they are about.
        places = dict.fromkeys(
            ("XDG_CACHE_HOME", "HF_HOME", "LITDATA_CACHE_DIR", "TMPDIR"), str(self._scratch)
        )
        self._parents[module] = subprocess.Popen(
            [sys.executable, "-m", __name__, module],
            cwd=Path(__file__).parents[1],
            env={**os.environ, **OFFLINE, **places, "CUDA_VISIBLE_DEVICES": "", "no_proxy": "*"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        return self._parents[module]


def _serve(module: str) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        signal.alarm(_IMPORT_LIMIT_S)
        importlib.import_module(module)
        signal.alarm(0)
        gc.freeze()
        while True:
            pickle.dump(_in_child(*pickle.load(sys.stdin.buffer)), answers)
            answers.flush()


def _in_child(work: Callable[[], Any], limit_s: float) -> bytes:
    """The pickled answer. Opening it here could import what the next step should not find."""
    reading, writing = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_work, args=(work, writing, limit_s))
    with writing:
        process.start()
    try:
        if reading.poll(limit_s):
            return reading.recv_bytes()
        return pickle.dumps(BenchmarkError(f"no answer within {limit_s:g} s"))
    except EOFError:
        return pickle.dumps(BenchmarkError("its process died"))
    finally:
        reading.close()
        assert process.pid
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # With it go the workers that it started.
        process.kill()
        process.join()


def _work(work: Callable[[], Any], answers: Connection, limit_s: float) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, 2 * limit_s)  # In case the benchmark itself is killed.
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


if __name__ == "__main__":
    _serve(sys.argv[1])
