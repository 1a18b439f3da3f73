"""How much of its disk the cache may take. Other programs fill that disk too."""

import errno
import math
import shutil
from pathlib import Path

from datalayer.base.files import wrap_os_errors

_MAX_SPARED_BYTES = 16 * 2**30


def total_and_free_bytes(folder: Path) -> tuple[int, float]:
    """Of the disk on which a folder is, or will be. Some file systems report no sizes, and count as empty."""
    with wrap_os_errors("measure the disk of", folder):
        usage = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists()))
    return usage.total, usage.free if usage.total else math.inf


def usable_bytes(room_bytes: float) -> float:
    """What the cache may take of the room that other files leave."""
    return room_bytes - min(room_bytes / 10, _MAX_SPARED_BYTES)


def full_disk_errno(error: BaseException) -> int | None:
    """ENOSPC or EDQUOT, if that is what caused this error."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
            return cause.errno
        cause = cause.__cause__
    return None
