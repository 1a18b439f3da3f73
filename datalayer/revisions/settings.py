"""Settings, such as hyperparameters, that select a revision when a running factory reads them."""

import contextlib
import copy
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from datalayer.revisions.drift.stable_values import token

_ABSENT = "absent"

# One list for the process, not one a thread: tf.data runs a factory's generator on threads of its own.
_recordings: list[dict[str, None]] = []


def building() -> bool:
    """Whether a factory is running in this process."""
    return bool(_recordings)


@contextlib.contextmanager
def recording() -> Iterator[dict[str, None]]:
    """Collect the names of the settings that are read meanwhile, as the keys of a dict."""
    names: dict[str, None] = {}
    _recordings.append(names)
    try:
        yield names
    finally:
        _recordings[:] = [other for other in _recordings if other is not names]


def note_read(names: Iterable[str]) -> None:
    """Count these settings as read by every running factory."""
    for recorded in list(_recordings):
        recorded.update(dict.fromkeys(names))


def is_view(value: Any) -> bool:
    """Whether reading this notes settings, which then select the revision."""
    return isinstance(value, _View)


def view_identity(view: Any) -> list[Any]:
    """Which settings a view shows, and what its owner has put in it. That is no read of them."""
    members = dict(dict.items(view))
    return [view._path, {key: item for key, item in members.items() if not view._is_as_given(key, item)}]


class Settings:
    """Nested plain values. A setting's name is its path as a JSON list: `["optimizer", "rate"]`."""

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._values = copy.deepcopy(dict(values or {}))

    def view(self) -> dict[str, Any]:
        """A copy of all the values, as a dict that notes which of them are read."""
        return _View(self._values, ())

    def read(self, name: str) -> Any:
        """One top-level value. Raises KeyError if there is none."""
        return _View({name: self._values[name]} if name in self._values else {}, ())[name]

    def token(self, name: str, token: Callable[[Any], str | None] = token) -> str:
        """What stands for a setting's value in a manifest."""
        value: Any = self._values
        for key in json.loads(name):
            if not isinstance(value, Mapping) or key not in value:
                return _ABSENT
            value = value[key]
        return token(value) or "?"


class _View(dict[Any, Any]):
    """A dict that notes a look-up as a read of that key, and any other use as a read of all of it."""

    def __init__(self, values: Mapping[Any, Any], path: tuple[Any, ...]) -> None:
        super().__init__(
            (key, _View(value, (*path, key)) if isinstance(value, Mapping) else copy.deepcopy(value))
            for key, value in values.items()
        )
        self._path, self._given = path, values

    def _is_as_given(self, key: Any, item: Any) -> bool:
        return key in self._given and not isinstance(item, _View) and token(item) == token(self._given[key])

    def _note(self, *key: Any) -> None:
        if _recordings:
            plain = all(isinstance(part, str | int) for part in key)
            note_read([json.dumps([*self._path, *(key if plain else ())], default=str)])

    def __getitem__(self, key: Any) -> Any:
        # A nested dict notes its own reads, so its other keys do not count.
        if not isinstance(super().get(key), _View):
            self._note(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self._note(key)
        return super().__contains__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        self._note(key)
        return super().get(key, default)

    def __reduce__(self) -> tuple[Any, ...]:
        return _View, ({}, self._path), {"_given": self._given}, None, iter(super().items())

    def __deepcopy__(self, memo: Any) -> "_View":
        copied = _View({}, self._path)
        dict.update(copied, copy.deepcopy(dict(super().items())))
        copied._given = self._given
        return copied

    def copy(self) -> "_View":
        return self.__deepcopy__(None)


def _noting_all(name: str) -> Any:
    def method(self: _View, *args: Any) -> Any:
        self._note()
        return getattr(dict, name)(self, *args)

    return method


for _name in (
    *("__iter__", "__reversed__", "__len__", "__eq__", "__ne__", "__or__", "__ror__", "__repr__"),
    *("keys", "values", "items", "pop", "popitem", "setdefault"),
):
    setattr(_View, _name, _noting_all(_name))
