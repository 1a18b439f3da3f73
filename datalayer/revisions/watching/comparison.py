"""Compares the sources of a build with what is there now."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from datalayer.errors import DataLayerError, StorageError
from datalayer.format.paths import DatasetKey
from datalayer.revisions.drift.syntax import file_token
from datalayer.revisions.watching.buckets import Buckets, Stamps
from datalayer.revisions.watching.file_digests import ABSENT, Digests, in_parallel_if_slow, sizes_and_stamps
from datalayer.revisions.watching.paths import is_placeholder, join, split
from datalayer.revisions.watching.plan import WatchPlan
from datalayer.revisions.watching.sources import SHARED, Files, Listing, Sources, Upstream


class Change(NamedTuple):
    owner: str
    subject: str
    """Such as "file data/a.csv"."""
    what: str = "changed"

    def __str__(self) -> str:
        return f"{self.subject} {self.what}"


@dataclass
class Differences:
    changes: list[Change] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    """The sources that this machine does not have. They are no change."""

    @property
    def shared_changes(self) -> list[Change]:
        return [change for change in self.changes if change.owner == SHARED]


class Comparison:
    """Asks the system about each file once, however many revisions have it."""

    def __init__(self, plan: WatchPlan, digests: Digests) -> None:
        self._plan, self._rules, self._digests = plan, plan.rules, digests
        self._buckets = Buckets(plan.open_bucket)
        self._seen: dict[str, list[tuple[list[str], list[int], list[int]]]] = {}
        self._names: dict[str, list[str]] = {}

    def compare(self, sources: Sources) -> Differences:
        differences = Differences(
            [
                Change(owner, f"file {path}", "changed during the last build")
                for path, owner in sources.unsettled
            ]
        )
        files = [each for each in sources.files if not self._rules.is_unwatched(each.folder)]
        missing, has_files = list[Change](), False
        for each, now in zip(files, in_parallel_if_slow(self._stat_all, files), strict=True):
            has_files |= max(now[0]) != ABSENT
            if now != (each.sizes, each.stamps):
                for change in self._file_changes(each, *now):
                    (missing if change.what == "is gone" else differences.changes).append(change)
        if missing and has_files and self._plan.has_optional_files:
            written = {
                f"file {join(each.folder, name)}" for each in sources.listings for name in each.optional
            }
            differences.changes += [change for change in missing if change.subject not in written]
        differences.absent += [change.subject.removeprefix("file ") for change in missing]
        differences.changes += self._listing_changes(sources.listings)
        differences.changes += self._name_changes(sources)
        for url, owner, stamps in sources.objects:
            if stamps_now := stamps if self._rules.is_unwatched(url) else self._stamps(url, owner):
                differences.changes += _object_changes(owner, dict(stamps), dict(stamps_now))
            elif stamps:
                differences.absent.append(url)
        for name, tokens in sources.variables.items():
            if (
                name not in self._plan.ignored
                and self._plan.variable_token(os.environ.get(name)) not in tokens
            ):
                differences.changes.append(Change(SHARED, f"environment variable {name}"))
        differences.changes += [
            Change(SHARED, str(DatasetKey(*each[1:4])), "has another revision")
            for each in sources.datasets
            if self._has_other_revision(each)
        ]
        differences.changes = list(dict.fromkeys(differences.changes))
        return differences

    def _stat_all(self, several: Sequence[Files]) -> list[tuple[list[int], list[int]]]:
        return [self._stat(each.folder, each.names) for each in several]

    def _stat(self, folder: str, names: list[str]) -> tuple[list[int], list[int]]:
        earlier = self._seen.setdefault(folder, [])
        known = {name: rest for columns in earlier for name, *rest in zip(*columns, strict=True)}
        new = [name for name in names if name not in known] if known else names
        earlier.append((new, *sizes_and_stamps(folder, new)))
        if not known:
            return earlier[-1][1:]
        known |= {name: rest for name, *rest in zip(*earlier[-1], strict=True)}
        return [known[name][0] for name in names], [known[name][1] for name in names]

    def _file_changes(self, files: Files, sizes: list[int], stamps: list[int]) -> Iterator[Change]:
        touched = []
        for (name, owner, size, stamp, digest), size_now, stamp_now in zip(
            files.rows(), sizes, stamps, strict=True
        ):
            # SQLite makes an empty log whenever somebody reads.
            if (size, stamp) == (size_now, stamp_now) or (name.endswith("-wal") and max(size, size_now) <= 0):
                continue
            if size == size_now:
                touched.append((name, owner, digest))
            elif not self._rules.is_unwatched(path := join(files.folder, name)):
                what = "is new" if size == ABSENT else "is gone" if size_now == ABSENT else "changed"
                yield Change(owner, f"file {path}", what)
        contents = self._digests.of(files.folder, [name for name, _, _ in touched]) if touched else []
        for (name, owner, digest), (_, _, now) in zip(touched, contents, strict=True):
            if now != digest and not self._rules.is_unwatched(path := join(files.folder, name)):
                yield Change(owner, f"file {path}")

    def _listing_changes(self, listings: list[Listing]) -> Iterator[Change]:
        """A tree that has only placeholders left counts as absent, which is no change."""
        listings = [each for each in listings if not self._rules.is_unwatched(each.folder)]
        folders = list({each.folder for each in listings} - self._names.keys())
        self._names.update(zip(folders, in_parallel_if_slow(_names_in, folders), strict=True))
        if all(self._names[each.folder] == each.names for each in listings):
            return
        listed = {(each.folder, each.owner) for each in listings}
        came: list[tuple[tuple[str, str], Change]] = []
        gone: list[tuple[tuple[str, str], Change]] = []
        alive = set()
        for listing in listings:
            folder, owner, now = listing.folder, listing.owner, set(self._names[listing.folder])
            top = folder
            while (parent := split(top)[0]) != top and (parent, owner) in listed:
                top = parent
            # In the program's own folder, each pattern is a source of its own.
            tree = (top, listing.pattern if self._rules.holds_the_program(top) else owner)
            kept = (name for name in listing.names if name in now and not is_placeholder(name))
            if any((join(folder, name), owner) not in listed for name in kept):
                alive.add(tree)
            for name in sorted(now.difference(listing.names, listing.optional)):
                if self._is_new(listing, name):
                    came.append((tree, Change(owner, f"file {join(folder, name)}", "is new")))
                    if not is_placeholder(name) or not listing.names:
                        alive.add(tree)
            for path in (join(folder, name) for name in listing.names if name not in now):
                if not self._rules.is_unwatched(path):
                    gone.append((tree, Change(owner, f"file {path}", "is gone")))
        yield from (change for tree, change in came + gone if tree in alive)

    def _is_new(self, listing: Listing, name: str) -> bool:
        path = join(listing.folder, name)
        if not listing.admits(name) or (listing.pattern == "**" and not os.path.isdir(path)):
            return False
        if (
            listing.spares_parts
            and self._plan.parts
            and self._rules.absolute(path) in self._plan.parts.all_paths
        ):
            return False
        return self._rules.watches_entry(listing.folder, name)

    def _name_changes(self, sources: Sources) -> Iterator[Change]:
        plan, absent = self._plan, set(sources.absent)
        for path, token in sources.modules:
            if file_token(path) not in (token, ""):
                yield Change(SHARED, f"module {path}")
        for folder in set(sources.checkouts) - {plan.rules.anchors.checkout}:
            yield Change(SHARED, f"the checkout {folder}, whose paths are in the records,", "has moved")
        for name in plan.names.usual if absent else ():
            if plan.name_digest(name) in absent and not plan.rules.is_unwatched(name) and plan.exists(name):
                yield Change(SHARED, "file " + name.replace("\0", "*"), "is new")
        for name in plan.declared:
            if plan.name_digest(name) not in sources.declared and plan.exists(name):
                is_part = plan.parts and plan.rules.absolute(name) in plan.parts.all_paths
                yield from [] if is_part else [Change(SHARED, f"source {name}", "is new")]

    def _stamps(self, url: str, owner: str) -> Stamps:
        try:
            return self._buckets.stamps(url, owner != SHARED)
        except DataLayerError:
            if url in self._plan.declared or owner != SHARED:
                raise
            return ()  # Those who train need not be allowed to read the raw data.

    def _has_other_revision(self, upstream: Upstream) -> bool:
        try:
            revisions = self._plan.revisions_at(upstream.location, DatasetKey(*upstream[1:4]))
        except StorageError:
            if not upstream.location:
                raise
            return False
        found = (
            [each for each in revisions if each.inputs.digest == upstream.call]
            if upstream.call
            else revisions[:1]
        )
        return bool(found) and all(each.revision != upstream.revision for each in found)


def _object_changes(owner: str, old: dict[str, str], new: dict[str, str]) -> Iterator[Change]:
    for url in (url for url in old | new if old.get(url) != new.get(url)):
        yield Change(
            owner, f"file {url}", "is new" if url not in old else "changed" if url in new else "is gone"
        )


def _names_in(folders: Sequence[str]) -> list[list[str]]:
    def names(folder: str) -> list[str]:
        try:
            return os.listdir(folder)
        except OSError:
            return []

    return list(map(names, folders))
