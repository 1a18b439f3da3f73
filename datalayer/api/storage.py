"""A place where datasets are kept, and the ways to put them there and get them back."""

import functools
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from datalayer.api.ref import DataRef
from datalayer.base.arguments import whole_number
from datalayer.base.hashing import digest
from datalayer.building.answering import answer, find_pinned, note_opened
from datalayer.errors import DatasetNotFoundError, UsageError
from datalayer.format.manifest import Manifest
from datalayer.format.paths import DatasetKey
from datalayer.format.shard_writer import DEFAULT_SHARD_BYTES
from datalayer.reading.stored import StoredRef
from datalayer.revisions.call import Call
from datalayer.revisions.catalog import Catalog
from datalayer.revisions.drift import fingerprint
from datalayer.revisions.drift.anchors import Anchors
from datalayer.revisions.drift.fingerprint import CurrentFingerprint, Subject
from datalayer.revisions.drift.version1_match import Version1
from datalayer.revisions.factory import (
    ON_CHANGE,
    PART,
    FactoryOptions,
    check_ignored,
    checked_paths,
    named_arguments,
    parameters_of,
    write_options,
)
from datalayer.revisions.parts import Parts, checked_parts, identify
from datalayer.revisions.pins import Pin, Pins
from datalayer.revisions.scope import Scope
from datalayer.revisions.watching.names import Names
from datalayer.revisions.watching.part_files import PartFiles
from datalayer.revisions.watching.places import Places
from datalayer.revisions.watching.plan import Plan
from datalayer.revisions.watching.watch import Watch
from datalayer.shards.base import ShardProvider
from datalayer.stores.base import Store
from datalayer.stores.urls import open_store

PathLike = str | os.PathLike[str]
_SHORTEST_REVISION = 8


