"""Reads a WebDataset tar. Neighbouring members whose names agree up to the first dot make one record."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from datalayer.base.image_files import IMAGE_EXTENSIONS, check_image
from datalayer.errors import RecordError
from datalayer.records.chunks import Chunk
from datalayer.sources.files import json_lines
from datalayer.sources.files.blocks import encode_blocks, in_blocks
from datalayer.sources.files.problems import Report
from datalayer.sources.files.tar_members import BrokenTarError, members
from datalayer.sources.files.unpacking import unpacked

_CLUTTER = ("thumbs.db", "desktop.ini")
_IMAGES = frozenset(IMAGE_EXTENSIONS)
# A tar in the wrong order shows it with its first keys too, so memory need not grow with the file.
_REMEMBERED_KEYS = 200_000


def read(file: BinaryIO, columns: Sequence[str] | None, report: Report) -> Iterator[Chunk]:
    records = _records(unpacked(file), columns, report)
    return encode_blocks(in_blocks(records, "the members {}.*".format), columns, report)


def _records(
    stream: BinaryIO, columns: Sequence[str] | None, report: Report
) -> Iterator[tuple[Any, str, int]]:
    first_fields: dict[str, str] = {}
    record: dict[str, Any] = {}
    key, size, whole = "", 0, False
    try:
        for member in members(stream):
            member_key, field = _split(member.name)
            if not field:
                continue
            if member_key != key:
                if whole:
                    yield record, key, size
                if record:
                    _check_order(first_fields, key, record)
                key, record, size, whole = member_key, {"__key__": member_key}, len(member_key), True
            try:
                if field in record:
                    raise ValueError(f"the record already has a member for {field!r}. Rename or remove one.")
                record[field] = None
                if columns is None or field in columns:
                    record[field] = _decode(field, member.read())
                    size += member.size
            except ValueError as error:
                whole = False
                report(f"member {member.name}", str(error))
    except BrokenTarError as error:
        # The last record may lack members, so it is left out too.
        report(f"from the members {key}.* on" if key else "", str(error))
        return
    if record:
        _check_order(first_fields, key, record)
    if whole:
        yield record, key, size


def _split(name: str) -> tuple[str, str]:
    """A member's key and field. As in WebDataset, one with no extension, such as README, has no field."""
    folder, slash, base = name.removeprefix("./").rpartition("/")
    stem, _, field = base.partition(".")
    hidden = folder and any(
        part == "__MACOSX" or (part[:1] == "." and part != "..") for part in folder.split("/")
    )
    if hidden or not stem or base.lower() in _CLUTTER:
        return "", ""
    return folder + slash + stem, field.lower()


def _decode(field: str, data: bytes) -> Any:
    """Raises ValueError, which says what is wrong."""
    extension = field.rpartition(".")[2]
    if extension in _IMAGES:
        if reason := check_image(data):
            raise ValueError(reason)
    elif extension == "json":
        return json_lines.parse(data)
    elif extension == "cls":
        try:
            return int(data.decode("utf-8-sig"))
        except ValueError:
            raise ValueError(
                f"holds {data[:40]!r}, but must hold a whole number. Use .txt for text."
            ) from None
    elif extension in ("txt", "text"):
        try:
            return data.decode().removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            raise ValueError(f"byte {error.start:,} is not UTF-8. Save it as UTF-8.") from None
    return data


def _check_order(first_fields: dict[str, str], key: str, record: dict[str, Any]) -> None:
    """A key may come again for a new record, but not for more members of an earlier one."""
    field = first_fields.get(key)
    if field is None:
        if len(first_fields) < _REMEMBERED_KEYS:
            first_fields[key] = next(itertools.islice(record, 1, None), "__key__")
    elif field not in record:
        raise RecordError(
            f"the members {key}.{field} and {key}.{list(record)[-1]} are apart, but those of one record must "
            "follow each other. Pack the folder again with `tar --sort=name`."
        )
