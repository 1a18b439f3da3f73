"""A place where datasets are kept, and the ways to put them there and get them back."""

import functools
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from datalayer import settings
from datalayer.arguments import size_in_bytes, whole_number
from datalayer.building.builder import Builder, say_reused
from datalayer.building.part_builder import PartBuilder
from datalayer.building.writing import WriteOptions
from datalayer.call import PART, Call, argument_tokens, check_ignored, named_arguments
from datalayer.catalog import Catalog
from datalayer.drift import fingerprint
from datalayer.drift.files import OpenBucket
from datalayer.errors import DatasetNotFoundError, UsageError
from datalayer.format.manifest import Manifest
from datalayer.format.shard_writer import DEFAULT_SHARD_BYTES, MAX_SHARD_BYTES
from datalayer.keys import DatasetKey
from datalayer.parts import checked_parts, identify
from datalayer.pins import Pin, Pins
from datalayer.ref import DataRef
from datalayer.scope import Scope
from datalayer.shelf import Shelf
from datalayer.stable_values import digest
from datalayer.stored_ref import StoredRef
from datalayer.stores.base import Entry
from datalayer.stores.locations import open_store

PathLike = str | os.PathLike[str]
_ON_CHANGE = ("warn", "error", "rebuild")
_SHORTEST_REVISION = 8


