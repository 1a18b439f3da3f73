"""What an import was asked to do."""

import collections
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from datalayer.errors import UsageError
from datalayer.sources.files.choosing import checked_format
from datalayer.sources.files.image_folders import class_name
from datalayer.sources.files.listing import absolute, checked_locations


@dataclass(frozen=True)
class ImportOptions:
    files: list[str]
    """As they were given. A relative path means the same on a machine with another working folder."""
    format: str | None
    columns: list[str] | None
    classes: list[str] | None
    skips: bool

    @functools.cached_property
    def locations(self) -> list[str]:
        return list(map(absolute, self.files))

    @classmethod
    def of(cls, files: Any, format: Any, columns: Any, classes: Any, on_error: Any) -> "ImportOptions":
        if on_error not in ("raise", "skip"):
            raise UsageError(f'on_error is {on_error!r}, but must be "raise" or "skip".')
        classes = _checked_names("classes", classes)
        return cls(
            checked_locations(files),
            checked_format(format),
            _checked_names("columns", [columns] if isinstance(columns, str) else columns),
            classes and _checked_names("classes", map(class_name, classes)),
            on_error == "skip",
        )


def _checked_names(option: str, names: Any) -> list[str] | None:
    if names is None:
        return None
    is_list = isinstance(names, Iterable) and not isinstance(names, str | bytes | set | frozenset | dict)
    listed = list(names) if is_list else []
    if not listed or not all(isinstance(name, str) and name for name in listed):
        raise UsageError(f"{option} is {listed or names!r}, but must be a list of names, such as ['a', 'b'].")
    ((name, count),) = collections.Counter(listed).most_common(1)
    if count > 1:
        raise UsageError(f"{option} has {name!r} {count} times. Give each name once.")
    return list(map(str, listed))
