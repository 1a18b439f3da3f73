"""The outside names that a function's source uses, and what it does with them."""

import ast
import collections
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from datalayer.drift.syntax import Definition

_CHANGING_METHODS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "clear"}
_CHANGING_METHODS |= {"pop", "popleft", "popitem", "remove", "discard"}


@dataclass(frozen=True)
class Item:
    """A step such as `["size"]`, or `.get("size")`."""

    key: Any
    by_get: bool = False


@dataclass(frozen=True)
class Use:
    """A name and the steps after it: attributes, constant subscripts, and None for a bare call."""

    name: str
    steps: tuple[str | Item | None, ...] = ()

    def __str__(self) -> str:
        def spelled(step: str | Item | None) -> str:
            return "()" if step is None else f".{step}" if isinstance(step, str) else f"[{step.key!r}]"

        return self.name + "".join(map(spelled, self.steps))


@dataclass(frozen=True)
class Usage:
    uses: list[Use]
    changed: list[Use]
    """What the function assigns to or adds to, such as a counter or a memo. That is state, and no input."""
    passed: list[tuple[Use, int | str, Use]]
    """A callee, the position or keyword of an argument, and that argument."""
    imports: dict[str, tuple[str, str | None]]
    """For each name that the body imports: the module, with its leading dots, and the name in it."""


def usage(node: Definition) -> Usage:
    parents = {child: parent for parent in _walk(node) for child in ast.iter_child_nodes(parent)}
    found = Usage([], [], [], {})
    aliases = _aliases(node, parents)
    outer = {
        name for part in _walk(node) if isinstance(part, ast.Global | ast.Nonlocal) for name in part.names
    }

    def expanded(use: Use) -> Use:
        root = aliases.get(use.name)
        return use if root is None else Use(root.name, root.steps + use.steps)

    for part in _walk(node):
        if isinstance(part, ast.Name):
            use, top = _use_from(part, parents)
            is_changed = not isinstance(getattr(top, "ctx", ast.Load()), ast.Load)
            above = parents.get(top)
            binds_a_local = is_changed and not use.steps and use.name not in outer
            if binds_a_local or (
                isinstance(above, ast.Assign) and getattr(above.targets[0], "id", "") in aliases
            ):
                continue
            use = expanded(use)
            is_changed |= (
                isinstance(above, ast.Subscript)
                and above.value is top
                and not isinstance(above.ctx, ast.Load)
            )
            (found.changed if is_changed else found.uses).append(use)
            for place, step in enumerate(use.steps):
                if isinstance(step, str) and step in _CHANGING_METHODS:
                    found.changed.append(Use(use.name, use.steps[:place]))
        elif isinstance(part, ast.Call):
            arguments = [*enumerate(part.args), *((each.arg or "", each.value) for each in part.keywords)]
            callee = _use_of(part.func, parents)
            for where, argument in arguments:
                if callee and (passed := _use_of(argument, parents)):
                    found.passed.append((expanded(callee), where, expanded(passed)))  # type: ignore[arg-type]
        elif isinstance(part, ast.Import):
            for alias in part.names:
                top_name = alias.name.partition(".")[0]
                found.imports[alias.asname or top_name] = (alias.name, None if alias.asname else "")
        elif isinstance(part, ast.ImportFrom):
            for alias in part.names:
                found.imports[alias.asname or alias.name] = (
                    "." * part.level + (part.module or ""),
                    alias.name,
                )
    return found


def _aliases(node: Definition, parents: dict[ast.AST, ast.AST]) -> dict[str, Use]:
    """The locals that only ever stand for something outside, as after `options = self.options`."""
    names = [part for part in _walk(node) if isinstance(part, ast.Name)]
    bindings = collections.Counter(name.id for name in names if not isinstance(name.ctx, ast.Load))
    bindings.update(part.arg for part in ast.walk(node) if isinstance(part, ast.arg))
    bindings.update(
        name for part in _walk(node) if isinstance(part, ast.Global | ast.Nonlocal) for name in part.names
    )
    found: dict[str, Use] = {}
    for part in _walk(node):
        if isinstance(part, ast.Assign) and len(part.targets) == 1 and isinstance(part.targets[0], ast.Name):
            name, use = part.targets[0].id, _use_of(part.value, parents)
            if use and bindings[name] == 1 and None not in use.steps:
                root = found.get(use.name, Use(use.name))
                found[name] = Use(root.name, root.steps + use.steps)
    return found


def _walk(node: Definition) -> Iterator[ast.AST]:
    for statement in node.body if isinstance(node.body, list) else [node.body]:
        yield from ast.walk(statement)


def _use_from(name: ast.Name, parents: dict[ast.AST, ast.AST]) -> tuple[Use, ast.AST]:
    steps: list[str | Item | None] = []
    top: ast.AST = name
    while True:
        above = parents.get(top)
        if isinstance(above, ast.Attribute):
            steps.append(above.attr)
        elif (
            isinstance(above, ast.Subscript) and above.value is top and isinstance(above.slice, ast.Constant)
        ):
            steps.append(Item(above.slice.value))
        elif isinstance(above, ast.Call) and above.func is top and not above.args and not above.keywords:
            steps.append(None)
        elif (
            steps[-1:] == ["get"]
            and isinstance(above, ast.Call)
            and above.func is top
            and above.args
            and isinstance(above.args[0], ast.Constant)
        ):
            steps[-1] = Item(above.args[0].value, by_get=True)
        else:
            return Use(name.id, tuple(steps)), top
        top = above


def _use_of(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> Use | None:
    root = node
    while isinstance(root, ast.Attribute | ast.Subscript):
        root = root.value
    if not isinstance(root, ast.Name):
        return None
    use, top = _use_from(root, parents)
    return use if top is node else None
