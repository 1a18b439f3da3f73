"""Follows a factory into the user's functions that it calls and the values that it captures."""

import functools
import inspect
import itertools
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from datalayer.drift import lookup, syntax
from datalayer.drift.lookup import UNKNOWN
from datalayer.drift.own_code import import_if_own, is_own
from datalayer.drift.syntax import Use
from datalayer.drift.values import is_plain, value_tokens
from datalayer.settings import is_view
from datalayer.stable_values import token

FACTORY = "the factory's code"
_MAX_DEPTH = 40
_MOST_SEARCHED = 1000
_IMPLICIT_METHODS = ("__call__", "__iter__", "__next__", "__len__", "__getitem__", "__enter__")


class Walk:
    """`getters` maps the names of methods such as "get_data_config" to what they return."""

    def __init__(self, getters: Mapping[str, Any]) -> None:
        self.items: dict[str, list[str]] = {}
        self.left_out: dict[str, None] = {}
        self._getters = getters
        self._seen: dict[tuple[Any, ...], Any] = {}
        self._labels: dict[types.CodeType, str] = {}
        self._values: dict[str, Any] = {}
        self._state: dict[int, Any] = {}
        self._state_names: set[str] = set()
        self._home = Path.cwd()
        self._depth = 0

    def run(self, factory: Any, arguments: Mapping[str, Any]) -> None:
        """`arguments` are those that may matter. The ones with a token select the revision instead."""
        while isinstance(factory, functools.partial):
            factory = factory.func
        function = inspect.unwrap(getattr(factory, "__func__", factory))
        if isinstance(function, types.FunctionType) and is_own(function):
            self._home = Path(function.__code__.co_filename).absolute().parent
            self._labels[function.__code__] = FACTORY
            bound = {name: value for name, value in arguments.items() if token(value) is None}
            if inspect.ismethod(factory):
                bound[function.__code__.co_varnames[0]] = factory.__self__
            self._function(function, bound)
        else:
            self._thing("the factory", factory)
        for name, value in arguments.items():
            if callable(value):
                self._thing(name, value)
        for label, value in self._values.items():
            if id(value) in self._state or label in self._state_names:
                self.left_out[f"{label}, which the factory changes"] = None
                continue
            tokens, is_whole = value_tokens(value, self._home)
            if tokens:
                self.items[f"value {label}"] = tokens
            if not is_whole or not tokens:
                self.left_out[f"part of {label}" if tokens else label] = None

    def _function(self, function: types.FunctionType, bound: Mapping[str, Any]) -> None:
        """`bound` holds what is known of its parameters, such as `self`."""
        if self._depth > _MAX_DEPTH or not self._is_new(function, *bound.values()):
            return
        code, node = function.__code__, syntax.find_definition(function)
        if code not in self._labels:
            name = f"function {function.__qualname__.rpartition('<locals>.')[2]}"
            taken = sum(label.partition(" #")[0] == name for label in self._labels.values())
            self._labels[code] = f"{name} #{taken + 1}" if taken else name
        label = self._labels[code]
        by_syntax = [syntax.syntax_token(node, with_decorators=False)] if node else []
        self.items[label] = [*by_syntax, syntax.bytecode_token(code)]
        where = "" if label == FACTORY else f" in {label.removeprefix('function ')}"
        names = lookup.visible_names(function, with_defaults=label != FACTORY) | dict(bound)
        used = syntax.usage(node) if node else lookup.usage_without_source(code, names)
        for name, (module, member) in used.imports.items():
            names[name] = import_if_own(module, member, function.__globals__.get("__package__")) or UNKNOWN
        self._depth += 1
        for use in used.changed:
            reached, value = self._resolve(use, names)
            if value is not UNKNOWN:
                self._state_names.add(f"{reached}{where}")
                if isinstance(value, list | dict | set | bytearray):
                    self._state[id(value)] = value
        uses = list(used.uses)
        for callee, place, argument in used.passed:
            if self._pass(self._resolve(callee, names)[1], place, self._resolve(argument, names)[1]):
                uses.remove(argument)
        for use in uses:
            reached, value = self._resolve(use, names)
            self._thing(f"{reached}{where}", value)
        self._depth -= 1

    def _resolve(self, use: Use, names: Mapping[str, Any]) -> tuple[Use, Any]:
        """As much of a use as can be followed without running anything, and what that stands for."""
        value, done = names.get(use.name, UNKNOWN), 0
        while value is not UNKNOWN and done < len(use.steps) and not is_view(value):
            step = use.steps[done]
            if isinstance(step, str) and step in self._getters and use.steps[done + 1 : done + 2] == (None,):
                value, done = self._getters[step], done + 2
                continue
            following = lookup.follow(value, step)
            if following is UNKNOWN:
                if isinstance(step, str) and not is_plain(value) and not callable(value):
                    value = value if not lookup.has_attributes(value) else UNKNOWN
                break
            value, done = following, done + 1
        return Use(use.name, use.steps[:done]), value

    def _thing(self, label: str, value: Any) -> None:
        if value is UNKNOWN or is_view(value) or isinstance(value, types.ModuleType):
            return
        if inspect.ismethod(value):
            if isinstance(function := inspect.unwrap(value.__func__), types.FunctionType) and is_own(
                function
            ):
                self._function(
                    function, dict(zip(function.__code__.co_varnames, [value.__self__], strict=False))
                )
        elif isinstance(value, functools.partial):
            self._thing(label, value.func)
            self._thing(f"the arguments of {label}", [value.args, value.keywords])
        elif isinstance(value, type):
            self._class(value)
        elif inspect.isroutine(value) or lookup.wrapped(value) is not None:
            if isinstance(value, types.FunctionType) and is_own(value):
                self._function(value, {})
            if (inner := lookup.wrapped(value)) is not None and self._is_new(value, inner):
                self._thing(label, inner)
        elif is_plain(value):
            self._values.setdefault(label, value)
            inner = (
                value.values()
                if isinstance(value, dict)
                else value
                if isinstance(value, list | tuple)
                else ()
            )
            for item in itertools.islice(inner, _MOST_SEARCHED) if self._is_new(value) else ():
                if callable(item) or isinstance(item, dict):
                    self._thing(label, item)
        elif str(type(value).__module__).partition(".")[0] not in ("harness", "logging"):
            self.left_out[f"{label} (a {type(value).__name__})"] = None
            for name in _IMPLICIT_METHODS if is_own(type(value)) else ():
                self._thing(label, lookup.follow(value, name))

    def _class(self, cls: type) -> None:
        for base in filter(is_own, cls.__mro__) if self._is_new(cls) else ():
            for name, member in vars(base).items():
                member = getattr(member, "fget", None) or getattr(member, "__func__", member)
                # A dataclass's generated methods differ between versions of Python.
                is_written = isinstance(member, types.FunctionType) and syntax.find_definition(member)
                if is_written or (not name.startswith("_") and not callable(member) and is_plain(member)):
                    self._thing(f"{base.__name__}.{name}", member)

    def _pass(self, callee: Any, place: int | str, argument: Any) -> bool:
        """Follow an object such as `self` into a helper, to see which of its attributes are read."""
        if argument is UNKNOWN or is_plain(argument) or not lookup.has_attributes(argument):
            return False
        owner = (
            [callee.__self__] if inspect.ismethod(callee) else [UNKNOWN] if isinstance(callee, type) else []
        )
        function = callee.__init__ if isinstance(callee, type) else getattr(callee, "__func__", callee)  # type: ignore[misc]
        if isinstance(function, types.FunctionType) and is_own(function := inspect.unwrap(function)):
            names = function.__code__.co_varnames[: function.__code__.co_argcount]
            given = [*owner, *[UNKNOWN] * place, argument] if isinstance(place, int) else owner
            bound = dict(zip(names, given, strict=False))
            self._function(function, bound | ({place: argument} if isinstance(place, str) else {}))
            # A constructor may keep it, and then any method may read from it unseen.
            return not isinstance(callee, type) and not callable(argument)
        return False

    def _is_new(self, *things: Any) -> bool:
        key = tuple(map(id, things))
        # The things are kept, so that no other object can take one of their ids.
        return self._seen.setdefault(key, things) is things
