"""Follows a factory into the user's functions that it calls and the values that it captures."""

import functools
import inspect
import itertools
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from datalayer.drift import lookup, syntax
from datalayer.drift.lookup import UNKNOWN
from datalayer.drift.own_code import import_if_own, is_own
from datalayer.drift.usage import Use, usage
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
        self._values: dict[str, list[Any]] = {}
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
            for layer in lookup.layers(getattr(factory, "__func__", factory)):
                self._function(layer, bound if layer is function else {})
        else:
            self._thing("the factory", factory)
        for name, value in arguments.items():
            if callable(value):
                self._thing(name, value)
        for label, values in self._values.items():
            value = values[0] if len(values) == 1 else values
            if any(id(each) in self._state for each in values) or label in self._state_names:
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
        by_syntax = [syntax.syntax_token(node)] if node else []
        self.items[label] = [*by_syntax, syntax.bytecode_token(code)]
        where = "" if label == FACTORY else f" in {label.removeprefix('function ')}"
        names = lookup.visible_names(function, with_defaults=label != FACTORY) | dict(bound)
        used = usage(node) if node else lookup.usage_without_source(code, names)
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
            if use.name == "super" and code.co_argcount:
                self._inherited(use, names[code.co_varnames[0]])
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
            for layer in lookup.layers(value.__func__):
                self._function(layer, dict(zip(layer.__code__.co_varnames, [value.__self__], strict=False)))
        elif isinstance(value, functools.partial):
            self._thing(label, value.func)
            self._thing(f"the arguments of {label}", [value.args, value.keywords])
        elif isinstance(value, type):
            self._class(value)
        elif inspect.isroutine(value) or isinstance(value, np.ufunc) or lookup.wrapped(value) is not None:
            self._callable(label, value)
        elif is_plain(value):
            self._value(label, value)
            self._class(type(value))
            self._contents(label, value)
        elif str(type(value).__module__).partition(".")[0] not in ("harness", "logging"):
            self.left_out[f"{label} (of type {type(value).__name__})"] = None
            for name in _IMPLICIT_METHODS if is_own(type(value)) else ():
                self._thing(label, lookup.follow(value, name))

    def _value(self, label: str, value: Any) -> None:
        """One label may stand for several values, as `self.size` does in a method of two objects."""
        values = self._values.setdefault(label, [])
        if not any(value is other for other in values):
            values.append(value)

    def _callable(self, label: str, function: Any) -> None:
        variants = getattr(function, "registry", None)  # Those of a `singledispatch`.
        others = list(variants.values()) if isinstance(variants, types.MappingProxyType) else []
        own = [layer for each in (function, *others) for layer in lookup.layers(each)]
        for layer in own:
            self._function(layer, {})
        if not own:
            # Which of a library's functions it is counts, and what it is bound to, but not its code.
            owner = getattr(function, "__self__", None)
            self._value(label, getattr(function, "__name__", ""))
            self._thing(f"the owner of {label}", UNKNOWN if owner is None else owner)

    def _contents(self, label: str, value: Any) -> None:
        """Code and objects inside a container, such as a list of preprocessing steps."""
        inner = value.values() if isinstance(value, dict) else value
        if not isinstance(value, dict | list | tuple) or not self._is_new(value):
            return
        for item in (*itertools.islice(inner, _MOST_SEARCHED), getattr(value, "default_factory", None)):
            if callable(item) and not is_own(type(item)):
                self._thing(f"a function in {label}", item)
            elif is_own(type(item)) and self._is_new(item, label):
                self._class(type(item))
                self._value(f"an object in {label}", getattr(item, "__dict__", None))
            else:
                self._contents(label, item)

    def _class(self, cls: type) -> None:
        for label, member in lookup.members(cls) if self._is_new(cls) else ():
            self._thing(label, member)

    def _inherited(self, use: Use, instance: Any) -> None:
        """What `super().name` may reach. For `super(Class, self)`, the name is not known here."""
        name = use.steps[1] if len(use.steps) > 1 else None
        for base in type(instance).__mro__[1:]:
            for member in vars(base).values() if name is None else [vars(base).get(str(name))]:
                if isinstance(member, types.FunctionType):
                    self._thing("", types.MethodType(member, instance))

    def _pass(self, callee: Any, place: int | str, argument: Any) -> bool:
        """Follow an object such as `self` into a helper. True if all that is read of it has been seen."""
        if argument is UNKNOWN or not (lookup.has_attributes(argument) or type(argument) is dict):
            return False
        is_class = isinstance(callee, type)
        owner = [callee.__self__] if inspect.ismethod(callee) else [UNKNOWN] * is_class
        layers = lookup.layers(callee.__init__ if is_class else getattr(callee, "__func__", callee))
        if not layers:
            return False
        code = layers[0].__code__
        names = code.co_varnames[: code.co_argcount]
        name = place if isinstance(place, str) else "".join(names[len(owner) + place :][:1])
        if name not in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
            return False
        self._function(layers[0], {**dict(zip(names, owner, strict=False)), name: argument})
        # A constructor may keep it, and then any method may read from it unseen.
        return not is_class and len(layers) == 1 and syntax.find_definition(layers[0]) is not None

    def _is_new(self, *things: Any) -> bool:
        key = tuple(map(id, things))
        # The things are kept, so that no other object can take one of their ids.
        return self._seen.setdefault(key, things) is things
