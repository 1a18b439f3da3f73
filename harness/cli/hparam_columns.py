"""Hyperparameters as the columns of a table of trials."""

from collections.abc import Mapping, Sequence
from typing import Any

from harness.job.spec import Job


def hparam_cells(job: Job) -> dict[str, str]:
    """A trial's values as text, by their dotted names, with secrets masked."""
    return _flatten(job.secrets.masked(job.trial.hparams))


def varied_names(trials: Sequence[Mapping[str, str]]) -> list[str]:
    """The names in which these trials differ."""
    names = dict.fromkeys(name for cells in trials for name in cells)
    return [name for name in names if len({cells.get(name) for cells in trials}) > 1]


def _flatten(hparams: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for name, value in hparams.items():
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = f"{value:.6g}" if type(value) is float else str(value)
    return flat
