"""Hyperparameters: plain values, nested groups, and ranges to draw from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import ValidationError

from master_config.errors import KeyPath, describe, nearest
from master_config.sections.base import MISSING, Mistake, Section, mistakes_in, validation_error
from master_config.sections.fields import read_choice, read_whole
from master_config.sections.ranges import Categorical, DoubleRange, IntRange, LogRange, Range
from master_config.values import FrozenDict, freeze


class _Const(Section):
    type: Literal["const"]
    val: Any = None


MODELS_BY_TYPE: dict[str, type[Section]] = {
    "const": _Const,
    "int": IntRange,
    "double": DoubleRange,
    "log": LogRange,
    "categorical": Categorical,
}


def is_range_or_const(value: Mapping[Any, Any]) -> bool:
    """Tell `{type: int, ...}` from a group of the user's own, such as `{type: adam, beta: 0.9}`."""
    has_range_keys = not {"val", "vals", "minval", "maxval"}.isdisjoint(value)
    return "type" in value and (str(value["type"]).lower() in MODELS_BY_TYPE or has_range_keys)


def _read(value: object, key: KeyPath, mistakes: list[Mistake]) -> Any:
    if not isinstance(value, Mapping):
        return freeze(value)
    if not is_range_or_const(value):
        return FrozenDict({name: _read(item, (*key, name), mistakes) for name, item in value.items()})
    try:
        name = read_choice(value["type"], MODELS_BY_TYPE)
        model = MODELS_BY_TYPE[name].model_validate({**value, "type": name})
    except ValidationError as error:
        mistakes.extend(((*key, *inner), message) for inner, message in mistakes_in(error))
    except ValueError as error:
        mistakes.append(((*key, "type"), str(error)))
    else:
        if not isinstance(model, _Const):
            return model
        if "val" in value:
            return freeze(model.val)
        mistakes.append(((*key, "val"), MISSING))
    return None


def _read_batch_size(size: object) -> object:
    if isinstance(size, Categorical):
        return size.model_copy(update={"vals": tuple(read_whole(option, 1) for option in size.vals)})
    if isinstance(size, IntRange):
        read_whole(size.minval, 1)
        return size
    if isinstance(size, Range):
        raise ValueError("found a range of fractions, expected whole numbers. Use type int or categorical.")
    return read_whole(size, 1)


def read_hyperparameters(given: object) -> FrozenDict:
    """Validate the `hyperparameters` section. A `const` becomes its value."""
    if not isinstance(given, Mapping):
        raise ValueError(f"found {describe(given)}, expected `name: value` lines.")
    mistakes: list[Mistake] = []
    tree = {name: _read(value, (name,), mistakes) for name, value in given.items()}
    name = "global_batch_size"
    if name not in tree:
        misspelt = nearest(name, map(str, tree))
        mistakes.append(
            ((misspelt,), f"{name} is required. Did you mean that?") if misspelt else ((name,), MISSING)
        )
    elif not any(key[0] == name for key, _ in mistakes):
        try:
            tree[name] = _read_batch_size(tree[name])
        except ValueError as error:
            mistakes.append(((name,), str(error)))
    if mistakes:
        raise validation_error(mistakes)
    return FrozenDict(tree)


def smallest_batch_size(hyperparameters: Mapping[str, Any]) -> int:
    size = hyperparameters["global_batch_size"]
    if isinstance(size, Categorical):
        return int(min(size.vals))
    return size.minval if isinstance(size, IntRange) else int(size)
