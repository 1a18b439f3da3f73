"""Finds the memos and counters in the user's code. They fill with use, and must not count as state."""

import ast
import functools
import re
import types
from collections.abc import Collection

from datalayer.revisions.drift import lookup, syntax
from datalayer.revisions.drift.own_code import is_own
from datalayer.revisions.drift.usage import Mention, Usage, Use, usage

_MEMO_NAME = re.compile(r"(?i)cache|memo")
_UPKEEP = {"clear", "pop", "popitem", "move_to_end"}


def memos_in(used: Usage, function: types.FunctionType) -> list[Use]:
    """The dicts that a function only looks a key up in, and stores a result in if that is absent."""
    roles: dict[Use, set[str]] = {}
    for mention in used.mentions:
        use, role = _role(mention, used.parents)
        roles.setdefault(use, set()).add(role)
    return [
        use
        for use, found in roles.items()
        if found >= {"store", "look up"} and "other" not in found and _starts_empty(use, function)
    ]


def memo_attributes(cls: type, attributes_read: Collection[str]) -> set[str]:
    """An instance's memos, and the counters that no code reads."""
    found = set()
    for base in filter(is_own, cls.__mro__):
        for name, member in vars(base).items():
            if isinstance(member, functools.cached_property):
                found.add(name)
            for function in lookup.layers(getattr(member, "fget", member)):
                if (node := syntax.find_definition(function)) is None or not function.__code__.co_argcount:
                    continue
                own = Use(function.__code__.co_varnames[0])
                found |= {
                    str(use.steps[0])
                    for use in memos_in(usage(node), function)
                    if use.starts_with(own) and len(use.steps) == 1
                }
                counted = (part.target for part in ast.walk(node) if isinstance(part, ast.AugAssign))
                found |= {each.attr for each in counted if isinstance(each, ast.Attribute)} - {
                    *attributes_read
                }
    return found


def _role(mention: Mention, parents: dict[ast.AST, ast.AST]) -> tuple[Use, str]:
    use, above = mention.use, parents.get(mention.node)
    steps = use.steps[:-1] if use.steps[-1:] == (None,) else use.steps
    method = steps[-1] if steps else None
    if method in ("get", "setdefault", *_UPKEEP):
        return Use(use.name, steps[:-1]), {"get": "look up", "setdefault": "store"}.get(str(method), "upkeep")
    if isinstance(above, ast.Subscript) and above.value is mention.node:
        return use, {ast.Store: "store", ast.Load: "look up"}.get(type(above.ctx), "upkeep")
    if isinstance(above, ast.Compare) and isinstance(above.ops[0], ast.In | ast.NotIn):
        return use, "look up" if above.left is not mention.node else "other"
    is_measured = isinstance(above, ast.Call) and getattr(above.func, "id", "") == "len"
    return use, "upkeep" if above and is_measured and isinstance(parents.get(above), ast.Compare) else "other"


def _starts_empty(use: Use, function: types.FunctionType) -> bool:
    """A table that comes with entries and is only completed is data, unless its name says otherwise."""
    name = use.steps[-1] if use.steps else use.name
    if not isinstance(name, str) or _MEMO_NAME.search(name):
        return isinstance(name, str)

    def is_it(node: ast.AST) -> bool:
        return name in (getattr(node, "id", None), getattr(node, "attr", None))

    starts, stores = [], 0
    for part in ast.walk(syntax.module_of(function)):
        if isinstance(part, ast.Assign | ast.AnnAssign) and part.value:
            if any(map(is_it, part.targets if isinstance(part, ast.Assign) else [part.target])):
                starts.append(ast.unparse(part.value))
        elif (isinstance(part, ast.Subscript) and isinstance(part.ctx, ast.Store)) or (
            isinstance(part, ast.Attribute) and part.attr in ("update", "setdefault")
        ):
            stores += is_it(part.value)
    empty = re.compile(r"\{\}|[\w.]*[dD]ict\(\)|[\w.]*field\(default_factory=dict.*\)")
    return stores == 1 and bool(starts) and all(map(empty.fullmatch, starts))
