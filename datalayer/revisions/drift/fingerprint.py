"""Takes the fingerprint of a factory's code, values and arguments."""

import argparse
import dataclasses
import functools
import inspect
import os
import types
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from datalayer.base.hashing import digest
from datalayer.errors import UsageError
from datalayer.revisions.drift import lookup, memos, syntax
from datalayer.revisions.drift.anchors import Anchors
from datalayer.revisions.drift.current import CurrentFingerprint
from datalayer.revisions.drift.findings import Captured
from datalayer.revisions.drift.hosts import HostContext, SettingsView, holds_a_context
from datalayer.revisions.drift.own_code import is_own
from datalayer.revisions.drift.tokens import Hasher
from datalayer.revisions.drift.value_parts import Hashed, names_an_output
from datalayer.revisions.drift.walk import Walk

_OWNERS = ("self", "cls", "context")


@dataclass(frozen=True)
class Subject:
    """A factory, and all else that its fingerprint depends on."""

    factory: Any
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """By name, without those in `ignore=`."""
    ignored: Collection[str] = ()
    """The names of captured values."""
    getters: Mapping[str, Any] = field(default_factory=dict)
    """What the host's methods of these names return."""
    stand_in: Callable[[Any], Any] = lambda value: value


def take(subject: Subject) -> CurrentFingerprint:
    return _Fingerprinter(subject).run()


