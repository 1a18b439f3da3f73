"""Settings, such as hyperparameters, that select a revision when a running factory reads them."""

import contextlib
import copy
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from datalayer.revisions.drift.hosts import SettingsView
from datalayer.revisions.drift.tokens import token
from datalayer.revisions.pins import Pins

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


@dataclass(frozen=True)
class Scope:
    """What a host program, such as a trial harness, adds to every call of a factory."""

    settings: Settings = field(default_factory=Settings)
    pins: Pins | None = None
    on_change: str = "rebuild"
    """For factories that do not say."""
    getters: Mapping[str, Any] = field(default_factory=dict)
    """What the host's methods of these names return. A factory that calls one has that in its fingerprint."""
    outputs: Sequence[str] = ()
    """The folders that the host writes to. They are not watched."""


class _View(SettingsView):
    """A dict that notes a look-up as a read of that key, and any other use as a read of all of it."""

    def __init__(self, values: Mapping[Any, Any], path: tuple[Any, ...]) -> None:
        super().__init__(
            (key, _View(value, (*path, key)) if isinstance(value, Mapping) else copy.deepcopy(value))
            for key, value in values.items()
        )
        self._path, self._given = path, values

    def identity(self) -> list[Any]:
        given = {key: token(item) for key, item in self._given.items() if not isinstance(item, Mapping)}
        return [
            self._path,
            {
                key: item
                for key, item in super().items()
                if isinstance(item, _View) or given.get(key) != token(item)
            },
        ]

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
