"""What the records of a dataset look like: a nesting of tuples and dicts, with a Field at each leaf."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from datalayer.errors import RecordError, UsageError
from datalayer.records import dtypes
from datalayer.records.nesting import Node, describe_path

Shape = tuple[int | None, ...] | None
MAX_RANK = 32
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

    @property
    def static_shapes(self) -> tuple[Any, ...]:
        """Each field's common shape, as far as the spec alone tells it."""
        return tuple(field.shape if field.stacks else None for field in self.fields)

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


def widen(field: Field, shape: Sequence[int | None]) -> Field:
    """The field that also admits `shape`, which has its rank."""
    pairs = zip(field.shape or (), shape, strict=True)
    return dataclasses.replace(field, shape=tuple(old if old == new else None for old, new in pairs))
