"""What a launcher hands to a rank, and what it gets back."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from harness.metrics import Metrics
from master_config import ExperimentConfig


@dataclass(frozen=True)
class TrialSpec:
    """What tells one trial of an experiment from another."""

    trial_id: int
    seed: int
    hparams: Mapping[str, Any]


@dataclass(frozen=True)
class Slot:
    """A process's place among a trial's ranks. Rank 0 is the chief."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0


@dataclass(frozen=True)
class Job:
    config: ExperimentConfig
    trial: TrialSpec
    model_dir: Path
    output_dir: Path
    prepare_only: bool = False

    @property
    def trial_dir(self) -> Path:
        return self.output_dir / f"trial-{self.trial.trial_id}"

    @property
    def metrics_path(self) -> Path:
        return self.trial_dir / "metrics.jsonl"

    @property
    def revisions_dir(self) -> Path:
        """Where the experiment notes the dataset revisions that all its ranks and trials read."""
        return self.output_dir / "revisions"

    @property
    def secrets(self) -> list[str]:
        values = (value for _, value in self.config.data_layer if isinstance(value, SecretStr) and value)
        return [value.get_secret_value() for value in values]


@dataclass(frozen=True)
class TrialResult:
    """How far a trial got, and its last validation."""

    batches: int
    records: int
    metrics: Metrics
