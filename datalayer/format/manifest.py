"""The manifest: everything about one revision of a dataset but its records."""

import functools
import json
from typing import Annotated, Any, NamedTuple

import pydantic
import xxhash

from datalayer.base.indices import MAX_POSITION, ORDER_VERSION
from datalayer.errors import DamagedDataError, UnsupportedFormatError
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Schema

FORMAT_VERSION = 2
FINGERPRINT_VERSION = 2
KNOWN_FEATURES = frozenset({"zstd", "segments"})

Digest = Annotated[str, pydantic.StringConstraints(pattern=r"^[0-9a-f]{32}$")]
_Build = Annotated[str, pydantic.StringConstraints(pattern=r"^[0-9a-f]{16}$")]
_Count = Annotated[int, pydantic.Field(gt=0, le=2**40)]


class HeaderSpan(NamedTuple):
    """Where a shard's header lies in its file, and the digest of those bytes."""

    start: _Count
    size_bytes: Annotated[int, pydantic.Field(gt=0, le=2**28)]
    digest: Annotated[str, pydantic.StringConstraints(pattern=r"^[0-9a-f]{16}$")]


class Shard(NamedTuple):
    """A shard file. Its path follows from two hex strings, so a manifest can name no other path."""

    build: _Build
    digest: Digest
    size_bytes: _Count
    records: _Count
    elements: tuple[tuple[str, pydantic.NonNegativeInt], ...] = ()
    """For some vectors of varying length: the field's path, and its number of elements in all the records."""
    header: HeaderSpan | None = None
    """None for a shard of format version 1, which can only be read whole."""


class Segment(NamedTuple):
    """Consecutive rows of the shard with this number."""

    shard: pydantic.NonNegativeInt
    first_row: pydantic.NonNegativeInt
    records: _Count


class Part(NamedTuple):
    """A part as the first release listed it: what identifies it, and a digest of its records."""

    id: Digest
    digest: Digest
    records: pydantic.NonNegativeInt
    plain_bytes: pydantic.NonNegativeInt


class TableFile(NamedTuple):
    """A packed table, in base64. A large one has no text here, and is stored in the folder of a build."""

    build: _Build
    digest: Digest
    text: str | None


class PartTables(pydantic.BaseModel, frozen=True):
    """Opening a dataset reads neither table, and a split reads only the small one."""

    count: _Count
    records: _Count
    parts: TableFile
    splits: TableFile
    source: str = ""
    """For an import, a digest of what was asked for."""


class SourceTable(NamedTuple):
    """What a build read, as JSON. A large table has no text here, and is stored under its digest."""

    digest: Digest
    text: str | None


class Fingerprint(pydantic.BaseModel, frozen=True):
    """Tokens for a factory's code and values. An item is unchanged if any one of its tokens is."""

    version: int = FINGERPRINT_VERSION
    items: dict[
        str, Annotated[list[Annotated[str, pydantic.Field(min_length=1)]], pydantic.Field(min_length=1)]
    ] = {}
    left_out: list[str] = []
    sources: tuple[SourceTable, ...] = ()


class Inputs(pydantic.BaseModel, frozen=True):
    """What selects a revision: a token for each of the factory's arguments and each setting that it read."""

    arguments: dict[str, str] = {}
    settings: dict[str, str] = {}
    parts: str | None = None

    @property
    def digest(self) -> str:
        return _checksum(self.model_dump())


