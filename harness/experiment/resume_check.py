"""Which changes to an experiment a resume can follow, and which would make it another experiment."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.errors import UsageError

log = logging.getLogger("harness")

_FIXED = (
    "entrypoint",
    "hyperparameters",
    "reproducibility",
    "records_per_epoch",
    "data_layer.shuffle_window",
    "searcher.name",
    "searcher.metric",
    "searcher.smaller_is_better",
    "searcher.source_checkpoint",
    "optimizations.aggregation_frequency",
    "optimizations.average_aggregated_gradients",
)


def check_resumable(
    earlier: Mapping[str, Any], now: Mapping[str, Any], folder: Path, is_adaptive: bool = False
) -> None:
    """Compares two records of an experiment, each with its `config`, `trials` and digests of its `code`."""
    changes = list(_differences(earlier["config"], now["config"]))
    # An adaptive search has stopped trials by its rungs and its number of trials.
    fixed = (*_FIXED, "searcher") if is_adaptive else _FIXED
    refused = [
        f"{key} was {old} and is now {new}"
        for key, old, new in changes
        if _is_within(key, fixed) and key != "searcher.max_concurrent_trials"
    ]
    refused = refused or [
        f"trial {old['trial_id']} would get other hyperparameters or another seed"
        for old, new in zip(earlier["trials"], now["trials"], strict=False)
        if any(_differences(old, new))
    ]
    if refused:
        raise UsageError(
            f"cannot resume the run in {folder}, because the experiment has changed: {'; '.join(refused)}. "
            "Undo that (give the same --set, --template and --master-config), "
            "or start a new run with another --output."
        )
    # Only the trial knows whether these matter, and their values may be private.
    if keys := [key for key, _, _ in changes if _is_within(key, ["data"])]:
        log.warning("Resuming with other values for %s. Cached datasets stay as they were.", ", ".join(keys))
    edited = sorted(file for file, digest in earlier["code"].items() if now["code"].get(file) != digest)
    if edited and len(now["trials"]) > 1:
        log.warning(
            "Resuming with edits to %s. Results from before and after may not be comparable.",
            ", ".join(edited),
        )


def _is_within(key: str, sections: Sequence[str]) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def _differences(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, str, str]]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for name in {**old, **new}:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    elif old != new and _show(old) != _show(new):  # NaN differs from itself, but its text does not.
        yield key, _show(old), _show(new)


def _show(value: Any) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)
