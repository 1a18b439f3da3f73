"""Tells at once that something on this machine has written to a shard, for far less than a `stat` of each.

It uses inotify. Where that is not to be had, and for other machines' writes, readers' regular checks remain.
"""

import ctypes
import mmap
import os
import threading
from pathlib import Path

from datalayer.base.threads import reset_after_fork

_IN_MODIFY = 2
_MAX_FOLDERS = 256  # All of a user's programs share as few as 8,192 watches.
_BUFFER_BYTES = 2**14
_SHARD_NAME_END = b".mdb\0"
_QUEUE_OVERFLOWED = b"\xff" * 4

_libc = ctypes.PyDLL(None)  # Its calls never block, so they keep the GIL.


class ShardWrites:
    """Forked children share the queue and the mark, since a user may have only about 128 queues."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        self._watches: dict[int, None] = {}
        self._mark = mmap.mmap(-1, 8)
        self._buffer = ctypes.create_string_buffer(_BUFFER_BYTES)
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def watch(self, folder: Path) -> None:
        with self._lock:
            if self._descriptor is None:
                self._descriptor = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            watch = _libc.inotify_add_watch(self._descriptor, bytes(folder), _IN_MODIFY)
            self._watches.pop(watch, None)
            self._watches[watch] = None
            if len(self._watches) > _MAX_FOLDERS:
                del self._watches[oldest := next(iter(self._watches))]
                _libc.inotify_rm_watch(self._descriptor, oldest)

    def mark(self) -> bytes:
        """A value that is different after each write to a shard in a watched folder."""
        if self._descriptor is not None:
            with self._lock:
                while (count := _libc.read(self._descriptor, self._buffer, _BUFFER_BYTES)) > 0:
                    events = ctypes.string_at(self._buffer, count)
                    if _SHARD_NAME_END in events or _QUEUE_OVERFLOWED in events:
                        self._mark[:] = os.urandom(8)
        return self._mark[:]


shard_writes = ShardWrites()
