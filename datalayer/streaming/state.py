"""A stream's position as JSON. Checkpoints store it, so its spelling must not change."""

import re
from collections.abc import Mapping
from typing import Any

from datalayer.base.arguments import whole_number
from datalayer.base.indices import MAX_POSITION
from datalayer.base.progress import warn
from datalayer.errors import UsageError
from datalayer.streaming.engine import StreamEngine
from datalayer.views.resuming import checkpoint_revision, how_to_keep_earlier_members

_PARTS = {
    "the records' id": r"^revision (\w+)",
    "the kind of order": r"^revision \w+, ([\w ]+)",
    "the number of records": r", [\w ]+\((\d+)",
    "the seed": r"seed (-?\d+)",
    "reshuffling (0 with skip_shuffle_at_epoch_end)": r"reshuffle (\d)",
}


def identity(stream: StreamEngine) -> str:
    """All that decides which record stands at a position."""
    return f"revision {checkpoint_revision(stream.source)}, {stream.order.identity}"


def state_at(stream: StreamEngine, position: int) -> dict[str, Any]:
    return {"order": identity(stream), "position": position}


def position_in(state: Any, stream: StreamEngine) -> int:
    """Where `stream` goes on from a state."""
    is_stale = _is_of_an_earlier_mix(state, stream)
    if not is_stale:
        check_fits(state, stream)
    position = whole_number("The state's position", state.get("position"), 0, MAX_POSITION // 2)
    if is_stale and (done := position % len(stream.source)):
        warn(
            "This state is from a release that shuffled mixes in another order, so it goes on from the start "
            f"of its epoch. {done:,} records of that epoch were read before."
        )
        return max(position - done, min(position, stream.start))
    return position


def check_fits(state: Any, stream: StreamEngine) -> None:
    saved = state.get("order") if isinstance(state, Mapping) else None
    if not isinstance(saved, str):
        raise UsageError(
            f"The state is {state!r:.200}, but must be what state_dict() returned: a dict with an order and "
            "a position. The state of a StatefulDataLoader loads only into one of those."
        )
    if saved != (ours := identity(stream)):
        is_same_data = saved.startswith(f"revision {checkpoint_revision(stream.source)},")
        if is_same_data:
            raise UsageError(
                f"This state does not fit the stream: {_differences(saved, ours)}. Make the stream with the "
                "same shuffle and seed, and for a windowed shuffle the same shard_size."
            )
        raise UsageError(
            "This state was saved for other records: another dataset or revision, or another split, subset "
            f"or mix of it ({_differences(saved, ours)}). Open the same revision, and apply the same calls "
            "to it, with the same shuffle and seed. To train on the new records, load no state."
            + how_to_keep_earlier_members(stream.source)
        )


def _is_of_an_earlier_mix(state: Any, stream: StreamEngine) -> bool:
    saved = state.get("order") if isinstance(state, Mapping) else None
    revision, _, order = str(saved).partition(", ")
    return revision == f"revision {checkpoint_revision(stream.source)}" and stream.order.replaces(order)


def _differences(saved: str, ours: str) -> str:
    matches = {name: (re.search(part, saved), re.search(part, ours)) for name, part in _PARTS.items()}
    named = [
        f"{name} was {old[1]} and is now {new[1]}"
        for name, (old, new) in matches.items()
        if old and new and old[1] != new[1]
    ]
    return "; ".join(named) or f"it is for {saved!r:.300}, but the stream has {ours!r}"
