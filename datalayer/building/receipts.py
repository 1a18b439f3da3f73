"""Receipts of finished parts. They let builders share the work, and keep what a killed one had finished."""

import pydantic
import xxhash

from datalayer.building import commit
from datalayer.format.manifest import Fingerprint, Inputs, Part, Shard
from datalayer.format.paths import DatasetKey
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.stores.base import Store


class Receipt(pydantic.BaseModel, frozen=True):
    """Some parts, whose records lie end to end in the shards of one build."""

    build: str = pydantic.Field(pattern=r"^[0-9a-f]{16}$")
    inputs: Inputs
    fingerprint: Fingerprint
    parts: tuple[Part, ...]
    shaped_schema: ShapedSchema | None
    shards: tuple[Shard, ...]
    compressed: bool
    is_small: bool
    """Small ones are copied together into full shards, so no manifest ever names their build."""


class Receipts:
    """A group of parts has a numbered create-if-absent receipt for each setting that it was built with."""

    def __init__(self, store: Store, key: DatasetKey) -> None:
        self._store, self._key = store, key

    def read(self, group: str) -> tuple[dict[str, Receipt], int]:
        """A group's readable receipts by their keys, and the next free number."""
        found, last = {}, 0
        for entry in self._store.entries(f"{self._key.folder}/receipts/{group}"):
            name = entry.key.rpartition("/")[2].removesuffix(".json")
            if name.isdecimal():
                last = max(last, int(name))
                if receipt := self.parse(entry.key):
                    found[entry.key] = receipt
        return found, last + 1

    def add(self, group: str, number: int, receipt: Receipt) -> bool:
        body = receipt.model_dump_json().encode()
        return self._store.create(
            f"{self._key.folder}/receipts/{group}/{number:06d}.json", _with_checksum(body)
        )

    def parse(self, location: str) -> Receipt | None:
        """None for a damaged one, whose parts are then built again."""
        data = self._store.read(location) or b""
        body = data.partition(b"\n")[0]
        try:
            return Receipt.model_validate_json(body) if data == _with_checksum(body) else None
        except pydantic.ValidationError:
            return None

    def delete(self, location: str, receipt: Receipt) -> None:
        """Call this once a manifest holds the parts."""
        self._store.delete(location)
        if receipt.is_small:
            commit.discard(self._store, self._key, receipt.build)


def _with_checksum(body: bytes) -> bytes:
    return body + b"\n" + xxhash.xxh3_128_hexdigest(body).encode()
