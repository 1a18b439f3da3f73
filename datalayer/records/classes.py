"""The names of the numbers in a label field."""

import dataclasses
from collections.abc import Mapping, Sequence

from datalayer.records.shaped_schema import ShapedSchema


def with_classes(shaped: ShapedSchema, names: Mapping[str, Sequence[str]]) -> ShapedSchema:
    """The schema with class names for the fields at these paths."""
    schema = shaped.schema
    named = {
        number: dataclasses.replace(field, classes=tuple(names[path]))
        for number, (path, field) in enumerate(zip(schema.paths, schema.fields, strict=True))
        if path in names
    }
    return shaped.with_fields(named)
