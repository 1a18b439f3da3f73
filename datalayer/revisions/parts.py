"""The `parts=` of a factory: what identifies each, and whether two listings of them are the same call."""

import functools
import itertools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydantic

from datalayer.base.hashing import digest
from datalayer.errors import UsageError
from datalayer.format.part_table import digests_of
from datalayer.records.values import Array
from datalayer.revisions.drift.anchors import Anchors
from datalayer.revisions.drift.tokens import Hasher
from datalayer.revisions.watching.part_files import leaves

MAX_PARTS = 10_000_000
_MAX_DEPTH = 100


class PartListing(pydantic.BaseModel, frozen=True):
    """Each name is a part's first local path, if any, a NUL, and a digest of the part."""

    names: list[str]
    taken_ns: int

    def differs_only_by_file_changes(self, now: list[str]) -> bool:
        """Whether the same code could have listed both, so that only the files have changed in between."""
        before, after = (dict(name.split("\0")[::-1] for name in each) for each in (self.names, now))
        same_order = [part for part in before if part in after] == [part for part in after if part in before]
        new, gone = (
            [one[part] for part in one.keys() - other.keys()]
            for one, other in ((after, before), (before, after))
        )
        came = all(os.path.exists(path) and os.stat(path).st_ctime_ns >= self.taken_ns for path in new)
        went = all(path and not os.path.exists(path) for path in gone)
        same_repeats = len(self.names) - len(before) == len(now) - len(after)
        return same_order and came and went and same_repeats


@dataclass(frozen=True)
class Parts:
    values: list[Any]
    ids: list[str]
    """A part keeps its id when its files change."""
    reuses_parts_with_notes = True

    @property
    def count(self) -> int:
        return len(self.ids)

    @functools.cached_property
    def id_column(self) -> Array:
        return digests_of(self.ids)

    @property
    def stamp_column(self) -> Array:
        """Zeros, since a watch tells when a part's files change."""
        return np.zeros(self.count, np.uint64)

    @property
    def digest(self) -> str:
        return digest(*self.ids)

    def name_of(self, index: int) -> str:
        return f"{index:,}"

    def listed(self, ids: Iterable[str] | None = None) -> list[str]:
        """As a `PartListing` has them."""
        names = []
        for value, part_id in zip(self.values, ids or self.ids, strict=True):
            texts = (os.fsdecode(leaf) for leaf in leaves(value) if isinstance(leaf, str | os.PathLike))
            local = next(filter(os.path.exists, texts), None)
            names.append(f"{os.path.abspath(local) if local else ''}\0{part_id}")
        return names


def checked_parts(parts: Any) -> list[Any]:
    if isinstance(parts, str | bytes | Mapping | set | frozenset) or not isinstance(parts, Iterable):
        raise UsageError(
            f"parts is of type {type(parts).__name__}, but must be a list, such as sorted(glob(pattern))."
        )
    values = list(itertools.islice(parts, MAX_PARTS + 1))
    if len(values) > MAX_PARTS:
        raise UsageError(
            f"parts has more than the limit of {MAX_PARTS:,} items. If it is endless, give it an end. "
            "Otherwise make each part larger."
        )
    for number, value in enumerate(values):
        if _is_too_deep(value):
            raise UsageError(
                f"Part {number} is nested over {_MAX_DEPTH} deep, or it holds itself. Flatten it."
            )
    return values


def _is_too_deep(value: Any, depth: int = 0) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth >= _MAX_DEPTH or any(_is_too_deep(item, depth + 1) for item in items)


def identify(values: list[Any], anchors: Anchors) -> Parts:
    hasher, ids = Hasher(anchors.fixed_spelling), []
    for number, value in enumerate(values):
        hashed = hasher.hash(value)
        for other in hashed.left_out + hashed.unstable:
            raise UsageError(
                f"Part {number} holds a {type(other).__name__}, but must be a path or a JSON-like value."
            )
        ids.append(digest(hashed.token))
    return Parts(values, ids)
