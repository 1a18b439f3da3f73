"""What one thread can gather: `np.take` for each field, from arrays in the process's own memory."""

from collections.abc import Iterable, Iterator

import numpy as np

from benchmarks.targets.loaders.base import Loader
from benchmarks.targets.source import Batch, Record


class Take(Loader):
    def write(self, records: Iterator[Record]) -> None:
        raise NotImplementedError("It reads the source's files.")

    def epochs(self) -> Iterator[Iterable[Batch]]:
        count, size, random = self.workload.count, self.workload.batch_size, np.random.default_rng(0)
        arrays = {column.name: self.source.array(column.name).copy() for column in self.workload.columns}

        def epoch() -> Iterator[Batch]:
            order = random.permutation(count)
            for low in range(0, count, size):
                indices = order[low : low + size]
                yield {name: array.take(indices, axis=0) for name, array in arrays.items()}

        return iter(epoch, None)
