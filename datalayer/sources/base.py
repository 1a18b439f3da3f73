"""What every kind of source turns into."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from datalayer.records.chunks import Chunk
from datalayer.records.shaped_schema import ShapedSchema

ENDLESS_MESSAGE = (
    "the dataset is infinite, so storing it would never end. Give each record once, without repeat(): "
    "streams and trials repeat it for you."
)


class EncoderStats(Protocol):
    """What an encoder knows of the records that it has seen. Before the first, it has no schema."""

    count: int

    @property
    def shaped_schema(self) -> ShapedSchema | None: ...


@dataclass(frozen=True)
class Source:
    """Reading the `chunks` drives the `encoder`. `length` is the number of records, if that is known."""

    encoder: EncoderStats
    chunks: Iterator[Chunk]
    length: int | None
