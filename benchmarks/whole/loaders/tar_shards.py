"""WebDataset's tar files, batched in the workers. It streams from a bucket, and needs no cache.

A member of a tar file costs more than a small record does. So a member holds a batch of those, which is taken
apart before the shuffle.
"""

import functools
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import webdataset

from benchmarks.whole.jobs import Photos
from benchmarks.whole.loaders.base import Epochs, Loader, Setting
from benchmarks.whole.loaders.data_loaders import epochs_of, unchanged


class WebDataset(Loader):
    def shuffle(self, setting: Setting) -> str:
        return f"the shards, then a buffer of {self.job.shuffle_buffer:,}"

    def write(self) -> None:
        job = self.job
        length = 1 if isinstance(job, Photos) else job.batch_size
        members = -(-job.count // length // job.shards)
        with webdataset.ShardWriter(str(self.folder / "%03d.tar"), members, verbose=0) as writer:
            for number, run in enumerate(job.runs(length)):
                writer.write({"__key__": str(number), "pyd": run})

    def read(self, workers: int) -> Epochs:
        job, urls = self.job, self._urls()
        dataset = webdataset.WebDataset(urls, shardshuffle=len(urls), empty_check=False).compose(_records)
        dataset = dataset.shuffle(job.shuffle_buffer).batched(job.batch_size, collation_fn=job.collate)
        return epochs_of(dataset, workers, batch_size=None, collate_fn=unchanged)

    def _urls(self) -> list[str]:
        paths = sorted(self.folder.iterdir())
        if not self.bucket:
            return list(map(str, paths))
        sign = functools.partial(self.bucket.client().generate_presigned_url, "get_object")
        return [
            sign({"Bucket": self.bucket.name, "Key": f"{self.folder.name}/{path.name}"}) for path in paths
        ]


def _records(members: Iterable[Any]) -> Iterator[bytes]:
    for member in members:
        yield from pickle.loads(member["pyd"])
