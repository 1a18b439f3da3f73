"""The nesting of tuples and dicts in a record, and the names of the places in it."""

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from datalayer.errors import RecordError

MAX_DEPTH = 32


@dataclass(frozen=True)
class Node:
    """The nesting of a record, without its leaves. A tuple's keys are its indices."""

    kind: Literal["field", "tuple", "named_tuple", "dict", "ordered_dict"] = "field"
    keys: tuple[str | int, ...] = ()
    children: tuple["Node", ...] = ()
    name: str = ""
    lists: int = 0
    """For a dict of arrays that stands for a table's structs, how many lists those were in."""

    def __post_init__(self) -> None:
        if not len(self.keys) == len(set(self.keys)) == len(self.children):
            raise ValueError("a node needs one key for each child")

    @classmethod
    def of(cls, record: Any, path: str = "", depth: int = 0) -> "Node":
        """The nesting that a record, a batch or a spec has."""
        if depth > MAX_DEPTH:
            raise RecordError(f"{describe_path(path)}: nested more than {MAX_DEPTH} deep. Flatten it.")
        if isinstance(record, Mapping):
            kind: Any = "ordered_dict" if isinstance(record, collections.OrderedDict) else "dict"
            keys, name = tuple(record), ""
            for key in keys:
                if not isinstance(key, str | int) or isinstance(key, bool):
                    raise RecordError(f"{describe_path(path)}: has the key {key!r}. Use str or int keys.")
            if len({isinstance(key, str) for key in keys}) > 1:
                raise RecordError(f"{describe_path(path)}: mixes str and int keys. Use one kind.")
            items = [record[key] for key in keys]
        elif isinstance(record, tuple):
            named = hasattr(record, "_fields")
            kind, name = ("named_tuple", type(record).__name__) if named else ("tuple", "")
            keys, items = tuple(getattr(record, "_fields", range(len(record)))), list(record)
        else:
            return cls()
        children = [
            cls.of(item, join_path(path, key), depth + 1) for key, item in zip(keys, items, strict=True)
        ]
        return cls(kind, keys, tuple(children), name)

    def paths(self, prefix: str = "") -> list[str]:
        """A name for each leaf, such as "features.image" or "[1]"."""
        if self.kind == "field":
            return [prefix]
        pairs = zip(self.keys, self.children, strict=True)
        return [path for key, child in pairs for path in child.paths(join_path(prefix, key))]

    def flatten(self, record: Any, path: str = "") -> Sequence[Any]:
        """The leaves of a record that has this nesting."""
        if self.kind == "field":
            return (record,)
        items = self.items(record)
        if items is None:
            raise RecordError(
                f"{describe_path(path)}: {_describe(record)}, but {self._expected()} was expected. "
                "Give every record the same structure."
            )
        if self.is_flat:
            return items
        triples = zip(self.keys, self.children, items, strict=True)
        return [leaf for key, child, item in triples for leaf in child.flatten(item, join_path(path, key))]

    def build(self, leaves: Sequence[Any]) -> Any:
        """The record that has these leaves."""
        if self.kind == "field":
            return leaves[0]
        return self.wrap(leaves) if self.is_flat else self._consume(iter(leaves))

    @property
    def is_dict(self) -> bool:
        return self.kind in ("dict", "ordered_dict")

    @functools.cached_property
    def depths(self) -> tuple[int, ...]:
        """How far below this node each of its leaves is."""
        if self.kind == "field":
            return (0,)
        return tuple(depth + 1 for child in self.children for depth in child.depths)

    @functools.cached_property
    def spans(self) -> list[slice]:
        """Which of this node's leaves each child has."""
        ends = itertools.accumulate((len(child.depths) for child in self.children), initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(ends)))

    @functools.cached_property
    def key_set(self) -> frozenset[str | int]:
        return frozenset(self.keys)

    @functools.cached_property
    def is_flat(self) -> bool:
        return all(child.kind == "field" for child in self.children)

    @functools.cached_property
    def _pick(self) -> Callable[[Any], Sequence[Any]]:
        return picker(self.keys)

    def items(self, record: Any) -> Sequence[Any] | None:
        """What a record has at each key, or None if it has other keys."""
        if self.kind in ("tuple", "named_tuple"):
            fits = isinstance(record, tuple) and len(record) == len(self.keys)
            names = self.keys if self.kind == "named_tuple" else None
            return record if fits and getattr(record, "_fields", None) == names else None
        if type(record) is dict and len(record) == len(self.keys):
            try:
                return self._pick(record)
            except KeyError:
                return None
        # A defaultdict would invent a missing key.
        fits = isinstance(record, Mapping) and set(record) == set(self.keys)
        return [record[key] for key in self.keys] if fits else None

    def _consume(self, leaves: Iterator[Any]) -> Any:
        if self.kind == "field":
            return next(leaves)
        return self.wrap([child._consume(leaves) for child in self.children])

    def wrap(self, items: Sequence[Any]) -> Any:
        if self.kind == "tuple":
            return tuple(items)
        if self.kind == "named_tuple":
            return _named_tuple(self.name, self.keys, items)
        pairs = zip(self.keys, items, strict=True)
        return dict(pairs) if self.kind == "dict" else collections.OrderedDict(pairs)

    def _expected(self) -> str:
        return _describe(self.wrap([None] * len(self.keys)))


def picker(keys: Sequence[str | int]) -> Callable[[Any], Sequence[Any]]:
    """Gives the items at these keys. `itemgetter` makes a sequence only of two or more."""
    return operator.itemgetter(*keys) if len(keys) > 1 else functools.partial(_pick_few, tuple(keys))


def _pick_few(keys: tuple[str | int, ...], items: Any) -> Sequence[Any]:
    return (items[keys[0]],) if keys else ()


def describe_path(path: str) -> str:
    return f"field {path}" if path else "the value"


def join_path(prefix: str, key: str | int) -> str:
    if isinstance(key, int):
        return f"{prefix}[{key}]"
    return f"{prefix}.{key}" if prefix else key


def _describe(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a dict with the keys {list(value)}"
    if isinstance(value, tuple):
        names = getattr(value, "_fields", None)
        return f"a tuple of {len(value)}" if names is None else f"a named tuple of {list(names)}"
    return "None" if value is None else f"a value of type {type(value).__name__}"


def _named_tuple(name: str, keys: tuple[str | int, ...], items: Sequence[Any]) -> Any:
    return _named_tuple_class(name, keys)(*items)


@functools.cache
def _named_tuple_class(name: str, keys: tuple[str | int, ...]) -> Any:
    """A stand-in for the user's class, of the same name and fields: opening a dataset imports nothing."""
    make: Any = collections.namedtuple
    cls = make(name, keys, rename=True)
    cls.__reduce__ = lambda self: (_named_tuple, (name, keys, tuple(self)))
    return cls
