"""The datasets that loaders are compared on."""

import dataclasses
import gzip
import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.errors import BenchmarkError

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
_DISTINCT_PICTURES = 500

Values = dict[str, Any]
"""By column: an array whose first axis counts records, or a list where their lengths vary."""


@dataclass(frozen=True)
class Column:
    name: str
    dtype: str
    shape: tuple[int, ...] | None = ()
    """None for bytes or a vector of varying length. A batch pads such vectors with zeros."""

    @property
    def is_scalar(self) -> bool:
        return self.shape == ()

    @property
    def is_padded(self) -> bool:
        return self.shape is None and self.dtype != "bytes"


@dataclass(frozen=True)
class Workload:
    name: str
    count: int
    batch_size: int
    shuffle_buffer: int
    """The records that a loader may hold to shuffle, if it cannot read them in any order."""
    columns: tuple[Column, ...]
    generate: Callable[[int, np.random.Generator], Values]

    @property
    def is_padded(self) -> bool:
        return any(column.is_padded for column in self.columns)

    def scaled(self, scale: float) -> "Workload":
        return dataclasses.replace(self, count=max(4 * self.batch_size, round(self.count * scale)))


def _small(count: int, _: np.random.Generator) -> Values:
    def read(name: str, header_bytes: int) -> Any:
        try:
            return np.frombuffer(gzip.decompress((FASHION_MNIST / name).read_bytes()), "u1", -1, header_bytes)
        except FileNotFoundError:
            raise BenchmarkError(
                f"{FASHION_MNIST / name} is missing. Install Debian's package dataset-fashion-mnist, or "
                "choose other workloads with --workload."
            ) from None

    images, labels = read("train-images-idx3-ubyte.gz", 16), read("train-labels-idx1-ubyte.gz", 8)
    return {"image": np.resize(images, (count, 28, 28)), "label": np.resize(labels, count).astype(np.int64)}


def _large(count: int, random: np.random.Generator) -> Values:
    return {"image": random.integers(0, 256, (count, 224, 224, 3), np.uint8), "label": np.arange(count)}


def _jpeg(count: int, random: np.random.Generator) -> Values:
    from PIL import Image

    def picture() -> bytes:
        width, height = random.integers(160, 400, 2).tolist()
        blots = Image.fromarray(random.integers(0, 256, (height // 8, width // 8, 3), np.uint8))
        encoded = io.BytesIO()
        blots.resize((width, height)).save(encoded, "JPEG", quality=85)
        return encoded.getvalue()

    pictures = [picture() for _ in range(min(count, _DISTINCT_PICTURES))]
    return {"jpeg": [pictures[index % len(pictures)] for index in range(count)], "label": np.arange(count)}


def _tokens(count: int, random: np.random.Generator) -> Values:
    ends = np.cumsum(random.integers(16, 513, count))
    tokens = random.integers(1, 50_000, ends[-1], np.int32)
    return {"tokens": np.split(tokens, ends[:-1]), "label": np.arange(count)}


_TABLE = tuple(Column(f"c{number:02}", "int64" if number % 4 == 0 else "float32") for number in range(40))


def _table(count: int, random: np.random.Generator) -> Values:
    return {column.name: (random.random(count) * 10**6).astype(column.dtype) for column in _TABLE}


_LABEL = Column("label", "int64")
WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("small", 300_000, 256, 10_000, (Column("image", "uint8", (28, 28)), _LABEL), _small),
        Workload("large", 8_000, 64, 1_000, (Column("image", "uint8", (224, 224, 3)), _LABEL), _large),
        Workload("jpeg", 20_000, 64, 1_000, (Column("jpeg", "bytes", None), _LABEL), _jpeg),
        Workload("tokens", 200_000, 256, 10_000, (Column("tokens", "int32", None), _LABEL), _tokens),
        Workload("table", 200_000, 1_024, 10_000, _TABLE, _table),
    )
}
