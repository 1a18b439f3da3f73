"""datalayer, with default settings."""

import itertools

# The first stream would import these while the clock runs.
import pycurl  # noqa: F401
import simplejpeg  # noqa: F401

import datalayer
import datalayer.frameworks.torch.loader
from benchmarks.whole.jobs import Packed, Photos, Text
from benchmarks.whole.jobs.packed import LENGTH
from benchmarks.whole.jobs.photos import SIDE
from benchmarks.whole.loaders.base import Epochs, Loader, Setting


class Ours(Loader):
    def settings(self) -> list[Setting]:
        return [{}]

    def shuffle(self, setting: Setting) -> str:
        return "uniform"

    def write(self) -> None:
        size: Setting = {"shard_size": self.job.shard_bytes} if self.job.in_bucket else {}
        datalayer.open_storage(self.folder).submit(self.job.values(), self.job.name, "v1", **size)

    def read(self) -> Epochs:
        job = self.job
        options: Setting = {}
        if self.bucket:
            options = {"cache_dir": self.cache, "cache_limit": job.cache_bytes}
            options["endpoint_url"] = self.bucket.endpoint_url
        ref = datalayer.open_storage(self.place, **options).fetch(job.name, "v1")
        stream = (ref.pack("tokens", LENGTH) if isinstance(job, Packed) else ref).stream(shuffle=True)
        if isinstance(job, Photos):
            stream = stream.decode_images("image", (SIDE, SIDE), crop="random", flip=True)
        pad = 0 if isinstance(job, Text) else None
        return itertools.repeat(stream.to_torch_loader(job.batch_size, pad=pad))
