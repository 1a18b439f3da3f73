"""The `searcher` section: which trials run, for how long, and what judges them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import ValidationInfo, model_validator

from master_config.errors import describe, dotted, nearest
from master_config.sections.base import MISSING, Section, validation_error
from master_config.sections.fields import Count, Flag, Text, as_word
from master_config.sections.length import Duration, steps_as_length
from master_config.sections.ranges import ranges_in

SEARCHERS = ("single", "random", "grid")
# Determined's other searchers. A file may name them, but they cannot run here.
OTHER_SEARCHERS = (
    "adaptive",
    "adaptive_asha",
    "adaptive_simple",
    "async_halving",
    "custom",
    "pbt",
    "sync_halving",
)
# Trials run one after another, so a search above this is a typing mistake and would never end.
MAX_TRIALS = 10_000
_WORD = re.compile(r"mAP|m?IoU|[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*")
_MORE_IS_BETTER = re.compile(
    r"[a-z]*(?:accuracy|precision|recall|auc|iou|bleu|score|correlation|similarity)\d*|(?:acc|top|map|ap|ndcg|"
    r"hits?|rouge|f)\d+|acc|m?ap|auroc|aupr|auprc|roc|fbeta|fmeasure|r2|dice|jaccard|rouge[a-z]*|meteor|chrf|"
    r"cider|ndcg|mrr|hits?|psnr|snr|ssim|mcc|kappa|pearsonr?|spearmanr?|corr|sensitivity|specificity|"
    r"likelihood|elbo|rewards?|returns?|success|wins?|match|em|throughput"
)
_LESS_IS_BETTER = re.compile(
    r"[a-z]*(?:loss|error|entropy)\d*|err\d*|cost|neg|negative|minus|distance|gap|drop|brier|fid|mse|rmse|mae"
)


class Searcher(Section):
    """Which trials run, how long each trains, and the metric that judges it."""

    name: Literal["single", "random", "grid"]
    metric: str | None = None
    smaller_is_better: bool
    max_length: Duration
    max_trials: int | None = None


class SearcherInput(Section):
    """The section as people type it."""

    name: Literal["single", "random", "grid"]
    metric: Text | None = None
    smaller_is_better: Flag = True
    max_steps: Count | None = None
    max_length: Duration | None = None
    max_trials: Count | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> SearcherInput:
        mistakes = []
        if self.max_length is None and self.max_steps is None:
            mistakes.append((("max_length",), MISSING))
        if self.max_length is not None and self.max_steps is not None:
            mistakes.append((("max_steps",), "max_length is set too. Remove one of them."))
        if self.name != "single" and self.metric is None:
            mistakes.append(
                (("metric",), "a search needs it to name the best trial. Add it, as in val_loss.")
            )
        if "smaller_is_better" not in self.model_fields_set and _sounds_better_when_larger(self.metric or ""):
            message = (
                f"more {self.metric} sounds better, but by default the smallest is the best. "
                "Add `smaller_is_better: false`, or `true` if you do want the smallest."
            )
            mistakes.append((("metric",), message))
        if self.name == "single" and self.max_trials not in (None, 1):
            mistakes.append((("max_trials",), "without a name, one trial would run. Add `name: random`."))
        if self.name == "random" and self.max_trials is None:
            mistakes.append((("max_trials",), MISSING))
        if (self.max_trials or 0) > MAX_TRIALS:
            mistakes.append((("max_trials",), f"found {self.max_trials}, expected {MAX_TRIALS:,} or fewer."))
        if mistakes:
            raise validation_error(mistakes)
        return self


def _sounds_better_when_larger(metric: str) -> bool:
    """`val_accuracy` and `mAP50` do, and `dice_loss` does not."""
    words = [word.lower() for word in _WORD.findall(metric)]
    return any(map(_MORE_IS_BETTER.fullmatch, words)) and not any(map(_LESS_IS_BETTER.fullmatch, words))


def searcher_name(section: Mapping[Any, Any]) -> str:
    return as_word(section.get("name") or "single")


def read_searcher(given: object, info: ValidationInfo) -> dict[str, Any]:
    """The values of a `Searcher`, from the section as people type it."""
    if isinstance(given, Mapping):
        name = searcher_name(given)
        if name not in SEARCHERS:
            # The other keys belong to that searcher, so errors about them would only mislead.
            meant = nearest(name, SEARCHERS + OTHER_SEARCHERS)
            advice = f"Did you mean {meant}?" if meant else "Choose one of them."
            found = f"found {describe(given['name'])}, but the searchers are single, random and grid."
            raise validation_error([(("name",), f"{found} {advice}")])
        given = {**given, "name": name}
    values = dict(SearcherInput.model_validate(given))
    if values["name"] == "single":
        values["max_trials"] = None
    if steps := values.pop("max_steps"):
        values["max_length"] = steps_as_length(steps, info)
    return values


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
