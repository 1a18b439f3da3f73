"""The datasets that loaders are compared on."""

import dataclasses
import functools
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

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


def _images(shape: tuple[int, ...], count: int, random: np.random.Generator) -> Values:
    """Noise, since no side compresses."""
    return {"image": random.integers(0, 256, (count, *shape), np.uint8), "label": np.arange(count)}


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


def _of_images(name: str, count: int, batch_size: int, buffer: int, shape: tuple[int, ...]) -> Workload:
    columns = Column("image", "uint8", shape), _LABEL
    return Workload(name, count, batch_size, buffer, columns, functools.partial(_images, shape))


WORKLOADS = {
    workload.name: workload
    for workload in (
        _of_images("small", 300_000, 256, 10_000, (28, 28)),
        _of_images("medium", 50_000, 64, 1_000, (8192,)),
        _of_images("large", 8_000, 64, 1_000, (224, 224, 3)),
        Workload("jpeg", 20_000, 64, 1_000, (Column("jpeg", "bytes", None), _LABEL), _jpeg),
        Workload("tokens", 200_000, 256, 10_000, (Column("tokens", "int32", None), _LABEL), _tokens),
        Workload("table", 200_000, 1_024, 10_000, _TABLE, _table),
    )
}
