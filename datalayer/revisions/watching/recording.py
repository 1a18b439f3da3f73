"""What one run of a factory has read and written so far."""

import json
import os
import tempfile
import threading
from typing import Any

from datalayer.revisions.watching.paths import normalized
from datalayer.revisions.watching.sources import SHARED, Sources, Upstream

RUNNING: list["Recording"] = []


class Recording:
    """Paths are keyed with the part that was being made."""

    def __init__(self) -> None:
        self.part = SHARED
        self.reads: dict[tuple[str, str], int] = {}
        """The stamp when it was first opened."""
        self.listed: dict[tuple[str, str], list[str]] = {}
        self.patterns: dict[tuple[str, str], None] = {}
        self.named: dict[tuple[str, str], None] = {}
        """What was handed to a command."""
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
        elif kind == "reads":  # A factory may wait for a file, and then it counts as it was found.
            self.reads[key] = self.reads.get(key) or value
        else:
            getattr(self, kind).setdefault(key, value)
        if os.getpid() != self._pid:
            os.write(self._children.fileno(), json.dumps([kind, key, value]).encode() + b"\n")

    def spelled(self, path: str) -> str:
        if path[:1] != "/" and (cwd := os.getcwd()) != self._cwd:
            path = os.path.join(cwd, path)
        return normalized(path)

    def close(self) -> None:
        """Takes in what forked children have noted."""
        with self._children as file:
            file.seek(0)
            for line in file:
                kind, key, value = json.loads(line)
                self.note(kind, key if isinstance(key, str) else tuple(key), value)


def active() -> list[Recording]:
    """This thread's recordings. A thread without any works for all, since a factory may have started it."""
    if len(RUNNING) < 2:
        return RUNNING[:]
    own = [each for each in RUNNING if each._thread is threading.current_thread()]
    return own or RUNNING[:]
