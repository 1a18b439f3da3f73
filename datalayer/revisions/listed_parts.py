"""Parts that the library lists and reads itself, as an import does. No code or file is watched for them."""

import functools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import xxhash

from datalayer.base.hashing import digest
from datalayer.format.part_table import DIGEST
from datalayer.records.chunks import Chunk
from datalayer.records.values import Array

ReadTogether = Callable[[Sequence[int], Callable[[int, str], None]], tuple[Chunk | None, Sequence[int]]]
"""Reads small parts into one chunk, and says how many records each gave. It may stop after the first."""


class PartReader(Protocol):
    """A reader that also has `read_together`, a `ReadTogether`, is asked through that alone."""

    def read(self, index: int, note: Callable[[str], None]) -> Iterable[Chunk]:
        """One part's records. `note` keeps a text with the part."""


@dataclass(frozen=True)
class ListedParts:
    names: Sequence[str]
    """A part keeps its side of a split for as long as it keeps its name."""
    stamps: Sequence[str]
    """A part is read again when its stamp changes."""
    reader: PartReader
    options: str = ""
    """All that decides the records of every part."""
    source: str = ""
    """What the user asked for. An experiment stays on one revision for each.

    Without names, a call gets the newest revision that was built from the same source.
    """
    classes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names of the numbers in some fields. No part is read again when they change."""
    reuses_parts_with_notes: bool = True
    """Whether a stored part that has notes may be reused."""

    @property
    def count(self) -> int:
        return len(self.names)

    @functools.cached_property
    def id_column(self) -> Array:
        return np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, _encoded(self.names))), DIGEST)

    @functools.cached_property
    def stamp_column(self) -> Array:
        return np.fromiter(map(xxhash.xxh3_64_intdigest, _encoded(self.stamps)), "<u8", self.count)

    @property
    def digest(self) -> str:
        columns = (xxhash.xxh3_128_hexdigest(each.tobytes()) for each in (self.id_column, self.stamp_column))
        return digest(*columns, *self.class_tokens, str(self.reuses_parts_with_notes), self.source)

    @property
    def class_tokens(self) -> list[str]:
        return [json.dumps([path, *names]) for path, names in self.classes.items()]

    @property
    def source_digest(self) -> str:
        return digest(self.source)

    def name_of(self, index: int) -> str:
        return self.names[index]

    def listed(self, ids: Iterable[str] | None = None) -> list[str]:
        """For a pin's `PartListing`. Files that come and go make no difference to it."""
        return [f"\0{self.source_digest}"]


def part_id(name: str) -> bytes:
    return xxhash.xxh3_128_digest(name.encode(errors="surrogatepass"))


def stamp_number(stamp: str) -> int:
    return xxhash.xxh3_64_intdigest(stamp.encode(errors="surrogatepass"))


def _encoded(texts: Iterable[str]) -> Iterable[bytes]:
    return (text.encode(errors="surrogatepass") for text in texts)
