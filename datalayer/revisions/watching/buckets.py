"""The objects in a bucket that a dataset is made from."""

import bisect
import fnmatch
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

from datalayer.errors import StorageError, UnreachableError
from datalayer.stores.base import Entry, Store
from datalayer.stores.bucket import BucketStore

_URL = re.compile(r"((?:s3|gs)://[^/]+)/?(.*)", re.DOTALL)
_KEY = operator.attrgetter("key")

Stamps = tuple[tuple[str, str], ...]


def is_url(text: str) -> bool:
    return _URL.fullmatch(text) is not None


def fixed_part(pattern: str) -> str:
    return re.split(r"[*?\[]", pattern)[0]


class Buckets:
    """Lists no more than the sources stand for, unless that saves requests, and nothing twice."""

    def __init__(self, open_store: Callable[[str], Store]) -> None:
        self._open_store = open_store
        self._stores: dict[str, BucketStore[Any]] = {}
        self._listed: dict[tuple[str, str], list[Entry]] = {}
        self._parents: dict[tuple[str, str], _Parent] = {}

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
        if fixed != key or not key:
            found = self._starting_with(bucket, fixed)
        elif has_siblings:
            found = self._among_siblings(bucket, base, key)
        else:
            found = self._starting_with(bucket, f"{key}/") or self._object(bucket, key)
        for entry in found:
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

    def _among_siblings(self, bucket: str, base: str, key: str) -> list[Entry]:
        """From the second on, each look-up also lists a page of the parent, which soon serves for all."""
        if parent := self._parents.get((bucket, base)):
            if (found := parent.entries_of(key)) is not None:
                return found
        else:
            self._parents[bucket, base] = _Parent(self._store(bucket), base)
        return self._object(bucket, key) + self._starting_with(bucket, f"{key}/")

    def _starting_with(self, bucket: str, start: str) -> list[Entry]:
        if (bucket, start) not in self._listed:
            pages = self._store(bucket).pages_from(start, "")
            self._listed[bucket, start] = sorted((each for page in pages for each in page.files), key=_KEY)
        return self._listed[bucket, start]

    def _object(self, bucket: str, key: str) -> list[Entry]:
        """A key sorts before all that begin with it, so the first page that is not empty will do."""
        try:
            pages = self._store(bucket).pages_from(key, "/")
            page = next((page for page in pages if page.entries or page.folders), None)
        except UnreachableError:
            raise
        except StorageError:
            # A policy may allow a folder's prefix with its slash only. Then that can be listed.
            if self._starting_with(bucket, f"{key}/"):
                return []
            raise
        return [entry for entry in page.files if entry.key == key] if page else []

    def _store(self, bucket: str) -> BucketStore[Any]:
        if bucket not in self._stores:
            store = self._open_store(bucket)
            assert isinstance(store, BucketStore)
            self._stores[bucket] = store
        return self._stores[bucket]


class _Parent:
    """The listing of a folder that may be huge or closed to us, as far as it has been read."""

    def __init__(self, store: BucketStore[Any], folder: str) -> None:
        self._store, self._start = store, f"{folder}/" if folder else ""
        self._entries: list[Entry] = []
        self._token: str | None = None
        self._is_whole = self._is_refused = False

    def entries_of(self, key: str) -> list[Entry] | None:
        """The object with this key, and those below it. None if one more page does not reach them."""
        end = f"{key}0"  # The character after the slash.
        if not self._reaches(end) and not self._is_refused:
            self._read_page()
        if not self._reaches(end):
            return None
        places = [bisect.bisect_left(self._entries, at, key=_KEY) for at in (key, f"{key}\0", f"{key}/", end)]
        return self._entries[places[0] : places[1]] + self._entries[places[2] : places[3]]

    def _reaches(self, key: str) -> bool:
        return self._is_whole or (bool(self._entries) and self._entries[-1].key >= key)

    def _read_page(self) -> None:
        try:
            page = next(self._store.pages_from(self._start, "", self._token))
        except UnreachableError:
            raise
        except StorageError:
            self._is_refused = True
            return
        self._entries += sorted(page.files, key=_KEY)
        self._token, self._is_whole = page.next_token, not page.next_token
