"""One call's watch over its sources: records them for a build, and compares stored ones."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import xxhash
import zstandard

from datalayer.format.manifest import SourceTable
from datalayer.format.paths import DatasetKey
from datalayer.revisions.watching.comparison import Change, Comparison, Differences
from datalayer.revisions.watching.file_digests import Digests
from datalayer.revisions.watching.inventory import Inventory
from datalayer.revisions.watching.paths import join
from datalayer.revisions.watching.plan import WatchPlan
from datalayer.revisions.watching.sources import SHARED, Files, Sources, merged

_MAX_INLINE_BYTES = 2**14


class Watch:
    def __init__(self, plan: WatchPlan, key: DatasetKey) -> None:
        self.plan, self._catalog, self._key = plan, plan.catalog, key
        self._digests = Digests()
        self._inventory: Inventory | None = None
        self._loaded: dict[str, Sources | None] = {}
        self._saved: set[str] = set()
        self._known_results: dict[tuple[SourceTable, ...], Differences] = {}
        self.forget_what_was_seen()

    def __reduce__(self) -> tuple[Any, ...]:
        return Watch, (self.plan, self._key)

    @property
    def inventory(self) -> Inventory:
        """Ask for it before the factory runs."""
        if self._inventory is None:
            self._inventory = Inventory(self.plan, self._digests)
        return self._inventory

    def forget_what_was_seen(self) -> None:
        """For a build that has ended since the last look. It may have written files of its own."""
        self._comparison = Comparison(self.plan, self._digests)

    def differences(self, tables: tuple[SourceTable, ...]) -> Differences:
        if tables not in self._known_results:
            sources = self.load(tables)
            lost = Differences([Change(SHARED, "the list of its sources", "is missing or damaged")])
            self._known_results[tables] = lost if sources is None else self._comparison.compare(sources)
        return self._known_results[tables]

    def changes_since(self, receipt_tables: tuple[SourceTable, ...]) -> list[Change]:
        """How what some finished parts read has changed, but for what parts write."""
        self.forget_what_was_seen()
        changes, sources = self.differences(receipt_tables).changes, self.load(receipt_tables)
        written = {f"file {path}" for path in sources.written} if sources else set()
        return [change for change in changes if change.subject not in written]

    def at_the_end(self, sources: Sources) -> Sources:
        """With the files that parts wrote as they stand now."""
        written, files = set(sources.written), []
        for each in sources.files if written else ():
            names = [name for name in each.names if join(each.folder, name) in written]
            now = dict(zip(names, self._digests.of(each.folder, names), strict=True))
            rows = ((*row[:2], *now[row[0]]) if row[0] in now else row for row in each.rows())
            files.append(Files.of_rows(each.folder, rows))
        unsettled = [each for each in sources.unsettled if each[0] not in written]
        return replace(sources, files=files or sources.files, unsettled=unsettled, written=[])

    def load(self, tables: Iterable[SourceTable]) -> Sources | None:
        several = [self._load(table) for table in dict.fromkeys(tables)]
        found = [each for each in several if each is not None]
        return None if len(found) < len(several) else found[0] if len(found) == 1 else merged(found)

    def save(self, sources: Sources, inline: bool = False) -> tuple[SourceTable, ...]:
        if not sources:
            return ()
        text = sources.to_json(self.plan.rules.anchors)
        digest = xxhash.xxh3_128_hexdigest(text.encode())
        self._loaded[digest] = sources
        if inline or len(text) <= _MAX_INLINE_BYTES:
            return (SourceTable(digest, text),)
        if digest not in self._saved:
            self._catalog.store.write(self._key.source_table(digest), zstandard.compress(text.encode(), 1))
            self._saved.add(digest)
        return (SourceTable(digest, None),)

    def _load(self, table: SourceTable) -> Sources | None:
        if table.digest not in self._loaded:
            self._loaded[table.digest] = None
            # A later release may note kinds of source that this one cannot compare.
            with contextlib.suppress(zstandard.ZstdError, TypeError):
                data = table.text.encode() if table.text else self._download(table)
                if xxhash.xxh3_128_hexdigest(data) == table.digest:
                    self._loaded[table.digest] = Sources.from_json(data, self.plan.locate)
        return self._loaded[table.digest]

    def _download(self, table: SourceTable) -> bytes:
        return zstandard.decompress(self._catalog.read_unchanging(self._key.source_table(table.digest)))
