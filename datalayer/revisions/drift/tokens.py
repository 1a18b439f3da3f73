"""Tokens for Python values: equal values give equal tokens, in any process and on any machine.

An object counts by its state, as pickling would give it. Pickle's own bytes will not do: they depend on
which strings are shared, on the order of sets, and on memos that fill with use.
"""

import marshal
from collections.abc import Iterator
from typing import Any

import numpy as np

from datalayer.revisions.drift.value_parts import (
    MARSHAL_VERSION,
    SCALARS,
    Hashed,
    HashOptions,
    Splitter,
    hash_bytes,
)


def token(value: Any) -> str:
    """A short text that stands for a value. Text and long whole numbers are hashed: they may be secrets."""
    return Hasher().hash(value).token


class Hasher(HashOptions):
    def hash(self, value: Any) -> Hashed:
        """Takes time linear in the value's size, however it is nested, shared or tangled."""
        if isinstance(value, np.int64 | np.float64 | np.bool_):
            value = value.item()
        if value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < 100_000):
            return Hashed(repr(value))
        return _traverse(value, Splitter(self))


def _traverse(root: Any, splitter: Splitter) -> Hashed:
    # Each entry keeps its object, so that no other can take its id. An open one holds its depth.
    known: dict[int, tuple[Any, bytes]] = {}
    stack: list[tuple[Any, Iterator[Any], list[bytes]]] = [(None, iter([root]), [])]
    while True:
        value, children, digests = stack[-1]
        for child in children:
            if type(child) in SCALARS:
                digests.append(splitter.scalars([child]))
            elif id(child) in known:
                digests.append(known[id(child)][1])
            else:
                known[id(child)] = (child, b"ancestor %d" % len(stack))
                head, inner = splitter.split(child)
                stack.append((child, iter(inner), [head]))
                break
        else:
            stack.pop()
            if not stack:
                splitter.found.token = "#" + digests[0].hex()
                return splitter.found
            if type(value) in (set, frozenset):
                digests[1:] = sorted(digests[1:])
            whole = digests[0] if len(digests) == 1 else hash_bytes(marshal.dumps(digests, MARSHAL_VERSION))
            known[id(value)] = (value, whole)
            stack[-1][2].append(whole)
