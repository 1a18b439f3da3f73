"""The outside names that a function's source uses, and what it does with them."""

import ast
import collections
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from datalayer.drift.syntax import Definition

_CHANGING_METHODS = {
    "append",
    "appendleft",
    "extend",
    "insert",
    "add",
    "update",
    "clear",
    "remove",
    "discard",
}
_LOGGING_METHODS = {"debug", "info", "warning", "warn", "error", "exception", "critical"}
_HARMLESS_CALLS = {"len", "str", "repr", "vars", "format", "type", "round", "int", "float"}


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

    def starts_with(self, other: "Use") -> bool:
        return self.name == other.name and self.steps[: len(other.steps)] == other.steps


@dataclass(frozen=True)
class Mention:
    """A use at one place in the source."""

    use: Use
    node: ast.AST
    is_input: bool
    """False where it is only written to, printed or logged, which cannot change the records."""
    passed_to: tuple[Use, int | str] | None = None
    """If it is an argument: the callee, and its position or keyword."""
    appended_to: Use | None = None
    """If it is only put in a list, as in `calls.append(size)`, it counts if that list does."""


@dataclass(frozen=True)
class Usage:
    mentions: list[Mention] = field(default_factory=list)
    imports: dict[str, tuple[str, str | None]] = field(default_factory=dict)
    """For each name that the body imports: the module, with its leading dots, and the name in it."""
    parents: dict[ast.AST, ast.AST] = field(default_factory=dict)


def usage(node: Definition) -> Usage:
    parents = {child: parent for parent in walk_body(node) for child in ast.iter_child_nodes(parent)}
    found = Usage(parents=parents)
    aliases = _aliases(node, parents)
    reports = {inner for part in walk_body(node) if is_report(part) for inner in _reported(part)}
    appended = {
        inner: Use(callee.name)
        for part in walk_body(node)
        if isinstance(part, ast.Expr) and isinstance(part.value, ast.Call)
        if (callee := use_of(part.value.func, parents)) and callee.steps == ("append",)
        for inner in _reported(part)
    }

    def expanded(use: Use) -> Use:
        root = aliases.get(use.name)
        return use if root is None else Use(root.name, root.steps + use.steps)

    for part in walk_body(node):
        if isinstance(part, ast.Name):
            use, top = _use_from(part, parents)
            above = parents.get(top)
            if not isinstance(part.ctx, ast.Load) or (
                isinstance(above, ast.Assign) and getattr(above.targets[0], "id", "") in aliases
            ):
                continue
            is_input = part not in reports and not _is_only_written(use, top, node, parents)
            call = parents.get(above) if isinstance(above, ast.keyword) else above
            passed_to = None
            if isinstance(call, ast.Call) and call.func is not top and (callee := use_of(call.func, parents)):
                place = above.arg or "" if isinstance(above, ast.keyword) else call.args.index(top)  # type: ignore[arg-type]
                passed_to = (expanded(callee), place)
            found.mentions.append(Mention(expanded(use), top, is_input, passed_to, appended.get(part)))
        elif isinstance(part, ast.Import):
            for alias in part.names:
                top_name = alias.name.partition(".")[0]
                found.imports[alias.asname or top_name] = (alias.name, None if alias.asname else "")
        elif isinstance(part, ast.ImportFrom):
            for alias in part.names:
                module = "." * part.level + (part.module or "")
                found.imports[alias.asname or alias.name] = (module, alias.name)
    return found


def is_report(node: ast.AST) -> bool:
    """Whether this is a statement that prints or logs."""
    if not (isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call)):
        return False
    if getattr(call.func, "id", "") == "print":
        return all(each.arg != "file" or "std" in ast.unparse(each.value) for each in call.keywords)
    return isinstance(call.func, ast.Attribute) and (
        call.func.attr in _LOGGING_METHODS and "log" in ast.unparse(call.func.value).lower()
    )


def single_assignments(node: Definition) -> dict[str, ast.expr]:
    """The locals that are bound just once, by `name = value`."""
    names = [part for part in walk_body(node) if isinstance(part, ast.Name)]
    bindings = collections.Counter(name.id for name in names if not isinstance(name.ctx, ast.Load))
    bindings.update(part.arg for part in ast.walk(node) if isinstance(part, ast.arg))
    bindings.update(
        name for part in walk_body(node) if isinstance(part, ast.Global | ast.Nonlocal) for name in part.names
    )
    return {
        target.id: part.value
        for part in walk_body(node)
        if isinstance(part, ast.Assign) and len(part.targets) == 1
        if isinstance(target := part.targets[0], ast.Name) and bindings[target.id] == 1
    }


