"""The commands that only read: `ls`, `info`, `show` and `verify`."""

import dataclasses
import datetime
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from datalayer.base.arguments import whole_number
from datalayer.building import verification
from datalayer.cli.base import Report, selected_keys, storage_of
from datalayer.cli.preview import preview
from datalayer.errors import DamagedDataError, DatasetNotFoundError, UnsupportedFormatError, UsageError
from datalayer.format.manifest import Manifest
from datalayer.format.paths import DatasetKey
from datalayer.reading.refs import source_of
from datalayer.records.spec import Field
from datalayer.revisions.catalog import Catalog

PRINTED_RECORDS, DRAWN_RECORDS, MAX_RECORDS = 5, 25, 1024


def ls(options: Namespace) -> Report:
    catalog = storage_of(options)._catalog
    return _describe_all(catalog, options, lambda key, manifests: {"revisions": len(manifests)})


def info(options: Namespace) -> Report:
    storage = storage_of(options)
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
    storage = storage_of(options)
    keys = selected_keys(storage._catalog, options, storage._catalog.datasets)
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
    catalog = storage_of(options)._catalog
    rows = []
    for key in selected_keys(catalog, options, catalog.datasets):
        verdict = verification.verify(catalog.store, key)
        rows.append(dataclasses.asdict(key) | {"ok": not verdict.problems} | dataclasses.asdict(verdict))
    # Nothing to check is a failure, or a scheduled check of a mistyped prefix would pass for ever.
    return Report(rows, bool(rows) and all(row["ok"] for row in rows))


def _describe_all(
    catalog: Catalog, options: Namespace, more: Callable[[DatasetKey, list[Manifest]], dict[str, Any]]
) -> Report:
    rows = []
    for key in selected_keys(catalog, options, catalog.datasets):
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
