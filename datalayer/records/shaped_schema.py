"""A schema with the shapes that its records turned out to have, and how two of them merge."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

from datalayer.errors import RecordError
from datalayer.records.nesting import Node, describe_path, join_path
from datalayer.records.spec import Field, Schema
from datalayer.records.widening import OBJECT, CommonShape, merged_field

# A dict that gathers more fields than this from its records is a table of some kind, and is kept whole.
MAX_GATHERED_FIELDS = 1024
MAX_GATHERED_INNER_FIELDS = 256


@dataclass(frozen=True)
class ShapedSchema:
    schema: Schema
    common_shapes: tuple[CommonShape, ...]
    """For each numeric field, the shape that all its values turned out to have."""

    @functools.cached_property
    def widths(self) -> dict[int, int]:
        """By field number, the bytes of a value that has a common shape."""
        return {
            number: math.prod(shape) * self.schema.fields[number].numpy_dtype.itemsize
            for number, shape in enumerate(self.common_shapes)
            if shape is not None
        }

    def with_fields(self, fields: dict[int, Field]) -> "ShapedSchema":
        """With other fields at these numbers."""
        if not fields:
            return self
        changed = tuple(fields.get(number, field) for number, field in enumerate(self.schema.fields))
        return ShapedSchema(Schema(self.schema.tree, changed), self.common_shapes)

    def merged(self, other: "ShapedSchema", strict: bool = False) -> "ShapedSchema":
        """The schema of both sets of records. Raises RecordError if `other` does not fit this one.

        It is `self` if that will do. With `strict`, both need the same keys, and values keep their dtypes.
        """
        if other is self:
            return self
        ours = _Branch.of(self)
        merged = _merged(ours, _Branch.of(other), "", strict)
        if merged.node == ours.node and all(a is b for a, b in zip(merged.fields, ours.fields, strict=True)):
            return self if merged.shapes == ours.shapes else ShapedSchema(self.schema, merged.shapes)
        return ShapedSchema(Schema(merged.node, merged.fields), merged.shapes)


class _Branch(NamedTuple):
    """A node of a schema, with the fields below it."""

    node: Node
    fields: tuple[Field, ...]
    shapes: tuple[CommonShape, ...]

    @classmethod
    def of(cls, shaped: ShapedSchema) -> "_Branch":
        return cls(shaped.schema.tree, shaped.schema.fields, shaped.common_shapes)

    @property
    def dtype(self) -> str | None:
        return self.fields[0].dtype if self.node.kind == "field" else None

    def children(self) -> dict[str | int, "_Branch"]:
        triples = zip(self.node.keys, self.node.children, self.node.spans, strict=True)
        return {key: _Branch(child, self.fields[span], self.shapes[span]) for key, child, span in triples}

    def with_children(self, children: dict[str | int, "_Branch"]) -> "_Branch":
        node, nodes = self.node, tuple(child.node for child in children.values())
        if nodes != node.children:
            node = dataclasses.replace(node, keys=tuple(children), children=nodes)
        fields = tuple(field for child in children.values() for field in child.fields)
        return _Branch(node, fields, tuple(shape for child in children.values() for shape in child.shapes))

    def nullable(self) -> "_Branch":
        if self.node.children:
            return self.with_children({key: child.nullable() for key, child in self.children().items()})
        # An empty dict has no field to hold a marker.
        leaf = self if self.fields else _as_object(self)
        (field,) = leaf.fields
        return leaf if field.nullable else leaf._replace(fields=(dataclasses.replace(field, nullable=True),))


def _merged(ours: _Branch, theirs: _Branch, path: str, strict: bool) -> _Branch:
    if ours.dtype and theirs.dtype:
        try:
            field, shape = merged_field(
                ours.fields[0], ours.shapes[0], theirs.fields[0], theirs.shapes[0], strict
            )
        except RecordError as error:
            raise RecordError(f"{describe_path(path)}: {error}") from None
        return _Branch(ours.node, (field,), (shape,))
    if ours.node == theirs.node or _same_kind(ours.node, theirs.node, strict):
        return _merged_children(ours, theirs, path, strict)
    if "null" in (ours.dtype, theirs.dtype):
        return (ours if ours.dtype is None else theirs).nullable()
    is_json = all(each.node.is_dict or (each.dtype and each.fields[0].is_json) for each in (ours, theirs))
    if not strict and (is_json or "object" in (ours.dtype, theirs.dtype)):
        return _as_object(ours, theirs)
    where = f"{describe_path(path)}: " if path else ""
    raise RecordError(
        f"{where}its records look like {theirs.node.build(theirs.fields)}, but earlier ones like "
        f"{ours.node.build(ours.fields)}. Give all the same structure."
    )


def _same_kind(ours: Node, theirs: Node, strict: bool) -> bool:
    if not (ours.is_dict and theirs.is_dict):
        return (ours.kind, ours.keys) == (theirs.kind, theirs.keys)
    if strict:
        return set(ours.keys) == set(theirs.keys)
    return len({isinstance(key, str) for key in ours.keys[:1] + theirs.keys[:1]}) < 2


def _merged_children(ours: _Branch, theirs: _Branch, path: str, strict: bool) -> _Branch:
    own, other = ours.children(), theirs.children()
    children = {
        key: _merged(child, other[key], join_path(path, key), strict) if key in other else child.nullable()
        for key, child in own.items()
    }
    children |= {key: child.nullable() for key, child in other.items() if key not in own}
    if ours.node.lists != theirs.node.lists:
        ours = ours._replace(node=dataclasses.replace(ours.node, lists=0))
    merged, limit = ours.with_children(children), MAX_GATHERED_INNER_FIELDS if path else MAX_GATHERED_FIELDS
    is_table = not strict and len(merged.fields) > max(limit, len(ours.fields), len(theirs.fields))
    return _as_object(ours, theirs) if is_table else merged


def _as_object(*branches: _Branch) -> _Branch:
    if any(field.kind == "sparse" for branch in branches for field in branch.fields):
        raise RecordError("a sparse value needs the same structure around it in every record.")
    nullable = any(field.nullable for branch in branches for field in branch.fields)
    field = next((each.fields[0] for each in branches if each.dtype == "object"), OBJECT)
    if nullable != field.nullable:
        field = dataclasses.replace(field, nullable=nullable)
    return _Branch(Node(), (field,), (None,))
