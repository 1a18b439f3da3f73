"""What each command does. It reports plain data, which is printed as JSON or as text."""

import dataclasses
import datetime
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from datalayer.api.storage import Storage, open_cache, open_storage
from datalayer.base.arguments import format_size, size_in_bytes, whole_number
from datalayer.building import removal, verification
from datalayer.cli.preview import preview
from datalayer.errors import DamagedDataError, DatasetNotFoundError, UnsupportedFormatError, UsageError
from datalayer.format.manifest import Manifest
from datalayer.format.paths import DatasetKey, key_part
from datalayer.reading.refs import source_of
from datalayer.records.spec import Field
from datalayer.revisions.catalog import Catalog
from datalayer.revisions.watching.file_digests import forget_old_digests
from datalayer.shards.integrity import forget_old_checks
from master_config import load_data_layer

PRINTED_RECORDS, DRAWN_RECORDS, MAX_RECORDS = 5, 25, 1024


class Report(NamedTuple):
    data: Any
    succeeded: bool = True


def ls(options: Namespace) -> Report:
    catalog = _open(options)._catalog
    return _describe_all(catalog, options, lambda key, manifests: {"revisions": len(manifests)})


def info(options: Namespace) -> Report:
    storage = _open(options)
    catalog, provider = storage._catalog, storage._provider

    def details(key: DatasetKey, manifests: list[Manifest]) -> dict[str, Any]:
        newest = manifests[0]
        local = {shard: provider.status(key, shard) for manifest in manifests for shard in manifest.shards}
        used_ns = max(status.used_ns for status in local.values())
        cached = [shard for shard in newest.shards if local[shard].cached]
        return {
            "spec": spec_of(newest),
            "shards": len(newest.shards),
            "parts": newest.part_count,
            "not_fingerprinted": newest.fingerprint.left_out if newest.fingerprint else ["everything"],
            "read_in_place": local[newest.shards[0]].cached is None,
            "cached_shards": len(cached),
            "cached_bytes": sum(shard.size_bytes for shard in cached),
            "last_use": _time(used_ns / 1e9) if used_ns else None,
            "revisions": [
                _summary(manifest) | {"inputs": manifest.inputs.model_dump()} for manifest in manifests
            ],
        }

    return _describe_all(catalog, options, details)


def show(options: Namespace) -> Report:
    if options.field is not None and options.png is None:
        raise UsageError("--field chooses the image that --png draws. Add --png FILE.")
    default = PRINTED_RECORDS if options.png is None else DRAWN_RECORDS
    count = whole_number("--count", default if options.count is None else options.count, 1, MAX_RECORDS)
    storage = _open(options)
    keys = _selected_keys(storage._catalog, options, storage._catalog.datasets)
    key = next((key for key in keys if key.split == "train"), keys[0])
    ref = storage.fetch(key.name, key.version, split=key.split, revision=options.revision)
    source = source_of(ref)
    schema, fields = source.schema, dict(zip(source.schema.paths, source.schema.fields, strict=True))
    start = whole_number("--start", options.start, 0, len(ref) - 1)
    indices = np.arange(start, min(start + count, len(ref)))
    selection = source.select(indices)
    rows = zip(
        *(selection.values(number, slice(0, len(indices))) for number in range(len(schema.fields))),
        strict=True,
    )
    records = {index: dict(zip(schema.paths, row, strict=True)) for index, row in enumerate(rows, start)}
    shown = {
        index: {path: preview(value, fields[path]) for path, value in record.items()}
        for index, record in records.items()
    }
    data = dataclasses.asdict(key) | {"revision": ref.revision, "records": len(ref)}
    if options.png is not None:
        from datalayer.cli import contact_sheet

        field, path = contact_sheet.image_field(records, options.field), Path(options.png).expanduser()
        labels = {index: _class_names(previews) for index, previews in shown.items()}
        unreadable = contact_sheet.draw(records, field, labels, path)
        data["png"] = {"file": str(path), "field": field, "unreadable": unreadable}
    data["dtypes"] = {path: field.dtype for path, field in fields.items()}
    data["shown"] = [{"index": index, "fields": previews} for index, previews in shown.items()]
    return Report(data)


def verify(options: Namespace) -> Report:
    catalog = _open(options)._catalog
    rows = []
    for key in _selected_keys(catalog, options, catalog.datasets):
        verdict = verification.verify(catalog.store, key)
        rows.append(dataclasses.asdict(key) | {"ok": not verdict.problems} | dataclasses.asdict(verdict))
    # Nothing to check is a failure, or a scheduled check of a mistyped prefix would pass for ever.
    return Report(rows, bool(rows) and all(row["ok"] for row in rows))


