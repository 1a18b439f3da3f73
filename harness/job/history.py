"""What a trial has done so far, and which of its validations are the best."""

import json
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from harness.errors import ExperimentError, did_you_mean
from harness.job.metrics import Metrics
from master_config import ExperimentConfig


@dataclass(frozen=True)
class Validation:
    """The validation metrics at a batch count."""

    batches: int
    metrics: Metrics

    @classmethod
    def from_dict(cls, values: Mapping[str, Any] | None) -> "Validation | None":
        return None if values is None else cls(**values)


@dataclass(frozen=True)
class History:
    """The loop's own state, which is the same on all ranks.

    `training` covers the `unreported` batches if there are any, and is otherwise the last report.
    `epoch_training` covers the `epoch_batches` since an epoch last ended.
    `stopped` says that the trial's own code has ended it.
    `scheduled_metrics` is set while `validation` is one that only a pause asked for. It holds the metrics of
    the validation before, which is the last that the trial's callbacks remember.
    `interrupted` says that the validation after `batches`, and all that follows it, is still to be done.
    """

    batches: int = 0
    records: int = 0
    training: Metrics = field(default_factory=dict)
    unreported: int = 0
    validation: Validation | None = None
    best: Validation | None = None
    stopped: bool = False
    epoch_training: Metrics = field(default_factory=dict)
    epoch_batches: int = 0
    scheduled_metrics: Metrics | None = None
    interrupted: bool = False

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "History":
        validations = {key: Validation.from_dict(values[key]) for key in ("validation", "best")}
        return cls(**{**values, **validations})

    @property
    def fresh_validation(self) -> Validation | None:
        """The validation of the present weights, if they have had one."""
        return self.validation if self.validation and self.validation.batches == self.batches else None

    @property
    def remembered_metrics(self) -> Metrics:
        """Those of the last validation that the trial would also have had without its pauses."""
        if self.scheduled_metrics is not None:
            return self.scheduled_metrics
        return self.validation.metrics if self.validation else {}

    @property
    def latest_metrics(self) -> Metrics:
        """For the end of an epoch: training over all of it, and the last validation."""
        return self.epoch_training | self.remembered_metrics


@dataclass(frozen=True)
class Goal:
    """The searcher's metric, and which way is better."""

    metric: str | None = None
    smaller_is_better: bool = True

    @classmethod
    def of(cls, config: ExperimentConfig) -> "Goal":
        return cls(config.searcher.metric, config.searcher.smaller_is_better) if config.searcher else cls()

    def require_among(self, names: Collection[str]) -> None:
        """Refuses a metric that validation does not report, since nothing could then be the best."""
        if self.metric is None or self.metric in names:
            return
        raise ExperimentError(
            f"searcher.metric is {self.metric}, but validation reports only {', '.join(names)}."
            f"{did_you_mean(self.metric, names)} Correct it, and start a new run."
        )

    def divergence(self, training: Metrics, validation: Metrics) -> str | None:
        """Names a loss that is not finite, or the goal's metric if that is NaN."""
        losses = {
            "the training loss": training.get("loss"),
            "the validation loss": validation.get("val_loss", validation.get("loss")),
        }
        for name, value in losses.items():
            if isinstance(value, float) and not math.isfinite(value):
                return f"{name} is {json.dumps(value)}"
        score = validation.get(self.metric or "")
        return f"{self.metric} is NaN" if isinstance(score, float) and math.isnan(score) else None

    def ranked(self, validations: Iterable[Validation | None]) -> list[Validation]:
        """Best first, and the earlier of two equals. Those without a number for the metric are left out."""
        sign = 1 if self.smaller_is_better else -1
        scored = [
            (sign * value, each.batches, each)
            for each in validations
            if each and isinstance(value := each.metrics.get(self.metric or ""), int | float)
            if not math.isnan(value)
        ]
        return [each for *_, each in sorted(scored, key=lambda entry: entry[:2])]