class _Fingerprinter:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._walk = Walk(subject.getters, subject.ignored)
        factory = subject.factory
        while isinstance(factory, functools.partial):
            factory = factory.func
        self._layers = lookup.layers(getattr(factory, "__func__", factory))
        anchors = Anchors.of(self._layers[0].__code__.co_filename if self._layers else None)
        name = getattr(factory, "__name__", type(factory).__name__)
        self._current = CurrentFingerprint(anchors, name, self._walk.ignored, findings=self._walk.found)
        self._hasher = Hasher(anchors.fixed_spelling, self._stand_in, functools.cache(self._memos_of), False)
        self._hashed: dict[int, tuple[Any, Hashed, list[str]]] = {}
        self._has_untracked_context = False
        self._escaped: set[int] = set()
        self._opened: dict[int, str] = {}

    def run(self) -> CurrentFingerprint:
        current, walk = self._current, self._walk
        try:
            walk.factory(self._subject.factory, self._subject.arguments)
            for name, value in self._subject.arguments.items():
                if not self._is_followed(name):
                    walk.visit(name, value)
            self._hash_values()
        except Exception as error:  # Users' objects can do anything when looked at.
            current.unstable.append(f"that raises {type(error).__name__} when it is looked at")
        if walk.found.reads_a_context and not self._subject.getters:
            current.unstable.append("from a trial's context (use its `experimental.storage`)")
        current.items = walk.found.code | current.items
        for name, value in self._subject.arguments.items():
            if name not in _OWNERS and not holds_a_context(value):
                self._hash_argument(name, value)
        return current

    def _is_followed(self, name: str) -> bool:
        """Whether the walk sees all that is done with an argument."""
        if len(self._layers) != 1 or syntax.find_definition(self._layers[0]) is None:
            return False
        code = self._layers[0].__code__
        return name in lookup.parameter_names(code) and "locals" not in code.co_names

    def _hash_values(self) -> None:
        """Values hold code, and code reads more values."""
        values, done = self._walk.found.values, dict[str, int]()
        while todo := [label for label in values if done.get(label) != len(values[label])]:
            for label in todo:
                done[label] = len(values[label])
                self._hash_label(label)
            while self._has_untracked_context and self._walk.found.untracked_getters:
                self._walk.visit(*self._walk.found.untracked_getters.popitem())

    def _is_input(self, captured: Captured) -> bool:
        if not captured.is_input or captured.appended_to is None:
            return captured.is_input
        every = (each for several in self._walk.found.values.values() for each in several)
        return any(each.is_input and each.value is captured.appended_to for each in every)

    def _hash_label(self, label: str) -> None:
        current, captured = self._current, self._walk.found.values[label]
        inputs = [each for each in captured if self._is_input(each)]
        if not inputs:
            if isinstance(captured[0].value, list | dict | set) and not captured[0].is_input:
                current.left_out[f"{label}, which the factory changes"] = None
            return
        self._escaped.update(id(each.value) for each in inputs)
        # A value counts once for each run of mentions. Their order tells which object has which.
        values = [
            each.value for n, each in enumerate(inputs) if not n or each.value is not inputs[n - 1].value
        ]
        if (
            len(values) == 1
            and _is_bag_of_attributes(values[0])
            and self._opened.setdefault(id(values[0]), label) == label
        ):
            spelled, is_in, where = label.partition(" in ")
            self._walk.visit(f"the class of {label}", type(values[0]))
            for name, member in vars(values[0]).items():
                if name not in self._hasher.memos_of(type(values[0])):
                    self._walk.visit(f"{spelled}.{name}{is_in}{where}", member, True, names_an_output(name))
            return
        results = [self._hash(value) for value in values]
        for each in inputs:
            if not (each.is_spelled and isinstance(each.value, str | os.PathLike)):
                current.texts += self._hash(each.value)[0].texts
        for value, (hashed, _) in zip(values, results, strict=True):
            for code in hashed.code:
                self._walk.visit(f"a function in {label}", code)
            for other in hashed.left_out[:1]:
                current.left_out[f"{'' if other is value else 'part of '}{_with_type(label, other)}"] = None
            if hashed.unstable and not any(value is each for each in self._subject.arguments.values()):
                current.unstable.append(_with_type(label, hashed.unstable[0]))
            is_opaque = not is_own(type(value)) and not isinstance(value, Collection | int | float)
            if value is None or (is_opaque and not hashed.has_random_state):
                current.lazily_filled.add(f"value {label}")
        # One variant for data that stays where it is, and one for data that moves with the code.
        variants = [[tokens[variant % len(tokens)] for _, tokens in results] for variant in (0, 1)]
        tokens = (variant[0] if len(variant) == 1 else "#" + digest(*variant) for variant in variants)
        current.items[f"value {label}"] = list(dict.fromkeys(tokens))

    def _hash(self, value: Any) -> tuple[Hashed, list[str]]:
        """With its tokens. A path has two, since the data may move with the code or stay where it is."""
        if id(value) not in self._hashed:
            hashed = self._hasher.hash(value)
            tokens = [hashed.token]
            if hashed.has_absolute_path:
                relative_spelling = dataclasses.replace(
                    self._hasher, rewrite_path=self._current.anchors.relative_spelling
                )
                tokens.append(relative_spelling.hash(value).token)
            self._hashed[id(value)] = (value, hashed, tokens)
        return self._hashed[id(value)][1:]

    def _hash_argument(self, name: str, value: Any) -> None:
        value = self._what_is_read(value, ()) if self._is_followed(name) else value
        hashed = self._hash(value)[0]
        if hashed.code or hashed.has_stand_in:
            # These two tell one call from another, though the fingerprint follows them in its own way.
            def whole(inner: Any) -> Any:
                return dict(inner) if isinstance(inner, SettingsView) else self._stand_in(inner)

            hashed = dataclasses.replace(self._hasher, stand_in=whole, with_closures=True).hash(value)
        for other in hashed.unstable:
            raise UsageError(
                f"The factory's argument {name!r} holds a {type(other).__name__}, which has no stable value, "
                "so one call cannot be told from another. Pass what it is made from, such as a path, and "
                f"make it inside the factory. If it does not affect the records, pass ignore={name!r}."
            )
        for other in hashed.left_out[:1]:
            self._current.left_out[f"{'' if other is value else 'part of '}{_with_type(name, other)}"] = None
        if not any(other is value for other in hashed.left_out):
            self._current.arguments[name] = hashed.token

    def _what_is_read(self, value: Any, ancestors: tuple[int, ...]) -> Any:
        """Of options such as a Namespace, only the attributes that the code reads select a revision."""
        if id(value) in self._escaped or not lookup.is_data(value) or not lookup.has_attributes(value):
            return value
        if id(value) in ancestors or isinstance(value, Collection):
            return value
        read = sorted(self._walk.found.attributes_by_object.get(id(value), {}).items())
        inner = (*ancestors, id(value))
        return [type(value).__name__, {name: self._what_is_read(member, inner) for name, member in read}]

    def _stand_in(self, value: Any) -> Any:
        if isinstance(value, SettingsView):
            return value.identity()
        if isinstance(value, HostContext):
            self._walk.found.reads_a_context = self._has_untracked_context = True
            return None  # What is read of it counts: its settings as they are read, its getters by name.
        return self._subject.stand_in(value)

    def _memos_of(self, cls: type) -> set[str]:
        self._walk.visit(cls.__name__, cls)
        return {*memos.memo_attributes(cls, self._walk.found.attributes_read), *self._walk.ignored}


def _with_type(label: str, value: Any) -> str:
    return f"{label} (of type {type(value).__name__})"


def _is_bag_of_attributes(value: Any) -> bool:
    """Such an object counts attribute by attribute, so that a message or `ignore=` can name one."""
    if not hasattr(value, "__dict__") or inspect.isclass(value) or isinstance(value, Collection):
        return False
    is_own_bag = is_own(type(value)) and (dataclasses.is_dataclass(value) or holds_a_context(value))
    return is_own_bag or isinstance(value, argparse.Namespace | types.SimpleNamespace)
