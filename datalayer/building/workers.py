"""Local processes that help to build parts.

They are started afresh and get the factory through cloudpickle: TensorFlow does not survive a fork, and
factories are closures. They agree with everybody else through the storage, as other machines do, so a
worker that fails only leaves its part to the caller, who then meets the error with its traceback.

This is not loky, whose busy workers outlive a caller that is killed, and go on writing to the storage.
"""

import contextlib
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from datalayer.base.progress import logger, warn
from datalayer.stores.credentials import dumps_for_worker

_GRACE_S = 3.0
_PROGRAM = "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import {0}; {0}.serve()"


@contextlib.contextmanager
def running_workers(work: Any, count: int) -> Iterator[None]:
    """Have `count` processes run `work.run(wait=False)` meanwhile."""
    processes: list[subprocess.Popen[bytes]] = []
    try:
        message = _message(work) if count > 0 else None
        for _ in range(count if message else 0):
            # A worker that took the GPU's memory would leave none for training.
            environ = {"TF_CPP_MIN_LOG_LEVEL": "2", **os.environ, "CUDA_VISIBLE_DEVICES": ""}
            command = [sys.executable, "-c", _PROGRAM.format(__name__)]
            processes.append(
                process := subprocess.Popen(command, stdin=subprocess.PIPE, env=environ, bufsize=0)
            )
            threading.Thread(target=_send, args=(process, message), daemon=True).start()
        yield
    finally:
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + _GRACE_S
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0.0, deadline - time.monotonic()))
            process.kill()
            process.wait()
            assert process.stdin
            process.stdin.close()


def serve() -> None:
    """A worker's program. It ends when its caller does, on kill -9 too."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logger.setLevel(logging.WARNING)
    try:
        work = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_end_with_caller, daemon=True).start()
        work.run(wait=False)
    except KeyboardInterrupt:
        pass
    except Exception as error:
        warn(f"A worker has stopped with a {type(error).__name__}, and leaves its parts to the others.")
    sys.stdout.flush()
    os._exit(0)


def _message(work: Any) -> bytes | None:
    try:
        return pickle.dumps(sys.path) + dumps_for_worker(work)
    except Exception as error:
        warn(
            f"The factory cannot be sent to workers ({error}), so this process builds the parts alone. "
            "Let it capture only plain values, or define it at the top of a module."
        )
        return None


def _send(process: "subprocess.Popen[bytes]", message: bytes) -> None:
    assert process.stdin
    rest = memoryview(message)
    with contextlib.suppress(OSError, ValueError):
        while rest:
            rest = rest[process.stdin.write(rest) :]


def _end_with_caller() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE_S)
    os._exit(1)
