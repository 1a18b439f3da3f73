"""Notes what a running factory opens, lists and writes, through Python's audit events."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from datalayer.revisions.drift.own_code import is_own_file
from datalayer.revisions.watching.file_digests import NO_STAMP, stamp_of
from datalayer.revisions.watching.recording import RUNNING, Recording, active

_LIBRARY = str(Path(__file__).parents[2])
_OUR_IO = tuple(
    f"{_LIBRARY}/{name}"
    for name in (
        "base",
        "stores",
        "shards",
        "reading",
        "building/lease",
        "revisions/catalog",
        "revisions/manifest_copies",
        "revisions/drift",
        "revisions/watching",
        "revisions/version1",
    )
)
_CHECKPOINT_UPLOADS = f"{os.path.dirname(_LIBRARY)}/harness/checkpoints/uploads"
_NO_DATA = ("linecache", "tokenize", "logging", "mimetypes", "zipimport", "pkgutil")
_FORWARDING_MODULES = {
    "os",
    "posixpath",
    "genericpath",
    "collections.abc",
    "pathlib",
    "pathlib._local",
    "pathlib._abc",
}
_NO_PROBES = ("expanduser", "makedirs", "mkdir", "resolve", "_select_from")
_GLOB_FUNCTIONS = ("_select_from", "_iterate_directories")

_hook_lock = threading.Lock()
_has_hook = False


@contextlib.contextmanager
def recording() -> Iterator[Recording]:
    global _has_hook
    found = Recording()
    with _hook_lock:
        if not _has_hook:  # Python cannot remove a hook, so it stays, and returns at once between builds.
            sys.addaudithook(_on_event)
            _has_hook = True
        RUNNING.append(found)
        _set_wrappers(True)
    try:
        yield found
    finally:
        with _hook_lock:
            RUNNING.remove(found)
            _set_wrappers(bool(RUNNING))
        found.close()


class _RecordedEnviron(os._Environ):  # type: ignore[type-arg]
    def __getitem__(self, name: str) -> Any:
        looped: set[str] = getattr(_looped, "names", set())
        if isinstance(name, str) and _is_called_by_the_user():
            for each in active():
                each.note("variables", name, name not in looped)
        looped.discard(name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        names = list(super().__iter__())
        _looped.names = set(names)
        return iter(names)


def _recording_stat(stat: Callable[..., os.stat_result]) -> Callable[..., os.stat_result]:
    """`exists`, `is_file` and `getsize` all end in `stat`, for which Python has no audit event."""

    @functools.wraps(stat)
    def recorded(path: Any, *arguments: Any, **options: Any) -> os.stat_result:
        if RUNNING and options.get("dir_fd") is None and _is_called_by_the_user():
            _notify(_on_open, (path, "r", os.O_RDONLY))
        return stat(path, *arguments, **options)

    return recorded


_looped = threading.local()
# Python 3.10's pathlib keeps its own reference to `os.stat`.
_STATS: list[tuple[Any, Any, Any]] = [
    (owner, owner.stat, _recording_stat(owner.stat)) for owner in (os, Path)
]


def _set_wrappers(on: bool) -> None:
    if type(os.environ) is (os._Environ if on else _RecordedEnviron):
        os.environ.__class__ = _RecordedEnviron if on else os._Environ
    for owner, plain, recorded in _STATS:
        if owner.stat is (plain if on else recorded):
            owner.stat = recorded if on else plain
    for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):  # shutil asks these.
        functions.add(_STATS[0][2])


def _is_called_by_the_user() -> bool:
    """Whether the user's own code called our caller, directly or through `os`, `os.path` or `pathlib`."""
    frame: FrameType | None = sys._getframe(2)
    while (
        frame
        and frame.f_globals.get("__name__") in _FORWARDING_MODULES
        and frame.f_code.co_name not in _NO_PROBES
    ):
        frame = frame.f_back
    return frame is not None and _kind(frame.f_code.co_filename) == "own"


