"""Reads the argument of `fill_nulls`: which value each field gets, in that field's dtype and shape."""

import dataclasses
import datetime
import reprlib
import warnings
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from datalayer.errors import UsageError
from datalayer.records import codec
from datalayer.records.nesting import Node, describe_path, join_path
from datalayer.records.spec import Field, Schema, widen
from datalayer.records.values import (
    Array,
    NotAnArray,
    Ragged,
    Sparse,
    Value,
    elements,
    field_of,
    fits_float,
    to_value,
)


class Fill(NamedTuple):
    """A field without nulls, and the value that stands in for them."""

    field: Field
    shape: tuple[Any, ...]
    encoded: tuple[bytes, bytes]


def fills_of(schema: Schema, given: Any) -> dict[int, Fill]:
    """The fills of the fields that have nulls, by the fields' numbers."""
    fills, seen = {}, set()
    for number, value, is_named in values_by_field("fill_nulls()", schema, given):
        field, where = schema.fields[number], describe_path(schema.paths[number])
        if not (is_named or field.nullable):
            continue
        if number in seen:
            raise UsageError(f"fill_nulls() got two values for {where}. Give one.")
        seen.add(number)
        try:
            fill = _fill(field, value)
        except UsageError as error:
            by_field = "" if isinstance(given, Mapping) else " A dict gives each field its own value."
            raise UsageError(
                f"fill_nulls() cannot put {reprlib.repr(value)} in {where}, a {field}: {error}{by_field}"
            ) from None
        if field.nullable:
            fills[number] = fill
    return dict(sorted(fills.items()))


def values_by_field(call: str, schema: Schema, given: Any) -> Iterator[tuple[int, Any, bool]]:
    """Each field that a value or a dict of values is for, its value, and whether a key names that field."""
    return _values_below(call, schema.tree, "", range(len(schema.fields)), given)


def _values_below(
    call: str, node: Node, path: str, under: range, given: Any
) -> Iterator[tuple[int, Any, bool]]:
    if node.kind == "field" or not isinstance(given, Mapping):
        is_named = node.kind == "field" and bool(path)
        yield from ((number, given, is_named) for number in under)
        return
    # The names that errors and `datalayer info` print, such as "user.age", and then the keys themselves.
    places: dict[Any, tuple[Node, range]] = dict(_descendants(node, "", under))
    places |= _children(node, under)
    for key, value in given.items():
        if key not in places or isinstance(key, bool):
            within = f" in {path}" if path else ""
            raise UsageError(
                f"{call} got {key!r}, but the records have no such field{within}. Choose from {node.paths()}."
            )
        inner, numbers = places[key]
        yield from _values_below(call, inner, join_path(path, key), numbers, value)


def _children(node: Node, under: range) -> dict[str | int, tuple[Node, range]]:
    triples = zip(node.keys, node.children, node.spans, strict=True)
    return {key: (child, under[span]) for key, child, span in triples}


def _descendants(node: Node, path: str, under: range) -> Iterator[tuple[str, tuple[Node, range]]]:
    for key, (child, numbers) in _children(node, under).items():
        yield join_path(path, key), (child, numbers)
        yield from _descendants(child, join_path(path, key), numbers)


def _fill(field: Field, given: Any) -> Fill:
    if given is None:
        raise UsageError("that is a null too. Give a value.")
    field = dataclasses.replace(field, nullable=False)
    if field.dtype == "object":
        return Fill(field, (), codec.encode(field, given))
    if isinstance(given, Real) and given == 0 and field.dtype != "null":
        value = _zero(field)
    else:
        try:
            value = to_value(numpy_time(given))
        except NotAnArray:
            if field.dtype == "null":
                return _fill(Field("object"), given)
            raise _other_type(field) from None
        field = field_of(value) if field.dtype == "null" else field
        value = _shaped(field, value)
    if not field.admits(value.shape):
        field = widen(field, value.shape)
    field = dataclasses.replace(field, fits_float=field.fits_float and fits_float(elements(value)))
    return Fill(field, value.shape, codec.encode(field, value))


