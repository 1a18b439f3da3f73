"""The `parts=` of a factory: what identifies each, and whether two listings of them are the same call."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pydantic

from datalayer.drift.files import OpenBucket, files_of, is_url, stamp_of_all
from datalayer.errors import UsageError
from datalayer.stable_values import digest, left_out, token


class Listing(pydantic.BaseModel, frozen=True):
    """Parts without their sizes and times: a local path is its absolute path, anything else its token."""

    names: list[str]
    taken_ns: int

    def has_become(self, now: "Listing") -> bool:
        """Whether the same code could have listed both, so that only the files have changed in between."""
        before, after = set(self.names), set(now.names)
        same_order = [name for name in self.names if name in after] == [
            name for name in now.names if name in before
        ]
        came = all(
            os.path.exists(name) and os.stat(name).st_ctime_ns >= self.taken_ns for name in after - before
        )
        went = all(os.path.isabs(name) and not os.path.exists(name) for name in before - after)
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
            f"parts is a {type(parts).__name__}, but must be a list, such as sorted(glob(pattern))."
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
        text = os.fspath(value) if isinstance(value, str | os.PathLike) else ""
        is_local = bool(text) and "\0" not in text and os.path.exists(text)
        files = []
        if is_local or is_url(text):
            files = files_of(text, open_bucket, is_pattern=False)
        seen.update(file.location for file in files)
        ids.append(digest(token(value) or "", stamp_of_all(files)))
        names.append(os.path.abspath(text) if is_local else token(value) or "")
    return Parts(values, ids, frozenset(seen), Listing(names=names, taken_ns=taken_ns))
