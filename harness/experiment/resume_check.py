"""Which changes to an experiment a resume can follow, and which would make it another experiment."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from datalayer.views.resuming import checkpoint_revision, how_to_keep_earlier_members
from harness.errors import UsageError
from harness.trial.feed.source import TrialStream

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
    "optimizations.aggregation_frequency",
    "optimizations.average_aggregated_gradients",
)


def check_resumable(earlier: Mapping[str, Any], now: Mapping[str, Any], folder: Path) -> None:
    """Compares two records of an experiment, each with its `config` and its `trials`."""
    changes = list(_differences(earlier["config"], now["config"]))
    refused = [f"{key} was {old} and is now {new}" for key, old, new in changes if _is_within(key, _FIXED)]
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


def revisions_of(opened: Iterable[TrialStream]) -> dict[str, list[str]]:
    """What a checkpoint notes of the trial's cached datasets, by split."""
    found: dict[str, set[str]] = {}
    for stream in opened:
        if (revision := checkpoint_revision(stream.source)) is not None:
            found.setdefault(stream.split, set()).add(revision)
    return {split: sorted(revisions) for split, revisions in found.items()}


def check_revisions(saved: Mapping[str, Sequence[str]], opened: Sequence[TrialStream]) -> None:
    """Pins hold each call to its revision. This catches a trial that now makes another call."""
    refuse_other_data(saved, opened)
    for found in dict.fromkeys(found for _, found in _other_data(saved, opened)):
        log.warning("%s Metrics from before and after may not be comparable.", found)


def refuse_other_data(saved: Mapping[str, Sequence[str]], opened: Sequence[TrialStream]) -> None:
    """Validation data may change, unless it is a side of a split: another may hold trained records."""
    for stream, found in _other_data(saved, opened):
        advice = how_to_keep_earlier_members(stream.source)
        if stream.split != "validation" or advice:
            raise UsageError(
                f"{found} Give the dataset the name, version and arguments that it had, a mix or a split its "
                "weights, shares and seed (and the run its number of slots, if the factory reads the batch "
                f"size). Or start a new run with another --output.{advice}"
            )


def _other_data(
    saved: Mapping[str, Sequence[str]], opened: Sequence[TrialStream]
) -> Iterator[tuple[TrialStream, str]]:
    for stream in opened:
        revision, before = checkpoint_revision(stream.source), saved.get(stream.split, ())
        # The first release noted nothing for a split of data that has no revision.
        if revision is not None and revision not in before and (before or stream.ref.revision is None):
            had = f"the checkpoint's {stream.split} data is revision {', '.join(before) or 'unknown'}"
            yield stream, f"{had}, but the trial now opens {revision}."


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
