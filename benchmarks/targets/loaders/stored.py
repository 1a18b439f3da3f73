"""datalayer to NumPy batches, with default settings and a uniform shuffle."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import datalayer
from benchmarks.targets.loaders.base import Loader
from benchmarks.targets.source import Batch, Record, Source

_PARTS = 8


class Stored(Loader):
    def write(self, records: Iterator[Record]) -> None:
        datalayer.open_storage(self.folder).submit(records, "benchmark", "v1")

    def epochs(self) -> Iterator[Iterable[Batch]]:
        stream = self.stream()
        return (stream.batches(self.workload.batch_size, pad=self.pad) for _ in itertools.count())

    def state_after(self, batches: int) -> tuple[Any, Batch]:
        stream = self.stream()
        unbroken = stream.batches(self.workload.batch_size, pad=self.pad)
        for _ in range(batches):
            next(unbroken)
        return stream.state_dict(), next(unbroken)

    def resume(self, state: Any) -> Iterable[Batch]:
        stream = self.stream()
        stream.load_state_dict(state)
        return stream.batches(self.workload.batch_size, pad=self.pad)

    @property
    def pad(self) -> int | None:
        return 0 if self.workload.is_padded else None

    def stream(self) -> datalayer.Stream:
        return self.ref().stream(shuffle=True)

    def ref(self) -> datalayer.DataRef:
        return datalayer.open_storage(self.folder).fetch("benchmark", "v1")


class Split(Stored):
    def ref(self) -> datalayer.DataRef:
        return super().ref().split([0.9, 0.1])[0]

    def epoch_size(self) -> tuple[int, int]:
        return len(ref := self.ref()), len(ref)


class Mix(Stored):
    """The same records as datasets of unequal lengths, mixed equally, so that nearly all repeat in part."""

    def write(self, records: Iterator[Record]) -> None:
        storage = datalayer.open_storage(self.folder)
        for number, length in enumerate(self._lengths()):
            storage.submit(itertools.islice(records, length), "benchmark", number)

    def ref(self) -> datalayer.DataRef:
        storage = datalayer.open_storage(self.folder)
        return datalayer.mix([storage.fetch("benchmark", number) for number in range(len(self._lengths()))])

    def epoch_size(self) -> tuple[int, int]:
        return len(self.ref()), self.workload.count

    def _lengths(self) -> list[int]:
        ends = np.cumsum(np.random.default_rng(0).uniform(1, 2, int(self.setting)))
        lengths = np.diff(np.round(ends / ends[-1] * self.workload.count), prepend=0)
        return [int(length) for length in lengths if length]


class SlowFactory(Stored):
    """Eight equal parts. The time includes starting the workers, and watching the files that they read."""

    def write(self, records: Iterator[Record]) -> None:
        parts = list(itertools.pairwise(self.workload.count * n // _PARTS for n in range(_PARTS + 1)))
        source, storage, workers = self.source, datalayer.open_storage(self.folder), int(self.setting[0])
        storage.cacheable("benchmark", "v1", parts=parts, workers=workers)(
            lambda part: _parsed(source, *part)
        )()


def _parsed(source: Source, low: int, high: int) -> Iterator[Record]:
    """Prints the tokens and parses them again, which holds the GIL as a tokenizer in Python does."""
    for record in source.records(low, high):
        text = " ".join(map(str, record["tokens"].tolist()))
        yield record | {"tokens": np.array(list(map(int, text.split())), np.int32)}
