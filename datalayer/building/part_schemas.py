"""Works out the schema of a dataset from those of its parts, as if it had been built in one go."""

import dataclasses
from collections.abc import Hashable

import numpy as np

from datalayer.errors import RecordError
from datalayer.format.part_table import PartTable
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Schema
from datalayer.revisions.call import Call
from datalayer.revisions.listed_parts import ListedParts


class SchemaList:
    """Numbers schemas. Those that differ only in their sizes share a number, so the list stays short."""

    def __init__(self) -> None:
        self.schemas: list[ShapedSchema] = []
        self._numbers: dict[Hashable, int] = {}
        self._last: tuple[ShapedSchema, int] | None = None

    def number(self, shaped: ShapedSchema) -> int:
        if self._last and self._last[0] is shaped:
            return self._last[1]
        number = self._numbers.setdefault((_without_sizes(shaped.schema), _traits(shaped)), len(self.schemas))
        self._last = shaped, number
        if number == len(self.schemas):
            self.schemas.append(shaped)
        self.schemas[number] = self.schemas[number].merged(shaped)
        return number


def naming_the_part(call: Call, index: int, error: RecordError) -> RecordError:
    assert call.parts
    return RecordError(f"Cannot store {call.key}, part {call.parts.name_of(index)}: {error}")


def schema_of(call: Call, table: PartTable) -> tuple[ShapedSchema, PartTable]:
    """The schema of a call's parts, and their table without the schemas that none of them has."""
    with_records = np.flatnonzero(table.records)
    numbers, firsts = np.unique(table.schema_numbers[with_records], return_index=True)
    whole, kept, new_numbers = None, SchemaList(), np.zeros(len(table.schemas) + 1, np.int32)
    for index, number in sorted(zip(with_records[firsts].tolist(), numbers.tolist(), strict=True)):
        shaped = table.schemas[number]
        try:
            whole = whole.merged(shaped) if whole else shaped
        except RecordError as error:
            raise naming_the_part(call, index, error) from None
        new_numbers[number] = kept.number(shaped)
    if whole is None and isinstance(call.parts, ListedParts):
        skipped = next((f" Skipped: {notes[0]}" for notes in table.notes.values()), "")
        raise RecordError(f"Cannot store {call.key}: the files hold no record. Check them.{skipped}")
    if whole is None:
        raise RecordError(f"Cannot store {call.key}: no part has a record. Check the factory's filters.")
    return whole, dataclasses.replace(
        table, schemas=kept.schemas, schema_numbers=new_numbers[table.schema_numbers]
    )


def holds(whole: ShapedSchema, other: ShapedSchema) -> bool:
    """Whether `other` brings no key, null or type that `whole` lacks."""
    try:
        return differ_only_in_sizes(whole.merged(other), whole)
    except RecordError:
        return False


def differ_only_in_sizes(one: ShapedSchema, other: ShapedSchema) -> bool:
    return _without_sizes(one.schema) == _without_sizes(other.schema)


def are_identical(one: ShapedSchema, other: ShapedSchema) -> bool:
    return one is other or (one == other and _traits(one) == _traits(other))


def _traits(shaped: ShapedSchema) -> Hashable:
    """What decides how a schema merges, beyond its structure, dtypes and ranks."""
    return tuple((field.is_empty, field.fits_float, field.classes) for field in shaped.schema.fields)


def _without_sizes(schema: Schema) -> Schema:
    fields = (
        dataclasses.replace(field, shape=field.shape and (None,) * len(field.shape))
        for field in schema.fields
    )
    return dataclasses.replace(schema, fields=tuple(fields))
