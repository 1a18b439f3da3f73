"""The files of a machine's local cache.

    shards/DIGEST.mdb         a shard. Readers pin it with a shared lock
    shards/DIGEST.used        its mtime is the shard's last use
    shards/DIGEST-SIZE.part   SIZE bytes that are reserved, for as long as their writer holds its lock
    shards/usage              an upper bound on the bytes of all these, to save a scan while there is room
    shards/limit              the budget of the last process that added a shard, for `datalayer gc`

Nothing with another name is ever deleted.
"""

import contextlib
import fcntl
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

from datalayer.base.files import ignore_absence, wrap_os_errors
from datalayer.shards import locks

_FILE_NAME = re.compile(r"(?P<digest>[0-9a-f]{32})(\.mdb|-(?P<reserved>\d+)\.part)")


@dataclass(frozen=True)
class CachedFile:
    path: Path
    size_bytes: int
    used_ns: int
    """0 for a reservation, so that an abandoned one goes first."""
    written_bytes: int
    """How much of its size it has taken from the disk so far."""


class CacheFiles:
    """Names, lists and pins the files. `CacheDirectory` adds the budget."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / "shards"

    def wrap_os_errors(self) -> contextlib.AbstractContextManager[None]:
        return wrap_os_errors("use the local cache", self.folder)

    def path(self, digest: str) -> Path:
        return self.folder / f"{digest}.mdb"

    def part_path(self, digest: str, size_bytes: int) -> Path:
        return self.folder / f"{digest}-{size_bytes}.part"

    def pin(self, digest: str) -> int | None:
        """Open a shard, if it is cached. It is not evicted while the descriptor or a mapping of it lives."""
        descriptor = locks.open_existing(self.path(digest))
        if descriptor is None:
            return None
        if locks.try_lock(descriptor, fcntl.LOCK_SH) and locks.is_at(descriptor, self.path(digest)):
            self.note_use(digest)
            return descriptor
        os.close(descriptor)
        return None

    def note_use(self, digest: str, when_ns: int | None = None) -> None:
        # In a marker file, because readers check a shard again whenever its own times change.
        marker, when_ns = self.path(digest).with_suffix(".used"), when_ns or time.time_ns()
        with contextlib.suppress(OSError):
            if self.path(digest).exists() and when_ns > self.last_use_ns(digest):
                marker.touch()
                os.utime(marker, ns=(when_ns, when_ns))

    def last_use_ns(self, digest: str) -> int:
        with ignore_absence():
            return self.path(digest).with_suffix(".used").stat().st_mtime_ns
        return 0

    def discard(self, descriptor: int, path: Path) -> None:
        """Delete a damaged or stalled file, pinned or not, unless it has been replaced already."""
        with self._locked():
            if locks.is_at(descriptor, path):
                remove_file(path)

    def files(self) -> list[CachedFile]:
        """The shards and reservations, least recently used first."""
        found = []
        with os.scandir(self.folder) as items:
            for item in items:
                match = _FILE_NAME.fullmatch(item.name)
                with ignore_absence():
                    if not match or not item.is_file(follow_symlinks=False):
                        continue
                    path, stat = Path(item.path), item.stat()
                    if match["reserved"]:
                        size_bytes = int(match["reserved"])
                        found.append(CachedFile(path, size_bytes, 0, min(size_bytes, 512 * stat.st_blocks)))
                    else:
                        used_ns = self.last_use_ns(match["digest"]) or stat.st_mtime_ns
                        found.append(CachedFile(path, stat.st_size, used_ns, stat.st_size))
        return sorted(found, key=lambda file: file.used_ns)

    def _locked(self) -> contextlib.AbstractContextManager[None]:
        return locks.exclusive(self.folder / "lock")

    def _read_number(self, name: str) -> int | None:
        try:
            return int((self.folder / name).read_text())
        except (OSError, ValueError):
            return None

    def _write_number(self, name: str, number: int) -> None:
        # Overwritten at a fixed width: that works on a full disk, and a reader never sees half a number.
        descriptor = os.open(self.folder / name, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            os.write(descriptor, b"%020d" % number)
        finally:
            os.close(descriptor)


def remove_file(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".used").unlink(missing_ok=True)
