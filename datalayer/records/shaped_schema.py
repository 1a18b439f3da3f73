"""A schema with the shapes that its records turned out to have, and how two of them merge."""

import dataclasses
from dataclasses import dataclass

from datalayer.errors import RecordError
from datalayer.records.spec import Field, Schema, describe_path, widen


@dataclass(frozen=True)
class ShapedSchema:
    schema: Schema
    common_shapes: tuple[tuple[int, ...] | None, ...]
    """For each numeric field, the shape that all its values turned out to have."""

    def merged(self, other: "ShapedSchema") -> "ShapedSchema":
        """The schema of both sets of records. Raises RecordError if `other` does not fit this one."""
        ours, theirs = self.schema, other.schema
        if ours.tree != theirs.tree:
            raise RecordError(
                f"its records look like {theirs.spec}, but earlier ones like {ours.spec}. Give all the same "
                "structure, with dict keys in the same order."
            )
        fields = tuple(map(_merged_field, ours.fields, theirs.fields, ours.paths))
        pairs = zip(self.common_shapes, other.common_shapes, strict=True)
        return ShapedSchema(
            Schema(ours.tree, fields), tuple(first if first == second else None for first, second in pairs)
        )


def _merged_field(ours: Field, theirs: Field, path: str) -> Field:
    ranks = [None if field.shape is None else len(field.shape) for field in (ours, theirs)]
    if ranks[0] != ranks[1] or dataclasses.replace(theirs, shape=ours.shape) != ours:
        raise RecordError(
            f"{describe_path(path)}: {theirs}, but earlier records have {ours}. Give all one dtype and rank."
        )
    return ours if theirs.shape is None else widen(ours, theirs.shape)
