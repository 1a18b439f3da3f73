"""Merging the sources of one configuration. No I/O happens here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from master_config.errors import KeyPath, Origin, Problem
from master_config.hyperparameters import is_typed_form
from master_config.storage import DEFAULT_TYPE
from master_config.values import thaw

_STORAGE_SECTIONS = {("data_layer",), ("checkpoint_storage",)}
_LENGTHS = {("searcher", "max_length"), ("min_validation_period",), ("min_checkpoint_period",)}
_LENGTH_SPELLINGS = {"max_length", "max_steps"}


@dataclass(frozen=True)
class Layer:
    """One source of settings, where each key was typed, and the mistakes met while reading it."""

    settings: Mapping[Any, Any]
    origins: Mapping[KeyPath, Origin] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()

    def origin_of(self, key: KeyPath) -> Origin:
        """Where `key` was typed or, for an absent key, the section that should hold it."""
        known = (key[:length] for length in range(len(key), -1, -1))
        return next((self.origins[part] for part in known if part in self.origins), Origin("config"))


def merge(layers: Sequence[Layer]) -> Layer:
    """Merge layers, given weakest first, into a new one."""
    settings: dict[Any, Any] = {}
    origins: dict[KeyPath, Origin] = {}
    for layer in layers:
        settings = _overlay(settings, layer.settings, ())
        # A section's other mistakes are to be mended where it was opened, not at a --set into it.
        origins.update(
            (key, origin)
            for key, origin in layer.origins.items()
            if key not in origins or not isinstance(_value_at(layer.settings, key), Mapping)
        )
    return Layer(settings, origins, tuple(problem for layer in layers for problem in layer.problems))


def _value_at(value: Any, key: KeyPath) -> Any:
    for part in key:
        value = value.get(part) if isinstance(value, Mapping) else None
    return value


def _overlay(weak: Any, strong: Any, key: KeyPath) -> Any:
    if not (isinstance(weak, Mapping) and isinstance(strong, Mapping)) or _replaces(weak, strong, key):
        return thaw(strong)
    merged = dict(weak)
    if key == ("searcher",) and not _LENGTH_SPELLINGS.isdisjoint(strong):
        merged = {name: value for name, value in weak.items() if name not in _LENGTH_SPELLINGS}
    for name, value in strong.items():
        merged[name] = _overlay(merged.get(name), value, (*key, name))
    return merged


def _replaces(weak: Mapping[Any, Any], strong: Mapping[Any, Any], key: KeyPath) -> bool:
    if key in _LENGTHS:
        return True
    typed = key in _STORAGE_SECTIONS or (key[:1] == ("hyperparameters",) and is_typed_form(strong))
    return typed and "type" in strong and _type_of(strong) != _type_of(weak)


def _type_of(section: Mapping[Any, Any]) -> str:
    return str(section.get("type") or DEFAULT_TYPE).strip().lower().replace("-", "_")
