"""Gives each job a fresh process, so that no run inherits another's threads, heap or tuning.

Importing a framework takes longer than most jobs. So each loader's module is imported once, by a parent
that does nothing else, and its jobs are forked from that.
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
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from benchmarks.errors import BenchmarkError

Answer = dict[str, Any]
_T = TypeVar("_T")

_TIMEOUT_S = 900
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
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
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._parents: dict[str, subprocess.Popen[bytes]] = {}

    def __exit__(self, *_: object) -> None:
        for parent in self._parents.values():
            with parent:
                parent.terminate()

    def call(self, module: str, work: Callable[[], Answer], title: str) -> Answer:
        """`work` is pickled, and runs in a process that has imported `module`."""
        log = self._folder / f"{module}.log"
        log.write_bytes(b"")
        parent = self._parents.get(module) or self._start(module, log)
        assert parent.stdin and parent.stdout
        answer: Answer | None = None
        with contextlib.suppress(EOFError, BrokenPipeError):
            parent.stdin.write(pickle.dumps(work))
            answer = pickle.load(parent.stdout)
        if answer is None:
            raise BenchmarkError(
                f"{title} failed. If a peer is missing, run in .venv-bench, which `make bench` makes.\n"
                f"{log.read_text()[-4000:]}"
            )
        return answer

    def _start(self, module: str, log: Path) -> "subprocess.Popen[bytes]":
        # Loaders keep notes in the user's folders, which would outlive the files that they are about.
        places = dict.fromkeys(
            ("XDG_CACHE_HOME", "HF_HOME", "LITDATA_CACHE_DIR", "TMPDIR"), str(self._folder)
        )
        with log.open("ab") as errors:
            self._parents[module] = subprocess.Popen(
                [sys.executable, "-m", __name__, module],
                cwd=Path(__file__).parents[1],
                env={**os.environ, **OFFLINE, **places},
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        return self._parents[module]


def _serve(module: str) -> None:
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    importlib.import_module(module)
    gc.freeze()
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            answers.write(pickle.dumps(_in_child(pickle.load(sys.stdin.buffer))))


def _in_child(work: Callable[[], Answer]) -> Any:
    reading, writing = os.pipe()
    if not (child := os.fork()):
        _work(work, os.fdopen(writing, "wb", buffering=0))
    os.close(writing)
    try:
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    finally:
        # With it go the workers that its DataLoader started.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        os.waitpid(child, 0)
    with os.fdopen(reading, "rb") as pipe, contextlib.suppress(EOFError):
        return pickle.load(pipe)


def _work(work: Callable[[], Answer], pipe: BinaryIO) -> None:
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.alarm(_TIMEOUT_S)
        atexit._clear()
        pipe.write(pickle.dumps(work()))
        atexit._run_exitfuncs()  # Mosaic frees its shared memory there.
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(0)


if __name__ == "__main__":
    _serve(sys.argv[1])
