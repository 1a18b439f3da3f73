"""What a launcher hands to a rank, and what it gets back."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from harness.job.history import Validation
from harness.job.metrics import Metrics, from_strict_json, to_strict_json
from master_config import ExperimentConfig
from master_config.sections.length import Length
from master_config.sections.masking import Secrets

EXPERIMENT_RECORD = "experiment.json"

Code = Mapping[str, bytes]
"""Python files by their path within the model's folder."""


@dataclass(frozen=True)
class TrialSpec:
    """What tells one trial of an experiment from another."""

    trial_id: int
    seed: int
    hparams: Mapping[str, Any] = field(repr=False)

    def to_dict(self, secrets: Secrets) -> dict[str, Any]:
        """As it is saved: masked, and as JSON would give it back."""
        hparams = as_json(secrets.masked(self.hparams))
        return {"trial_id": self.trial_id, "seed": self.seed, "hparams": hparams}


def as_json(value: Any) -> Any:
    """Settings in JSON's types. What YAML has beyond those, such as a date, becomes text."""
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    return json.loads(json.dumps(value, default=str))


@dataclass(frozen=True)
class Slot:
    """A process's place among a trial's ranks. Rank 0 is the chief."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    sees_output: bool = True


@dataclass(frozen=True)
class Job:
    config: ExperimentConfig
    trial: TrialSpec
    model_dir: Path
    output_dir: Path
    prepare_only: bool = False
    resume: bool = False
    run_id: str = "run"
    downloads: bool = True
    """Whether preparing also fills this machine's cache."""
    pause_at: Length | None = None
    """The total length after which the trial validates, saves and returns, if that is before its end."""
    end_at: Length | None = None
    """Ends the trial here. Its own code still reads the experiment's `max_length`."""
    code: Code = field(default_factory=dict, repr=False)
    """The trial's modules as they were when the run began."""

    @property
    def trial_dir(self) -> Path:
        return self.output_dir / f"trial-{self.trial.trial_id}"

    @property
    def metrics_path(self) -> Path:
        return self.trial_dir / "metrics.jsonl"

    @property
    def events_dir(self) -> Path:
        return self.trial_dir / "tensorboard"

    @property
    def export_dir(self) -> Path:
        return self.trial_dir / "saved_model"

    @property
    def revisions_dir(self) -> Path:
        """Where the experiment records the dataset revisions that all its ranks and trials read."""
        return self.output_dir / "revisions"

    @property
    def secrets(self) -> Secrets:
        return self.config.secrets()


@dataclass(frozen=True)
class Progress:
    """Where training stands. The chief reports it a few times a second."""

    batches: int
    total_batches: int
    loss: float | None


OnProgress = Callable[[Progress], None]


@dataclass(frozen=True)
class TrialResult:
    """How far a trial got, its last validation (`metrics`) and its best one, and where its results are.

    `stopped`: the trial's own code ended it early. `preempted`: it was interrupted, and can be resumed.
    `paused`: it has reached `Job.pause_at`, and a job with `resume` goes on from there.
    """

    batches: int
    records: int
    metrics: Metrics
    best_validation: Validation | None = None
    checkpoint: str | None = None
    best_checkpoint: str | None = None
    export: str | None = None
    stopped: bool = False
    preempted: bool = False
    paused: bool = False

    def to_dict(self) -> dict[str, Any]:
        return dict(to_strict_json(asdict(self)))

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "TrialResult":
        values = from_strict_json(values)
        return cls(**{**values, "best_validation": Validation.from_dict(values["best_validation"])})
