"""Hyperparameters that are valid, but most likely do not search what their author meant."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from master_config.errors import KeyPath, dotted
from master_config.sections.experiment import ExperimentConfig
from master_config.sections.hyperparameters import MODELS_BY_TYPE
from master_config.sections.ranges import Categorical, LogRange, ranges_in

_BOUNDS = ({"min", "max"}, {"low", "high"}, {"lower", "upper"})
_FORMS = "{type: double, minval: 0.1, maxval: 0.5} or {type: categorical, vals: [1, 2]}"


def likely_mistakes(config: ExperimentConfig) -> list[str]:
    """A warning for each. None quotes text of the user's, which may be a secret."""
    is_search = config.searcher is not None and config.searcher.name != "single"
    found = list(_mistakes(config.hyperparameters, ("hyperparameters",), is_search))
    if is_search and not found and not any(ranges_in(config.hyperparameters)):
        found.append(f"no hyperparameter is a range, so trials differ only in their seeds. Write {_FORMS}.")
    return found


def _mistakes(value: Any, key: KeyPath, is_search: bool) -> Iterator[str]:
    if isinstance(value, LogRange):
        if 0 < value.minval <= 0.1 and value.base > 1:
            low, high = (math.log(bound, value.base) for bound in (value.minval, value.maxval))
            yield (
                f"{dotted(key)}: minval and maxval are exponents, so its values are from "
                f"{value.base**value.minval:.6g} to {value.base**value.maxval:.6g}. For values from "
                f"{value.minval:g} to {value.maxval:g}, write minval: {low:.4g} and maxval: {high:.4g}."
            )
    elif isinstance(value, Categorical | list | tuple):
        if _holds_a_range(value.vals if isinstance(value, Categorical) else value):
            yield (
                f"{dotted(key)}: a range inside a list or `vals` is not drawn from, and the trial gets it as "
                "a dict. Give it a name of its own."
            )
    elif isinstance(value, Mapping):
        if is_search and "type" in value and any(bounds <= value.keys() for bounds in _BOUNDS):
            yield f"{dotted(key)} is not a range, and every trial gets it as a dict. Write {_FORMS}."
        for name, item in value.items():
            yield from _mistakes(item, (*key, name), is_search)


def _holds_a_range(value: Any) -> bool:
    if isinstance(value, Mapping):
        is_range = str(value.get("type")).lower() in MODELS_BY_TYPE and ("minval" in value or "vals" in value)
        return is_range or _holds_a_range(list(value.values()))
    return isinstance(value, list | tuple) and any(map(_holds_a_range, value))