class Storage:
    """Made by `datalayer.open_storage`."""

    def __init__(
        self, catalog: Catalog, shelf: Shelf, connection: Mapping[str, Any], scope: Scope | None = None
    ) -> None:
        self._catalog, self._shelf, self._connection = catalog, shelf, connection
        self._scope = scope or Scope()

    def __repr__(self) -> str:
        return f"<Storage {self._catalog.store.locate('')}>"

    def within(self, scope: Scope) -> "Storage":
        """The same storage, for calls that a host program adds its settings and pins to."""
        return Storage(self._catalog, self._shelf, self._connection, scope)

    def cacheable(
        self,
        name: str,
        version: str | int,
        *,
        split: str = "train",
        sources: PathLike | Iterable[PathLike] = (),
        parts: Iterable[Any] | None = None,
        workers: int = 1,
        ignore: str | Collection[str] = (),
        on_change: str | None = None,
        compression: str | None = None,
        shard_size: int | str = DEFAULT_SHARD_BYTES,
    ) -> Callable[[Callable[..., Any]], Callable[..., DataRef]]:
        """Decorate a factory, so that it runs only if nobody has built its dataset yet.

        Its arguments, less those in `ignore`, select the revision. So do its `parts`, for each of which
        it is called once. A change in its code or its `sources` is reported as `on_change` says.

            @storage.cacheable("squares", "v1")
            def make_squares(count):
                return (number**2 for number in range(count))

            ref = make_squares(1000)
        """
        key, options = DatasetKey.of(name, version, split), _write_options(compression, shard_size)
        ignored = (ignore,) if isinstance(ignore, str) else tuple(ignore or ())
        patterns = _checked_sources(sources)
        values = None if parts is None else checked_parts(parts)
        workers = whole_number("workers", workers, 1, 1024)
        policy = self._scope.on_change if on_change is None else on_change
        if policy not in _ON_CHANGE:
            raise UsageError(f"on_change is {policy!r}, but must be one of {', '.join(_ON_CHANGE)}.")

        def decorate(factory: Callable[..., Any]) -> Callable[..., DataRef]:
            if not callable(factory):
                raise UsageError(
                    f"The decorator was given a {type(factory).__name__}, but needs a function that makes "
                    "the dataset: only then can it skip that work."
                )
            check_ignored(factory, ignored)

            @functools.wraps(factory)
            def cached(*args: Any, **kwargs: Any) -> DataRef:
                scope, buckets = self._scope, self._bucket_lister()
                named = named_arguments(factory, args if values is None else (PART, *args), kwargs, ignored)
                found = None if values is None else identify(values, buckets)
                present = fingerprint.of_code(factory, named, scope.getters)
                present = fingerprint.with_sources(present, patterns, found.files if found else (), buckets)
                run = functools.partial(_run, factory, args, kwargs)
                tokens = argument_tokens(named)
                return self._answer(
                    Call(key, run, tokens, scope.settings, options, present, policy, found, workers)
                )

            return cached

        return decorate

    def submit(self, records: Iterable[Any], name: str, version: str | int, **options: Any) -> DataRef:
        """Store records, with the options of `cacheable`. If the dataset exists, they are not read.

        ref = storage.submit(zip(images, labels), "mnist", "v1")
        """
        known = ["split", "sources", "on_change", "compression", "shard_size"]
        for option in options.keys() - set(known):
            raise UsageError(f"submit() has no option {option!r}. Its options are {', '.join(known)}.")
        source = records.stream() if isinstance(records, DataRef) else records
        return self.cacheable(name, version, **options)(lambda: source)()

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
        if revision is None and self._scope.pins:
            return StoredRef(self._pinned_newest(key, self._scope.pins), self._shelf)
        return StoredRef(self._find(key, revision), self._shelf)

    def _pinned_newest(self, key: DatasetKey, pins: Pins) -> Manifest:
        """The revision that was the newest when the first of the group asked."""
        call_id = digest(key.folder, "fetch")
        while not (seen := pins.read(call_id)):
            newest = self._find(key, None)
            if pins.add(call_id, 0, Pin(inputs=newest.inputs, revision=newest.revision)):
                return newest
        return self._find_pinned(key, seen[0], functools.partial(_with_revision, seen[0].revision))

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

    def _bucket_lister(self) -> OpenBucket:
        """Lists each folder once. A bucket of the storage's kind is reached as the storage's own is."""

        @functools.cache
        def open_bucket(url: str) -> Callable[[str], list[Entry]]:
            same_kind = self._catalog.store.locate("").startswith(url[: url.index("/")])
            return functools.cache(open_store(url, **self._connection if same_kind else {}).entries)

        return open_bucket

    def _answer(self, call: Call) -> DataRef:
        pins = self._scope.pins
        found: Manifest | DataRef | None = None
        while True:
            seen = pins.read(call.id) if pins else []
            pin = next(filter(call.is_pinned_by, seen), None)
            if pin is not None:
                if not isinstance(found, Manifest) or found.revision != pin.revision:
                    found = self._pinned(call, pin)
                    call.report_drift(found.fingerprint, is_pinned=True)
                break
            if found is None:
                found = (PartBuilder if call.parts else Builder)(self._catalog, self._shelf, call).answer()
                if isinstance(found, Manifest):
                    call.report_drift(found.fingerprint)
            if isinstance(found, DataRef):
                return found
            if pins is None or pins.add(call.id, len(seen), call.pin(found)):
                break
        # A factory that calls this one depends on the same settings, even if this one did not run.
        settings.note_read(found.inputs.settings)
        return StoredRef(found, self._shelf)

    def _pinned(self, call: Call, pin: Pin) -> Manifest:
        def choose(newest_first: list[Manifest]) -> Manifest | None:
            same = [found for found in newest_first if found.revision == pin.revision]
            return call.choose(same) or next(iter(same), None)

        found = self._find_pinned(call.key, pin, choose)
        say_reused(found, call)
        return found

    def _find_pinned(
        self, key: DatasetKey, pin: Pin, choose: Callable[[list[Manifest]], Manifest | None]
    ) -> Manifest:
        found = self._catalog.find(key, choose)
        if found is not None:
            return found
        raise DatasetNotFoundError(
            f"This experiment uses revision {pin.revision} of {key}, which is no longer in "
            f"{self._catalog.store.locate('')}. Other records cannot take its place: restore that "
            "revision, rebuild it with `harness prepare`, or start a new experiment."
        )


def _run(factory: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any], *part: Any) -> Any:
    return factory(*part, *args, **kwargs)


def _with_revision(prefix: str, newest_first: list[Manifest]) -> Manifest | None:
    return next((found for found in newest_first if found.revision.startswith(prefix)), None)


def _checked_sources(sources: Any) -> list[str]:
    listed = (
        [sources]
        if isinstance(sources, str | os.PathLike) or not isinstance(sources, Iterable)
        else list(sources)
    )
    for source in listed if sources is not None else ():
        if not isinstance(source, str | os.PathLike) or not os.fspath(source):
            raise UsageError(f"sources holds {source!r}, but must be a list of paths, globs or bucket URLs.")
    return [os.fspath(source) for source in listed if source is not None]


def _write_options(compression: str | None, shard_size: int | str) -> WriteOptions:
    if compression not in (None, "zstd"):
        raise UsageError(f'compression is {compression!r}, but must be "zstd" or None.')
    shard_bytes = whole_number("shard_size", size_in_bytes("shard_size", shard_size), 1, MAX_SHARD_BYTES)
    return WriteOptions(shard_bytes, compress=compression is not None)
