"""A folder as a store, on a local disk or a network file system."""

import contextlib
import errno
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from datalayer.base.files import flush, ignore_absence, retry_stale, temporary_beside, wrap_os_errors
from datalayer.errors import StorageError
from datalayer.stores.base import Entry
from datalayer.stores.ranges.files import read_file_ranges

_STAGING_ATTEMPTS = 8


class SharedFsStore:
    """Keeps each object as a file below `root`. It takes no locks, and reading writes nothing."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, key: str) -> Path:
        return self.root / key

    def locate(self, key: str) -> str:
        return str(self.path(key))

    def read(self, key: str) -> bytes | None:
        with wrap_os_errors("read", self.path(key)):
            try:
                return retry_stale(self.path(key).read_bytes)
            except FileNotFoundError:
                return None

    def read_ranges(
        self, keys: Sequence[str], starts: Sequence[int], sizes: Sequence[int], out: memoryview
    ) -> None:
        read_file_ranges(self.root, keys, starts, sizes, out)

    def write(self, key: str, data: bytes) -> None:
        with self._staged(key, lambda temporary: temporary.write_bytes(data)) as temporary:
            temporary.replace(self.path(key))

    def create(self, key: str, data: bytes) -> bool:
        with self._staged(key, lambda temporary: temporary.write_bytes(data)) as temporary:
            try:
                os.link(temporary, self.path(key))
            except FileExistsError:
                # NFS repeats a request whose reply was lost, and the repeat then finds our own link.
                return temporary.stat().st_nlink == 2
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                    raise
                raise StorageError(
                    f"The file system of {self.root} has no hard links, which builders need to agree on "
                    "one result. Choose a local or NFS folder; for a mounted bucket, give its URL instead."
                ) from error
            return True

    def upload(self, key: str, path: Path) -> None:
        with self._staged(key, lambda temporary: _link_or_copy(path, temporary)) as temporary:
            temporary.replace(self.path(key))

    def download(self, key: str, path: Path) -> bool:
        with wrap_os_errors(f"copy {self.path(key)} to", path):
            try:
                retry_stale(lambda: shutil.copyfile(self.path(key), path))
            except FileNotFoundError:
                if self.path(key).exists():
                    raise
                return False
        return True

    def entries(self, folder: str) -> list[Entry]:
        found = []
        with wrap_os_errors("list", self.path(folder)):
            for item in self._scan(folder):
                key = f"{folder}/{item.name}" if folder else item.name
                with contextlib.suppress(FileNotFoundError):
                    if item.is_dir():
                        found += self.entries(key)
                    else:
                        stat = retry_stale(item.stat)
                        found.append(Entry(key, stat.st_size, f"{stat.st_ino}-{stat.st_ctime_ns}"))
        return sorted(found, key=lambda entry: entry.key)

    def folders(self, folder: str) -> list[str]:
        with wrap_os_errors("list", self.path(folder)):
            return sorted(item.name for item in self._scan(folder) if item.is_dir())

    def delete(self, key: str) -> None:
        with wrap_os_errors("delete", self.path(key)):
            retry_stale(lambda: self.path(key).unlink(missing_ok=True))
        # As in a bucket, a folder disappears with its last object.
        with contextlib.suppress(OSError):
            for folder in list(Path(key).parents)[:-1]:
                (self.root / folder).rmdir()

    def _scan(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            return retry_stale(lambda: list(os.scandir(self.path(folder))))
        except FileNotFoundError:
            return []

    @contextlib.contextmanager
    def _staged(self, key: str, fill: Callable[[Path], object]) -> Iterator[Path]:
        """Write and flush a temporary file in the key's folder. The caller gives it its final name."""
        path = self.path(key)
        with wrap_os_errors("write", path), temporary_beside(path) as temporary:
            for attempts_left in reversed(range(_STAGING_ATTEMPTS)):
                try:
                    retry_stale(lambda: path.parent.mkdir(parents=True, exist_ok=True))
                    retry_stale(lambda: fill(temporary))
                    break
                except (FileNotFoundError, FileExistsError):  # Another process removed the empty folder.
                    if not attempts_left:
                        raise
            flush(temporary)
            yield temporary
            with ignore_absence():
                flush(path.parent)


def _link_or_copy(source: Path, target: Path) -> None:
    """Link a file that was staged in the target's folder. Copy any other: its owner may change it later."""
    if source.parent == target.parent:
        os.link(source, target)
    else:
        shutil.copyfile(source, target)
