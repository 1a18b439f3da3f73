"""Lists the files of an import, makes a part of each, and has the missing parts built."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from datalayer.base.progress import warn
from datalayer.building.answering import answer
from datalayer.building.importing import dependents
from datalayer.building.importing.class_numbers import Numbering, OtherSplits
from datalayer.building.importing.columns import check_columns, stored_columns, unknown_columns
from datalayer.building.importing.options import ImportOptions
from datalayer.building.importing.part_names import PartLocations, lasting_names
from datalayer.building.importing.readers import IMAGE_FIELDS, FileReader, ImageReader, count_skipped
from datalayer.building.importing.stamps import Stamps, take_stamps
from datalayer.errors import UsageError
from datalayer.format.manifest import Manifest
from datalayer.revisions.call import Call
from datalayer.revisions.call_setup import CallSetup
from datalayer.revisions.factory import FactoryOptions
from datalayer.revisions.listed_parts import ListedParts, PartReader
from datalayer.revisions.pinning import find_pin
from datalayer.shards.base import ShardProvider
from datalayer.sources.files import image_folders
from datalayer.sources.files.choosing import choose
from datalayer.sources.files.listing import File, Finder, in_order, unique_names
from datalayer.sources.files.partitions import partition_values
from datalayer.sources.files.split_names import warn_of_mixed_splits

# Raise it when a file would give other records than before, so that it is read again.
_READERS_VERSION = 1
_MAX_REPORTED = 20


class Imported(NamedTuple):
    manifest: Manifest
    skipped: list[str]
    """What is broken and was left out, in this import or in an earlier one of the same file."""


class Importer:
    def __init__(
        self, setup: CallSetup, provider: ShardProvider, options: ImportOptions, building: FactoryOptions
    ) -> None:
        self._setup, self._provider, self._options, self._building = setup, provider, options, building
        self._catalog, self._key = setup.catalog, building.key

    def run(self, needs_files: bool) -> Imported:
        """Unless it `needs_files`, a machine that lacks them gets what was last imported from them."""
        try:
            manifest = self._import(needs_files)
        except UsageError:
            # Whatever has become of the files, an experiment stays on the revision that it began with.
            call, pins = self._call_without_files(), self._setup.scope.pins
            if not (pins and find_pin(call, pins, pins.read(call.id), [])):
                raise
            dependents.note_outdated(self._options.locations)
            manifest = self._answer(call)
        skipped = [note for notes in self._catalog.parts_of(manifest).notes.values() for note in notes]
        if skipped:
            count, shown = count_skipped(skipped), skipped[:_MAX_REPORTED]
            lines = [note if note.isprintable() else repr(note) for note in shown]
            lines += ["and more, which `datalayer import --json` lists"] * (len(skipped) > len(shown))
            first = f"Skipped {count:,} broken {'input' if count == 1 else 'inputs'} of {self._key}:"
            warn("\n  ".join([first, *lines]))
        return Imported(manifest, skipped)

    def _import(self, needs_files: bool) -> Manifest:
        options, finder = self._options, Finder(self._catalog.store)
        dependents.note_buckets(options.locations, self._catalog.store)
        found = {location: finder.find(location) for location in options.locations}
        empty = [location for location, files in found.items() if not files and not os.path.isdir(location)]
        files = in_order([files for files in found.values() if files])
        are_absent = all(each is None for each in found.values())
        if are_absent and not needs_files and (stored := self._last_imported()):
            return stored
        if empty or not (chosen := choose(files, options.format)):
            raise UsageError(
                f"Found no file to import at {(empty or options.locations)[0]!r}. Check the path."
            )
        format, files = chosen
        if format == "image":
            return self._import_images(files)
        if options.classes:
            raise UsageError(f"classes= numbers the folders of images, but the files are {format}.")
        return self._import_tables(files, format)

    def _import_tables(self, files: Sequence[File], format: str) -> Manifest:
        options, catalog = self._options, self._catalog
        stamps, values = self._stamps(files), partition_values(files, options.columns)
        tokens = [
            f"{content} {format}" + (json.dumps(own) if own else "")
            for content, own in zip(stamps.contents, values, strict=True)
        ]
        newest = next((each for each in catalog.newest_first(self._key) if each.part_tables), None)
        earlier = catalog.parts_of(newest) if newest else None
        remembered = PartLocations(catalog.store, self._key)
        names = lasting_names(files, tokens, earlier, remembered.locations)
        if options.columns:
            known = stored_columns(earlier, names, tokens).union(*values)
            readable = [file for file, content in zip(files, stamps.contents, strict=True) if content]
            check_columns([name for name in options.columns if name not in known], readable, format)
        others = OtherSplits(catalog, self._key) if format in ("parquet", "arrow") else None
        reader = FileReader(files, names, stamps, format, options.columns, options.skips, others, values)
        call = self._call(names, tokens, reader)
        manifest = self._answer(call)
        if call.choose([manifest]):
            remembered.save(names, files)
        warn_of_mixed_splits(names)
        return manifest

    def _import_images(self, files: Sequence[File]) -> Manifest:
        options = self._options
        numbering = Numbering(self._catalog, self._key, options.classes)
        paths = image_folders.image_paths(files, numbering.known)
        folders = image_folders.classes_of(paths)
        found = {name for name in folders if name}
        if options.classes and not found:
            raise UsageError(
                "classes= is given, but the images lie in no subfolders. Make one for each class."
            )
        present = [name for name in IMAGE_FIELDS if found or name != "label"]
        columns = options.columns or present
        if missing := [name for name in columns if name not in present]:
            raise unknown_columns(missing, present)
        if "label" in columns:
            image_folders.check_classes(found, paths, numbering.known)
        names, stamps = unique_names(files, paths), self._stamps(files)
        if "label" not in columns:
            reader = ImageReader(files, paths, None, stamps, columns, options.skips)
            tokens = [f"{content} {path}" for content, path in zip(stamps.contents, paths, strict=True)]
            return self._answer(self._call(names, tokens, reader))
        with numbering.including(found) as classes:
            numbers = {name: number for number, name in enumerate(classes)}
            labels = [numbers[name] if name else None for name in folders]
            reader = ImageReader(files, paths, labels, stamps, columns, options.skips)
            tokens = list(map("{}:{}:{}".format, stamps.contents, labels, paths))
            return self._answer(self._call(names, tokens, reader, {"label": classes}))

    def _stamps(self, files: Sequence[File]) -> Stamps:
        stamps = take_stamps(files, self._catalog.store, self._key, self._options.skips)
        dependents.note_files(files, stamps)
        return stamps

    def _call(
        self,
        names: list[str],
        stamps: list[str],
        reader: PartReader,
        classes: Mapping[str, Sequence[str]] | None = None,
    ) -> Call:
        options = self._options
        parts = ListedParts(
            names,
            stamps,
            reader,
            options=json.dumps([_READERS_VERSION, options.columns]),
            source=json.dumps([options.files, options.format, options.classes, options.skips]),
            classes=classes or {},
            reuses_parts_with_notes=options.skips,
        )
        return self._setup.of_listed(parts, self._building)

    def _answer(self, call: Call) -> Manifest:
        found = answer(call, self._catalog, self._provider, self._setup.scope.pins)
        assert isinstance(found, Manifest)
        if call.choose([found]) is None:
            dependents.note_outdated(self._options.locations)
        return found

    def _call_without_files(self) -> Call:
        return self._call([], [], FileReader([], [], Stamps([], []), "", None, skips=False))

    def _last_imported(self) -> Manifest | None:
        call, locations = self._call_without_files(), self._options.locations
        if self._catalog.find(self._key, call.choose) is None:
            return None
        warn(f"{locations[0]!r} is not on this machine, so {self._key} is used as it was last imported.")
        dependents.note_absent(locations)
        return self._answer(call)
