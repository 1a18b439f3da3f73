"""DALI's CPU pipeline over a file for each photo. It decodes only the crop."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator

from benchmarks.whole.jobs.photos import SIDE
from benchmarks.whole.loaders.base import Epochs
from benchmarks.whole.loaders.plain import Plain


class Dali(Plain):
    def read(self, workers: int) -> Epochs:
        job = self.job
        pipeline = pipeline_def(self._graph)(batch_size=job.batch_size, num_threads=workers, device_id=None)
        batches = (outputs[0] for outputs in DALIGenericIterator(pipeline, list(job.dtypes)))
        return (itertools.islice(batches, job.count // job.batch_size) for _ in itertools.count())

    def _graph(self) -> tuple[Any, Any]:
        if self.bucket:  # Its own reader would wait for one request at a time.
            files, labels = fn.external_source(self._downloads(), num_outputs=2)
        else:
            numbers = list(range(self.job.count))
            names = [f"{number}.jpg" for number in numbers]
            files, labels = fn.readers.file(
                file_root=self.place, files=names, labels=numbers, shuffle_after_epoch=True
            )
        images = fn.decoders.image_random_crop(files, device="cpu", use_fast_idct=True)
        images = fn.resize(images, size=(SIDE, SIDE), antialias=True)
        return fn.flip(images, horizontal=fn.random.coin_flip()), fn.cast(labels[0], dtype=types.INT64)

    def _downloads(self) -> Iterator[tuple[Any, Any]]:
        """The next batch is on its way while this one is decoded."""
        orders = map(np.random.default_rng(0).permutation, itertools.repeat(self.job.count))
        batches = (numbers for order in orders for numbers in order.reshape(-1, self.job.batch_size))
        for (files, numbers), _ in itertools.pairwise((self.files(each.tolist()), each) for each in batches):
            yield [np.frombuffer(file, np.uint8) for file in files], numbers[:, None]
