"""Where a dataset's objects are in a store."""

import re
import urllib.parse
from dataclasses import dataclass
from typing import Any

from datalayer.errors import UsageError
from datalayer.format.manifest import Manifest, Shard, TableFile

_LONGEST_NAME = 240
_MANIFEST = re.compile(r"manifests/(\d{6,})\.json")


@dataclass(frozen=True, order=True)
class DatasetKey:
    """A name, a version and a split."""

    name: str
    version: str
    split: str

    @classmethod
    def of(cls, name: Any, version: Any, split: Any) -> "DatasetKey":
        return cls(key_part("name", name), key_part("version", version), key_part("split", split))

    @classmethod
    def of_manifest(cls, manifest: Manifest) -> "DatasetKey":
        return cls(manifest.name, manifest.version, manifest.split)

    def __str__(self) -> str:
        return f"dataset {self.name!r}, version {self.version!r}, split {self.split!r}"

    @property
    def folder(self) -> str:
        return "/".join(map(encode, (self.name, self.version, self.split)))

    @property
    def manifests_folder(self) -> str:
        return f"{self.folder}/manifests"

    @property
    def manifests_bundle(self) -> str:
        return f"{self.manifests_folder}/bundle.zst"

    @property
    def builds_folder(self) -> str:
        return f"{self.folder}/builds"

    def manifest(self, number: int) -> str:
        return f"{self.manifests_folder}/{number:06d}.json"

    def manifest_number(self, key: str) -> int | None:
        match = _MANIFEST.fullmatch(key.removeprefix(f"{self.folder}/"))
        return int(match[1]) if match else None

    def build_folder(self, build: str) -> str:
        return f"{self.builds_folder}/{build}"

    def source_table(self, digest: str) -> str:
        return f"{self.folder}/sources/{digest}.zst"

    def outcome(self, build: str) -> str:
        return f"{self.build_folder(build)}/outcome.json"

    def shard(self, shard: Shard) -> str:
        return f"{self.build_folder(shard.build)}/{shard.digest}.mdb"

    def table(self, table: TableFile) -> str:
        return f"{self.build_folder(table.build)}/{table.digest}.zst"

    def files(self, manifest: Manifest) -> set[str]:
        """What a revision needs from the folders of builds."""
        outcomes = map(self.outcome, manifest.builds)
        return {*map(self.shard, manifest.shards), *map(self.table, manifest.table_files), *outcomes}


def key_part(role: str, value: Any) -> str:
    """The text of a name, version or split. Numbers are accepted, since YAML reads `version: 2` as one."""
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
        hint = ' Write the decorator with its arguments: @...("name", "v1").' if callable(value) else ""
        raise UsageError(f"A dataset's {role} must be text that is not empty, but is {value!r}.{hint}")
    text = str.__str__(value) if isinstance(value, str) else str(value)
    try:
        length = len(encode(text))
    except UnicodeEncodeError:
        raise UsageError(f"The dataset {role} {text!r} is not valid Unicode. Choose another.") from None
    if length > _LONGEST_NAME:
        raise UsageError(
            f"The dataset {role} {text[:40]!r}... takes {length} characters as a folder name, but the "
            f"limit is {_LONGEST_NAME}. Choose a shorter one."
        )
    return text


def encode(text: str) -> str:
    """A folder name that no other text has, and that is neither hidden nor "." or ".."."""
    quoted = urllib.parse.quote(text, safe="")
    return "%2E" + quoted[1:] if quoted.startswith(".") else quoted


def decode(folder_name: str) -> str:
    return urllib.parse.unquote(folder_name)
