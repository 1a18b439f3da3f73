"""What every kind of source turns into."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from datalayer.records.chunks import Chunk

ENDLESS_MESSAGE = (
    "the dataset is infinite, so storing it would never end. Give each record once, without repeat(): "
    "streams and trials repeat it for you."
)


@dataclass(frozen=True)
class Source:
    """`length` is the number of records, if that is known."""

    chunks: Iterator[Chunk]
    length: int | None
    count: Callable[[], int] = int
    """How many records it has read, if it knows that before their chunk is finished."""
