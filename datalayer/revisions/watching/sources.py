"""All that a build read from outside its code, as a manifest keeps it."""

import dataclasses
import fnmatch
import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from datalayer.revisions.drift.anchors import Anchors
from datalayer.revisions.watching.buckets import Stamps
from datalayer.revisions.watching.paths import join

SHARED = ""
"""In place of a part's id, for what every record may depend on."""

_PLAIN_LISTS = ("objects", "datasets", "modules", "checkouts", "absent", "declared", "unsettled", "written")


class Files(NamedTuple):
    """Some files of one folder, by columns. One that was looked for in vain has the size `ABSENT`."""

    folder: str
    names: list[str]
    owners: list[str]
    sizes: list[int]
    stamps: list[int]
    digests: list[str]

    @classmethod
    def of_rows(cls, folder: str, rows: Iterable[tuple[str, str, int, int, str]]) -> "Files":
        columns = [list(column) for column in zip(*rows, strict=True)]
        return cls(folder, *(columns or [[], [], [], [], []]))

    def rows(self) -> Iterable[tuple[str, str, int, int, str]]:
        return zip(self.names, self.owners, self.sizes, self.stamps, self.digests, strict=True)


class Listing(NamedTuple):
    """The names in a folder."""

    folder: str
    owner: str
    pattern: str
    """Only names that match count. As in a glob, `*` leaves out hidden ones; "" leaves out none."""
    names: list[str]
    """In the folder's own order, which makes an unchanged one quick to compare."""
    optional: list[str]
    """These may come and go: the factory itself wrote them."""
    spares_parts: bool = False
    """Whether a new name is no change if it is one of `parts=`."""

    def admits(self, name: str) -> bool:
        if self.pattern == "**":
            return not name.startswith(".")
        is_hidden = name.startswith(".") and not self.pattern.startswith(".")
        return not self.pattern or (not is_hidden and fnmatch.fnmatchcase(name, self.pattern))


class Upstream(NamedTuple):
    """A stored dataset that the factory opened."""

    location: str
    """Empty for the storage of the dataset that was built."""
    name: str
    version: str
    split: str
    revision: str
    call: str
    """If it came from a cached factory, a digest of that call. Otherwise it was the newest revision."""


@dataclass
class Sources:
    files: list[Files] = field(default_factory=list)
    listings: list[Listing] = field(default_factory=list)
    objects: list[tuple[str, str, Stamps]] = field(default_factory=list)
    """A URL, its owner and its objects."""
    variables: dict[str, list[str]] = field(default_factory=dict)
    datasets: list[Upstream] = field(default_factory=list)
    modules: list[tuple[str, str]] = field(default_factory=list)
    """The path of a module that was imported by name, and a token for its code."""
    checkouts: list[str] = field(default_factory=list)
    """The checkout's folder, if the records hold paths in it. A moved checkout is then a change."""
    absent: list[str] = field(default_factory=list)
    """Digests of the names that looked like paths but led nowhere. Such a text may be a secret."""
    declared: list[str] = field(default_factory=list)
    """Digests of the names in `sources=`."""
    unsettled: list[tuple[str, str]] = field(default_factory=list)
    """A path that somebody changed during the build, and its owner."""
    written: list[str] = field(default_factory=list)
    """In a part's receipt, the files that it wrote. The next part may write them again."""

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def to_json(self, anchors: Anchors) -> str:
        return json.dumps({"anchors": dataclasses.astuple(anchors), **vars(self)}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes, locate: Callable[[Anchors, str], str]) -> "Sources":
        """`locate` gives today's place of a path that was recorded with other anchors."""
        content = json.loads(text)
        anchors = Anchors(*content.pop("anchors"))
        found = cls(**content)
        found.files = [Files(locate(anchors, folder), *rest) for folder, *rest in found.files]  # type: ignore[arg-type]
        found.listings = [Listing(locate(anchors, folder), *rest) for folder, *rest in found.listings]  # type: ignore[arg-type]
        found.datasets = [Upstream(locate(anchors, place), *rest) for place, *rest in found.datasets]
        found.objects = [(url, owner, tuple((a, b) for a, b in each)) for url, owner, each in found.objects]
        found.unsettled = [(locate(anchors, path), owner) for path, owner in found.unsettled]
        found.modules = [(locate(anchors, path), token) for path, token in found.modules]
        found.written = [locate(anchors, path) for path in found.written]
        return found

    def owned_by(self, owners: Collection[str]) -> "Sources":
        files = (
            Files.of_rows(each.folder, (row for row in each.rows() if row[1] in owners))
            for each in self.files
        )
        return dataclasses.replace(
            self if SHARED in owners else Sources(),
            files=[each for each in files if each.names],
            listings=[each for each in self.listings if each.owner in owners],
            objects=[each for each in self.objects if each[1] in owners],
            unsettled=[each for each in self.unsettled if each[1] in owners],
        )

    def shared(self) -> "Sources":
        """As a factory that opens the whole dataset depends on it."""
        return dataclasses.replace(
            self,
            files=[each._replace(owners=[SHARED] * len(each.names)) for each in self.files],
            listings=[each._replace(owner=SHARED) for each in self.listings],
            objects=[(url, SHARED, stamp) for url, _, stamp in self.objects],
            unsettled=[(path, SHARED) for path, _ in self.unsettled],
            declared=[],
        )


def merged(several: Iterable[Sources]) -> Sources:
    """What two of them saw differently has changed in between, and so matches nothing."""
    whole = Sources()
    folders: dict[str, list[Files]] = {}
    listings: dict[tuple[str, str, str, bool], Listing] = {}
    for each in several:
        for files in each.files:
            folders.setdefault(files.folder, []).append(files)
        for listing in each.listings:
            key = (listing.folder, listing.owner, listing.pattern, listing.spares_parts)
            first = listings.setdefault(key, listing)
            if first is not listing:
                optional = {*first.optional, *listing.optional}
                names = [name for name in first.names if name not in optional]
                listings[key] = first._replace(names=names, optional=sorted(optional))
                if not set(names).symmetric_difference(listing.names) <= optional:
                    whole.unsettled.append((listing.folder, listing.owner))
        for name, tokens in each.variables.items():
            known = whole.variables.setdefault(name, tokens)
            whole.variables[name] = [token for token in known if token in tokens] or ["several"]
        for name in _PLAIN_LISTS:
            getattr(whole, name).extend(getattr(each, name))
    for folder, parts in folders.items():
        rows: dict[tuple[str, str], tuple[str, str, int, int, str]] = {}
        for row in (row for files in parts for row in files.rows()) if len(parts) > 1 else ():
            if rows.setdefault(row[:2], row)[4] != row[4]:
                whole.unsettled.append((join(folder, row[0]), row[1]))
                rows[row[:2]] = row
        whole.files.append(Files.of_rows(folder, rows.values()) if rows else parts[0])
    whole.listings = list(listings.values())
    for name in _PLAIN_LISTS:
        setattr(whole, name, sorted(set(getattr(whole, name))))
    return whole
