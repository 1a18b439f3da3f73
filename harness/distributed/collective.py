"""What the ranks of one trial do together."""

from typing import Any, Protocol, TypeVar

from numpy.typing import NDArray

T = TypeVar("T")


class Collective(Protocol):
    """Every rank must make the same calls in the same order."""

    def gather(self, value: T) -> list[T]:
        """Every rank's small, picklable `value`, in rank order."""

    def broadcast(self, array: NDArray[Any]) -> NDArray[Any]:
        """The chief's array. All ranks pass one of the same shape and dtype."""


class Alone:
    """The collective of a trial with one slot."""

    def gather(self, value: T) -> list[T]:
        return [value]

    def broadcast(self, array: NDArray[Any]) -> NDArray[Any]:
        return array
