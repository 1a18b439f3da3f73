"""One numbering of classes for all splits of a name and version. Their manifests are where it is kept."""

import contextlib
from collections.abc import Collection, Iterator, Sequence

from datalayer.base.hashing import digest
from datalayer.building import commit
from datalayer.building.lease import Lease
from datalayer.errors import RecordError, StorageError, UnreachableError, UsageError
from datalayer.format.manifest import Manifest
from datalayer.format.paths import DatasetKey
from datalayer.records.spec import Schema
from datalayer.revisions.catalog import Catalog
from datalayer.stores import retries

Names = tuple[str, ...]


class Numbering:
    """`given` is what the user has set."""

    def __init__(self, catalog: Catalog, key: DatasetKey, given: Sequence[str] | None) -> None:
        self._catalog, self._key, self._given = catalog, key, tuple(given or ())
        self._by_split = self._read()

    @property
    def known(self) -> Names:
        return self._given or max(self._by_split.values(), key=len, default=())

    @contextlib.contextmanager
    def including(self, found: Collection[str]) -> Iterator[Names]:
        """The names by number. Publish within the block: imports that add a class take turns."""
        if missing := self._given and sorted(set(found).difference(self._given)):
            raise UsageError(
                f"There are images of {_listed(missing)}, which classes= lacks. Add that to the list, or "
                "leave those folders out."
            )
        if self._extended(found) in self._by_split.values():
            yield self._checked(self._extended(found))
            return
        first = DatasetKey(self._key.name, self._key.version, "train")
        lease = Lease(self._catalog.store, first, digest("classes"), commit.new_build_id())
        lease.acquire(is_done=lambda: False)
        with lease:
            self._by_split = self._read()
            yield (names := self._checked(self._extended(found)))
            # An import that stalls loses its lease.
            if any(not _agree(names, other) for other in self._others(self._read()).values()):
                raise StorageError(
                    f"Another import numbered the classes of {self._key.name!r} differently at the same "
                    f"time. Remove {self._key} with `datalayer rm`, and import it again."
                )

    def _extended(self, found: Collection[str]) -> Names:
        return (*self.known, *sorted(set(found).difference(self.known)))

    def _checked(self, names: Names) -> Names:
        for split, other in self._others(self._by_split).items():
            if not _agree(names, other):
                number = next(n for n, pair in enumerate(zip(names, other, strict=False)) if len({*pair}) > 1)
                raise UsageError(
                    f"Class {number} would be {names[number]!r} in {self._key}, but is {other[number]!r} in "
                    f"split {split!r}, and all splits share one numbering. Begin classes= with "
                    f"{_listed(other)}, or import under another version."
                )
        return names

    def _others(self, by_split: dict[str, Names]) -> dict[str, Names]:
        return {split: names for split, names in by_split.items() if split != self._key.split}

    def _read(self) -> dict[str, Names]:
        keys = _splits(self._catalog, self._key)
        newest = {key: next(filter(None, map(_names, self._catalog.newest_first(key))), ()) for key in keys}
        return {key.split: names for key, names in newest.items() if names}


class OtherSplits:
    """The class names of the other splits, which those in a table's file must agree with."""

    def __init__(self, catalog: Catalog, key: DatasetKey) -> None:
        self._classes = {
            other.split: _by_path(newest.record)
            for other in _splits(catalog, key)
            if other != key
            for newest in catalog.newest_first(other)[:1]
        }

    def check(self, schema: Schema, location: str) -> None:
        for path, names in _by_path(schema).items():
            for split, classes in self._classes.items():
                if not _agree(names, other := classes.get(path, ())):
                    raise RecordError(
                        f"{location}: the classes of {path} are {_listed(names)}, but in split {split!r} "
                        f"{_listed(other)}, and all splits share one numbering. Write the files with the "
                        "same ClassLabel, or import under another version."
                    )


def _splits(catalog: Catalog, key: DatasetKey) -> list[DatasetKey]:
    try:
        with retries.short_retries():
            return catalog.datasets(key.name, key.version)
    except UnreachableError:  # The local cache may still answer the call.
        return [key]


def _by_path(schema: Schema) -> dict[str, Names]:
    return {
        path: each.classes for path, each in zip(schema.paths, schema.fields, strict=True) if each.classes
    }


def _names(manifest: Manifest) -> Names:
    return _by_path(manifest.record).get("label", ())


def _agree(one: Names, other: Names) -> bool:
    return one[: len(other)] == other[: len(one)]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:10])) + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")
