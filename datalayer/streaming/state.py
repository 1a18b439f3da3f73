"""A stream's position as JSON. Checkpoints store it, so its spelling must not change."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

from datalayer.base.arguments import whole_number
from datalayer.base.indices import MAX_POSITION
from datalayer.base.progress import warn
from datalayer.errors import UsageError
from datalayer.order.windowed import WindowedShuffle
from datalayer.streaming.engine import StreamEngine
from datalayer.views.descriptions import describe, differences
from datalayer.views.resuming import checkpoint_revision, how_to_keep_earlier_members

_GROUPS = re.compile(r", groups of (\d+) by the length of (.*)", re.DOTALL)
_KIND = r"^revision \w+, ([\w ]+)"
_RECORDS = r", [\w ]+\((\d+)"
_WINDOW = r"(\d+ lanes of \d+ shards)"


def identity(stream: StreamEngine) -> str:
    """All that decides which record stands at a position."""
    return f"revision {checkpoint_revision(stream.source)}, {stream.order.identity}"


def description(stream: StreamEngine) -> dict[str, Any]:
    """A state without its position. The first release's have only the order."""
    shuffle = stream.shuffle if isinstance(stream.shuffle, WindowedShuffle) else bool(stream.shuffle)
    # The order of an unshuffled stream has no seed, but its draws do.
    draws = {"seed": stream.seed} if stream.chain and any(step.draws for step in stream.chain.steps) else {}
    return {"order": identity(stream), "shuffle": repr(shuffle), "data": describe(stream.source)} | draws


def state_at(stream: StreamEngine, position: int) -> dict[str, Any]:
    return description(stream) | {"position": position}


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
    ours = description(stream)
    data = _data_differences(state, ours, stream)
    if saved == ours["order"] and not data:
        if "seed" in ours and state.get("seed", stream.seed) != stream.seed:
            raise UsageError(
                f"This state does not fit the stream: the seed was {state['seed']!r:.50} and is now "
                f"{stream.seed}, so its random draws would differ. Make the stream with the seed that it had."
            )
        return
    found = "; ".join(data + _option_differences(state, ours))
    if not data:
        is_windowed = isinstance(stream.shuffle, WindowedShuffle) and saved.startswith("revision ")
        other = "the window differs, or the shard_size" if is_windowed else f"it is for {saved!r:.300}"
        if is_windowed and stream.shuffle == WindowedShuffle() and "shuffle" not in state:
            found = f'{found or other}. For a dataset that was built anew since, try window="8GiB"'
        found = found or other
        raise UsageError(
            f"This state does not fit the stream: {found}. Make the stream with the options that it had, and "
            "for a windowed shuffle with the same shard_size."
        )
    raise UsageError(
        "This state was saved for other records: another dataset or revision, or another split, subset or "
        f"other view of it ({found}). Open the same revision, and apply the same calls to it, with the same "
        "shuffle and seed. To train on the new records, load no state."
        + ("" if "data" in state else how_to_keep_earlier_members(stream.source))
    )


def _is_of_an_earlier_mix(state: Any, stream: StreamEngine) -> bool:
    saved = state.get("order") if isinstance(state, Mapping) else None
    revision, _, order = str(saved).partition(", ")
    return revision == f"revision {checkpoint_revision(stream.source)}" and stream.order.replaces(order)


def _data_differences(state: Mapping[str, Any], ours: Mapping[str, Any], stream: StreamEngine) -> list[str]:
    orders = state["order"], ours["order"]
    found = _changed("the records' id", r"^revision (\w+)", *orders)
    # Without a revision, the order does not tell one view of a user's DataRef from another.
    if "data" in state and (found or stream.source.revision is None):
        with contextlib.suppress(KeyError, TypeError, AttributeError):  # The description has been edited.
            found = list(dict.fromkeys(differences(state["data"], ours["data"]))) or found
    return found + _changed("the number of records", _RECORDS, *orders)


def _option_differences(state: Mapping[str, Any], ours: Mapping[str, Any]) -> list[str]:
    orders = [_GROUPS.sub("", each["order"]) for each in (state, ours)]
    found = _changed("the kind of order", _KIND, *orders)
    if state.get("shuffle", ours["shuffle"]) != ours["shuffle"]:
        found.insert(0, f"shuffle was {state['shuffle']} and is now {ours['shuffle']}")
    elif "shuffle" not in state:
        found += _changed("the shuffle's window", _WINDOW, *orders)
    found += _changed("the seed", r"seed (-?\d+)", *orders)
    if _changed("", r"reshuffle (\d)", *orders):
        was_set = "reshuffle 0" in orders[0]
        found.append(f"skip_shuffle_at_epoch_end was {was_set} and is now {not was_set}")
    old, new = (_GROUPS.search(each["order"]) for each in (state, ours))
    if (fields := (old and old[2], new and new[2]))[0] != fields[1]:
        found.append(f"group_by_length was {fields[0]} and is now {fields[1]}")
    if old and new and old[1] != new[1]:
        found.append(f"group_size was {old[1]} and is now {new[1]}")
    return found


def _changed(name: str, pattern: str, saved: str, ours: str) -> list[str]:
    old, new = re.search(pattern, saved), re.search(pattern, ours)
    return [f"{name} was {old[1]} and is now {new[1]}"] if old and new and old[1] != new[1] else []
