"""Which streams were made from which by maps, so that a new stream does not repeat an epoch unnoticed."""

import functools
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, TypeVar

from datalayer.errors import UsageError
from datalayer.streaming.passes import MAX_PEEKS_IN_A_ROW, Passes, SharedPasses
from datalayer.streaming.transforms.base import Transform

Read = TypeVar("Read")


def call_of(step: Transform, caller: FrameType) -> Hashable:
    """What stays the same when a loop over epochs adds this step again."""
    # By identity, since a notebook's cell that runs again has equal code, and is meant to start over.
    place = id(caller.f_code), caller.f_code, caller.f_lasti
    return place, step.threads, *map(_name_of, step.decisive_values())


def _name_of(value: Any) -> str:
    """A function goes by its code, since a loop may make a new closure or object for each epoch."""
    if isinstance(value, functools.partial):
        return _name_of(value.func)
    if not callable(value):
        return repr(value)
    return repr(getattr(value, "__code__", None) or getattr(value, "__name__", type(value)))


@dataclass(eq=False)
class Lineage:
    """What one stream knows of the others. It keeps no stream alive, and so no model that a map uses."""

    passes: Passes | SharedPasses = field(default_factory=Passes)
    origins: "list[weakref.ref[Lineage]]" = field(default_factory=list)
    calls: tuple[Hashable, ...] = ()
    """For each of its maps, the call that added it."""
    first_position: int = 0
    passes_before: int = 0
    peeks_before: int = 0
    reads: int = 0
    repeats: bool = False
    """Whether an earlier stream of the same calls made a single pass from `first_position`."""
    is_placed: bool = False
    """Whether the user has told this very stream where to begin."""
    made: "weakref.WeakSet[Any]" = field(default_factory=weakref.WeakSet)
    """The streams that were made from it, directly or not."""
    latest: "dict[tuple[Hashable, ...], Lineage]" = field(default_factory=dict)
    """Of those, the last one for each series of calls."""

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Lineage, first_position=self.first_position, repeats=self.repeats), ()

    def add(self, stream: Any, call: Hashable) -> None:
        """Note a stream that has just been made from this one."""
        origins = [origin for reference in self.origins if (origin := reference())] + [self]
        own: Lineage = stream.lineage
        own.origins, own.calls = list(map(weakref.ref, origins)), (*self.calls, call)
        own.passes, own.first_position = stream.passes, stream.next_position()
        with own.passes.changing() as passes:
            own.passes_before, is_named = passes.count, passes.fixed_start is not None
        for origin in origins:
            if not is_named and (earlier := origin.latest.get(own.calls)):
                own._compare_with(earlier)
            origin.made.add(stream)
            origin.latest[own.calls] = own

    def note_placed(self) -> None:
        self.is_placed, self.repeats = True, False
        self.latest.clear()

    def count(self, read: Read) -> Read:
        self.reads += 1
        return read

    def refuse_to_repeat(self, position: int) -> None:
        if self.repeats and position == self.first_position:
            raise UsageError(
                "This stream would repeat the order and the random draws of an earlier one, which the same "
                "call of map(), random_map() or decode_images() made from the same stream. Make it once, "
                "before your loop over epochs. Or call set_epoch(epoch) on it before each loop, with the "
                "same number if you want the repeat, as for validation."
            )

    def _compare_with(self, earlier: "Lineage") -> None:
        if earlier.first_position != self.first_position or earlier.is_placed:
            return
        is_peek = earlier.reads == 1
        self.peeks_before = earlier.peeks_before + is_peek
        with earlier.passes.changing() as passes:
            # A stream that made several passes served a whole run, and the next run may well start over.
            was_one_epoch = passes.count == earlier.passes_before + 1 and not is_peek
        self.repeats |= was_one_epoch or earlier.repeats or self.peeks_before > MAX_PEEKS_IN_A_ROW
