"""What a stream remembers between its passes, alone or together with the processes that it is sent to."""

import contextlib
import dataclasses
import fcntl
import json
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing import context, reduction
from typing import Any

from datalayer import forks


@dataclass
class Passes:
    count: int = 0
    fixed_start: int | None = None
    """Where every pass begins, after `set_epoch`."""
    resume_at: int | None = None
    """Where the next pass alone begins, if that lies within it."""
    by_workers: list[Any] = dataclasses.field(default_factory=list)
    """The latest passes of DataLoader workers, oldest first. See `adapters.torch`."""

    @contextlib.contextmanager
    def changing(self) -> Iterator["Passes"]:
        yield self


class SharedPasses:
    """Kept in a file without a name, which forked and spawned children share. Any other copy is its own."""

    def __init__(self, passes: Passes | None, inherited: Any = None) -> None:
        if inherited is None:
            with tempfile.TemporaryFile() as file:
                self._descriptor = os.dup(file.fileno())
        else:
            self._descriptor = inherited.detach()
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self.after_fork()
        forks.watch(self)
        if passes is not None:
            self._write(passes)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        if context.get_spawning_popen() is not None:
            return SharedPasses, (None, reduction.DupFd(self._descriptor))
        with self.changing() as passes:
            return SharedPasses, (passes,)

    @contextlib.contextmanager
    def changing(self) -> Iterator[Passes]:
        # lockf, because a flock would belong to all the processes that share the descriptor.
        with self._lock:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
            try:
                passes = Passes(
                    **json.loads(os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0))
                )
                yield passes
                self._write(passes)
            finally:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN)

    def _write(self, passes: Passes) -> None:
        # Padded and never truncated, so that a worker that is killed here leaves valid JSON.
        text = json.dumps(dataclasses.asdict(passes)).ljust(os.fstat(self._descriptor).st_size)
        os.pwrite(self._descriptor, text.encode(), 0)