def rm(options: Namespace) -> Report:
    catalog = _open(options)._catalog
    if options.keep is not None and not options.old_revisions:
        raise UsageError("--keep needs --old-revisions. Without that, rm removes all revisions.")
    if options.old_revisions:
        keep = whole_number("--keep", 1 if options.keep is None else options.keep, 1)
        files = {
            key: removal.old_files(catalog, key, keep)
            for key in _selected_keys(catalog, options, catalog.datasets)
        }
        what = f"all but the newest {keep} for each set of arguments among the revisions"
    else:

        def with_files(name: str | None, version: str | None) -> list[DatasetKey]:
            return [key for key in catalog.folders(name, version) if removal.stored_files(catalog.store, key)]

        files = {
            key: removal.stored_files(catalog.store, key)
            for key in _selected_keys(catalog, options, with_files)
        }
        what = "all revisions"
    sizes = {key: sum(entry.size_bytes for entry in found) for key, found in files.items() if found}
    if sizes and not options.yes and not _confirmed(catalog, what, sizes):
        return Report({"removed": []}, succeeded=False)
    for key in sizes:
        if options.old_revisions:
            removal.remove_old(catalog, key, files[key])
        else:
            removal.remove(catalog, key)
    return Report(
        {
            "old_revisions": options.old_revisions,
            "removed": [dataclasses.asdict(key) | {"size_bytes": size} for key, size in sizes.items()],
        }
    )


def gc(options: Namespace) -> Report:
    limit_bytes = None if options.limit is None else size_in_bytes("--limit", options.limit, minimum=0)
    cache = open_cache(options.cache_dir, limit_bytes)
    if options.cache_dir and not cache.root.is_dir():
        raise UsageError(f"There is no folder {cache.root}. Check --cache-dir.")
    if limit_bytes is None:
        cache = open_cache(options.cache_dir, cache.last_limit_bytes())
    collection = cache.collect(options.dry_run)
    if not options.dry_run:
        forget_old_checks()
        forget_old_digests()
    return Report(
        {
            "cache_dir": str(cache.root),
            "limit_bytes": cache.limit_bytes,
            "dry_run": options.dry_run,
            "removed": [str(file.path) for file in collection.removed],
            "freed_bytes": sum(file.size_bytes for file in collection.removed),
            "kept_bytes": collection.kept_bytes,
        }
    )


def _open(options: Namespace) -> Storage:
    location, keywords = storage_arguments(options)
    return open_storage(location, **keywords)


def storage_arguments(options: Namespace, may_be_new: bool = False) -> tuple[str, dict[str, Any]]:
    """The location and the options for `open_storage`."""
    location, keywords = options.storage, {}
    if "://" not in location:
        path = Path(location).expanduser()
        if path.is_file() or (path.suffix.lower() in (".yaml", ".yml") and not path.exists()):
            section = load_data_layer(path)
            location, keywords = section.location, section.options()
        elif not (may_be_new or path.exists()):
            raise UsageError(f"There is no {path}. STORAGE must be a folder, a URL or an experiment file.")
    given = {"endpoint_url": options.endpoint_url, "cache_dir": options.cache_dir}
    return location, keywords | {name: value for name, value in given.items() if value}


def _selected_keys(
    catalog: Catalog, options: Namespace, search: Callable[[str | None, str | None], list[DatasetKey]]
) -> list[DatasetKey]:
    """The datasets that the command line names. If it names some and none exists, this raises."""
    wanted = {
        role: key_part(role, value)
        for role in ("name", "version", "split")
        if (value := getattr(options, role)) is not None
    }
    found = search(wanted.get("name"), wanted.get("version"))
    keys = [key for key in found if key.split == wanted.get("split", key.split)]
    if wanted and not keys:
        described = ", ".join(f"{role} {value!r}" for role, value in wanted.items())
        raise catalog.not_found(f"dataset with {described}", wanted.get("name", ""))
    return keys


def _describe_all(
    catalog: Catalog, options: Namespace, more: Callable[[DatasetKey, list[Manifest]], dict[str, Any]]
) -> Report:
    rows = []
    for key in _selected_keys(catalog, options, catalog.datasets):
        try:
            manifests = catalog.revisions(key).require_all().newest_first
            if not manifests:
                raise DatasetNotFoundError("It was removed just now.")
            rows.append(dataclasses.asdict(key) | _summary(manifests[0]) | more(key, manifests))
        except (DamagedDataError, UnsupportedFormatError, DatasetNotFoundError) as error:
            rows.append(dataclasses.asdict(key) | {"error": str(error)})
    return Report(rows, not any("error" in row for row in rows))


def spec_of(manifest: Manifest) -> dict[str, Any]:
    return dict(zip(manifest.record.paths, map(_field_facts, manifest.record.fields), strict=True))


def _field_facts(field: Field) -> dict[str, Any]:
    facts = {"dtype": field.dtype, "shape": field.shape, "kind": field.kind}
    more = {"nullable": field.nullable, "classes": field.classes}
    return facts | {name: value for name, value in more.items() if value}


def _class_names(previews: dict[str, Any]) -> list[str]:
    return [name for shown in previews.values() for name in shown.get("classes", ()) if name is not None]


def _summary(manifest: Manifest) -> dict[str, Any]:
    return {
        "revision": manifest.revision,
        "records": manifest.records,
        "size_bytes": manifest.size_bytes,
        "created": _time(manifest.created.timestamp()),
    }


def _time(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def _confirmed(catalog: Catalog, what: str, sizes: dict[DatasetKey, int]) -> bool:
    listed = "".join(f"\n  {key} ({format_size(size)})" for key, size in sizes.items())
    question = f"Remove {what} of these from {catalog.store.locate('')}?{listed}\n[y/N] "
    print(question, end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        print(file=sys.stderr)
        raise UsageError("Nothing was removed, because nobody answered. Pass --yes to remove without asking.")
    return answer.strip().lower() in ("y", "yes")
