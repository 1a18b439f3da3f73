"""The table of contents of a shard, which is stored in it under the key "header".

Column number c is the LMDB value "c". If its strings differ in length, "c.offsets" holds their bounds as
int64. If it is compressed, "c" holds zstd frames, and "c.frames" their bounds as int64 pairs: the
offset in the plain bytes, and the offset in "c".
"""

import pydantic

from datalayer.records.shaped_schema import ShapedSchema

HEADER_KEY = "header"
CHECKSUMS_KEY = "checksums"

_SCHEMA = pydantic.TypeAdapter(ShapedSchema)


class ColumnHeader(pydantic.BaseModel, frozen=True):
    width: pydantic.NonNegativeInt | None
    """The length of every string, or None if there are offsets."""
    repeated: bool = False
    """Every record has the same string, which is stored once."""
    compressed: bool = False


class ChecksumHeader(pydantic.BaseModel, frozen=True):
    """The file's bytes from `low` up to `high` hold all the columns, and have a checksum for each chunk."""

    low: pydantic.NonNegativeInt
    high: pydantic.NonNegativeInt
    chunk_bytes: pydantic.PositiveInt
    start: pydantic.NonNegativeInt
    """Where the checksums are."""
    salt: pydantic.NonNegativeInt
    tail: pydantic.NonNegativeInt
    """From this chunk on there are only small blocks, which a reader may fetch with the checksums."""

    @property
    def count(self) -> int:
        return -(-(self.high - self.low) // self.chunk_bytes)


class ShardHeader(pydantic.BaseModel, frozen=True):
    records: pydantic.PositiveInt
    columns: tuple[ColumnHeader, ...]
    blocks: dict[str, pydantic.NonNegativeInt]
    """The length of each value, without the zeros that pad a short one in format version 1."""
    starts: dict[str, pydantic.NonNegativeInt] = {}
    """The offset of each value in the file. Version 1 stores none, and no checksums."""
    checksums: ChecksumHeader | None = None
    record: str | None = None
    """The schema of its records, as JSON. The dataset's may be wider. Version 1 stores none."""


def schema_text(shaped: ShapedSchema) -> str:
    """The schema as JSON, without the attributes that do not affect the stored bytes."""
    unneeded = {"schema": {"fields": {"__all__": {"classes", "fits_float"}}}}
    return _SCHEMA.dump_json(shaped, exclude_defaults=True, exclude=unneeded).decode()


def parse_schema(text: str) -> ShapedSchema:
    """Raises ValueError if the text is not a schema."""
    return _SCHEMA.validate_json(text)
