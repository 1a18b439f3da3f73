"""What a walk through a factory's code finds, by label."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

FACTORY = "the factory's code"


class Captured(NamedTuple):
    value: Any
    is_input: bool
    """False for what is only written to, printed or used as a memo."""
    is_spelled: bool
    """Whether the source shows what is done with it. A path then counts only as the source joins it."""
    appended_to: list[Any] | None = None


@dataclass
class Findings:
    code: dict[str, list[str]] = field(default_factory=dict)
    """Tokens, by a label such as "function load"."""
    generated: dict[str, list[str]] = field(default_factory=dict)
    """Those of a dataclass's `__repr__`, which differs between Pythons. Only version 1 counts them."""
    values: dict[str, list[Captured]] = field(default_factory=dict)
    """By a label such as "self.size in load". That may stand for several, in a method of two objects."""
    path_names: list[str] = field(default_factory=list)
    words: set[str] = field(default_factory=set)
    """Every name and text in the code."""
    texts: dict[str, bool] = field(default_factory=dict)
    """For each constant: whether it stands anywhere but in a report."""
    attributes_read: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    unwatched: list[str] = field(default_factory=list)
    """What the cached factories that it calls leave out."""
    memoized: list[Any] = field(default_factory=list)
    """The user's functions that have a `functools.cache`."""
    has_optional_files: bool = False
    reads_a_context: bool = False
    untracked_getters: dict[str, Any] = field(default_factory=dict)
    """What is got from an unknown object. It counts if a context goes where the walk cannot follow it."""
    attributes_by_object: dict[int, dict[Any, Any]] = field(default_factory=dict)
    """By an object's id: the attributes that are read of it."""


def is_ignored(label: str, ignored: Iterable[str]) -> bool:
    """Whether `ignore=` names a value, something that holds it, or its last attribute or key."""
    spelled = label.partition(" in ")[0]
    return any(
        re.search(rf"(^|\.){re.escape(name)}($|[.\[])|\['{re.escape(name)}'\]", spelled) for name in ignored
    )