class Manifest(pydantic.BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    order_version: int = ORDER_VERSION
    features: tuple[str, ...] = ()
    """What a reader must support, beyond the format version."""
    name: str
    version: str
    split: str
    revision: Digest
    created: pydantic.AwareDatetime
    inputs: Inputs
    record: Schema
    common_shapes: tuple[tuple[pydantic.NonNegativeInt, ...] | None, ...]
    """For each numeric field, the shape that all its values turned out to have."""
    bare_schema: ShapedSchema | None = None
    """The schema of the shards whose headers have none, if it may differ from the dataset's."""
    plain_bytes: pydantic.PositiveInt
    """The size of the records before compression."""
    shards: Annotated[tuple[Shard, ...], pydantic.Field(min_length=1)]
    segments: Annotated[tuple[Segment, ...], pydantic.Field(min_length=1)] | str | None = None
    """Where the records are, unless they are just the shards end to end. Many are packed into a text."""
    part_tables: PartTables | None = None
    held_schemas: tuple[ShapedSchema, ...] = ()
    shard_states: tuple[tuple[str, pydantic.NonNegativeInt], ...] = ()
    """With `part_tables`, for each shard: its tag in the store, and the number of a schema that holds it."""
    parts: tuple[Part, ...] | None = None
    first_digests: dict[Digest, Digest] = {}
    """By a part's id: the digest of its records when it was first stored, if they have changed since."""
    fingerprint: Fingerprint | None = None

    @functools.cached_property
    def records(self) -> int:
        if isinstance(self.segments, str):
            assert self.part_tables
            return self.part_tables.records
        return sum(run.records for run in self.segments or self.shards)

    @functools.cached_property
    def shaped_schema(self) -> ShapedSchema:
        return ShapedSchema(self.record, self.common_shapes)

    @functools.cached_property
    def size_bytes(self) -> int:
        return sum(shard.size_bytes for shard in self.shards)

    @property
    def fingerprint_version(self) -> int:
        return self.fingerprint.version if self.fingerprint else 1

    @property
    def part_count(self) -> int | None:
        return self.part_tables.count if self.part_tables else len(self.parts) if self.parts else None

    @property
    def table_files(self) -> list[TableFile]:
        """The tables that are files of their own."""
        tables = (self.part_tables.parts, self.part_tables.splits) if self.part_tables else ()
        return [table for table in tables if table.text is None]

    @property
    def builds(self) -> set[str]:
        """The builds that hold its files."""
        return {shard.build for shard in self.shards} | {table.build for table in self.table_files}

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> "Manifest":
        for field, shape in zip(self.record.fields, self.common_shapes, strict=True):
            if shape is None:
                fits = not field.stacks
            else:
                fits = field.is_array and not field.numpy_dtype.hasobject and field.admits(shape)
            if not fits:
                raise ValueError("a common shape does not fit its field")
        if any(shard.header and sum(shard.header[:2]) > shard.size_bytes for shard in self.shards):
            raise ValueError("a header lies outside its shard")
        if isinstance(self.segments, str) and not self.part_tables:
            raise ValueError("it has packed segments but no parts")
        if len(self.shard_states) not in (0, len(self.shards)) or any(
            number >= len(self.held_schemas) for _, number in self.shard_states
        ):
            raise ValueError("the states of its shards do not fit them")
        for shard, first_row, records in self.segments if isinstance(self.segments, tuple) else ():
            if shard >= len(self.shards) or first_row + records > self.shards[shard].records:
                raise ValueError("a segment lies outside its shard")
        if self.part_tables and self.part_tables.records != self.records:
            raise ValueError("its parts do not add up")
        if self.parts is not None and sum(part.records for part in self.parts) != self.records:
            raise ValueError("its parts do not add up")
        if self.records >= MAX_POSITION:
            raise ValueError("too many records")
        return self

    def to_bytes(self) -> bytes:
        content = self.model_dump(mode="json") | {"format_version": FORMAT_VERSION}
        return json.dumps({"checksum": _checksum(content), **content}).encode() + b"\n"

    @classmethod
    def from_bytes(cls, data: bytes, location: str) -> "Manifest":
        try:
            content = json.loads(data)
            if not isinstance(content, dict):
                raise ValueError("it is not a JSON object")
            _require_support(content, location)
            if content.pop("checksum", None) != _checksum(content):
                raise ValueError("its checksum does not match")
            return cls.model_validate(content)
        except (ValueError, RecursionError) as error:
            reason = error.errors()[0]["msg"] if isinstance(error, pydantic.ValidationError) else error
            raise DamagedDataError(
                f"The manifest {location} is damaged: {reason}. Restore it from a backup, or delete it "
                "and run the dataset's factory again."
            ) from None


def _checksum(content: dict[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())


def _require_support(content: dict[str, Any], location: str) -> None:
    unknown = [
        f"{key.replace('_', ' ')} {content[key]} (this release knows {known})"
        for key, known in (("format_version", FORMAT_VERSION), ("order_version", ORDER_VERSION))
        if isinstance(content.get(key), int) and content[key] > known
    ]
    if isinstance(content.get("features"), list):
        unknown += [
            f"the feature {name!r}" for name in content["features"] if str(name) not in KNOWN_FEATURES
        ]
    if unknown:
        raise UnsupportedFormatError(
            f"{location} needs {' and '.join(unknown)}. Upgrade datalayer to read it."
        )