def walk_body(node: Definition) -> Iterator[ast.AST]:
    for statement in node.body if isinstance(node.body, list) else [node.body]:
        yield from ast.walk(statement)


def use_of(node: ast.AST, parents: dict[ast.AST, ast.AST], with_calls: bool = False) -> Use | None:
    """The use that this expression is, if it is one."""
    root = node
    while isinstance(root, ast.Attribute | ast.Subscript) or (with_calls and isinstance(root, ast.Call)):
        root = root.func if isinstance(root, ast.Call) else root.value
    if not isinstance(root, ast.Name):
        return None
    use, top = _use_from(root, parents, stop=node)
    return use if top is node else None


def _reported(node: ast.AST, is_top: bool = True) -> Iterator[ast.AST]:
    """What a report only shows. A call within it may do more."""
    for child in ast.iter_child_nodes(node):
        is_harmless = not isinstance(child, ast.Call) or getattr(child.func, "id", "") in _HARMLESS_CALLS
        if (is_top or is_harmless) and not isinstance(child, ast.NamedExpr):
            yield child
            yield from _reported(child, is_top=False)


def _is_only_written(use: Use, top: ast.AST, function: Definition, parents: dict[ast.AST, ast.AST]) -> bool:
    """Whether this mention changes a value, as of a counter, or reads what the function itself has set."""
    target = top
    while isinstance(above := parents.get(target), ast.Subscript) and above.value is target:
        target = above
    if not isinstance(getattr(target, "ctx", ast.Load()), ast.Load):
        return True
    call = top if isinstance(top, ast.Call) else parents.get(top)
    if isinstance(call, ast.Call) and isinstance(parents.get(call), ast.Expr):
        method = getattr(call.func, "attr", "") if top in (call, call.func) else ""
        if method in _CHANGING_METHODS or getattr(call.func, "id", "") == "next":
            return True
    statement = top
    while statement in parents and not isinstance(statement, ast.stmt):
        statement = parents[statement]
    if isinstance(statement, ast.Assign) and isinstance(total := statement.value, ast.BinOp):
        # As in `calls[name] = calls.get(name, 0) + 1`.
        names = {part.id for part in ast.walk(statement.targets[0]) if isinstance(part, ast.Name)}
        is_count = isinstance(total.op, ast.Add) and getattr(total.right, "value", None) == 1
        if is_count and use.name in names and ast.unparse(top).startswith(_container(statement.targets[0])):
            return True
    for earlier in function.body if isinstance(function.body, list) else ():
        if isinstance(earlier, ast.Assign) and (earlier.end_lineno or 0) < getattr(top, "lineno", 0):
            assigned = use_of(earlier.targets[0], parents)
            if assigned and assigned.steps and use.starts_with(assigned):
                return True
    return False


def _container(target: ast.expr) -> str:
    return ast.unparse(target.value if isinstance(target, ast.Subscript) else target)


def _aliases(node: Definition, parents: dict[ast.AST, ast.AST]) -> dict[str, Use]:
    """The locals that only ever stand for something outside, as after `options = self.options`."""
    found: dict[str, Use] = {}
    for name, value in single_assignments(node).items():
        if (use := use_of(value, parents)) and None not in use.steps:
            root = found.get(use.name, Use(use.name))
            found[name] = Use(root.name, root.steps + use.steps)
    return found


def _use_from(
    name: ast.Name, parents: dict[ast.AST, ast.AST], stop: ast.AST | None = None
) -> tuple[Use, ast.AST]:
    steps: list[str | Item | None] = []
    top: ast.AST = name
    while top is not stop:
        above = parents.get(top)
        call = above if isinstance(above, ast.Call) else None
        constants = [getattr(each, "value", None) for each in call.args] if call else []
        if isinstance(above, ast.Attribute):
            steps.append(above.attr)
        elif (
            isinstance(above, ast.Subscript) and above.value is top and isinstance(above.slice, ast.Constant)
        ):
            steps.append(Item(above.slice.value))
        elif call and call.func is top and not call.args and not call.keywords:
            steps.append(None)
        elif call and call.func is top and steps[-1:] == ["get"] and call.args and _is_constant(call, 0):
            steps[-1] = Item(constants[0], by_get=True)
        elif call and getattr(call.func, "id", "") in ("getattr", "hasattr") and _is_constant(call, 1):
            if call.args[0] is not top or not isinstance(constants[1], str):
                break
            steps.append(constants[1])
        else:
            break
        assert above
        top = above
    return Use(name.id, tuple(steps)), top


def _is_constant(call: ast.Call, place: int) -> bool:
    return len(call.args) > place and isinstance(call.args[place], ast.Constant)
