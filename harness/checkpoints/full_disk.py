"""Says in one line that a disk is full, whichever library found it out."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from datalayer.errors import DataLayerError, StorageError

_REASONS = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))
_NEARLY_NO_BYTES = 1 << 20


@contextmanager
def explain_full_disk(what: str, folder: Path, moved_by: str = "--output") -> Iterator[None]:
    """For a block that writes `what` to `folder`. Any other error keeps its traceback."""
    try:
        yield
    except DataLayerError:
        raise
    except Exception as error:
        if (reason := _reason(error, folder)) is None:
            raise
        raise StorageError(
            f"Cannot write {what} to {folder}: {reason}. Make room there, or put {moved_by} on a larger "
            "disk. Earlier checkpoints are untouched, and --resume continues from the newest."
        ) from error


def _reason(error: BaseException, folder: Path) -> str | None:
    # By its text: TensorFlow, HDF5 and shutil.copytree keep only that.
    for reason in _REASONS:
        if reason in str(error):
            return reason
    # NumPy says only how many bytes it wrote.
    with suppress(OSError):
        if (
            isinstance(error, OSError)
            and not error.errno
            and shutil.disk_usage(folder).free < _NEARLY_NO_BYTES
        ):
            return _REASONS[0]
    inner = error.__cause__ or error.__context__
    return _reason(inner, folder) if inner else None