@functools.cache
def _kind(file: str) -> str:
    if file.startswith((*_OUR_IO, _CHECKPOINT_UPLOADS, "<frozen importlib")):
        return "no data"
    if file.startswith((_LIBRARY, f"{os.path.dirname(_LIBRARY)}/harness/")):
        return "library"
    if is_own_file(file):
        return "own"
    module = (
        file.removesuffix(">")
        .removesuffix(".py")
        .removesuffix("/__init__")
        .replace(" ", "/")
        .rpartition("/")[2]
    )
    return "no data" if module in _NO_DATA else "glob" if module == "glob" else "library"


def _is_for_the_factory(frame: FrameType | None, is_listing: bool) -> bool:
    """False for imports, logs and this library's own files. A glob counts only by its pattern."""
    while frame and (kind := _kind(frame.f_code.co_filename)) != "own":
        if kind == "no data" or (is_listing and (kind == "glob" or frame.f_code.co_name in _GLOB_FUNCTIONS)):
            return False
        frame = frame.f_back
    return True


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not RUNNING or (handler := _HANDLERS.get(event)) is None:
        return
    if _is_for_the_factory(sys._getframe().f_back, handler is _on_listing):
        _notify(handler, arguments)


def _notify(handler: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    for each in active():
        try:  # noqa: SIM105
            handler(each, *arguments)
        except (TypeError, ValueError, OSError):  # A descriptor, or what the call is about to refuse.
            pass


def _on_open(found: Recording, path: Any, mode: str | None, flags: int) -> None:
    path = found.spelled(os.fsdecode(path))
    if flags & os.O_ACCMODE != os.O_RDONLY:
        found.note("written", path, bool(flags & os.O_APPEND))
    if flags & os.O_ACCMODE != os.O_WRONLY and found.reads.get((found.part, path), NO_STAMP) == NO_STAMP:
        try:
            stamp = stamp_of(os.stat(path))
        except FileNotFoundError:
            if mode is None:  # `os.open` may have been given a folder's descriptor, which the event omits.
                return
            stamp = NO_STAMP
        found.note("reads", (found.part, path), stamp)


def _on_listing(found: Recording, path: Any) -> None:
    key = (found.part, found.spelled(os.fsdecode(path or ".")))
    if key not in found.listed:
        try:
            found.note("listed", key, os.listdir(key[1]))
        except FileNotFoundError:
            found.note("reads", key, NO_STAMP)


def _on_pattern(found: Recording, *pieces: Any) -> None:
    found.note("patterns", (found.part, found.spelled(os.path.join(*map(os.fsdecode, pieces)))), None)


def _on_made(found: Recording, path: Any) -> None:
    found.note("written", found.spelled(os.fsdecode(path)), False)


def _on_command(found: Recording, command: Any) -> None:
    words = os.fsdecode(command).split() if isinstance(command, str | bytes) else command[1:]
    for word in map(os.fsdecode, words):
        for piece in {word, *word.split()}:
            found.note("named", (found.part, found.spelled(piece.strip("'\""))), None)


def _on_database(found: Recording, path: Any) -> None:
    if os.path.isfile(name := os.fsdecode(path).removeprefix("file:").partition("?")[0]):
        for file in (name, f"{name}-wal"):
            _on_open(found, file, "r", os.O_RDONLY)


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "os.listdir": _on_listing,
    "os.scandir": _on_listing,
    "glob.glob/2": lambda found, pattern, _, root, __: _on_pattern(found, root or "", pattern),
    "pathlib.Path.glob": _on_pattern,
    "pathlib.Path.rglob": lambda found, folder, pattern: _on_pattern(found, folder, "**", pattern),
    "os.mkdir": lambda found, path, *_: None if os.path.lexists(path) else _on_made(found, path),
    "os.remove": lambda found, path, _: _on_made(found, path),
    **dict.fromkeys(("os.rename", "os.link", "os.symlink"), lambda found, _, to, *__: _on_made(found, to)),
    "sqlite3.connect": _on_database,
    "subprocess.Popen": lambda found, _, command, *__: _on_command(found, command),
    "os.system": _on_command,
}
