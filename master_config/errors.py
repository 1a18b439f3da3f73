"""What is wrong with a configuration, and where."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

KeyPath = tuple[object, ...]

_SECRET_WORD = re.compile(r"secret|passw|token|credential|(access|api).?key|://[^/]*@", re.IGNORECASE)
_LONGEST_QUOTE = 60
_LONGEST_KEY = 200
_MAX_SHOWN = 50


@dataclass(frozen=True)
class Origin:
    """Where a value was typed. Relative paths start at `folder`, or else at the working directory."""

    source: str
    line: int | None = None
    folder: Path | None = None

    def __str__(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"

    def at_line(self, line: int) -> Origin:
        """This origin with a line number, if it is a file."""
        return self if self.folder is None else replace(self, line=line)


@dataclass(frozen=True)
class Problem:
    """One mistake, and where it was typed."""

    origin: Origin
    key: KeyPath
    message: str

    def __str__(self) -> str:
        return ": ".join(filter(None, [str(self.origin), dotted(self.key), self.message]))


class ConfigError(Exception):
    """A configuration cannot be used. Its text has one line for each of its first 50 `problems`.

    >>> try:
    ...     load_experiment("const.yaml")
    ... except ConfigError as error:
    ...     print(error)
    const.yaml:7: resources.slot_per_trial: unknown key. Did you mean slots_per_trial?
    """

    def __init__(self, *problems: Problem | str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        lines = list(map(str, self.problems[:_MAX_SHOWN]))
        if more := len(self.problems) - len(lines):
            lines.append(f"and {more:,} more mistakes. Check that this is the right file.")
        return "\n".join(lines)


def dotted(key: KeyPath) -> str:
    """A key path as `a.b.c`."""
    # In `{secret_key:abc}` the missing space makes the secret a part of the key, so cut it off.
    return ".".join(re.sub(r"(?s)([:=\s]).+", r"\1...", str(part))[:_LONGEST_KEY] for part in key)


def describe(value: object) -> str:
    """Quote a value for a message, unless it could hold a secret."""
    if value is None:
        return "nothing"
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "a list"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return str(value)
    if not isinstance(value, str):
        return f"a {type(value).__name__}"
    # A wrong indent folds the following lines, secrets included, into one text.
    return "text" if len(value) > _LONGEST_QUOTE or _SECRET_WORD.search(value) else repr(str(value))


def nearest(word: object, valid: Iterable[str]) -> str | None:
    """The valid word that is closest to a mistyped one, if any is close."""
    typed = re.split("[:=]", str(word))[0].lower().replace("-", "_")
    return next(iter(difflib.get_close_matches(typed, list(valid), n=1)), None)