class Storage:
    """Made by `datalayer.open_storage`."""

    def __init__(
        self,
        catalog: Catalog,
        provider: ShardProvider,
        connection: Mapping[str, Any],
        scope: Scope | None = None,
    ) -> None:
        self._catalog, self._provider, self._connection = catalog, provider, connection
        self._scope = scope or Scope()

    def __repr__(self) -> str:
        return f"<Storage {self._catalog.store.locate('')}>"

    def within(self, scope: Scope) -> "Storage":
        """The same storage, for calls that a host program adds its settings and pins to."""
        return Storage(self._catalog, self._provider, self._connection, scope)

    def cacheable(
        self,
        name: str,
        version: str | int,
        *,
        split: str = "train",
        sources: PathLike | Iterable[PathLike] = (),
        unwatched: PathLike | Iterable[PathLike] = (),
        parts: Iterable[Any] | None = None,
        workers: int = 1,
        ignore: str | Collection[str] = (),
        on_change: str | None = None,
        compression: str | None = None,
        shard_size: int | str = DEFAULT_SHARD_BYTES,
    ) -> Callable[[Callable[..., Any]], Callable[..., DataRef]]:
        """Decorate a factory, so that it runs only if no stored revision has what it would return now.

        Its arguments, code and values count, and so do the files, environment variables and datasets that
        it reads. With `parts`, it is called once for each, and only for those that have changed.

            @storage.cacheable("squares", "v1")
            def make_squares(count):
                return (number**2 for number in range(count))

            ref = make_squares(1000)
        """
        options = FactoryOptions(
            key=DatasetKey.of(name, version, split),
            write=write_options(compression, shard_size),
            on_change=self._scope.on_change if on_change is None else on_change,
            sources=checked_paths("sources", sources),
            unwatched=checked_paths("unwatched", unwatched),
            ignored=(ignore,) if isinstance(ignore, str | os.PathLike) else tuple(ignore or ()),
            parts=None if parts is None else checked_parts(parts),
            workers=whole_number("workers", workers, 1, 1024),
        )
        if options.on_change not in ON_CHANGE:
            raise UsageError(
                f"on_change is {options.on_change!r}, but must be one of {', '.join(ON_CHANGE)}."
            )

        def decorate(factory: Callable[..., Any]) -> Callable[..., DataRef]:
            if not callable(factory):
                raise UsageError(
                    f"The decorator was given a {type(factory).__name__}, but needs a function that makes "
                    "the dataset: only then can it skip that work."
                )
            check_ignored(factory, options.ignored)

            @functools.wraps(factory)
            def cached(*args: Any, **kwargs: Any) -> DataRef:
                return self._answer(self._call(factory, args, kwargs, options))

            vars(cached)["_factory_options"] = options
            return cached

        return decorate

    def submit(self, records: Iterable[Any], name: str, version: str | int, **options: Any) -> DataRef:
        """Store records. If a stored revision has the same, that is returned and no copy is kept.

        ref = storage.submit(zip(images, labels), "mnist", "v1")
        """
        known = ["split", "sources", "on_change", "compression", "shard_size"]
        for option in options.keys() - set(known):
            raise UsageError(f"submit() has no option {option!r}. Its options are {', '.join(known)}.")
        key = DatasetKey.of(name, version, options.get("split", "train"))
        write = write_options(options.get("compression"), options.get("shard_size", DEFAULT_SHARD_BYTES))
        source = records.stream() if isinstance(records, DataRef) else records
        present = CurrentFingerprint(Anchors.of(None), "submit", unstable=["the records"])
        submitted = FactoryOptions(key, write, "rebuild", [], [], (), None, 1)
        watch = self._watch(present, submitted, None)
        return self._answer(Call(submitted, lambda: source, self._scope.settings, present, watch))

    def fetch(
        self, name: str, version: str | int, *, split: str = "train", revision: str | None = None
    ) -> DataRef:
        """Open the newest revision of a dataset, or the one whose digest starts with `revision`.

        ref = storage.fetch("mnist", "v1", split="validation")
        """
        key = DatasetKey.of(name, version, split)
        if revision is not None and not (isinstance(revision, str) and len(revision) >= _SHORTEST_REVISION):
            raise UsageError(
                f"revision is {revision!r}, but must be a ref.revision, or at least its first "
                f"{_SHORTEST_REVISION} characters."
            )
        if revision is not None:
            return StoredRef(self._find(key, revision), self._provider)
        found = self._pinned_newest(key, self._scope.pins) if self._scope.pins else self._find(key, None)
        note_opened(found, self._catalog)
        return StoredRef(found, self._provider)

    def _pinned_newest(self, key: DatasetKey, pins: Pins) -> Manifest:
        """The revision that was the newest when the first of the group asked."""
        call_id = digest(key.folder, "fetch")
        while not (seen := pins.read(call_id)):
            newest = self._find(key, None)
            if pins.add(call_id, 0, Pin(inputs=newest.inputs, revision=newest.revision)):
                return newest
        return find_pinned(self._catalog, key, seen[0], functools.partial(_with_revision, seen[0].revision))

    def _find(self, key: DatasetKey, revision: str | None) -> Manifest:
        found = self._catalog.find(key, functools.partial(_with_revision, revision or ""))
        if found is not None:
            return found
        manifests = self._catalog.revisions(key).newest_first
        if not manifests:
            raise self._catalog.not_found(str(key), key.name)
        raise DatasetNotFoundError(
            f"{self._catalog.store.locate('')} has no revision {revision} of {key}. Its revisions, newest "
            f"first: {', '.join(manifest.revision for manifest in manifests)}."
        )

    def _call(
        self,
        factory: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        options: FactoryOptions,
    ) -> Call:
        scope, has_parts = self._scope, options.parts is not None
        named = named_arguments(factory, (PART, *args) if has_parts else args, kwargs, options.ignored)
        # An argument's name leaves out that argument, and no other value that happens to share it.
        ignored = set(options.ignored) - {*parameters_of(factory), *kwargs}
        others: list[Storage] = []
        subject = Subject(factory, named, ignored, scope.getters, functools.partial(self._stand_in, others))
        present = fingerprint.take(subject)
        check_ignored(factory, ignored, present.findings.words)
        parts = None if options.parts is None else identify(options.parts, present.anchors)
        watch = self._watch(present, options, parts, others)
        run = functools.partial(_run, factory, args, kwargs)
        version1 = Version1(present, named, scope.settings, parts, watch.plan)
        return Call(options, run, scope.settings, present, watch, parts, subject, version1)

    def _stand_in(self, others: list["Storage"], value: Any) -> Any:
        """A storage counts by where it is. The call's own may move."""
        if not isinstance(value, Storage):
            return value
        others.append(value)
        return {"cache": None if value._location == self._location else value._location}

    def _watch(
        self,
        present: CurrentFingerprint,
        options: FactoryOptions,
        parts: Parts | None,
        others: Collection["Storage"] = (),
    ) -> Watch:
        found = present.findings
        places = Places(present.anchors, options.unwatched + found.unwatched, self._scope.outputs)
        catalogs = {other._location: other._catalog for other in others} | {"": self._catalog}
        plan = Plan(
            places=places,
            names=Names(found.path_names, present.texts),
            declared=options.sources,
            parts=PartFiles(dict(zip(parts.ids, parts.values, strict=True)), places) if parts else None,
            words=found.words,
            code_files=found.files,
            has_optional_files=found.has_optional_files,
            ignored={*present.ignored, *(text for text, is_input in found.texts.items() if not is_input)},
            own_location=self._location,
            open_bucket=functools.partial(_open_beside, self._location, self._connection),
            catalogs=catalogs,
        )
        return Watch(plan, self._catalog, options.key)

    @property
    def _location(self) -> str:
        return self._catalog.store.locate("")

    def _answer(self, call: Call) -> DataRef:
        found = answer(call, self._catalog, self._provider, self._scope.pins)
        return found if isinstance(found, DataRef) else StoredRef(found, self._provider)


def _open_beside(own_location: str, connection: Mapping[str, Any], location: str) -> Store:
    """A bucket of the storage's kind is reached as the storage's own is."""
    is_same_kind = "://" in location and own_location.startswith(location[: location.index("/")])
    return open_store(location, **connection if is_same_kind else {})


def _run(factory: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any], *part: Any) -> Any:
    return factory(*part, *args, **kwargs)


def _with_revision(prefix: str, newest_first: list[Manifest]) -> Manifest | None:
    return next((found for found in newest_first if found.revision.startswith(prefix)), None)
