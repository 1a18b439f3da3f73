"""Finds the code that only prints or logs. What it shows, such as the rank, cannot change the records."""

import ast
from collections.abc import Iterator

from datalayer.revisions.drift.syntax import Definition, single_assignments, walk_body

_LOGGING_METHODS = {"debug", "info", "warning", "warn", "error", "exception", "critical"}
_HARMLESS_CALLS = {"len", "str", "repr", "vars", "format", "type", "round", "int", "float", "bool"}
_PROGRESS_BARS = ("tqdm", "trange")


def is_report(node: ast.AST) -> bool:
    """Whether this is a statement that prints or logs, perhaps on a condition."""
    if isinstance(node, ast.If):
        return all(map(is_report, node.body + node.orelse))
    if not (isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call)):
        return False
    if getattr(call.func, "id", "") == "print":
        return all(each.arg != "file" or "std" in ast.unparse(each.value) for each in call.keywords)
    return isinstance(call.func, ast.Attribute) and (
        call.func.attr in _LOGGING_METHODS and "log" in ast.unparse(call.func.value).lower()
    )


def reported_in(function: Definition) -> set[ast.AST]:
    """The expressions that end only in reports and progress bars, directly or through a local."""
    found: set[ast.AST] = set()
    for part in walk_body(function):
        if isinstance(part, ast.If) and is_report(part):
            found.update(without_effects(part.test))
        elif isinstance(part, ast.Expr) and is_report(part):
            found.update(arguments_of(part.value))
        elif isinstance(part, ast.Call) and ast.unparse(part.func).endswith(_PROGRESS_BARS):
            options = (each.value for each in part.keywords if each.arg not in ("iterable", None))
            found.update(inner for option in options for inner in without_effects(option))
    names = [
        part for part in walk_body(function) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load)
    ]
    for name, value in reversed(single_assignments(function).items()):
        uses = [each for each in names if each.id == name]
        if uses and found.issuperset(uses):
            found.update(without_effects(value))
    return found


def arguments_of(call: ast.AST) -> Iterator[ast.AST]:
    return (inner for child in ast.iter_child_nodes(call) for inner in without_effects(child))


def without_effects(node: ast.AST) -> Iterator[ast.AST]:
    """An expression and its parts, but for the calls in it that may do more than give a value."""
    callee = ast.unparse(node.func) if isinstance(node, ast.Call) else "len"
    is_harmless = callee in _HARMLESS_CALLS or callee.endswith(("environ.get", "getenv"))
    if is_harmless and not isinstance(node, ast.NamedExpr):
        yield node
        yield from arguments_of(node)
