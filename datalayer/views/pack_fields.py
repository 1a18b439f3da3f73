"""The fields that `pack` is given: their names, their padding and end tokens, and their lengths."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from datalayer.base.indices import Indices
from datalayer.errors import RecordError, UsageError
from datalayer.reading.source import RecordSource
from datalayer.records.selection.base import Selection
from datalayer.records.spec import Field, Schema
from datalayer.records.values import Array
from datalayer.views.field_reads import FieldRead, read_fields
from datalayer.views.fill_values import cast_exactly

ADDED_FIELDS = ("segment_ids", "positions")


@dataclass(frozen=True)
class PackedField:
    name: str
    """Its key in a row."""
    number: int
    """Its place among the source's fields."""
    pad: Array
    eos: Array | None

    @property
    def recipe(self) -> str:
        eos = None if self.eos is None else self.eos.tobytes().hex()
        return f"{self.name!r} from field {self.number}, pad {self.pad.tobytes().hex()}, eos {eos}"


def packed_fields(schema: Schema, given: Any, pad: Any, eos: Any) -> list[PackedField]:
    keys = list(given) if isinstance(given, list | tuple) else [given]
    numbers = [_number_of(schema, key) for key in keys]
    names = list(map(str, keys))
    if not keys or len(set(numbers)) < len(keys):
        raise UsageError(f"pack() got {given!r}, but needs one or more fields, each once.")
    if taken := set(names) & set(ADDED_FIELDS):
        raise UsageError(f"pack() makes {min(taken)!r} itself. Leave it out, or store it under another name.")
    if eos is not None and (set(eos) != set(keys) if isinstance(eos, Mapping) else len(keys) > 1):
        example = ", ".join(f"{key!r}: ..." for key in keys)
        raise UsageError(
            f"pack() got eos={eos!r}, but needs to know what ends a record in each of the fields {keys}. "
            f"Give eos={{{example}}}."
        )
    if isinstance(pad, Mapping) and (others := [key for key in pad if key not in keys]):
        raise UsageError(f"pack() got a pad for {others[0]!r}, which it does not pack. Choose from {keys}.")
    fields = []
    for key, name, number in zip(keys, names, numbers, strict=True):
        field = schema.fields[number]
        own_pad = _value("pad", pad.get(key, 0) if isinstance(pad, Mapping) else pad, name, field)
        own_eos = (
            None if eos is None else _value("eos", eos[key] if isinstance(eos, Mapping) else eos, name, field)
        )
        fields.append(PackedField(name, number, own_pad, own_eos))
    return fields


def read_lengths(source: RecordSource, fields: Sequence[PackedField], indices: Indices) -> Indices:
    """How many places each record takes in a row, with its end token."""
    lengths = np.empty(len(indices), np.int64)
    for read in read_fields(source, [field.number for field in fields], indices):
        sizes = [_data_sizes(read.selection, number) for number in read.fields]
        lengths[read.places] = checked_lengths(read, fields, sizes, indices)
    return lengths + (fields[0].eos is not None)


def checked_lengths(
    read: FieldRead, fields: Sequence[PackedField], sizes: Sequence[Indices], indices: Indices
) -> Indices:
    """The number of tokens in each record of a read, given the bytes that it has in each field."""
    lengths: list[Indices] = [size // field.pad.itemsize for field, size in zip(fields, sizes, strict=True)]
    for field, number, own in zip(fields, read.fields, lengths, strict=True):
        is_null = read.selection.nulls(number, slice(0, len(own)))
        if is_null is not None and is_null.any():
            raise RecordError(
                f"record {indices[read.places[is_null.argmax()]]:,}, field {field.name}: a null cannot be "
                "packed. Drop such records with filter(), or make them empty with fill_nulls([])."
            )
        if own is not lengths[0] and len(unequal := np.flatnonzero(own != lengths[0])):
            row = unequal[0]
            raise RecordError(
                f"record {indices[read.places[row]]:,}, field {field.name}: {own[row]:,} values, but "
                f"{fields[0].name} has {lengths[0][row]:,}. Fields that are packed together must be equally "
                "long in each record. Correct the record, or drop it with filter()."
            )
    return lengths[0]


def _data_sizes(selection: Selection, field: int) -> Indices:
    if (shape := selection.common_shapes[field]) is None:
        return selection.data_sizes(field)
    return np.full(selection.count, shape[0] * selection.schema.fields[field].numpy_dtype.itemsize)


def _number_of(schema: Schema, key: Any) -> int:
    tree, is_key = schema.tree, isinstance(key, str | int) and not isinstance(key, bool)
    if tree.kind == "field" and isinstance(key, str):  # A bare value takes any name.
        number = 0
    elif is_key and key in tree.keys and tree.children[tree.keys.index(key)].kind == "field":
        number = tree.spans[tree.keys.index(key)].start
    elif is_key and key in schema.paths:
        number = schema.paths.index(key)
    else:
        choice = 'a name for the value, such as "tokens"' if tree.kind == "field" else f"from {schema.paths}"
        raise UsageError(f"pack() got {key!r:.100}, but the records have no such field. Choose {choice}.")
    field = schema.fields[number]
    if not field.is_vector:
        remedy = "Tokenize the text first." if field.is_text else "Store it as an array of one dimension."
        raise UsageError(f"pack() needs a list of numbers in each record, but {key!r} is a {field}. {remedy}")
    return number


def _value(argument: str, given: Any, name: str, field: Field) -> Array:
    try:
        if not isinstance(given, Real | np.bool_) or np.asarray(given).dtype == object:
            raise UsageError(f"it is no number that {field.dtype} holds.")
        return cast_exactly(field, np.asarray(given))
    except UsageError as error:
        raise UsageError(
            f"pack() cannot put {argument}={given!r:.100} in field {name}, a {field}: {error} A dict gives "
            "each field its own value."
        ) from None
