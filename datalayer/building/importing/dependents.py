"""Tells a running factory which files it has imported, so that it runs again when they change."""

import functools
from collections.abc import Sequence

from datalayer.building.importing.stamps import Stamps
from datalayer.revisions.watching.buckets import Buckets, is_url
from datalayer.revisions.watching.file_digests import NO_STAMP
from datalayer.revisions.watching.recording import active
from datalayer.revisions.watching.sources import SHARED, Sources
from datalayer.sources.files.listing import File, fixed_start
from datalayer.stores.base import Store
from datalayer.stores.urls import open_with_same_keys


def note_buckets(locations: Sequence[str], storage: Store) -> None:
    """Call it before the objects are listed, so that one that changes in between counts as changed."""
    buckets = Buckets(functools.partial(open_with_same_keys, storage))
    for recording in active():
        for url in filter(is_url, locations):
            pattern = url if fixed_start(url) == url else f"{fixed_start(url)}*"
            recording.inherited.append(Sources(objects=[(pattern, SHARED, buckets.stamps(pattern, False))]))


def note_files(files: Sequence[File], stamps: Stamps) -> None:
    """The recording has seen the folders being listed, but not the files that an earlier import read."""
    for recording in active():
        for file, time in zip(files, stamps.times, strict=True):
            if not file.place.url:
                recording.note("reads", (recording.part, file.path), time)


def note_absent(locations: Sequence[str]) -> None:
    for recording in active():
        for path in (location for location in locations if not is_url(location)):
            start = path if fixed_start(path) == path else fixed_start(path).rpartition("/")[0]
            recording.note("reads", (recording.part, start), NO_STAMP)


def note_outdated(locations: Sequence[str]) -> None:
    """A pin gave records that the files no longer hold, so what is made of them serves nobody else."""
    for recording in active():
        recording.inherited.append(Sources(unsettled=[(locations[0], SHARED)]))
