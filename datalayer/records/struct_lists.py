"""A table's list of structs is a dict of arrays, until a null in it makes the field an object."""

from typing import Any

from datalayer.records.nesting import Node
from datalayer.records.spec import Schema


def has_struct_lists(node: Node) -> bool:
    return bool(node.lists) or any(map(has_struct_lists, node.children))


def loses_struct_lists(source: Schema, target: Schema) -> bool:
    """Whether `target` makes an object of a dict of arrays that is not marked as a list of structs."""

    def walk(ours: Node, numbers: range, theirs: Node) -> bool:
        if not ours.is_dict or ours.lists:
            return False
        if theirs.kind == "field" and all(source.fields[number].shape != () for number in numbers):
            return True
        others = dict(zip(theirs.keys, theirs.children, strict=True))
        triples = zip(ours.keys, ours.children, ours.spans, strict=True)
        return any(
            walk(child, numbers[span], others.get(key, theirs))
            for key, child, span in triples
            if key in others or theirs.kind == "field"
        )

    return walk(source.tree, range(len(source.fields)), target.tree)


def as_lists_of_dicts(node: Node, value: Any, depth: int = 0) -> Any:
    """The value as its table had it. Its arrays are lists already, and it lies inside `depth` lists."""
    if not node.is_dict or not isinstance(value, dict):
        return value
    if depth < node.lists:
        rows = range(_length(value))
        return [as_lists_of_dicts(node, _item(value, row), depth + 1) for row in rows]
    pairs = zip(node.keys, node.children, strict=True)
    return {key: as_lists_of_dicts(child, value[key], depth) for key, child in pairs if key in value}


def _length(lists: Any) -> int:
    """A member is None where its table lacked it."""
    return max(map(_length, lists.values()), default=0) if isinstance(lists, dict) else len(lists or ())


def _item(lists: Any, row: int) -> Any:
    if isinstance(lists, dict):
        return {key: _item(member, row) for key, member in lists.items()}
    return None if lists is None else lists[row]
