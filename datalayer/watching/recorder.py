"""Notes what a running factory opens, lists and writes, through Python's audit events."""

import contextlib
import functools
import json
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from datalayer.drift.own_code import is_own_file
from datalayer.watching import places
from datalayer.watching.contents import NO_STAMP, stamp_of
from datalayer.watching.sources import SHARED, Sources, Upstream

_LIBRARY = os.path.dirname(os.path.dirname(__file__))
_OUR_IO = tuple(
    f"{_LIBRARY}/{name}"
    for name in (
        "stores",
        "cache",
        "reading",
        "watching",
        "drift",
        "shelf",
        "disk",
        "building/lease",
        "parallel",
    )
)
_NO_DATA = ("linecache", "tokenize", "logging", "mimetypes", "zipimport", "pkgutil")
_GLOB_FUNCTIONS = ("_select_from", "_iterate_directories")

_recordings: list["Recording"] = []
_hook_lock = threading.Lock()
_has_hook = False


class Recording:
    """Paths are keyed with the part that was being made."""

    def __init__(self) -> None:
        self.part = SHARED
        self.reads: dict[tuple[str, str], int] = {}
        """The stamp when it was first opened."""
        self.listed: dict[tuple[str, str], list[str]] = {}
        self.patterns: dict[tuple[str, str], None] = {}
        self.named: dict[tuple[str, str], None] = {}
        """What was handed to a command or a database."""
        self.written: dict[str, bool] = {}
        """Whether it was only appended to."""
        self.variables: dict[str, bool] = {}
        """Whether it was asked for by name, and not met in a loop over all."""
        self.datasets: list[Upstream] = []
        self.inherited: list[Sources] = []
        self.environ = dict(os.environ)
        self._cwd, self._pid, self._thread = os.getcwd(), os.getpid(), threading.current_thread()
        self._older_threads = set(threading.enumerate()) - {self._thread}
        self._children = tempfile.TemporaryFile("a+")  # noqa: SIM115

    def note(self, kind: str, key: Any, value: Any) -> None:
        if kind == "written":
            # A thread that was there before has work of its own, such as an edit that must be seen.
            if threading.current_thread() in self._older_threads:
                return
            value &= self.written.get(key, True)
            self.written[key] = value
        elif kind == "variables":
            self.variables[key] = value or self.variables.get(key, False)
        else:
            getattr(self, kind).setdefault(key, value)
        if os.getpid() != self._pid:
            os.write(self._children.fileno(), json.dumps([kind, key, value]).encode() + b"\n")

    def spelled(self, path: str) -> str:
        if path[:1] != "/" and (cwd := os.getcwd()) != self._cwd:
            path = os.path.join(cwd, path)
        return places.tidy(path)

    def close(self) -> None:
        """Takes in what forked children have noted."""
        with self._children as file:
            file.seek(0)
            for line in file:
                kind, key, value = json.loads(line)
                self.note(kind, key if isinstance(key, str) else tuple(key), value)


@contextlib.contextmanager
def recording() -> Iterator[Recording]:
    global _has_hook
    found = Recording()
    with _hook_lock:
        if not _has_hook:  # Python cannot remove a hook, so it stays, and returns at once between builds.
            sys.addaudithook(_on_event)
            _has_hook = True
        _recordings.append(found)
        if type(os.environ) is os._Environ:
            os.environ.__class__ = _RecordedEnviron
    try:
        yield found
    finally:
        with _hook_lock:
            _recordings.remove(found)
            if not _recordings and type(os.environ) is _RecordedEnviron:
                os.environ.__class__ = os._Environ  # type: ignore[assignment]
        found.close()


def active() -> list[Recording]:
    """The recordings that this thread works for. A factory may use threads, so one without its own, all."""
    if len(_recordings) < 2:
        return _recordings[:]
    own = [each for each in _recordings if each._thread is threading.current_thread()]
    return own or _recordings[:]


class _RecordedEnviron(os._Environ):  # type: ignore[type-arg]
    def __getitem__(self, name: str) -> Any:
        frame: FrameType | None = sys._getframe(1)
        is_by_name = name not in getattr(_looped, "names", ())
        while frame and _is_environ_plumbing(frame.f_code):
            frame = frame.f_back
        if frame and _kind(frame.f_code.co_filename) == "own" and isinstance(name, str):
            for each in active():
                each.note("variables", name, is_by_name)
        if not is_by_name:
            _looped.names.discard(name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        names = list(super().__iter__())
        _looped.names = set(names)
        return iter(names)


_looped = threading.local()


def _is_environ_plumbing(code: CodeType) -> bool:
    name = code.co_filename.removesuffix(">").removesuffix(".py")
    return name.endswith(("/os", " os", "_collections_abc")) or code.co_name == "expandvars"


@functools.cache
def _kind(file: str) -> str:
    if file.startswith(_OUR_IO) or file.startswith("<frozen importlib"):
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
    if not _recordings or (handler := _HANDLERS.get(event)) is None:
        return
    if _is_for_the_factory(sys._getframe().f_back, handler is _on_listing):
        for each in active():
            try:  # noqa: SIM105
                handler(each, *arguments)
            except (TypeError, ValueError, OSError):  # A descriptor, or what the call is about to refuse.
                pass


def _on_open(found: Recording, path: Any, mode: str | None, flags: int) -> None:
    path = found.spelled(os.fsdecode(path))
    if flags & os.O_ACCMODE != os.O_RDONLY:
        found.note("written", path, bool(flags & os.O_APPEND))
    if flags & os.O_ACCMODE != os.O_WRONLY and (found.part, path) not in found.reads:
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
    "sqlite3.connect": lambda found, path: _on_command(found, ["", path, f"{os.fsdecode(path)}-wal"]),
    "subprocess.Popen": lambda found, _, command, *__: _on_command(found, command),
    "os.system": _on_command,
}
