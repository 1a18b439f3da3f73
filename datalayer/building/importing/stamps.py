"""Tells what each file holds now, without reading those that have been seen before."""

import itertools
import operator
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from datalayer.base.hashing import digest
from datalayer.base.progress import Progress, Status
from datalayer.building.importing import text_tables
from datalayer.errors import StorageError
from datalayer.format.paths import DatasetKey
from datalayer.revisions.watching.file_digests import Digests, read_digests, sizes_and_stamps
from datalayer.sources.files.listing import File
from datalayer.sources.files.places import Bucket, Place
from datalayer.stores.base import Store

_LARGE_BYTES = 2**18


class Stamps(NamedTuple):
    contents: list[str]
    """A local file's digest, which a copy shares, or an object's size and tag. Empty for a broken link."""
    times: list[int]
    """What `stat` said of a local file that had this content."""


def take_stamps(files: Sequence[File], store: Store, key: DatasetKey, skips: bool) -> Stamps:
    """Digests are remembered in the storage, for all the machines that see the same files."""
    location, found = key.source_table(digest("imported files")), Stamps([], [])
    known = text_tables.load(store, location) if any(not file.place.url for file in files) else {}
    seen: dict[str, str] = {}
    digests = Digests()

    def status() -> Status:
        return Status(f"{len(found.times):,} of {len(files):,} files", len(found.times), len(files))

    with Progress(f"Checking the files of {key.name}", status):
        for place, folder, names in _by_folder(files):
            if isinstance(place, Bucket):
                # Only S3's tags tell the content: two objects on GCS may have one generation.
                paths = [f"{folder}/{name}" for name in names]
                is_s3 = place.url.startswith("s3")
                contents = [place.tags[path] + ("" if is_s3 else place.url + path) for path in paths]
                times = [0] * len(names)
            else:
                contents, times = _local(folder or "/", names, known, seen, digests, skips)
            found.contents.extend(contents)
            found.times.extend(times)
    if not seen.keys() <= known.keys():
        text_tables.save(store, location, seen)
    return found


def _by_folder(files: Sequence[File]) -> Iterator[tuple[Place, str, list[str]]]:
    for (place, top), group in itertools.groupby(files, operator.itemgetter(0, 1)):
        pieces = (file.name.rpartition("/") for file in group)
        for inner, same in itertools.groupby(pieces, operator.itemgetter(0)):
            yield place, f"{top}/{inner}" if inner else top, [name for _, _, name in same]


def _local(
    folder: str, names: list[str], known: dict[str, str], seen: dict[str, str], digests: Digests, skips: bool
) -> tuple[list[str], list[int]]:
    sizes, times = sizes_and_stamps(folder, names)
    keys = [f"{folder}/{name} {size} {time}" for name, size, time in zip(names, sizes, times, strict=True)]
    contents = [known.get(each, "") for each in keys]
    new = [index for index, content in enumerate(contents) if not content]
    # This machine remembers large files too: another one's copy may replace them in the storage's list.
    are_large = sum(sizes[index] for index in new) > len(new) * _LARGE_BYTES
    read = (digests.of if are_large else read_digests)(folder, [names[index] for index in new])
    for index, (size, time, content) in zip(new, read, strict=True):
        path = f"{folder}/{names[index]}"
        if not content and skips and os.path.islink(path) and not os.path.exists(path):
            continue
        if not content:
            raise StorageError(
                f"Cannot read {path!r}: it is a pipe or a broken link, or you lack the permission. "
                "Make it a file that you can read, or leave it out."
            )
        keys[index], contents[index], times[index] = f"{path} {size} {time}", content, time
    seen.update(filter(operator.itemgetter(1), zip(keys, contents, strict=True)))
    return contents, times
