"""A place where datasets are kept, and the ways to put them there and get them back."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any, ParamSpec

from datalayer import settings
from datalayer.arguments import size_in_bytes, whole_number
from datalayer.building.builder import Builder, say_reused
from datalayer.building.writing import WriteOptions
from datalayer.call import Call, argument_tokens, check_ignored
from datalayer.catalog import Catalog
from datalayer.errors import DatasetNotFoundError, UsageError
from datalayer.format.manifest import Manifest
from datalayer.format.shard_writer import DEFAULT_SHARD_BYTES, MAX_SHARD_BYTES
from datalayer.keys import DatasetKey
from datalayer.pins import Pin
from datalayer.ref import DataRef
from datalayer.scope import Scope
from datalayer.shelf import Shelf
from datalayer.stored_ref import StoredRef

Arguments = ParamSpec("Arguments")
_SHORTEST_REVISION = 8


class Storage:
    """Made by `datalayer.open_storage`."""

    def __init__(self, catalog: Catalog, shelf: Shelf, scope: Scope | None = None) -> None:
        self._catalog, self._shelf, self._scope = catalog, shelf, scope or Scope()

    def __repr__(self) -> str:
        return f"<Storage {self._catalog.store.locate('')}>"

    def within(self, scope: Scope) -> "Storage":
        """The same storage, for calls that a host program adds its settings and pins to."""
        return Storage(self._catalog, self._shelf, scope)

    def cacheable(
        self,
        name: str,
        version: str | int,
        *,
        split: str = "train",
        ignore: str | Collection[str] = (),
        compression: str | None = None,
        shard_size: int | str = DEFAULT_SHARD_BYTES,
    ) -> Callable[[Callable[Arguments, Any]], Callable[Arguments, DataRef]]:
        """Decorate a factory, so that it runs only if nobody has built its dataset yet.

        Its arguments, less those in `ignore`, select the revision.

            @storage.cacheable("squares", "v1")
            def make_squares(count):
                return (number**2 for number in range(count))

            ref = make_squares(1000)
        """
        key, options = DatasetKey.of(name, version, split), _write_options(compression, shard_size)
        ignored = (ignore,) if isinstance(ignore, str) else tuple(ignore or ())

        def decorate(factory: Callable[Arguments, Any]) -> Callable[Arguments, DataRef]:
            if not callable(factory):
                raise UsageError(
                    f"The decorator was given a {type(factory).__name__}, but needs a function that makes "
                    "the dataset: only then can it skip that work."
                )
            check_ignored(factory, ignored)

            @functools.wraps(factory)
            def cached(*args: Arguments.args, **kwargs: Arguments.kwargs) -> DataRef:
                arguments = argument_tokens(factory, args, kwargs, ignored)
                run = functools.partial(factory, *args, **kwargs)
                return self._answer(Call(key, run, arguments, self._scope.settings, options))

            return cached

        return decorate

    def submit(self, records: Iterable[Any], name: str, version: str | int, **options: Any) -> DataRef:
        """Store records, with the options of `cacheable`. If the dataset exists, they are not read.

        ref = storage.submit(zip(images, labels), "mnist", "v1")
        """
        known = list(inspect.signature(self.cacheable).parameters)[2:]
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
        found = self._catalog.find(key, lambda manifest: manifest.revision.startswith(revision or ""))
        if found is not None:
            return StoredRef(found, self._shelf)
        manifests = self._catalog.revisions(key).newest_first
        if not manifests:
            raise self._catalog.not_found(str(key), key.name)
        raise DatasetNotFoundError(
            f"{self._catalog.store.locate('')} has no revision {revision} of {key}. Its revisions, newest "
            f"first: {', '.join(manifest.revision for manifest in manifests)}."
        )

    def _answer(self, call: Call) -> DataRef:
        pins = self._scope.pins
        found: Manifest | DataRef | None = None
        while True:
            seen = pins.read(call.id) if pins else []
            pin = next((pin for pin in seen if call.fits(pin.inputs)), None)
            if pin is not None:
                settings.note_read(pin.inputs.settings)
                if isinstance(found, Manifest) and found.revision == pin.revision:
                    return StoredRef(found, self._shelf)
                return StoredRef(self._pinned(call, pin), self._shelf)
            if found is None:
                found = Builder(self._catalog, self._shelf, call).answer()
            if isinstance(found, DataRef):
                return found
            if pins is None or pins.add(
                call.id, len(seen), Pin(inputs=found.inputs, revision=found.revision)
            ):
                # A factory that calls this one depends on the same settings, even if this one did not run.
                settings.note_read(found.inputs.settings)
                return StoredRef(found, self._shelf)

    def _pinned(self, call: Call, pin: Pin) -> Manifest:
        found = self._catalog.find(call.key, lambda manifest: manifest.revision == pin.revision)
        if found is not None:
            say_reused(found, call)
            return found
        raise DatasetNotFoundError(
            f"This experiment uses revision {pin.revision} of {call.key}, which is no longer in "
            f"{self._catalog.store.locate('')}. Other records cannot take its place: restore or rebuild "
            "that revision, or start a new experiment."
        )


def _write_options(compression: str | None, shard_size: int | str) -> WriteOptions:
    if compression not in (None, "zstd"):
        raise UsageError(f'compression is {compression!r}, but must be "zstd" or None.')
    shard_bytes = whole_number("shard_size", size_in_bytes("shard_size", shard_size), 1, MAX_SHARD_BYTES)
    return WriteOptions(shard_bytes, compress=compression is not None)
