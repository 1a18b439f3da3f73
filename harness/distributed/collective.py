"""What the ranks of one trial do together."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from numpy.typing import NDArray

T = TypeVar("T")


class Collective(Protocol):
    """Every rank must make the same calls in the same order."""

    def gather(self, value: T) -> list[T]:
        """Every rank's small, picklable `value`, in rank order."""

    def broadcast(self, array: NDArray[Any]) -> NDArray[Any]:
        """The chief's array. All ranks pass one of the same shape and dtype."""

    def average(self, gradients: Sequence[Any], name: str, compress: bool = False) -> list[Any]:
        """The mean over ranks of each dense or sparse gradient. None stays None.

        With `compress`, dense gradients travel as 16-bit floats.
        """


class Alone:
    """The collective of a trial with one slot, which therefore needs no Horovod."""

    def gather(self, value: T) -> list[T]:
        return [value]

    def broadcast(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def average(self, gradients: Sequence[Any], name: str, compress: bool = False) -> list[Any]:
        return list(gradients)
