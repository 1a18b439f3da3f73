"""The `parts=` of a factory: what identifies each, and whether two listings of them are the same call."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pydantic

from datalayer.drift.files import OpenBucket, files_of, is_url, stamp_of_all
from datalayer.errors import UsageError
from datalayer.stable_values import digest, left_out, token


class Listing(pydantic.BaseModel, frozen=True):
    """Parts without their sizes and times: each is its first local path, if any, a NUL, and a digest."""

    names: list[str]
    taken_ns: int

    def has_become(self, now: "Listing") -> bool:
        """Whether the same code could have listed both, so that only the files have changed in between."""
        before, after = set(self.names), set(now.names)
        same_order = [name for name in self.names if name in after] == [
            name for name in now.names if name in before
        ]
        new, gone = (
            [name.partition("\0")[0] for name in names] for names in (after - before, before - after)
        )
        came = all(os.path.exists(path) and os.stat(path).st_ctime_ns >= self.taken_ns for path in new)
        went = all(path and not os.path.exists(path) for path in gone)
        return same_order and came and went


@dataclass(frozen=True)
class Parts:
    values: list[Any]
    ids: list[str]
    files: frozenset[str]
    listing: Listing

    @property
    def digest(self) -> str:
        return digest(*self.ids)


def checked_parts(parts: Any) -> list[Any]:
    if isinstance(parts, str | bytes | Mapping | set | frozenset) or not isinstance(parts, Iterable):
        raise UsageError(
            f"parts is of type {type(parts).__name__}, but must be a list, such as sorted(glob(pattern))."
        )
    values = list(parts)
    if not values:
        raise UsageError(
            "parts is empty, but a dataset needs at least one. Check the path that they come from."
        )
    for number, value in enumerate(values):
        for unstable in left_out(value):
            raise UsageError(
                f"Part {number} holds a {type(unstable).__name__}, but must be a path or a JSON-like value."
            )
    return values


def identify(values: list[Any], open_bucket: OpenBucket) -> Parts:
    """Looks at the files now. Text is a path if something of that name exists."""
    # File systems stamp with a clock that lags by up to a tick.
    taken_ns, ids, names, seen = time.time_ns() - 10**7, [], [], set[str]()
    for value in values:
        leaves = list(_leaves(value))
        texts = [os.fspath(leaf) for leaf in leaves if isinstance(leaf, str | os.PathLike)]
        local = [text for text in texts if "\0" not in text and os.path.exists(text)]
        places = [*local, *filter(is_url, texts)]
        files = [file for text in places for file in files_of(text, open_bucket, is_pattern=False)]
        seen.update(file.location for file in files)
        # A token alone ignores the order of a dict's keys, and whether a sequence is a list or a tuple.
        exact = digest(token(value) or "", *(f"{type(leaf).__name__} {token(leaf)}" for leaf in leaves))
        ids.append(digest(exact, stamp_of_all(files)))
        names.append(f"{os.path.abspath(local[0]) if local else ''}\0{exact}")
    return Parts(values, ids, frozenset(seen), Listing(names=names, taken_ns=taken_ns))


def _leaves(value: Any) -> Iterator[Any]:
    """All that a part holds, in order. A container also shows as an empty one of its kind."""
    if isinstance(value, Mapping | list | tuple):
        yield {} if isinstance(value, Mapping) else [] if isinstance(value, list) else ()
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value
