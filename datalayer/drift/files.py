"""The sizes and times of the files that a dataset is made from, here or in a bucket."""

import contextlib
import fnmatch
import glob
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from datalayer.disk import explained
from datalayer.stable_values import digest
from datalayer.stores.base import Entry

OpenBucket = Callable[[str], Callable[[str], list[Entry]]]
"""From a bucket's URL to a function that lists one of its folders."""

_URL = re.compile(r"((?:s3|gs)://[^/]+)/?(.*)", re.DOTALL)
_MOST_NAMED_FILES = 10_000


class File(NamedTuple):
    location: str
    name: str
    """From the source's own name on, so that it stays when the folder is moved."""
    stamp: str


def is_url(text: str) -> bool:
    return _URL.fullmatch(text) is not None


def files_of(source: str, open_bucket: OpenBucket, is_pattern: bool = True) -> list[File]:
    """The files that a path, a folder, a glob or a URL stands for."""
    if match := _URL.fullmatch(source):
        return list(_objects(open_bucket(match[1]), match[1], match[2], is_pattern))
    source = os.path.abspath(os.path.expanduser(source))
    is_pattern = is_pattern and not os.path.lexists(source)
    base = os.path.dirname(_fixed_part(source) if is_pattern else source)
    paths = {
        path
        for top in (glob.glob(source, recursive=True) if is_pattern else [source])
        for path in _below(top)
    }
    found = []
    for path in sorted(paths):
        with explained("look at", path), contextlib.suppress(FileNotFoundError):
            stat = os.stat(path)
            found.append(File(path, os.path.relpath(path, base), f"{stat.st_size} {stat.st_mtime_ns}"))
    return found


def file_items(files: Iterable[File], skipped: Collection[str]) -> dict[str, File]:
    """A fingerprint's labels for files. Very many are told apart only by folder, to keep manifests small."""
    kept = list({file.location: file for file in files if file.location not in skipped}.values())
    if len(kept) > _MOST_NAMED_FILES:
        folders: dict[str, list[File]] = {}
        for file in kept:
            folders.setdefault(os.path.dirname(file.location), []).append(file)
        kept = [
            File(f"{folder}/", f"{os.path.dirname(inside[0].name)}/", stamp_of_all(inside))
            for folder, inside in folders.items()
        ]
    items: dict[str, File] = {}
    for file in kept:
        label = f"file {file.name}"
        while label in items:
            label += "'"
        items[label] = file
    return items


def stamp_of_all(files: Iterable[File]) -> str:
    return digest(*(text for file in files for text in (file.name, file.stamp)))


def _fixed_part(pattern: str) -> str:
    return re.split(r"[*?\[]", pattern)[0]


def _below(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
        yield from (os.path.join(folder, name) for name in names)


def _objects(
    list_folder: Callable[[str], list[Entry]], bucket: str, key: str, is_pattern: bool
) -> Iterator[File]:
    key = key.rstrip("/")
    fixed = _fixed_part(key) if is_pattern else key
    base = fixed.rpartition("/")[0]
    # The parent's listing shows an object as well as a folder, and serves for all their siblings too.
    entries = list_folder(base)
    for entry in entries:
        if (
            not key
            or entry.key == key
            or entry.key.startswith(f"{key}/")
            or (fixed != key and fnmatch.fnmatchcase(entry.key, key))
        ):
            name = entry.key.removeprefix(f"{base}/")
            yield File(f"{bucket}/{entry.key}", name, f"{entry.size_bytes} {entry.tag}")
