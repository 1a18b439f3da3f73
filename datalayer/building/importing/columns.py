"""Refuses a column that no file has, before it would be stored as nothing but None."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from datalayer.base.files import wrap_os_errors
from datalayer.errors import RecordError, UsageError
from datalayer.format.part_table import PartTable
from datalayer.records.spec import Schema
from datalayer.revisions.listed_parts import part_id, stamp_number
from datalayer.sources.files.formats import read_file
from datalayer.sources.files.listing import File


def stored_columns(earlier: PartTable | None, names: Sequence[str], stamps: Sequence[str]) -> set[object]:
    """The keys that an earlier import has found in files that are still there, and unchanged."""
    if earlier is None:
        return set()
    today = set(zip(map(part_id, names), map(stamp_number, stamps), strict=True))
    stored = zip(earlier.ids.view("V16").tolist(), earlier.stamps.tolist(), strict=True)
    is_kept = np.array([part in today for part in stored], bool)
    numbers = np.unique(earlier.schema_numbers[is_kept & (earlier.records > 0)])
    schemas = [earlier.schemas[number].schema for number in numbers.tolist()]
    # A key without values may be there only because `columns` named it.
    return {key for each in schemas for key in each.tree.keys if is_kept.all() or _has_values(each, str(key))}


def check_columns(columns: Sequence[str], files: Sequence[File], format: str) -> None:
    """Reading stops at the first value of each."""
    missing = list(columns)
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


def _schemas(file: File, format: str, columns: Sequence[str] | None, limit: int = -1) -> Iterator[Schema]:
    with wrap_os_errors("read", file.location), file.place.opener(file.path) as open_binary:
        for count, chunk in enumerate(read_file(open_binary, file.location, format, columns, _ignore), 1):
            yield chunk.shaped_schema.schema
            if count == limit:
                return


def _ignore(problem: object) -> None:
    """The import itself reports it."""
