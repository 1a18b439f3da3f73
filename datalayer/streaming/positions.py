"""Puts each record's position beside it, for `with_position=True`."""

from datalayer.base.indices import Indices
from datalayer.records.nesting import Node
from datalayer.records.selection.base import Selection
from datalayer.records.selection.joined_fields import JoinedFields
from datalayer.records.selection.user_batch import UserBatchSelection
from datalayer.records.spec import Field, Schema

_POSITION = Schema(Node(), (Field("int64"),))


def schema_with_positions(record: Schema) -> Schema:
    return Schema(Node("tuple", (0, 1), (_POSITION.tree, record.tree)), _POSITION.fields + record.fields)


def with_positions(records: Selection, positions: Indices, schema: Schema | None = None) -> Selection:
    """`schema` is that of the result, if it is at hand."""
    position = UserBatchSelection(_POSITION, positions, len(positions), "Stream")
    fields = [(records, number) for number in range(len(records.common_shapes))]
    return JoinedFields(schema or schema_with_positions(records.schema), [(position, 0), *fields])


def without_positions(schema: Schema) -> Schema:
    return Schema(schema.tree.children[1], schema.fields[1:])
