"""Which streams were made from which by maps, so that a new stream does not repeat an epoch unnoticed."""

import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from datalayer.errors import UsageError

Read = TypeVar("Read")

# A loop that takes each of its batches from a new stream is no peek.
_MAX_PEEKS_IN_A_ROW = 3


class Member(Protocol):
    @property
    def lineage(self) -> "Lineage": ...

    def next_position(self) -> int: ...


@dataclass(eq=False)
class Lineage:
    """One stream's part. A stream does not keep alive those that it was made from."""

    origins: "list[weakref.ref[Lineage]]" = field(default_factory=list)
    recipe: tuple[Hashable, ...] = ()
    """For each of its maps, the call in the user's code that added it."""
    first_position: int = 0
    reads: int = 0
    peeks_before: int = 0
    repeats: bool = False
    """Whether an earlier stream of its recipe has been read from `first_position` on."""
    made: "weakref.WeakSet[Any]" = field(default_factory=weakref.WeakSet)
    """The streams that were made from it, directly or not."""
    latest: dict[tuple[Hashable, ...], Member] = field(default_factory=dict)
    """Of those, the last one of each recipe."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Lineage, ([], (), self.first_position, 0, 0, self.repeats)

    def add(self, stream: Member, call: Hashable) -> None:
        """Note a stream that has just been made from this one."""
        origins = [origin for reference in self.origins if (origin := reference())] + [self]
        own = stream.lineage
        own.origins, own.recipe = list(map(weakref.ref, origins)), (*self.recipe, call)
        own.first_position = stream.next_position()
        for origin in origins:
            if (earlier := origin.latest.get(own.recipe)) is not None:
                own._follow(earlier)
            origin.made.add(stream)
            origin.latest[own.recipe] = stream

    def forget(self) -> None:
        """The user has said where this stream begins."""
        self.repeats = False
        self.latest.clear()

    def count(self, read: Read) -> Read:
        self.reads += 1
        return read

    def refuse_to_repeat(self, position: int) -> None:
        if self.repeats and position == self.first_position:
            raise UsageError(
                "This stream would repeat the order and the random draws of an earlier one, which the same "
                "call of map(), random_map() or decode_images() made from the same stream. Make it once, "
                "before your loop over epochs. Or call set_epoch(epoch) on either stream before each loop, "
                "with the same number if you want the repeat."
            )

    def _follow(self, earlier: Member) -> None:
        before = earlier.lineage
        if before.first_position == self.first_position:
            is_peek = before.reads == 1
            self.peeks_before = before.peeks_before + is_peek
            was_read = not is_peek and earlier.next_position() != self.first_position
            self.repeats |= was_read or before.repeats or self.peeks_before > _MAX_PEEKS_IN_A_ROW
