"""What the records of a dataset look like: a nesting of tuples and dicts, with a Field at each leaf."""

import collections
import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from datalayer.errors import RecordError, UsageError
from datalayer.records import dtypes

Shape = tuple[int | None, ...] | None
MAX_RANK = 32
MAX_DEPTH = 32
_JSON_DTYPES = ("bool", "int64", "float64", "str", *dtypes.OBJECTS)


@dataclass(frozen=True)
class Field:
    """One leaf of a record. None in `shape` is a dimension that varies; None for `shape`, a rank that does.

    spec = {"image": Field("uint8", (28, 28)), "tokens": Field("int32", (None,)), "name": Field("str")}
    """

    dtype: str
    shape: Shape = ()
    kind: Literal["dense", "ragged", "sparse"] = "dense"
    ragged_rank: int = 0
    row_splits_dtype: Literal["int32", "int64"] = "int64"
    nullable: bool = False
    """Whether some records have None here, or lack the key."""
    classes: tuple[str, ...] | None = dataclasses.field(default=None, compare=False)
    """For a label, the name of each number."""
    fits_float: bool = dataclasses.field(default=False, compare=False)
    """For int64: it is known that float64 holds each of the values exactly."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", dtypes.dtype_name(self.dtype))
        if dtypes.numpy_dtype(self.dtype) is None:
            raise UsageError(
                f"dtype {self.dtype} cannot be stored. Convert it to numbers, booleans, bytes or str."
            )
        if self.classes is not None:
            object.__setattr__(self, "classes", tuple(self.classes))
        if self.is_object and (self.shape, self.kind) != ((), "dense"):
            raise UsageError(f'a field of dtype {self.dtype} has no shape. Use Field("{self.dtype}").')
        if self.shape is None:
            return
        try:
            shape = tuple(None if size is None else operator.index(size) for size in self.shape)
        except TypeError:
            shape = (-1,)
        if len(shape) > MAX_RANK or any(size is not None and size < 0 for size in shape):
            raise UsageError(f"shape is {self.shape!r}, but must be a tuple of sizes, such as (28, None).")
        object.__setattr__(self, "shape", shape)

    def __repr__(self) -> str:
        kind = "" if self.kind == "dense" else f", kind={self.kind!r}"
        rank = f", ragged_rank={self.ragged_rank}" if self.kind == "ragged" else ""
        nullable = ", nullable=True" if self.nullable else ""
        return f"Field({self.dtype!r}, {self.shape}{kind}{rank}{nullable})"

    @functools.cached_property
    def numpy_dtype(self) -> np.dtype[Any]:
        return np.dtype(dtypes.numpy_dtype(self.dtype))

    @functools.cached_property
    def is_text(self) -> bool:
        return self.dtype in dtypes.TEXT

    @functools.cached_property
    def is_object(self) -> bool:
        return self.dtype in dtypes.OBJECTS

    @property
    def is_empty(self) -> bool:
        """Whether every value is an array without elements."""
        return self.is_array and 0 in (self.shape or ())

    @property
    def is_json(self) -> bool:
        """Whether JSON could have given the values. Two such fields can always be merged."""
        is_vector = self.shape is not None and len(self.shape) == 1 and self.dtype != "uint8"
        is_number = (self.shape == () or is_vector) and self.numpy_dtype.kind in "iuf"
        return self.kind != "sparse" and (is_number or self.is_empty or self.dtype in _JSON_DTYPES)

    @functools.cached_property
    def is_array(self) -> bool:
        """Whether a value is one array. TensorFlow calls a row of a ragged tensor ragged, but it is one."""
        return self.kind != "sparse" and self.ragged_rank == 0

    @property
    def is_vector(self) -> bool:
        """Whether a value is a list of numbers or booleans."""
        return self.is_array and len(self.shape or ()) == 1 and self.numpy_dtype.kind not in "OmM"

    @functools.cached_property
    def stacks(self) -> bool:
        """Whether a batch of this field is one numeric array, and not an array of objects."""
        is_numeric = self.is_array and not self.numpy_dtype.hasobject
        return is_numeric and self.shape is not None and None not in self.shape

    def admits(self, shape: Sequence[int | None]) -> bool:
        """Whether a value may have this shape. Its ragged dimensions (None) are not checked."""
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(None in sizes or sizes[0] == sizes[1] for sizes in zip(self.shape, shape, strict=True))
        )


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


@dataclass(frozen=True)
class Schema:
    """A spec as the library uses it: the nesting, and the fields in a flat list."""

    tree: Node
    fields: tuple[Field, ...]

    def __post_init__(self) -> None:
        if not self.fields or len(self.fields) != len(self.paths):
            raise ValueError("a schema needs one field for each leaf, and at least one")

    @functools.cached_property
    def paths(self) -> list[str]:
        return self.tree.paths()

    @property
    def spec(self) -> Any:
        return self.tree.build(self.fields)

    @classmethod
    def from_spec(cls, spec: Any, to_field: Callable[[Any], Field]) -> "Schema":
        """Read a nesting of anything that `to_field` understands. It raises UsageError for the rest."""
        tree = Node.of(spec)
        fields = []
        for path, leaf in zip(tree.paths(), tree.flatten(spec), strict=True):
            try:
                fields.append(to_field(leaf))
            except UsageError as error:
                raise RecordError(f"{describe_path(path)}: {error}") from None
        if not fields:
            raise RecordError("the record holds no value. Give it at least one field.")
        return cls(tree, tuple(fields))


def picker(keys: Sequence[str | int]) -> Callable[[Any], Sequence[Any]]:
    """Gives the items at these keys. `itemgetter` makes a sequence only of two or more."""
    return operator.itemgetter(*keys) if len(keys) > 1 else functools.partial(_pick_few, tuple(keys))


def _pick_few(keys: tuple[str | int, ...], items: Any) -> Sequence[Any]:
    return (items[keys[0]],) if keys else ()


def widen(field: Field, shape: Sequence[int | None]) -> Field:
    """The field that also admits `shape`, which has its rank."""
    pairs = zip(field.shape or (), shape, strict=True)
    return dataclasses.replace(field, shape=tuple(old if old == new else None for old, new in pairs))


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
