"""Where in a shard's file its blocks lie."""

from dataclasses import dataclass

import pydantic
import xxhash

from datalayer.format.checksums import CHECKSUM_BYTES
from datalayer.format.manifest import Shard
from datalayer.format.shard_header import ColumnHeader, ShardHeader


@dataclass(frozen=True)
class Block:
    """A range of bytes in the file."""

    start: int = 0
    size_bytes: int = 0


@dataclass(frozen=True)
class ColumnIndex:
    header: ColumnHeader
    data: Block
    offsets: Block
    frames: Block


def parse_header(data: bytes | memoryview, shard: Shard) -> ShardHeader:
    """The header from the bytes at `shard.header`. Raises ValueError if they are not those."""
    assert shard.header
    if xxhash.xxh3_64_hexdigest(data) != shard.header.digest:
        raise ValueError("its header does not match its digest")
    try:
        header = ShardHeader.model_validate_json(bytes(data))
    except pydantic.ValidationError:
        raise ValueError("its header is unreadable") from None
    checks = header.checksums
    if checks is None or header.starts.keys() != header.blocks.keys():
        raise ValueError("its header is incomplete")
    is_covered = (
        checks.low <= start <= checks.high - header.blocks[key] for key, start in header.starts.items()
    )
    if not all(is_covered) or checks.start + CHECKSUM_BYTES * checks.count > shard.size_bytes:
        raise ValueError("a block lies outside the file")
    return header


def columns_of(header: ShardHeader, shard: Shard) -> list[ColumnIndex]:
    """Raises ValueError if the header does not fit the shard."""
    if header.records != shard.records:
        raise ValueError("it holds other records than the manifest says")
    blocks = {key: Block(header.starts[key], size_bytes) for key, size_bytes in header.blocks.items()}
    if any(block.start + block.size_bytes > shard.size_bytes for block in blocks.values()):
        raise ValueError("a block lies outside the file")
    return [
        ColumnIndex(column, *(blocks.get(f"{number}{end}", Block()) for end in ("", ".offsets", ".frames")))
        for number, column in enumerate(header.columns)
    ]
