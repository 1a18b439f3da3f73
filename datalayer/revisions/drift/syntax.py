"""Finds a function's source, and makes tokens for its code."""

import ast
import collections
import functools
import linecache
import sys
import types
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from datalayer.base.hashing import digest

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_NO_MEANING = {"ctx", "kind", "type_comment", "annotation", "returns", "type_params"}


def find_definition(function: types.FunctionType) -> Definition | None:
    """None if there is no source, or if the file was edited after Python had loaded it."""
    code = function.__code__
    source = _source(function)
    found = _definitions(source).get((code.co_name, code.co_firstlineno), [])
    return next((node for node, compiled in found if bytecode_token(compiled) == bytecode_token(code)), None)


def module_of(function: types.FunctionType) -> ast.Module:
    """The file of a function whose definition was found."""
    return _parsed(_source(function))


def _source(function: types.FunctionType) -> str:
    name = function.__code__.co_filename
    linecache.checkcache(name)
    source = "".join(linecache.getlines(name, function.__globals__))
    if not source and name == "<string>" and "-c" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-c") + 1]
    return source


@functools.lru_cache(maxsize=64)
def _parsed(source: str) -> ast.Module:
    return ast.parse(source)


def bytecode_token(code: types.CodeType) -> str:
    """Equal code gives an equal token, but only within one version of Python."""

    def constant(value: Any) -> str:
        if isinstance(value, types.CodeType):
            return bytecode_token(value)
        return repr(sorted(map(repr, value))) if isinstance(value, frozenset) else repr(value)

    return digest(code.co_code.hex(), repr(code.co_names), *map(constant, code.co_consts))


def syntax_token(node: Definition) -> str:
    """Comments, docstrings, annotations, layout, the function's name and the Python version do not count."""
    return digest(repr(_shape([node.args, node.body])))


def file_token(path: str) -> str:
    """As `syntax_token`, for a whole module. Empty if it is absent, and "?" if it is no Python source."""
    # An entry without a time is from a loader, and is the code that runs, whatever the file now holds.
    entry: Any = linecache.cache.get(path, ())
    try:
        source = "".join(entry[2]) if len(entry) > 1 and entry[1] is None else Path(path).read_bytes()
        return digest(repr(_shape(ast.parse(source).body)))
    except OSError:
        return ""
    except (SyntaxError, ValueError):
        return "?"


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
            tree = _parsed(source)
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
