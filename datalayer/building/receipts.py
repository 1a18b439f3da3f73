"""Receipts of finished parts. They let builders share the work, and an heir keep what a dead one made."""

import pydantic
import xxhash

from datalayer.building import commit as outcome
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
    form: ShapedSchema | None
    shards: tuple[Shard, ...]
    compressed: bool
    is_small: bool
    """Small ones are copied together into full shards, so no manifest ever names their build."""


class Receipts:
    """A unit of parts has a numbered create-if-absent receipt for each setting that it was built with."""

    def __init__(self, store: Store, key: DatasetKey) -> None:
        self._store, self._key = store, key

    def read(self, unit: str) -> tuple[dict[str, Receipt], int]:
        """A unit's readable receipts by their keys, and the next free number."""
        found, last = {}, 0
        for entry in self._store.entries(f"{self._key.folder}/receipts/{unit}"):
            name = entry.key.rpartition("/")[2].removesuffix(".json")
            if name.isdecimal():
                last = max(last, int(name))
                if receipt := self.parse(entry.key):
                    found[entry.key] = receipt
        return found, last + 1

    def add(self, unit: str, number: int, receipt: Receipt) -> bool:
        body = receipt.model_dump_json().encode()
        return self._store.create(
            f"{self._key.folder}/receipts/{unit}/{number:06d}.json", _with_checksum(body)
        )

    def parse(self, location: str) -> Receipt | None:
        """None for a damaged one, whose parts are then built again."""
        data = self._store.read(location) or b""
        body = data.partition(b"\n")[0]
        try:
            return Receipt.model_validate_json(body) if data == _with_checksum(body) else None
        except pydantic.ValidationError:
            return None

    def retire(self, location: str, receipt: Receipt) -> None:
        """A manifest now holds these parts."""
        self._store.delete(location)
        if receipt.is_small:
            outcome.discard(self._store, self._key, receipt.build)


def _with_checksum(body: bytes) -> bytes:
    return body + b"\n" + xxhash.xxh3_128_hexdigest(body).encode()
