"""The outside names that a function's source uses, and what it does with them."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from datalayer.revisions.drift.reports import arguments_of, reported_in
from datalayer.revisions.drift.syntax import Definition, single_assignments, walk_body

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
_QUERY_METHODS = {"query": "@", "eval": "@", "sql": r"(?i)(?:from|join)\s+"}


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
    in_queries: set[str] = field(default_factory=set)
    texts: dict[str, bool] = field(default_factory=dict)
    """For each constant: whether it stands anywhere but in a report."""


def usage(node: Definition) -> Usage:
    parents = {child: parent for parent in walk_body(node) for child in ast.iter_child_nodes(parent)}
    found = Usage(parents=parents)
    aliases = _aliases(node, parents)
    reports = reported_in(node)
    appended = {
        inner: Use(callee.name)
        for part in walk_body(node)
        if isinstance(part, ast.Expr) and isinstance(part.value, ast.Call)
        if (callee := use_of(part.value.func, parents)) and callee.steps == ("append",)
        for inner in arguments_of(part.value)
    }

    def expanded(use: Use) -> Use:
        root = aliases.get(use.name)
        return use if root is None else Use(root.name, root.steps + use.steps)

    for use in _named_in_queries(node):
        found.mentions.append(Mention(expanded(use), node, is_input=True))
        found.in_queries.add(use.name)
    for part in walk_body(node):
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            found.texts[part.value] = found.texts.get(part.value, False) or part not in reports
        elif isinstance(part, ast.Name):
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


def _named_in_queries(node: Definition) -> Iterator[Use]:
    """pandas and DuckDB look the names in a query up among the caller's variables."""
    for call in (part for part in walk_body(node) if isinstance(part, ast.Call) and part.args):
        if (prefix := _QUERY_METHODS.get(getattr(call.func, "attr", ""))) is not None:
            texts = (getattr(part, "value", None) for part in ast.walk(call.args[0]))
            query = " ".join(text for text in texts if isinstance(text, str))
            for name, *steps in (
                found.split(".") for found in re.findall(prefix + r"([A-Za-z_][\w.]*)", query)
            ):
                yield Use(name, tuple(steps))


def use_of(node: ast.AST, parents: dict[ast.AST, ast.AST], with_calls: bool = False) -> Use | None:
    """The use that this expression is, if it is one."""
    root = node
    while isinstance(root, ast.Attribute | ast.Subscript) or (with_calls and isinstance(root, ast.Call)):
        root = root.func if isinstance(root, ast.Call) else root.value
    if not isinstance(root, ast.Name):
        return None
    use, top = _use_from(root, parents, stop=node)
    return use if top is node else None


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
