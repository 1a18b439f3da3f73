"""The paths that a function's source spells out. A native reader opens files without Python seeing it.

`ROOT / "train" / f"{day}.parquet"` names that one pattern, and not all of ROOT.
"""

import ast
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from datalayer.revisions.drift.reports import is_report
from datalayer.revisions.drift.syntax import Definition, single_assignments, walk_body

UNKNOWN_TEXT = "\0"
"""Stands in a name for a piece that is known only when the code runs."""

_SAME_PATH = {"str", "fspath", "abspath", "realpath", "normpath", "expanduser", "resolve", "absolute"}
_SAME_PATH |= {"as_posix", "rstrip"}
_NO_READ = {"mkdir", "makedirs", "name", "stem", "suffix", "relative_to", "split", "startswith", "endswith"}
_NO_READ |= {"write_text", "write_bytes", "touch", "unlink", "to_csv", "to_parquet", "savefig"}
_LOOK_UP = {"get", "pop", "getattr", "hasattr"}
_PROBES = {"exists", "is_file", "isfile", "is_dir", "isdir"}


def path_names(node: Definition, value_of: Callable[[ast.AST], Any]) -> list[str]:
    """`value_of` gives what an expression stands for, if that is known without running it."""
    evaluator = _Evaluator(node, value_of)
    return [
        text
        for statement in (node.body if isinstance(node.body, list) else [node.body])
        for text in evaluator.names_in(statement)
        if text.strip(UNKNOWN_TEXT)
    ]


def has_optional_files(node: Definition) -> bool:
    """Whether the code goes on without a file that is missing, and does not fetch it or fail."""
    for part in walk_body(node):
        handler = part if isinstance(part, ast.ExceptHandler) else None
        if handler and "FileNotFound" in ast.unparse(handler.type or part) and _only_goes_on(handler.body):
            return True
        for test in part.ifs if isinstance(part, ast.comprehension) else [getattr(part, "test", None)]:
            is_negated = isinstance(test, ast.UnaryOp)
            calls = [each for each in ast.walk(test) if isinstance(each, ast.Call)] if test else []
            if any(_called(call) in _PROBES for call in calls) and not _stops_or_waits(part):
                missing = (part.body if is_negated else part.orelse) if isinstance(part, ast.If) else []
                if _only_goes_on(missing):
                    return True
    return False


def _stops_or_waits(test: ast.AST) -> bool:
    """Whether a test for a file decides if or when the factory goes on, and not what it gives."""
    last = test.body[-1] if isinstance(test, ast.If) else None
    call = last.value if isinstance(last, ast.Expr) else None
    ends = isinstance(last, ast.Raise) or (
        isinstance(call, ast.Call) and _called(call).endswith(("exit", "kill"))
    )
    return ends or isinstance(test, ast.Assert | ast.While)


def write_mode(node: ast.AST) -> str:
    """The mode's letter (w, a or x) if this call opens a file only to write it."""
    if not (isinstance(node, ast.Call) and _called(node) == "open"):
        return ""
    given = (getattr(each, "value", "") for each in [*node.args[:2], *(each.value for each in node.keywords)])
    return next((mode[0] for mode in given if isinstance(mode, str) and re.fullmatch("[wax][bt]?", mode)), "")


def _only_goes_on(body: list[ast.stmt]) -> bool:
    parts = (part for statement in body if not is_report(statement) for part in ast.walk(statement))
    return not any(isinstance(part, ast.Call | ast.Raise) for part in parts)


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


