"""The objects in a bucket that a dataset is made from."""

import bisect
import fnmatch
import re
from collections.abc import Callable, Iterator

from datalayer.stores.base import Entry, Store

_URL = re.compile(r"((?:s3|gs)://[^/]+)/?(.*)", re.DOTALL)

Stamps = tuple[tuple[str, str], ...]


def is_url(text: str) -> bool:
    return _URL.fullmatch(text) is not None


def fixed_part(pattern: str) -> str:
    return re.split(r"[*?\[]", pattern)[0]


class Buckets:
    """Lists each folder once."""

    def __init__(self, open_store: Callable[[str], Store]) -> None:
        self._open_store = open_store
        self._stores: dict[str, Store] = {}
        self._listed: dict[tuple[str, str], list[Entry]] = {}

    def stamps(self, url: str, is_part: bool) -> Stamps:
        """The URL of each object that a source stands for, with its size and tag."""
        return tuple((location, stamp) for location, _, stamp in self.objects(url, not is_part, is_part))

    def objects(self, url: str, is_pattern: bool, has_siblings: bool) -> Iterator[tuple[str, str, str]]:
        """Each object's URL, its name from the source's own name on, and its size and tag."""
        match = _URL.fullmatch(url)
        assert match
        bucket, key = match[1], match[2].rstrip("/")
        fixed = fixed_part(key) if is_pattern else key
        base = fixed.rpartition("/")[0]
        # Only the parent's listing shows a single object. It serves for all the siblings too.
        inside = self._entries(bucket, key) if fixed == key and not has_siblings else []
        for entry in inside or _starting_with(self._entries(bucket, base), fixed):
            if (
                not key
                or entry.key == key
                or entry.key.startswith(f"{key}/")
                or (fixed != key and fnmatch.fnmatchcase(entry.key, key))
            ):
                yield (
                    f"{bucket}/{entry.key}",
                    entry.key.removeprefix(f"{base}/"),
                    f"{entry.size_bytes} {entry.tag}",
                )

    def _entries(self, bucket: str, folder: str) -> list[Entry]:
        if bucket not in self._stores:
            self._stores[bucket] = self._open_store(bucket)
        if (bucket, folder) not in self._listed:
            self._listed[bucket, folder] = self._stores[bucket].entries(folder)
        return self._listed[bucket, folder]


def _starting_with(entries: list[Entry], prefix: str) -> Iterator[Entry]:
    """`entries` are sorted by key."""
    place = bisect.bisect_left(entries, prefix, key=lambda entry: entry.key)
    while place < len(entries) and entries[place].key.startswith(prefix):
        yield entries[place]
        place += 1
