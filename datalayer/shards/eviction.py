"""Makes readers unpin their shards when the cache is full.

A reader keeps its shards mapped, and so pinned, between reads. A process that finds no room touches a
signal file. A thread in every other process sees that, and unmaps the shards that are idle there.
"""

import contextlib
import functools
import threading
import time
import weakref
from pathlib import Path
from typing import Protocol

from datalayer.base.threads import reset_after_fork

POLL_S = 0.2


class ShardHolder(Protocol):
    def release(self, only_idle: bool) -> None:
        """Unmap shards. Those that a read is copying from stay until it ends."""


class EvictionSignal:
    """Sends and watches the signal of one cache folder. Get it from `eviction_signal_of`."""

    def __init__(self, folder: Path) -> None:
        self._signal = folder / "wanted"
        self._holders: weakref.WeakSet[ShardHolder] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._watching = False
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock, self._watching = threading.Lock(), False

    def add(self, holder: ShardHolder) -> None:
        with self._lock:
            self._holders.add(holder)
            if not self._watching:
                self._watching = True
                threading.Thread(target=self._watch, name="datalayer-pins", daemon=True).start()

    def release_local(self, only_idle: bool) -> None:
        with self._lock:
            holders = list(self._holders)
        for holder in holders:
            holder.release(only_idle)

    def signal_others(self) -> None:
        with contextlib.suppress(OSError):
            self._signal.touch()

    def _watch(self) -> None:
        seen = self._last_signal()
        while True:
            time.sleep(POLL_S)
            with self._lock:
                if not self._holders:
                    self._watching = False
                    return
            if seen != (seen := self._last_signal()):
                self.release_local(only_idle=True)

    def _last_signal(self) -> int:
        try:
            return self._signal.stat().st_mtime_ns
        except OSError:
            return 0


eviction_signal_of = functools.cache(EvictionSignal)