class _Evaluator:
    def __init__(self, function: Definition, value_of: Callable[[ast.AST], Any]) -> None:
        self._value_of = value_of
        self._locals = single_assignments(function)
        self._local_texts: dict[str, str | None] = {}
        self._rest: list[ast.AST] = []
        """The operands of the last expression that are no text. They may hold other paths."""

    def names_in(self, node: ast.AST) -> Iterator[str]:
        if is_report(node) or isinstance(node, ast.Raise):
            return
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return
        target = node.targets[0] if isinstance(node, ast.Assign) else None
        self._rest = []
        text = self._text(
            node.value if isinstance(node, ast.Assign) and isinstance(target, ast.Name) else node
        )
        rest = self._rest if text is not None else self._children(node)
        # A local counts where it is used, and so does a parameter after `root = Path(root)`.
        if text is not None and not (
            isinstance(target, ast.Name)
            and (target.id in self._locals or str(self._value_of(target)) == text)
        ):
            yield text
        for child in rest:
            yield from self.names_in(child)

    def _children(self, node: ast.AST) -> list[ast.AST]:
        """Without keys and the like, which name no file even where one has that name."""
        if isinstance(node, ast.Dict):
            return list(node.values)
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            return [node.value]
        if isinstance(node, ast.Attribute) and node.attr in _NO_READ and self._text(node.value) is not None:
            return []
        if write_mode(node):
            return []
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Compare):
            return [child for child in children if self._text(child) is None]
        if isinstance(node, ast.Call) and _called(node) in _NO_READ | _LOOK_UP:
            return [child for child in children if child not in node.args[:1] or self._text(child) is None]
        return children

    def _operand(self, node: ast.AST) -> str:
        text = self._text(node)
        if text is None:
            self._rest.append(node)
        return UNKNOWN_TEXT if text is None else text

    def _text(self, node: ast.AST) -> str | None:
        if isinstance(node, ast.Constant):
            return node.value if isinstance(node.value, str) else None
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            return None
        if isinstance(node, ast.Name) and node.id in self._locals:
            if node.id not in self._local_texts:
                self._local_texts[node.id], rest, self._rest = None, self._rest, []
                self._local_texts[node.id], self._rest = self._text(self._locals[node.id]), rest
            return self._local_texts[node.id]
        if isinstance(value := self._value_of(node), str | os.PathLike):
            return os.fsdecode(value)
        if isinstance(node, ast.JoinedStr):
            return "".join(map(self._field, node.values))
        if isinstance(node, ast.Attribute) and node.attr == "parent":
            return None if (text := self._text(node.value)) is None else os.path.dirname(text)
        if isinstance(node, ast.Subscript) and ast.unparse(node.value).endswith("environ"):
            return os.environ.get(self._text(node.slice) or "")
        if isinstance(node, ast.BinOp):
            return self._operation(node)
        return self._call(node) if isinstance(node, ast.Call) else None

    def _field(self, node: ast.expr) -> str:
        if not isinstance(node, ast.FormattedValue):
            return self._operand(node)
        if node.format_spec is not None or node.conversion != -1:
            return UNKNOWN_TEXT
        return str(value) if type(value := self._value_of(node.value)) is int else self._operand(node.value)

    def _operation(self, node: ast.BinOp) -> str | None:
        if not isinstance(node.op, ast.Div | ast.Add | ast.Mod):
            return None
        left = self._operand(node.left)
        if isinstance(node.op, ast.Mod):
            self._rest.append(node.right)
            text = re.sub(r"%[\w.()]*?[sdi]", UNKNOWN_TEXT, left)
        else:
            right = self._operand(node.right)
            text = os.path.join(left, right) if isinstance(node.op, ast.Div) else left + right
        return text if text.strip(UNKNOWN_TEXT + "/") else None

    def _call(self, node: ast.Call) -> str | None:
        name, callee = _called(node), ast.unparse(node.func)
        owner = self._text(node.func.value) if isinstance(node.func, ast.Attribute) else None
        if name in ("cwd", "getcwd", "home") and not node.args:
            return "~" if name == "home" else "."
        if callee.endswith(("getenv", "environ.get")) and node.args:
            default = self._text(node.args[1]) if len(node.args) > 1 else None
            return os.environ.get(self._text(node.args[0]) or "", default)
        if owner is not None:
            if name in _SAME_PATH:
                return owner
            if name == "format":
                self._rest += [*node.args, *node.keywords]
                return re.sub(r"\{.*?\}", UNKNOWN_TEXT, owner)
            if name in ("joinpath", "glob", "rglob", "with_name"):
                folder = os.path.dirname(owner) if name == "with_name" else owner
                return os.path.join(folder, *["**"] * (name == "rglob"), *map(self._operand, node.args))
            if name == "with_suffix" and node.args:
                return os.path.splitext(owner)[0] + self._operand(node.args[0])
        elif (
            name.endswith("Path")
            or callee.endswith(("path.join", "osp.join", "gfile.join"))
            or callee == "join"
        ):
            text = os.path.join("", *map(self._operand, node.args)) or "."
            return None if UNKNOWN_TEXT in text and not text.strip(UNKNOWN_TEXT + "/") else text
        elif (
            name in (*_SAME_PATH, "dirname") and node.args and (first := self._text(node.args[0])) is not None
        ):
            return os.path.dirname(first) if name == "dirname" else first
        return None
