"""Checks a shard file before it is mapped. LMDB checks nothing: damage gives wrong data or a crash."""

import contextlib
import functools
import os
import time
from pathlib import Path

import xxhash

from datalayer.base.files import CLOCK_TICK_NS, replace_content
from datalayer.base.user_cache import user_cache_folder
from datalayer.format.manifest import Shard

_READ_BYTES = 2**20
_MEMO_FOLDER = "checked"
_MEMO_LIFE_S = 30 * 24 * 3600


def stamp_of(stat: os.stat_result) -> str:
    """Changes when the file does. The ctime catches a tool that restores the mtime."""
    return f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def digest_of(descriptor: int) -> str:
    # Read and not mapped, so that a failing disk is an error and not a signal.
    hasher, buffer, offset = xxhash.xxh3_128(), memoryview(bytearray(_READ_BYTES)), 0
    while count := os.preadv(descriptor, [buffer], offset):
        hasher.update(buffer[:count])
        offset += count
    return hasher.hexdigest()


def compare(descriptor: int, shard: Shard) -> str | None:
    """Say how an open file differs from its shard's size or digest. None if it does not."""
    size_bytes = os.fstat(descriptor).st_size
    if size_bytes != shard.size_bytes:
        return f"it has {size_bytes:,} bytes, but should have {shard.size_bytes:,}"
    return None if digest_of(descriptor) == shard.digest else "its content does not match its digest"


def find_damage(path: Path, descriptor: int, shard: Shard, flushed: bool = True) -> str | None:
    """What is wrong with the open file, if anything. A passed check is remembered until the file changes.

    A file that was not `flushed` to the disk can lose its content in a power cut and keep its stamp, so
    it is also checked again after the machine restarts.
    """
    stat = os.fstat(descriptor)
    memo = _memo_path(path)
    signature = f"{shard.digest} {shard.size_bytes} {stamp_of(stat)} {'' if flushed else boot_id()}".encode()
    with contextlib.suppress(OSError):
        if memo.read_bytes() == signature:
            with contextlib.suppress(OSError):
                memo.touch()
            return None
    # A change within the same tick of the file system's clock would leave the stamp as it is.
    tick_ns = 2 * CLOCK_TICK_NS if stat.st_ctime_ns % 10**9 else 2 * 10**9
    settled = time.time_ns() - stat.st_ctime_ns > tick_ns
    reason = compare(descriptor, shard)
    if reason is None:
        with contextlib.suppress(OSError):
            replace_content(memo, signature if settled else b"")
    return reason


def last_checked_ns(path: Path) -> int:
    """When this user last opened a file on this machine, or 0."""
    try:
        return _memo_path(path).stat().st_mtime_ns
    except OSError:
        return 0


def forget_old_checks() -> None:
    """Remove the memos of files that nobody has opened for a month. Most of those files are gone."""
    with contextlib.suppress(OSError):
        for memo in user_cache_folder(_MEMO_FOLDER).glob("??/" + "[0-9a-f]" * 30):
            if time.time() - memo.stat().st_mtime > _MEMO_LIFE_S:
                memo.unlink()


@functools.cache
def boot_id() -> str:
    """Differs after each restart of a machine. Empty if /proc is not mounted."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


def _memo_path(path: Path) -> Path:
    name = xxhash.xxh3_128_hexdigest(os.fsencode(path))
    return user_cache_folder(_MEMO_FOLDER) / name[:2] / name[2:]
