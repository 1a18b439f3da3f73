"""Follows values through a graph, to find what depends on a rank's own records."""

from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

_BATCH = "IteratorGetNext"
# Parts of the names of operations that give each rank another value.
_RANKS_OWN = (_BATCH, "Random", "TruncatedNormal", "Multinomial", "PyFunc")
# They take a variable or a table, and leave it as it is.
_READS = frozenset({"ResourceGather", "ResourceGatherNd", "LookupTableFindV2", _BATCH})


def computed_from(operations: Iterable[Any]) -> set[Any]:
    """These operations, and all that use their results."""
    return _reachable(operations, lambda op: (user for output in op.outputs for user in output.consumers()))


def computed_from_records(graph: Any) -> set[Any]:
    return computed_from(op for op in graph.get_operations() if op.type == _BATCH)


def needed_for(fetches: Iterable[Any]) -> set[Any]:
    """The operations of the default graph that a session runs for these."""
    last = map(tf.compat.v1.get_default_graph().as_graph_element, fetches)
    return _reachable([getattr(each, "op", each) for each in last], _prerequisites)


def writes_that_differ_by_rank(train_op: Any) -> list[str]:
    """The names of the operations by which `train_op` may store what comes from records or random numbers."""
    needed = needed_for([train_op])
    differing = computed_from(op for op in needed if any(part in op.type for part in _RANKS_OWN))
    return sorted(op.name for op in needed & differing if _may_write(op))


def _prerequisites(op: Any) -> list[Any]:
    return [*(tensor.op for tensor in op.inputs), *op.control_inputs]


def _may_write(op: Any) -> bool:
    takes_resource = any(tensor.dtype == tf.resource for tensor in op.inputs)
    takes_reference = any(argument.is_ref for argument in op.op_def.input_arg)
    return (takes_resource or takes_reference) and op.type not in _READS


def _reachable(start: Iterable[Any], neighbours: Callable[[Any], Iterable[Any]]) -> set[Any]:
    found = set(start)
    waiting = list(found)
    while waiting:
        new = set(neighbours(waiting.pop())) - found
        found |= new
        waiting.extend(new)
    return found
