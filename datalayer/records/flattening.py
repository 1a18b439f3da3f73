"""The leaves of a record that may lack some keys, or have None in place of a dict or tuple."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from datalayer.errors import UsageError
from datalayer.records.nesting import Node, picker
from datalayer.records.nulls import MISSING, NONE, Null, null_leaves


class SchemaMismatch(UsageError):
    """A value does not fit the schema so far, but a wider schema may hold it."""


def flatten(node: Node, record: Any) -> Sequence[Any]:
    """A Null stands for each leaf that the record lacks."""
    if node.kind == "field":
        return (record,)
    if record is None or type(record) is Null:
        if not node.depths:
            raise SchemaMismatch
        return null_leaves(node, record or NONE)
    items = node.items(record)
    if items is None:
        if not (node.is_dict and isinstance(record, Mapping) and record.keys() <= node.key_set):
            raise SchemaMismatch
        items = [record.get(key, MISSING) for key in node.keys]
    if node.is_flat:
        return items
    return [leaf for child, item in zip(node.children, items, strict=True) for leaf in flatten(child, item)]


def flattener(node: Node) -> Callable[[Any], Sequence[Any]]:
    """`flatten`, with a short cut for a plain tuple or dict of leaves."""
    count, pick = len(node.keys), picker(node.keys)

    def of_any(record: Any) -> Sequence[Any]:
        return flatten(node, record)

    def of_tuple(record: Any) -> Sequence[Any]:
        return record if type(record) is tuple and len(record) == count else flatten(node, record)

    def of_dict(record: Any) -> Sequence[Any]:
        try:
            return pick(record) if type(record) is dict and len(record) == count else flatten(node, record)
        except KeyError:
            return flatten(node, record)

    return {"tuple": of_tuple, "dict": of_dict}.get(node.kind, of_any) if node.is_flat else of_any
