"""Merging the sources of one configuration. No I/O happens here."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from master_config.errors import KeyPath, Origin, Problem
from master_config.sections.checkpoints import DATA_LAYER_SPELLINGS
from master_config.sections.fields import as_word
from master_config.sections.hyperparameters import is_range_or_const
from master_config.sections.storage import DEFAULT_TYPE
from master_config.values import USER_SECTIONS, thaw

_STORAGE_SECTIONS = {("data_layer",), ("checkpoint_storage",)}
_LENGTHS = {("searcher", "max_length"), ("min_validation_period",), ("min_checkpoint_period",)}
# Pairs of keys that mean the same. A layer that sets one removes the other from weaker layers.
_SYNONYMS: dict[KeyPath, Collection[tuple[str, str]]] = {
    ("searcher",): [("max_length", "max_steps")],
    ("checkpoint_storage",): DATA_LAYER_SPELLINGS.items(),
}
_ABSENT = object()


@dataclass(frozen=True)
class Layer:
    """One source of settings, where each key was typed, and the mistakes met while reading it."""

    settings: Mapping[Any, Any]
    origins: Mapping[KeyPath, Origin] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()
    skipped: tuple[str, ...] = ()

    @property
    def is_file(self) -> bool:
        return self.origin_of(()).folder is not None

    def origin_of(self, key: KeyPath) -> Origin:
        """Where `key` was typed or, for an absent key, the section that should hold it."""
        known = (key[:length] for length in range(len(key), -1, -1))
        return next((self.origins[part] for part in known if part in self.origins), Origin("config"))

    def without(self, sections: Collection[str]) -> Layer:
        """A copy without `sections`. Those that this layer had are listed in the copy's `skipped`."""
        kept = {key: value for key, value in self.settings.items() if key not in sections}
        return replace(self, settings=kept, skipped=tuple(key for key in self.settings if key in sections))


def merge(layers: Sequence[Layer]) -> Layer:
    """Merge layers, given weakest first, into a new one."""
    settings: dict[Any, Any] = {}
    origins: dict[KeyPath, Origin] = {}
    for layer in layers:
        is_file = layer.is_file
        given = _without_blanks(layer.settings, settings, ()) if is_file else layer.settings
        settings = _overlay(settings, given, ())
        for key, origin in layer.origins.items():
            value = _value_at(given, key)
            # A --set of one key does not move its section's origin away from the file.
            if value is not _ABSENT and (is_file or key not in origins or not isinstance(value, Mapping)):
                origins[key] = origin
        origins = {key: origin for key, origin in origins.items() if _value_at(settings, key) is not _ABSENT}
    problems = tuple(problem for layer in layers for problem in layer.problems)
    return Layer(settings, origins, problems, tuple(key for layer in layers for key in layer.skipped))


def _value_at(value: Any, key: KeyPath) -> Any:
    for part in key:
        value = value.get(part, _ABSENT) if isinstance(value, Mapping) else _ABSENT
    return value


def _without_blanks(strong: Any, weak: Any, key: KeyPath) -> Any:
    """Drop blank keys that would hide a weaker value. In the user's sections null is a value, and stays."""
    if not (isinstance(weak, Mapping) and isinstance(strong, Mapping)) or key in USER_SECTIONS:
        return strong
    return {
        name: _without_blanks(value, weak.get(name), (*key, name))
        for name, value in strong.items()
        if value is not None or name not in weak
    }


def _overlay(weak: Any, strong: Any, key: KeyPath) -> Any:
    if not (isinstance(weak, Mapping) and isinstance(strong, Mapping)) or _replaces(weak, strong, key):
        return thaw(strong)
    pairs = [pair for pair in _SYNONYMS.get(key, ()) if any(strong.get(name) is not None for name in pair)]
    merged = {name: value for name, value in weak.items() if not any(name in pair for pair in pairs)}
    for name, value in strong.items():
        merged[name] = _overlay(merged.get(name), value, (*key, name))
    return merged


def _replaces(weak: Mapping[Any, Any], strong: Mapping[Any, Any], key: KeyPath) -> bool:
    """Whether `strong` replaces `weak` whole, instead of being merged into it."""
    if key in _LENGTHS:
        return True
    is_range = key[:1] == ("hyperparameters",) and (is_range_or_const(strong) or is_range_or_const(weak))
    return (is_range or key in _STORAGE_SECTIONS) and "type" in strong and _type_of(strong) != _type_of(weak)


def _type_of(section: Mapping[Any, Any]) -> str:
    return as_word(section.get("type") or DEFAULT_TYPE)
