"""Finds the files that paths, folders, patterns and bucket URLs stand for."""

import collections
import fnmatch
import os
import re
import urllib.parse
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from datalayer.errors import UsageError
from datalayer.sources.files.places import JUNK_FOLDERS, Bucket, Disk, Place, is_hidden
from datalayer.stores.base import Store
from datalayer.stores.bucket import BucketStore
from datalayer.stores.urls import open_with_same_keys

_URL = re.compile(r"([A-Za-z][\w+.-]*)://([^/]*)(.*)", re.DOTALL)
_WILDCARD = re.compile(r"[*?\[]")
_EXPECTED = "must be a path, a folder, a pattern, an s3:// or gs:// URL, or a list of these"


class File(NamedTuple):
    place: Place
    folder: str
    """The folder that was given or matched, or else the file's own."""
    name: str
    """Its path from `folder` on."""
    is_named: bool = False
    """Whether it was given by its own name."""
    matched: str = ""
    """The folders at the end of `folder` that a pattern has matched, each with a slash after it."""

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}"

    @property
    def location(self) -> str:
        return f"{self.place.url}{self.folder}/{self.name}"


def checked_locations(files: Any) -> list[str]:
    """Paths and URLs, sorted. An error quotes no URL, which may hold a password or a signature."""
    is_one = isinstance(files, str | bytes | os.PathLike) or not isinstance(files, Iterable)
    locations = set()
    for given in [files] if is_one else files:
        text = os.fsdecode(given) if isinstance(given, str | os.PathLike) else None
        if not text or "\0" in text:
            found = f"a value of type {type(given).__name__}" if text is None else repr(text)
            raise UsageError(f"files holds {found}, but {_EXPECTED}.")
        if start := re.match(r"(?i)(s3|gs):/(?!/)", text):
            raise UsageError(
                f"files holds a path that starts with {start[0]}, but a bucket's URL starts with "
                f"{start[0]}/. Pass it as text, not as a Path."
            )
        if not (url := _URL.fullmatch(text)):
            locations.add(text)
        elif (scheme := url[1].lower()) in ("s3", "gs") and not re.search("[:@]", url[2]):
            locations.add(f"{scheme}://{url[2]}{url[3].rstrip('/')}")
        elif scheme == "file" and url[2] in ("", "localhost"):
            locations.add(urllib.parse.unquote(url[3]))
        elif scheme in ("s3", "gs"):
            raise UsageError(
                f"A {scheme}:// URL in files has credentials or a port where the bucket's name belongs. "
                f"Write {scheme}://bucket/folder, and give the server and the keys to the storage."
            )
        else:
            raise UsageError(f"files holds a {scheme}:// URL, but {_EXPECTED}. Download the files first.")
    if not locations:
        raise UsageError(f"files is an empty list, but {_EXPECTED}. Check the path that it comes from.")
    # A shell's `data/*` has these among the rest.
    wanted = [each for each in locations if each.rstrip("/").rpartition("/")[2] not in JUNK_FOLDERS]
    return sorted(wanted or locations)


def fixed_start(pattern: str) -> str:
    return _WILDCARD.split(pattern, maxsplit=1)[0]


class Finder:
    """A bucket of the storage's own service is read with the storage's server and keys."""

    def __init__(self, storage: Store) -> None:
        self._storage = storage
        self._places: dict[str, Place] = {"": Disk(storage.locate(""))}

    def find(self, location: str) -> list[File] | None:
        """The files by name. None if the file or the folder that it starts from is not on this machine."""
        place, path = self._split(location)
        is_folder = None if place.url and fixed_start(path) != path else place.is_folder(path)
        if is_folder:
            return [File(place, path, name) for name in sorted(place.below(path))]
        if is_folder is not None:
            folder, _, name = path.rpartition("/")
            return [File(place, folder, name, is_named=True)]
        if (start := fixed_start(path)) == path:
            return [] if place.url else None
        folder = start.rpartition("/")[0]
        matches = {file.path: file for file in _matches(place, folder, path[len(folder) + 1 :].split("/"))}
        found = [File(*file[:4], f"{file.folder}/"[len(folder) + 1 :]) for _, file in sorted(matches.items())]
        return found if found or place.url or place.is_folder(folder) else None

    def _split(self, location: str) -> tuple[Place, str]:
        url = _URL.fullmatch(location)
        bucket, path = (f"{url[1]}://{url[2]}", url[3]) if url else ("", location)
        if bucket not in self._places:
            store = open_with_same_keys(self._storage, bucket)
            assert isinstance(store, BucketStore)
            self._places[bucket] = Bucket(store, self._storage.locate(""))
        return self._places[bucket], path


def in_order(several: Sequence[list[File]]) -> list[File]:
    """The files of several locations by name, and each once."""
    if len(several) == 1:
        return several[0]
    by_location = {file.location: file for files in several for file in files}
    return [by_location[location] for location in sorted(by_location)]


def unique_names(files: Sequence[File], names: list[str], kept: Collection[int] = ()) -> list[str]:
    """Names that files share get as many folders in front as it takes, except at the indices in `kept`."""
    while len(set(names)) < len(names):
        counts = collections.Counter(names)
        names = [
            "/".join(file.location.split("/")[-name.count("/") - 2 :])
            if counts[name] > 1 and index not in kept
            else name
            for index, (file, name) in enumerate(zip(files, names, strict=True))
        ]
    return names


def absolute(location: str) -> str:
    if _URL.fullmatch(location):
        return location
    path = os.path.expanduser(location)
    # After a link, ".." is not the folder that the text suggests.
    return (os.path.realpath(path) if ".." in path.split("/") else os.path.abspath(path)).rstrip("/")


def _matches(place: Place, folder: str, segments: list[str]) -> Iterator[File]:
    """As a shell matches, but for extensions in any letter case. A folder stands for all that it holds."""
    segment, rest = segments[0], segments[1:]
    if segment == "**":
        names = (name for name in place.below(folder) if _fits(name.split("/"), segments))
        yield from (File(place, folder, name) for name in names)
    elif rest and fixed_start(segment) == segment:
        yield from _matches(place, f"{folder}/{segment}", rest)
    else:
        children = place.children(folder, fixed_start(segment))
        # Brackets may be part of a name.
        for name in [segment] if segment in children else [n for n in children if _is_match(n, segment)]:
            path = f"{folder}/{name}"
            if not children[name]:
                yield from [] if rest else [File(place, folder, name, is_named=name == segment)]
            elif rest:
                yield from _matches(place, path, rest)
            else:
                yield from (File(place, path, inner) for inner in place.below(path))


def _fits(names: list[str], segments: list[str]) -> bool:
    if not segments or not names:
        return not segments
    if segments[0] == "**":
        return any(_fits(names[skipped:], segments[1:]) for skipped in range(len(names)))
    return _is_match(names[0], segments[0]) and _fits(names[1:], segments[1:])


def _is_match(name: str, pattern: str) -> bool:
    if is_hidden(name) and not pattern.startswith(name[0]):
        return False
    stem, dot, extension = pattern.rpartition("*.")
    if dot and fixed_start(extension) == extension and name.lower().endswith(f".{extension.lower()}"):
        return fnmatch.fnmatchcase(name[: -len(extension) - 1], f"{stem}*")
    return name == pattern or fnmatch.fnmatchcase(name, pattern)
