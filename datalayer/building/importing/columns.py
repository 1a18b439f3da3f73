"""Refuses a column that no file has, before it would be stored as nothing but None."""

import contextlib
from collections.abc import Iterator, Sequence

from datalayer.base.files import wrap_os_errors
from datalayer.errors import RecordError, UsageError
from datalayer.format.manifest import Manifest
from datalayer.records.spec import Schema
from datalayer.sources.files.formats import read_file
from datalayer.sources.files.listing import File


def check_columns(
    columns: Sequence[str], files: Sequence[File], format: str, stored: Sequence[Manifest]
) -> None:
    """Reading stops at the first value of each. Those that the dataset already has need none."""
    missing = list(columns)
    for manifest in stored[:1]:
        missing = [name for name in missing if name not in manifest.record.tree.keys]
    has_records = False
    for file in files:
        for schema in _schemas(file, format, missing) if missing else ():
            has_records = True
            if not (missing := [name for name in missing if not _has_values(schema, name)]):
                return
    present: dict[object, None] = {}
    for file in files if missing else ():
        with contextlib.suppress(RecordError):  # The user may have left out a column that cannot be stored.
            present |= dict.fromkeys(
                key for each in _schemas(file, format, None, 1) for key in each.tree.keys
            )
    if has_records and (missing := [name for name in missing if name not in present]):
        raise unknown_columns(missing, list(present))


def unknown_columns(missing: Sequence[str], present: Sequence[object]) -> UsageError:
    has = f" They have {', '.join(map(repr, present[:50]))}." if present else ""
    return UsageError(
        f"columns names {', '.join(map(repr, missing))}, which the files do not have.{has} "
        "Check the spelling."
    )


def _has_values(schema: Schema, name: str) -> bool:
    fields = dict(zip(schema.paths, schema.fields, strict=True))
    return name not in fields or fields[name].dtype != "null"


def _schemas(file: File, format: str, columns: Sequence[str] | None, most: int = -1) -> Iterator[Schema]:
    with wrap_os_errors("read", file.location), file.place.opener(file.path) as open_binary:
        for count, chunk in enumerate(read_file(open_binary, file.location, format, columns, _ignore), 1):
            yield chunk.shaped_schema.schema
            if count == most:
                return


def _ignore(problem: object) -> None:
    """The import itself reports it."""
