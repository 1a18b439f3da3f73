"""Receipts of finished parts. They let builders share the work, and keep what a killed one had finished."""

import re
from dataclasses import dataclass

import pydantic
import xxhash

from datalayer.format.manifest import Fingerprint, Inputs, Shard
from datalayer.format.part_table import PartTable
from datalayer.format.paths import DatasetKey
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.stores.base import Store

_NAME = re.compile(r"receipts/([0-9a-f]{32})/([0-9a-f]{16})\.bin$")
_CHECKSUM_BYTES = 16


class ReceiptHeader(pydantic.BaseModel, frozen=True):
    build: str = pydantic.Field(pattern=r"^[0-9a-f]{16}$")
    inputs: Inputs
    fingerprint: Fingerprint
    shaped_schema: ShapedSchema | None
    """That of the shards, which may end with some records of a part that failed."""
    shards: tuple[Shard, ...]
    tags: tuple[str, ...]
    """The store's tag of each shard."""
    compressed: bool


@dataclass(frozen=True)
class Receipt:
    """Some parts, whose records lie end to end in the shards of one build."""

    header: ReceiptHeader
    parts: PartTable


class Receipts:
    """A build has at most one receipt, which lies in the folder of its call."""

    def __init__(self, store: Store, key: DatasetKey) -> None:
        self._store, self._folder = store, f"{key.folder}/receipts"

    def builds(self, call_id: str | None = None) -> dict[str, str]:
        """The location of each receipt, and its build. That is "" for one that an earlier release wrote."""
        entries = self._store.entries(f"{self._folder}/{call_id}" if call_id else self._folder)
        names = {entry.key: _NAME.search(entry.key) for entry in entries if not entry.key.endswith(".tmp")}
        return {location: name[2] if name else "" for location, name in names.items()}

    def add(self, call_id: str, receipt: Receipt) -> str:
        location = f"{self._folder}/{call_id}/{receipt.header.build}.bin"
        body = receipt.header.model_dump_json().encode() + b"\n" + receipt.parts.to_bytes()
        self._store.write(location, xxhash.xxh3_128_digest(body) + body)
        return location

    def read(self, location: str) -> Receipt | None:
        """None for a damaged one, whose parts are then built again."""
        data = self._store.read(location) or b""
        checksum, body = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if checksum != xxhash.xxh3_128_digest(body):
            return None
        header, _, table = body.partition(b"\n")
        try:
            return Receipt(ReceiptHeader.model_validate_json(header), PartTable.from_bytes(table))
        except ValueError:
            return None
