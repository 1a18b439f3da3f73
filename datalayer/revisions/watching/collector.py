"""Gathers the files and listings behind paths, folders and patterns, and then reads their digests."""

import os
from collections.abc import Collection, Iterator

from datalayer.revisions.watching.file_digests import ABSENT, NO_STAMP, Digests
from datalayer.revisions.watching.path_candidates import is_pattern
from datalayer.revisions.watching.paths import PathRules, is_placeholder, join, split
from datalayer.revisions.watching.sources import Files, Listing, Sources


def entries_of(folder: str) -> dict[str, bool]:
    """A folder's names, and whether each is a folder. There are none if it cannot be listed."""
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry.is_dir() for entry in entries}
    except OSError:
        return {}


class Collector:
    """`written` is what the factory wrote, and `began_ns` is a time just before it ran."""

    def __init__(self, rules: PathRules, written: dict[str, bool], began_ns: int) -> None:
        self._rules, self._began_ns = rules, began_ns
        self._written = {rules.absolute(path): only_appended for path, only_appended in written.items()}
        self._written_in: dict[str, set[str]] = {}
        for folder, name in map(split, self._written):
            self._written_in.setdefault(folder, set()).add(name)
        self._files: dict[str, dict[tuple[str, str], int | None]] = {}
        self._listings: dict[tuple[str, str, str], Listing] = {}
        self._unsettled: list[tuple[str, str]] = []
        # A link may lead back to a folder above it.
        self._walked: set[tuple[str, str]] = set()
        self._searched: set[str] = set()

    def add_file(self, path: str, owner: str, stamp_when_read: int | None = None) -> None:
        folder, name = split(path)
        files = self._files.setdefault(folder, {})
        if files.get((name, owner)) is None:
            files[name, owner] = stamp_when_read

    def add_path(self, path: str, owner: str, part_paths: Collection[str] | None = None) -> None:
        """A file, or a folder with all below it. The `part_paths` are left out."""
        if os.path.isdir(path):
            self._add_tree(path, owner, part_paths)
        elif os.path.exists(path) and not (part_paths and self._rules.absolute(path) in part_paths):
            self.add_file(path, owner)

    def add_listing(self, folder: str, owner: str, names: list[str]) -> None:
        """As the factory saw it. A native reader may have opened any file of it."""
        entries = entries_of(folder)
        seen = {name: entries.get(name, False) for name in names}
        kept = self._list(Listing(folder, owner, "", [], []), seen, is_current=False)
        for name in () if self._rules.holds_the_program(folder) else kept:
            if not seen[name] and not is_placeholder(name):
                self.add_file(join(folder, name), owner)

    def add_matches(self, pattern: str, owner: str, part_paths: Collection[str] | None = None) -> list[str]:
        """Notes the listings that decide what a pattern matches, and gives the matches."""
        start, segments = ("/", pattern[1:].split("/")) if pattern[0] == "/" else (".", pattern.split("/"))
        self._searched.clear()
        return list(self._matches(start, segments, owner, part_paths))

    def is_own_work(self, path: str) -> bool:
        """Whether the factory wrote this, or made a folder above it."""
        path = self._rules.absolute(path) if self._written else ""
        while path.count("/") > 1:
            if path in self._written:
                return True
            path = split(path)[0]
        return False

    def sources(self, digests: Digests) -> Sources:
        found = Sources(listings=list(self._listings.values()), unsettled=self._unsettled)
        for folder, files in self._files.items():
            absolute, is_own_folder = self._rules.absolute(folder), self.is_own_work(folder)
            written = self._written_in.get(absolute, ())
            names = list(dict.fromkeys(name for name, _ in files))
            contents, rows = dict(zip(names, digests.of(folder, names), strict=True)), []
            for (name, owner), stamp_when_read in files.items():
                size, stamp, digest = contents[name]
                is_own = is_own_folder or name in written
                if size == ABSENT:
                    # It may come later, unless it was a temporary file, a folder or a pipe.
                    if is_own or stamp_when_read != NO_STAMP or os.path.lexists(join(folder, name)):
                        continue
                elif is_own:
                    if stamp_when_read is None and self._written.get(join(absolute, name)):
                        continue  # A log.
                elif stamp_when_read != stamp and self._has_changed(join(folder, name), stamp_when_read):
                    found.unsettled.append((join(folder, name), owner))
                rows.append((name, owner, size, stamp, digest))
            found.files += [Files.of_rows(folder, rows)] if rows else []
        return found

    def _has_changed(self, path: str, stamp_when_read: int | None = None) -> bool:
        """Whether it changed during the build. A stamp is given only if it is not the present one."""
        try:
            found = os.stat(path)
        except OSError:
            return True
        if path.endswith("-wal"):  # SQLite's readers create its log, and set that file's owner.
            return found.st_size > 0 and self._began_ns < found.st_mtime_ns
        return stamp_when_read is not None or self._began_ns < found.st_ctime_ns

    def _add_tree(self, top: str, owner: str, part_paths: Collection[str] | None) -> None:
        folders = [top]
        while folders:
            folder = folders.pop()
            if (real := (os.path.realpath(folder), owner)) in self._walked:
                continue
            self._walked.add(real)
            entries = entries_of(folder)
            listing = Listing(folder, owner, "*", [], [], part_paths is not None)
            for name in self._list(listing, entries, part_paths):
                if entries[name]:
                    folders.append(join(folder, name))
                elif not is_placeholder(name):
                    self.add_file(join(folder, name), owner)

    def _matches(
        self, folder: str, segments: list[str], owner: str, part_paths: Collection[str] | None
    ) -> Iterator[str]:
        if not segments:
            yield folder
            return
        segment, rest = segments[0], segments[1:]
        path = join(folder, segment)
        is_literal = not is_pattern(segment) or os.path.lexists(path)
        if is_literal and (os.path.lexists(path) and (rest or segment == "..")):
            yield from self._matches(path, rest, owner, part_paths)
            return
        if not os.path.isdir(folder) or (segment == "**" and os.path.realpath(folder) in self._searched):
            return
        entries = entries_of(folder)
        pattern = segment.replace("[", "[[]") if is_literal else segment
        if segment == "**":
            self._searched.add(os.path.realpath(folder))
            yield from self._matches(folder, rest or ["*"], owner, part_paths)
        candidates = {name: is_folder for name, is_folder in entries.items() if is_folder or segment != "**"}
        for name in self._list(
            Listing(folder, owner, pattern, [], [], part_paths is not None), candidates, part_paths
        ):
            yield from self._matches(
                join(folder, name), segments if segment == "**" else rest, owner, part_paths
            )

    def _list(
        self,
        listing: Listing,
        entries: dict[str, bool],
        part_paths: Collection[str] | None = None,
        is_current: bool = True,
    ) -> list[str]:
        """Notes a listing, and gives those of its names that count."""
        folder, absolute = listing.folder, self._rules.absolute(listing.folder)
        left_out = self._rules.names_left_out(folder)
        names = [
            name
            for name in (filter(listing.admits, entries) if listing.pattern else entries)
            if name not in left_out
            and (not entries[name] or self._rules.watches_entry(folder, name))
            and not (part_paths and join(absolute, name) in part_paths)
        ]
        is_own_folder = self.is_own_work(folder)
        written = set(names) if is_own_folder else self._written_in.get(absolute, set())
        self._listings[folder, listing.owner, listing.pattern] = listing._replace(
            names=[name for name in names if name not in written], optional=sorted(written)
        )
        # What came during the build shows by its own time. What went shows only in the folder's.
        is_plain_tree = listing.pattern == "*" and part_paths is None and len(names) == len(entries)
        if is_current and is_plain_tree and not written and not is_own_folder and self._has_changed(folder):
            self._unsettled.append((folder, listing.owner))
        return names
