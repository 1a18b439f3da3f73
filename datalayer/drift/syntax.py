"""Reads a function's source: a token for its code, and the outside names that it uses."""

import ast
import functools
import linecache
import sys
import types
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from datalayer.stable_values import digest

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_NO_MEANING = {"ctx", "kind", "type_comment", "annotation", "returns", "type_params"}
_CHANGING_METHODS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "clear"}
_CHANGING_METHODS |= {"pop", "popleft", "popitem", "remove", "discard"}


@dataclass(frozen=True)
class Item:
    """A step such as `["size"]`."""

    key: Any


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


def find_definition(function: types.FunctionType) -> Definition | None:
    """None if there is no source, or if the file was edited after Python had loaded it."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if not source and code.co_filename == "<string>" and "-c" in sys.orig_argv[:-1]:
        source = sys.orig_argv[sys.orig_argv.index("-c") + 1]
    # pytest rewrites the asserts of the modules that it loads, so their code never equals their source's.
    rewritten = "@py_builtins" in function.__globals__
    found = _definitions(source).get((code.co_name, code.co_firstlineno), [])
    for node, compiled in found:
        if bytecode_token(compiled) == bytecode_token(code):
            return node
    return found[0][0] if len(found) == 1 and rewritten else None


def bytecode_token(code: types.CodeType) -> str:
    """Equal code gives an equal token, but only within one version of Python."""

    def constant(value: Any) -> str:
        if isinstance(value, types.CodeType):
            return bytecode_token(value)
        return repr(sorted(map(repr, value))) if isinstance(value, frozenset) else repr(value)

    return digest(code.co_code.hex(), repr(code.co_names), *map(constant, code.co_consts))


def syntax_token(node: Definition, with_decorators: bool) -> str:
    """Comments, docstrings, annotations, layout, the function's name and the Python version do not count."""
    decorators = getattr(node, "decorator_list", []) if with_decorators else []
    return digest(repr(_shape([node.args, node.body, decorators])))


def usage(node: Definition) -> Usage:
    parents = {child: parent for parent in _walk(node) for child in ast.iter_child_nodes(parent)}
    found = Usage([], [], [], {})
    for part in _walk(node):
        if isinstance(part, ast.Name):
            use, top = _use_from(part, parents)
            is_changed = not isinstance(getattr(top, "ctx", ast.Load()), ast.Load)
            above = parents.get(top)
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
                    found.passed.append((callee, where, passed))  # type: ignore[arg-type]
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


def _shape(node: Any) -> Any:
    if isinstance(node, list):
        return [_shape(item) for item in node if not _is_filler(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # Some versions of Python put empty strings between the fields.
        return ["f", _shape([part for part in node.values if getattr(part, "value", None) != ""])]
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _shape(value) for name, value in ast.iter_fields(node) if name not in _NO_MEANING}
    return [
        type(node).__name__,
        *sorted((name, value) for name, value in fields.items() if value not in (None, [])),
    ]


def _is_filler(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


@functools.lru_cache(maxsize=64)
def _definitions(source: str) -> dict[tuple[str, int], list[tuple[Definition, types.CodeType]]]:
    """The functions of a file, and what they compile to, by name and first line."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
            module = compile(tree, "<source>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}
    nodes: dict[tuple[str, int], list[Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            first_line = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
            nodes.setdefault((getattr(node, "name", "<lambda>"), first_line), []).append(node)
    codes: dict[tuple[str, int], list[types.CodeType]] = {}
    for code in _codes(module):
        codes.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    # Lambdas that share a line pair up by their order on it.
    return {
        place: list(zip(sorted(found, key=lambda node: node.col_offset), codes[place], strict=True))
        for place, found in nodes.items()
        if len(codes.get(place, [])) == len(found)
    }


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _codes(constant)
