"""Finds what the uses in one function stand for, and notes the paths and texts that its source has."""

import ast
import types
from collections.abc import Collection, Mapping
from typing import Any

from datalayer.revisions.drift import lookup, syntax
from datalayer.revisions.drift.findings import Findings, is_ignored
from datalayer.revisions.drift.hosts import HostContext, SettingsView
from datalayer.revisions.drift.lookup import UNKNOWN
from datalayer.revisions.drift.path_names import has_optional_files, path_names, write_mode
from datalayer.revisions.drift.usage import Mention, Usage, Use, use_of


class Resolver:
    """It shares `found` and `ignored` with its `Walk`."""

    def __init__(self, getters: Mapping[str, Any], found: Findings, ignored: Collection[str]) -> None:
        self._getters, self._found, self._ignored = getters, found, ignored

    def resolve(
        self, use: Use, names: Mapping[str, Any], is_input: bool = True, into_settings: bool = False
    ) -> tuple[Use, Any]:
        """As much of a use as can be followed without running anything, and what that stands for."""
        value, done = names.get(use.name, UNKNOWN), 0
        while value is not UNKNOWN and done < len(use.steps):
            if isinstance(value, SettingsView) and not into_settings:
                break
            step = use.steps[done]
            if self._getter_at(use, done):
                value, done = self._getters[str(step)], done + 2
                continue
            self._found.reads_a_context |= is_input and isinstance(value, HostContext)
            following = lookup.follow(
                dict(dict.items(value)) if isinstance(value, SettingsView) else value, step
            )
            if following is UNKNOWN:
                if isinstance(step, str) and (lookup.lacks(value, step) or isinstance(value, HostContext)):
                    value = UNKNOWN
                break
            if is_input and lookup.is_data(following):
                self._found.attributes_by_object.setdefault(id(value), {})[str(step)] = following
            value, done = following, done + 1
        return Use(use.name, use.steps[:done]), value

    def note_source(
        self,
        function: types.FunctionType,
        node: syntax.Definition | None,
        used: Usage,
        names: Mapping[str, Any],
    ) -> None:
        found, code = self._found, function.__code__
        found.files.add(code.co_filename)
        constants = list(lookup.texts_in(code))
        found.words.update(constants, lookup.all_names(code), code.co_freevars)
        for text, is_input in used.texts.items() if node else dict.fromkeys(constants, True).items():
            found.texts[text] = is_input or found.texts.get(text, False)
        if node is None:
            found.path_names += constants
            found.attributes_read |= lookup.all_names(code)
            return

        def value_of(expression: ast.AST) -> Any:
            if (use := use_of(expression, used.parents, with_calls=True)) is None:
                return UNKNOWN
            if use == Use("__file__"):
                return function.__globals__.get("__file__")
            reached, value = self.resolve(use, names, is_input=False, into_settings=True)
            return value if reached == use and not is_ignored(str(use), self._ignored) else UNKNOWN

        found.path_names += path_names(node, value_of)
        found.has_optional_files |= has_optional_files(node)
        attributes = (part for part in syntax.walk_body(node) if isinstance(part, ast.Attribute))
        found.attributes_read.update(part.attr for part in attributes if isinstance(part.ctx, ast.Load))

    def note_untracked_getters(self, use: Use, where: str) -> None:
        for place in (place for place in range(len(use.steps)) if self._getter_at(use, place)):
            reached, value = self.resolve(Use("context", use.steps[place:]), {"context": self})
            self._found.untracked_getters[f"{reached}{where}"] = value

    def labels_a_log(self, mention: Mention, names: Mapping[str, Any]) -> bool:
        """Whether this is a host's getter, such as the trial's id, for a helper that only adds to a file."""
        if mention.passed_to is None or self._getters.keys().isdisjoint(mention.use.steps[-2:-1]):
            return False
        layers = lookup.layers(self.resolve(mention.passed_to[0], names)[1])
        node = syntax.find_definition(layers[0]) if len(layers) == 1 else None
        parts = list(syntax.walk_body(node)) if node else []
        return "a" in map(write_mode, parts) and not any(
            isinstance(part, ast.Return | ast.Yield) for part in parts
        )

    def _getter_at(self, use: Use, place: int) -> bool:
        return use.steps[place] in self._getters and use.steps[place + 1 : place + 2] == (None,)
