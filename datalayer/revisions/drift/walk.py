"""Follows a factory into the user's functions that it calls and the values that it captures."""

import functools
import inspect
import types
from collections.abc import Collection, Mapping
from typing import Any

from datalayer.revisions.drift import lookup, memos, syntax
from datalayer.revisions.drift.findings import FACTORY, Captured, Findings, is_ignored
from datalayer.revisions.drift.hosts import HostContext
from datalayer.revisions.drift.lookup import UNKNOWN
from datalayer.revisions.drift.own_code import import_if_own, is_own
from datalayer.revisions.drift.resolving import Resolver
from datalayer.revisions.drift.usage import Mention, Use, usage

_IMPLICIT_METHODS = ("__call__", "__iter__", "__next__", "__len__", "__getitem__", "__enter__")


class Walk:
    """`getters` maps the names of methods such as "get_data_config" to what they return."""

    def __init__(self, getters: Mapping[str, Any], ignored: Collection[str]) -> None:
        self.found = Findings()
        self.ignored = set(ignored)
        self._resolver = Resolver(getters, self.found, self.ignored)
        self._seen: dict[tuple[Any, ...], Any] = {}
        self._labels: dict[types.CodeType, str] = {}

    def factory(self, factory: Any, arguments: Mapping[str, Any]) -> None:
        while isinstance(factory, functools.partial):
            factory = factory.func
        function = inspect.unwrap(getattr(factory, "__func__", factory))
        if not (isinstance(function, types.FunctionType) and is_own(function)):
            self.visit("the factory", factory)
            return
        self._labels[function.__code__] = FACTORY
        bound = dict(arguments)
        if inspect.ismethod(factory):
            bound[function.__code__.co_varnames[0]] = factory.__self__
        self._note_wrappers(factory)
        for layer in lookup.layers(getattr(factory, "__func__", factory)):
            self._function(layer, bound if layer is function else {})

    def visit(self, label: str, value: Any, is_input: bool = True, is_spelled: bool = False) -> None:
        """Follow a function, class or module, and note anything else as a value."""
        if value is UNKNOWN or is_ignored(label, self.ignored):
            return
        self._note_choice(label, value)
        if lookup.is_data(value):
            self.found.values.setdefault(label, []).append(Captured(value, is_input, is_spelled))
            for name in _IMPLICIT_METHODS if is_input and is_own(type(value)) else ():
                if lookup.layers(inspect.getattr_static(type(value), name, None)):
                    self.visit(label, lookup.follow(value, name))
        elif isinstance(value, types.ModuleType):
            if is_input and is_own(value) and self._is_new(value):
                for name, member in list(vars(value).items()):
                    if not name.startswith("__") and not isinstance(member, types.ModuleType):
                        self.visit(f"{label}.{name}", member)
        elif inspect.ismethod(value):
            self._method(label, value, is_input)
        elif isinstance(value, functools.partial):
            self.visit(label, value.func)
            self.visit(f"the arguments of {label}", [value.args, value.keywords])
        elif isinstance(value, type):
            if not is_own(value):
                self.visit(f"the class {label}", value.__name__, is_input, is_spelled=True)
            for name, member in lookup.members(value) if self._is_new(value) else ():
                self.visit(name, member)
        else:
            self._callable(label, value, is_input)

    def _note_choice(self, label: str, value: Any) -> None:
        """Which of the user's functions or classes a name stands for is a value: trials may differ in it."""
        spelled = label.partition(" in ")[0]
        if " " in spelled or not (isinstance(value, type) or inspect.isroutine(value)):
            return
        if inspect.ismethod(value) and is_own(type(value.__self__)):
            names = f"{type(value.__self__).__name__} {value.__name__}"
            self.found.values.setdefault(f"the method {label}", []).append(Captured(names, True, True))
        elif not inspect.ismethod(value) and is_own(value) and not spelled.endswith(value.__name__):
            self.found.values.setdefault(label, []).append(Captured(value, True, True))

    def _function(self, function: types.FunctionType, bound: Mapping[str, Any]) -> None:
        """`bound` holds what is known of its parameters, such as `self`."""
        if not self._is_new(function, *bound.values()):
            return
        code, node = function.__code__, syntax.find_definition(function)
        if code not in self._labels:
            name = f"function {function.__qualname__.rpartition('<locals>.')[2]}"
            namesakes = sum(label.partition(" #")[0] == name for label in self._labels.values())
            self._labels[code] = f"{name} #{namesakes + 1}" if namesakes else name
        label = self._labels[code]
        is_generated = node is None and (code.co_filename, code.co_name) == ("<string>", "__repr__")
        (self.found.generated if is_generated else self.found.code)[label] = [
            *([syntax.syntax_token(node)] if node else []),
            syntax.bytecode_token(code),
        ]
        where = "" if label == FACTORY else f" in {label.removeprefix('function ')}"
        names = lookup.visible_names(function, with_defaults=label != FACTORY) | dict(bound)
        used = usage(node) if node else lookup.usage_without_source(code, names)
        for name, (module, member) in used.imports.items():
            names[name] = import_if_own(module, member, function.__globals__.get("__package__")) or UNKNOWN
        for name in used.in_queries - {*code.co_varnames, *code.co_freevars, *code.co_cellvars}:
            names[name] = function.__globals__.get(name, UNKNOWN)
        self._resolver.note_source(function, node, used, names)
        own_memos = memos.memos_in(used, function) if node else []
        followed = [mention for mention in used.mentions if self._follow_into_callee(mention, names)]
        for mention in (each for each in used.mentions if each not in followed):
            use = mention.use
            if use.name == "super" and code.co_argcount:
                self._inherited(use, names[code.co_varnames[0]])
            if use.name in ("globals", "eval") and use.name not in names:
                self._globals(function, where)
            is_input = mention.is_input and not any(map(use.starts_with, own_memos))
            is_input &= not self._resolver.labels_a_log(mention, names)
            reached, value = self._resolver.resolve(use, names, is_input)
            if value is UNKNOWN and is_input:
                self._resolver.note_untracked_getters(use, where)
            sink = names.get(mention.appended_to.name) if mention.appended_to else None
            if type(sink) is list and lookup.is_data(value) and value is not UNKNOWN:
                self.found.values.setdefault(f"{reached}{where}", []).append(
                    Captured(value, is_input, True, sink)
                )
            else:
                self.visit(f"{reached}{where}", value, is_input, is_spelled=node is not None)

    def _method(self, label: str, method: types.MethodType, is_input: bool) -> None:
        owner, layers = method.__self__, lookup.layers(method.__func__)
        self._note_wrappers(method.__func__)
        for layer in layers:
            self._function(layer, dict(zip(layer.__code__.co_varnames, [owner], strict=False)))
        if not isinstance(owner, HostContext) and (not layers or not layers[0].__code__.co_argcount):
            # A library's method may read any part of its object.
            self.visit(f"the method {label}", method.__name__, is_input, is_spelled=True)
            self.visit(label.rpartition(".")[0] or label, owner, is_input)

    def _callable(self, label: str, function: Any, is_input: bool) -> None:
        variants = getattr(function, "registry", None)  # Those of a `singledispatch`.
        others = list(variants.values()) if isinstance(variants, types.MappingProxyType) else []
        own = [layer for each in (function, *others) for layer in lookup.layers(each)]
        self._note_wrappers(function, label)
        for layer in own:
            self._function(layer, {})
        if not own:
            # Which of a library's functions it is counts, and what it is bound to, but not its code.
            self.visit(label, getattr(function, "__name__", ""), is_input, is_spelled=True)
            owner = getattr(function, "__self__", None)
            self.visit(f"the owner of {label}", UNKNOWN if owner is None else owner, is_input)
            if "<locals>" in getattr(function, "__qualname__", ""):
                self.visit(f"what {label} captures", [function], is_input)

    def _note_wrappers(self, function: Any, label: str = "") -> None:
        if not lookup.layers(function):
            return
        if hasattr(function, "cache_clear"):
            self.found.memoized.append(function)
        if label and (cached := getattr(function, "_factory_options", None)):
            self.ignored |= set(cached.ignored)
            self.found.unwatched += cached.unwatched
            self.visit(f"the dataset of {label}", [str(cached.key), cached.parts, cached.sources])

    def _inherited(self, use: Use, instance: Any) -> None:
        """What `super().name` may reach. For `super(Class, self)`, the name is not known here."""
        name = use.steps[1] if len(use.steps) > 1 else None
        for base in type(instance).__mro__[1:]:
            for member in vars(base).values() if name is None else [vars(base).get(str(name))]:
                if isinstance(member, types.FunctionType) and (name is not None or is_own(member)):
                    self.visit(f"self.{member.__name__}", types.MethodType(member, instance))

    def _globals(self, function: types.FunctionType, where: str) -> None:
        """Any function of the module may be reached by name, and so may a value that the code spells."""
        texts = list(lookup.texts_in(function.__code__))
        for name, member in list(function.__globals__.items()):
            is_spelled = any(name in text for text in texts) or name.isupper()
            if not name.startswith("__") and (is_spelled or lookup.layers(member)):
                self.visit(f"{name}{where}", member)

    def _follow_into_callee(self, mention: Mention, names: Mapping[str, Any]) -> bool:
        """Follow an object such as `self` into a helper. True if all that is read of it has been seen."""
        if mention.passed_to is None:
            return False
        reached, argument = self._resolver.resolve(mention.use, names, mention.is_input)
        if argument is UNKNOWN or reached != mention.use or is_ignored(str(reached), self.ignored):
            return False
        if not (lookup.has_attributes(argument) or type(argument) is dict):
            return False
        callee, place = self._resolver.resolve(mention.passed_to[0], names)[1], mention.passed_to[1]
        is_class = isinstance(callee, type)
        owner = [callee.__self__] if inspect.ismethod(callee) else [UNKNOWN] * is_class
        layers = lookup.layers(callee.__init__ if is_class else getattr(callee, "__func__", callee))
        if not layers:
            return False
        code = layers[0].__code__
        parameters = code.co_varnames[: code.co_argcount]
        name = place if isinstance(place, str) else "".join(parameters[len(owner) + place :][:1])
        if name not in lookup.parameter_names(code):
            return False
        self._function(layers[0], {**dict(zip(parameters, owner, strict=False)), name: argument})
        # A constructor may keep it, and then any method may read from it unseen.
        return not is_class and len(layers) == 1 and syntax.find_definition(layers[0]) is not None

    def _is_new(self, *things: Any) -> bool:
        key = tuple(map(id, things))
        # The things are kept, so that no other object can take one of their ids.
        return self._seen.setdefault(key, things) is things
