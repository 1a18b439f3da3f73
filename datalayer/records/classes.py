"""The names of the numbers in a label field."""

import dataclasses
from collections.abc import Mapping, Sequence

from datalayer.records.chunks import Chunk


def with_classes(chunk: Chunk, names: Mapping[str, Sequence[str]]) -> Chunk:
    """The chunk with class names for the fields at these paths."""
    schema = chunk.shaped_schema.schema
    named = {
        number: dataclasses.replace(field, classes=tuple(names[path]))
        for number, (path, field) in enumerate(zip(schema.paths, schema.fields, strict=True))
        if path in names
    }
    return Chunk(chunk.columns, chunk.shaped_schema.with_fields(named))
