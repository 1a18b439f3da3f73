"""The datasets that loaders are compared on."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

Record = tuple[npt.NDArray[np.uint8], np.int64]


@dataclass(frozen=True)
class Workload:
    """Images of random bytes, each with its index as its label. Every process generates the same ones."""

    name: str
    count: int
    image_shape: tuple[int, ...]
    batch_size: int
    shuffle_buffer: int
    """The records that a loader may hold to shuffle, if it cannot read them in any order."""

    def __str__(self) -> str:
        return f"{self.count:,} x {self.image_bytes:,} B, batch {self.batch_size}"

    @property
    def image_bytes(self) -> int:
        return math.prod(self.image_shape)

    def scaled(self, scale: float) -> "Workload":
        return dataclasses.replace(self, count=max(1, round(self.count * scale)))

    def records(self) -> Iterator[Record]:
        generator = np.random.default_rng(0)
        for low in range(0, self.count, self.batch_size):
            size = min(self.batch_size, self.count - low)
            images = generator.integers(0, 256, (size, *self.image_shape), np.uint8)
            yield from zip(images, np.arange(low, low + size, dtype=np.int64), strict=True)


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("small", 300_000, (28, 28), batch_size=256, shuffle_buffer=10_000),
        Workload("large", 8_000, (224, 224, 3), batch_size=64, shuffle_buffer=1_000),
    )
}
