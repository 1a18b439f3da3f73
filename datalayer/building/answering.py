"""Gives a call its revision: the one that its experiment has pinned, a stored one, or a new one."""

import contextlib
import functools

from datalayer.base.progress import warn
from datalayer.building.builder import Builder, say_reused
from datalayer.building.part_builder import PartBuilder
from datalayer.errors import StorageError
from datalayer.format.manifest import Manifest
from datalayer.reading.refs import BaseRef
from datalayer.revisions import settings
from datalayer.revisions.call import Call, listed
from datalayer.revisions.catalog import Catalog
from datalayer.revisions.fetching import find_pinned, note_opened
from datalayer.revisions.listed_parts import ListedParts
from datalayer.revisions.pinning import find_pin, pin_for
from datalayer.revisions.pins import Pin, Pins
from datalayer.revisions.watching.recording import active
from datalayer.shards.base import ShardProvider


def answer(call: Call, catalog: Catalog, provider: ShardProvider, pins: Pins | None) -> Manifest | BaseRef:
    # What cannot be compared cannot be pinned either: the next trial's may be other data.
    pins = None if call.must_run else pins
    found: Manifest | BaseRef | None = None
    while True:
        seen = pins.read(call.id) if pins else []
        pin = find_pin(call, pins, seen, catalog.newest_first(call.key)) if pins else None
        if pin is not None:
            if not isinstance(found, Manifest) or found.revision != pin.revision:
                found = find_pinned(catalog, call.key, pin, functools.partial(_choose_pinned, call, pin))
                say_reused(found, call)
                call.report_drift(found.fingerprint, is_pinned=True)
            break
        if found is None:
            builder = (PartBuilder if call.parts else Builder)(catalog, provider, call)
            found = builder.answer()
            if isinstance(found, Manifest) and not builder.has_built:
                call.report_drift(found.fingerprint)
                _make_newest(found, call, catalog, in_experiment=pins is not None)
        if isinstance(found, BaseRef):
            return found
        if pins is None or pins.add(call.id, len(seen), pin_for(call, found, pins.clock_ns())):
            if seen:
                _warn_of_changed_files(call, catalog, seen[0])
            break
    _add_to_running_factories(found, call, catalog)
    return found


def _choose_pinned(call: Call, pin: Pin, newest_first: list[Manifest]) -> Manifest | None:
    same = [found for found in newest_first if found.revision == pin.revision]
    return call.choose(same) or next(iter(same), None)


def _warn_of_changed_files(call: Call, catalog: Catalog, first: Pin) -> None:
    """Other settings get a revision of their own, which can only be built from the files as they are now."""
    earlier = next((each for each in catalog.newest_first(call.key) if each.revision == first.revision), None)
    changes = call.source_differences(earlier.fingerprint).changes if earlier else []
    if files := [change for change in changes if change.subject.startswith("file ")]:
        warn(
            f"Since this experiment first opened {call.key}, {listed(files)}. Earlier trials read what was "
            "there before, so this one's results may not be comparable with theirs."
        )


def _make_newest(found: Manifest, call: Call, catalog: Catalog, in_experiment: bool) -> None:
    """After an edit is undone, `fetch` and machines without the raw data must get this revision too."""
    if call.options.on_change != "rebuild" or call.source_differences(found.fingerprint).absent:
        return
    if call.parts and not call.parts.count:
        return
    seen = catalog.last_seen(call.key)
    # After an import, `fetch` gives what was imported, whichever columns the one before it chose.
    newest = next(iter(seen if isinstance(call.parts, ListedParts) else call.with_inputs(seen)), found)
    if newest.revision == found.revision:
        return
    if in_experiment and newest.fingerprint and call.current.changed_values(newest.fingerprint):
        return  # A trial with other values built the newest, so no edit was undone.
    with contextlib.suppress(StorageError):  # Those who only read the storage leave it as it is.
        revisions = catalog.revisions(call.key)
        if found in revisions.newest_first[1:]:
            catalog.store.create(call.key.manifest(revisions.next_number), found.to_bytes())


def _add_to_running_factories(found: Manifest, call: Call, catalog: Catalog) -> None:
    """A factory that calls this one depends on all that this one does, even if this one did not run."""
    settings.note_read(found.inputs.settings)
    note_opened(found, catalog, found.inputs.digest)
    for recording in active():
        if sources := call.watch.load(found.fingerprint.sources if found.fingerprint else ()):
            recording.inherited.append(sources.shared())
