"""The `searcher` section: which trials run, for how long, and what judges them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, ValidationInfo, model_validator

from master_config.errors import describe, dotted, nearest
from master_config.sections.base import MISSING, Section, validation_error
from master_config.sections.fields import (
    Count,
    Flag,
    Natural,
    Text,
    as_word,
    one_of,
    read_number,
    read_path,
    read_whole,
)
from master_config.sections.length import Duration, steps_as_length
from master_config.sections.metric_names import sounds_better_when_larger
from master_config.sections.ranges import ranges_in

Name = Literal["single", "random", "grid", "async_halving", "adaptive_asha"]
Mode = Literal["aggressive", "standard", "conservative"]
SEARCHERS: tuple[str, ...] = get_args(Name)
# The keys that only some searchers use. The others ignore them, so `--set searcher.name=` can run any file.
OWN_KEYS = {
    "random": ("max_trials",),
    "async_halving": ("max_trials", "divisor", "stop_once", "num_rungs"),
    "adaptive_asha": ("max_trials", "divisor", "stop_once", "mode", "max_rungs", "bracket_rungs"),
}
OPTIONAL_KEYS = tuple(dict.fromkeys(key for keys in OWN_KEYS.values() for key in keys))
# Determined's other searchers. A file may name them, but they cannot run here.
OTHER_SEARCHERS = ("adaptive", "adaptive_simple", "custom", "pbt", "sync_halving")
# More than these are typing mistakes.
MAX_TRIALS = 10_000
MAX_RUNGS = 64


class Searcher(Section):
    """Which trials run, how long each trains, and the metric that judges it.

    A key that this searcher does not use is None, and so is absent from the saved config.
    """

    name: Name
    metric: str | None = None
    smaller_is_better: bool
    max_length: Duration
    max_trials: int | None = None
    max_concurrent_trials: int | None = None
    source_checkpoint: str | None = None
    divisor: int | float | None = None
    stop_once: bool | None = None
    num_rungs: int | None = None
    mode: Mode | None = None
    max_rungs: int | None = None
    bracket_rungs: tuple[int, ...] | None = None

    @property
    def is_adaptive(self) -> bool:
        """Whether it stops poor trials early."""
        return self.name in ("async_halving", "adaptive_asha")


def _read_divisor(value: object) -> float:
    if (divisor := read_number(value)) <= 1:
        raise ValueError(f"found {describe(value)}, expected a number above 1. With 4, a quarter go on.")
    return divisor


def _read_rungs(value: object) -> int:
    if (rungs := read_whole(value, minimum=1)) > MAX_RUNGS:
        raise ValueError(f"found {rungs}, expected {MAX_RUNGS} or fewer. This counts rungs, not batches.")
    return rungs


def _read_bracket_rungs(value: object) -> tuple[int, ...]:
    if not isinstance(value, list | tuple):
        raise ValueError(f"found {describe(value)}, expected each bracket's number of rungs, as in [3, 2].")
    return tuple(map(_read_rungs, value))


def _read_source(value: object, info: ValidationInfo) -> str:
    if not isinstance(value, str) or "://" not in value:
        return str(read_path(value, info))
    if not (url := re.fullmatch(r"(s3|gs|gcs)://([^/:@?]+(?:/[^?]*)?)", value.strip(), re.IGNORECASE)):
        # It is not quoted, since it may hold a password or a signature.
        raise ValueError(
            "found another kind of URL, expected a folder, s3://bucket/path or gs://bucket/path, "
            "with no credentials and no query."
        )
    return f"{'s3' if url[1].lower() == 's3' else 'gs'}://{url[2].rstrip('/')}"


_Rungs = Annotated[int, BeforeValidator(_read_rungs)]


class SearcherInput(Section):
    """The section as people type it."""

    name: Name
    metric: Text | None = None
    smaller_is_better: Flag = True
    max_steps: Count | None = None
    max_length: Duration | None = None
    max_trials: Count | None = None
    max_concurrent_trials: Natural = 0
    source_checkpoint: Annotated[str, BeforeValidator(_read_source)] | None = None
    divisor: Annotated[float, BeforeValidator(_read_divisor)] = 4.0
    stop_once: Flag = False
    num_rungs: _Rungs | None = None
    mode: Annotated[Mode, one_of(Mode)] = "standard"
    max_rungs: _Rungs = 5
    bracket_rungs: Annotated[tuple[int, ...], BeforeValidator(_read_bracket_rungs)] = ()

    @model_validator(mode="after")
    def _is_complete(self) -> SearcherInput:
        mistakes = {}
        if self.max_length is None and self.max_steps is None:
            mistakes["max_length"] = MISSING
        if self.max_length is not None and self.max_steps is not None:
            mistakes["max_steps"] = "max_length is set too. Remove one of them."
        if self.name != "single" and self.metric is None:
            mistakes["metric"] = "a search needs it to name the best trial. Add it, as in val_loss."
        if "smaller_is_better" not in self.model_fields_set and sounds_better_when_larger(self.metric or ""):
            mistakes["metric"] = (
                f"more {self.metric} sounds better, but by default the smallest is the best. "
                "Add `smaller_is_better: false`, or `true` if you do want the smallest."
            )
        if self.name == "single" and self.max_trials not in (None, 1):
            mistakes["max_trials"] = "without a name, one trial would run. Add `name: random`."
        elif (self.max_trials or 0) > MAX_TRIALS:
            mistakes["max_trials"] = f"found {self.max_trials}, expected {MAX_TRIALS:,} or fewer."
        for key in ("max_trials", "num_rungs"):
            if key in OWN_KEYS.get(self.name, ()) and getattr(self, key) is None:
                mistakes[key] = MISSING
        if self.max_trials and len(self.bracket_rungs) > self.max_trials:
            mistakes["bracket_rungs"] = (
                f"found {len(self.bracket_rungs)} brackets for {self.max_trials} trials, but each needs one. "
                "List fewer, or raise max_trials."
            )
        if mistakes:
            raise validation_error(((key,), message) for key, message in mistakes.items())
        return self


def searcher_name(section: Mapping[Any, Any]) -> str:
    return as_word(section.get("name") or "single")


def unused_keys(name: str) -> list[str]:
    """The keys of other searchers."""
    return [key for key in OPTIONAL_KEYS if key not in OWN_KEYS.get(name, ())]


def not_a_searcher(name: object) -> str:
    return f"found {describe(name)}, but the searchers are {', '.join(SEARCHERS[:-1])} and {SEARCHERS[-1]}."


def read_searcher(given: object, info: ValidationInfo) -> dict[str, Any]:
    """The values of a `Searcher`, from the section as people type it."""
    if isinstance(given, Mapping):
        name = searcher_name(given)
        if name not in SEARCHERS:
            # The other keys belong to that searcher, so errors about them would only mislead.
            meant = "adaptive_asha" if name in ("asha", "hyperband") else nearest(name, SEARCHERS)
            advice = f"Did you mean {meant}?" if meant else "Choose one of them."
            raise validation_error([(("name",), f"{not_a_searcher(given['name'])} {advice}")])
        given = {**given, "name": name}
    values = dict(SearcherInput.model_validate(given, context=info.context))
    if steps := values.pop("max_steps"):
        values["max_length"] = steps_as_length(steps, info)
    if values["divisor"].is_integer():
        values["divisor"] = int(values["divisor"])
    unset = [key for key in ("max_concurrent_trials", "bracket_rungs") if not values[key]]
    return values | dict.fromkeys(unset + unused_keys(values["name"]))


def check_grid(hyperparameters: Mapping[str, Any]) -> None:
    """Refuse a grid that has an axis without a count, or too many points. Nothing is enumerated."""
    sizes = {key: axis.grid_size for key, axis in ranges_in(hyperparameters)}
    advice = "the grid searcher needs to know how many values to take from this range. Add it."
    if uncounted := [key for key, size in sizes.items() if size is None]:
        raise validation_error([(("hyperparameters", *key, "count"), advice) for key in uncounted])
    points = math.prod(size or 1 for size in sizes.values())
    if points > MAX_TRIALS:
        factors = " x ".join(f"{size:,} of {dotted(key)}" for key, size in sizes.items())
        message = (
            f"the grid has {points:,} trials ({factors}), but at most {MAX_TRIALS:,} can run. "
            "Lower the counts, or use the random searcher with max_trials."
        )
        raise validation_error([(("searcher", "name"), message)])
