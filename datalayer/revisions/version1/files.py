"""How fingerprint version 1 stood for files: by size and mtime. Frozen, as its tokens are."""

import contextlib
import glob
import os
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from datalayer.base.files import wrap_os_errors
from datalayer.base.hashing import digest
from datalayer.revisions.version1 import tokens
from datalayer.revisions.watching.buckets import Buckets, fixed_part, is_url

_MAX_NAMED_FILES = 10_000


class File(NamedTuple):
    location: str
    name: str
    """From the source's own name on, so that it stays when the folder is moved."""
    stamp: str


def part_id(value: Any, buckets: Buckets) -> tuple[str, list[File]]:
    """What identified a part, and its files."""
    texts = [os.fspath(leaf) for leaf in tokens.leaves(value) if isinstance(leaf, str | os.PathLike)]
    places = [*(text for text in texts if os.path.exists(text)), *filter(is_url, texts)]
    files = [file for text in places for file in files_of(text, buckets, is_pattern=False)]
    return digest(tokens.part_token(value), _stamp_of_all(files)), files


def files_of(source: str, buckets: Buckets, is_pattern: bool = True) -> list[File]:
    """The files that a path, a folder, a glob or a URL stands for."""
    if is_url(source):
        return [File(*found) for found in buckets.objects(source, is_pattern, has_siblings=not is_pattern)]
    source = os.path.abspath(os.path.expanduser(source))
    is_pattern = is_pattern and not os.path.lexists(source)
    base = os.path.dirname(fixed_part(source) if is_pattern else source)
    tops = glob.glob(source, recursive=True) if is_pattern else [source]
    found = []
    for path in sorted({path for top in tops for path in _below(top)}):
        with wrap_os_errors("look at", path), contextlib.suppress(FileNotFoundError):
            stat = os.stat(path)
            found.append(File(path, os.path.relpath(path, base), f"{stat.st_size} {stat.st_mtime_ns}"))
    return found


def file_items(files: Iterable[File], skipped: Collection[str]) -> dict[str, list[str]]:
    """A fingerprint's items for files. Very many were told apart only by folder."""
    kept = list({file.location: file for file in files if file.location not in skipped}.values())
    if len(kept) > _MAX_NAMED_FILES:
        folders: dict[str, list[File]] = {}
        for file in kept:
            folders.setdefault(os.path.dirname(file.location), []).append(file)
        kept = [
            File(f"{folder}/", f"{os.path.dirname(inside[0].name)}/", _stamp_of_all(inside))
            for folder, inside in folders.items()
        ]
    items: dict[str, list[str]] = {}
    for file in kept:
        label = f"file {file.name}"
        while label in items:
            label += "'"
        items[label] = [file.stamp]
    return items


def _stamp_of_all(files: Iterable[File]) -> str:
    return digest(*(text for file in files for text in (file.name, file.stamp)))


def _below(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
        yield from (os.path.join(folder, name) for name in names)
