"""The dataset revisions that a checkpoint records, and the check that a resumed trial opens the same ones."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence

from datalayer.views.descriptions import Description, describe, differences
from datalayer.views.resuming import checkpoint_revision, how_to_keep_earlier_members
from harness.errors import UsageError
from harness.trial.env import EnvContext
from harness.trial.feed.position import Position
from harness.trial.feed.source import TrialStream

log = logging.getLogger("harness")

Descriptions = Mapping[str, Sequence[Description]]


def revisions_of(opened: Iterable[TrialStream]) -> dict[str, list[str]]:
    """The revisions of the trial's cached datasets by split, as a checkpoint stores them."""
    found: dict[str, set[str]] = {}
    for stream in opened:
        if (revision := checkpoint_revision(stream.source)) is not None:
            found.setdefault(stream.split, set()).add(revision)
    return {split: sorted(revisions) for split, revisions in found.items()}


def descriptions_of(opened: Iterable[TrialStream]) -> Descriptions:
    """The calls that made the trial's cached datasets, by split. With them, a refusal says what differs."""
    found: dict[str, list[Description]] = {}
    for stream in opened:
        if (description := describe(stream.source)) not in found.setdefault(stream.split, []):
            found[stream.split].append(description)
    return found


def check_revisions(position: Position, opened: Sequence[TrialStream]) -> None:
    """Pins hold each call to its revision. This catches a trial that now makes another call."""
    refuse_other_data(position, opened)
    for found in dict.fromkeys(found for _, found in _other_data(position, opened)):
        log.warning("%s Metrics from before and after may not be comparable.", found)


def stored_position(env: EnvContext, opened: Sequence[TrialStream], orders: list[str]) -> Position | None:
    """The checkpoint's position, or only its epoch if the datasets are now read in other orders."""
    if (stored := env.data_position) is None:
        return None
    if "revisions" in stored:
        refuse_other_data(stored, opened)  # Before a feed warns of a rewind.
    return stored if stored.get("orders", orders) == orders else {"epoch": stored["epoch"]}


def refuse_other_data(position: Position, opened: Sequence[TrialStream]) -> None:
    """Validation data may change, unless it is part of a split: the new part may hold trained records."""
    for stream, found in _other_data(position, opened):
        advice = how_to_keep_earlier_members(stream.source)
        if stream.split != "validation" or advice:
            raise UsageError(
                f"{found} Give the dataset the name, version and arguments that it had, a mix or a split its "
                "weights, shares and seed (and the run its number of slots, if the factory reads the batch "
                f"size). Or start a new run with another --output.{advice}"
            )


def _other_data(position: Position, opened: Sequence[TrialStream]) -> Iterator[tuple[TrialStream, str]]:
    saved = position["revisions"]
    for stream in opened:
        revision, before = checkpoint_revision(stream.source), saved.get(stream.split, ())
        # The first release recorded nothing for a split of data that has no revision.
        if revision is not None and revision not in before and (before or stream.ref.revision is None):
            had = f"the checkpoint's {stream.split} data is revision {', '.join(before) or 'unknown'}"
            why = "; ".join(_what_differs(position.get("data", {}), stream, opened))
            yield stream, f"{had}, but the trial now opens {revision}{why and f': {why}'}."


def _what_differs(saved: Descriptions, stream: TrialStream, opened: Sequence[TrialStream]) -> list[str]:
    """Empty for the first release's checkpoints, and unless just one of the split's datasets is gone."""
    kept = {each["id"] for each in descriptions_of(opened)[stream.split]}
    gone = [each for each in saved.get(stream.split, ()) if each["id"] not in kept]
    return list(dict.fromkeys(differences(gone[0], describe(stream.source)))) if len(gone) == 1 else []