def numpy_time(given: Any) -> Any:
    """A date, a time in UTC or a duration as NumPy has it. Other values stay as they are."""
    if isinstance(given, np.datetime64 | np.timedelta64) and np.isnat(given):
        return type(given)("NaT", "s")  # It often has no unit.
    if isinstance(given, datetime.datetime) and given.tzinfo:
        given = given.astimezone(datetime.timezone.utc).replace(tzinfo=None)
    if isinstance(given, datetime.date | datetime.timedelta) and hasattr(given, "to_numpy"):
        return given.to_numpy()  # pandas has nanoseconds.
    if isinstance(given, datetime.date):
        return np.datetime64(given)
    return np.timedelta64(given) if isinstance(given, datetime.timedelta) else given


def _zero(field: Field, is_empty: bool = False) -> Value:
    """Zeros or empty strings. A dimension that varies has no items."""
    shape = [size or 0 for size in field.shape or ()]
    if is_empty or field.ragged_rank:
        shape = [0, *shape[1:]]

    def array(sizes: list[int]) -> Array:
        if field.is_text:
            return np.full(sizes, "" if field.dtype == "str" else b"", object)
        return np.zeros(sizes, field.numpy_dtype)

    if field.kind == "sparse":
        return Sparse(np.zeros((0, len(shape)), np.int64), array([0]), np.array(shape, np.int64))
    if field.ragged_rank:
        splits = (np.zeros(1, field.row_splits_dtype),) * field.ragged_rank
        return Ragged(array([0, *shape[1 + field.ragged_rank :]]), splits)
    return array(shape)


def _shaped(field: Field, value: Value) -> Value:
    """The value with the field's dtype and rank."""
    if isinstance(value, np.ndarray) and value.shape == (0,) and field.shape != ():
        return _zero(field, is_empty=True)
    found, array = field_of(value), cast_exactly(field, elements(value))
    if (found.is_array, found.ragged_rank) != (field.is_array, field.ragged_rank):
        raise _other_type(field)
    if field.shape is not None and len(value.shape) != len(field.shape):
        if value.shape or None in field.shape:
            raise UsageError(f"its shape is {value.shape}. Give a list of the field's rank, or [] for none.")
        return np.broadcast_to(array, [size or 0 for size in field.shape]).copy()
    if isinstance(value, Ragged):
        return dataclasses.replace(value, flat_values=array)
    return dataclasses.replace(value, values=array) if isinstance(value, Sparse) else array


def cast_exactly(field: Field, array: Array) -> Array:
    dtype = field.numpy_dtype
    if value_kind(field_of(array)) != value_kind(field):
        raise _other_type(field)
    if field.is_text:
        return array
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cast = array.astype(dtype)
        back = cast.astype(array.dtype)
    # Both ways, since a comparison rounds large integers, and a cast there and back undoes a change of sign.
    if not (((back == array) & (cast == array)) | ((cast != cast) & (array != array))).all():
        nearest = f", such as np.{dtype}(...) of it" if dtype.kind == "f" else ""
        raise UsageError(f"it would be changed. Give a value that {dtype} holds exactly{nearest}.")
    return cast


def _other_type(field: Field) -> UsageError:
    wanted = value_kind(field) if field.is_array else f"a datalayer.{field.kind.title()} of {field.dtype}"
    lists = ", a list of such" if field.is_array and field.shape else ""
    return UsageError(f"it is of another type. Give {wanted}{lists}, or 0.")


def value_kind(field: Field) -> str:
    """What a message calls the field's values. Only a value of the same kind can be cast to it."""
    if field.is_text:
        return "a str" if field.dtype == "str" else "bytes"
    return {"M": "a date", "m": "a timedelta"}.get(field.numpy_dtype.kind, "a number")
