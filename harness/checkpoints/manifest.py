"""`checkpoint.json`: what a checkpoint holds. It is written last, so a checkpoint exists only if it does."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import xxhash

from harness.errors import HarnessError
from harness.job.history import History

MANIFEST = "checkpoint.json"
# The parts of a checkpoint's folder.
STATE = "state"
CODE = "code"
REVISIONS = "revisions"
METRICS = "metrics.jsonl"
EXPERIMENT = "experiment.yaml"

_FORMAT = 1
_CHUNK_BYTES = 1 << 20


class DamagedCheckpointError(HarnessError):
    """A checkpoint's file is missing, or is not what was written."""


@dataclass(frozen=True)
class Manifest:
    """`revisions` lists the datasets' revisions by split. `files` gives each file's digest by its path."""

    history: History
    data_position: dict[str, Any]
    revisions: dict[str, list[str]]
    trial: dict[str, Any]
    model_dir: str
    files: dict[str, str]

    def to_bytes(self) -> bytes:
        # Through JSON once, so that the digest is of what a reader will see.
        content = json.loads(json.dumps(asdict(self)))
        return json.dumps({"format": _FORMAT, **content, "digest": _digest(content)}, indent=1).encode()

    @classmethod
    def from_bytes(cls, data: bytes, where: str) -> "Manifest":
        try:
            content = dict(json.loads(data))
            version, digest = content.pop("format"), content.pop("digest")
        except (ValueError, TypeError, KeyError):
            raise DamagedCheckpointError(f"{where} cannot be read") from None
        if digest != _digest(content):
            raise DamagedCheckpointError(f"{where} is not what was written")
        if version != _FORMAT:
            raise HarnessError(
                f"{where} has format {version}, but this release reads format {_FORMAT}. Upgrade the harness."
            )
        for name in map(PurePosixPath, content["files"]):
            if name.is_absolute() or ".." in name.parts:
                raise DamagedCheckpointError(f"{where} names a file outside its folder")
        return cls(History.from_dict(content.pop("history")), **content)


def file_digest(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def files_in(folder: Path) -> list[str]:
    """The paths of all files below a folder, relative to it."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _digest(content: dict[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(content, sort_keys=True).encode())
