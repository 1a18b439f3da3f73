"""The contenders. A module is imported only by the processes that run its loaders."""

import importlib
from dataclasses import dataclass

from benchmarks.loaders.base import Loader

ALL = ("small", "large", "jpeg", "tokens", "table")
_EVERYTHING = ("build", "cold", "warm", "resume")


@dataclass(frozen=True)
class Entry:
    name: str
    module: str
    class_name: str
    files: str
    """Loaders with the same value read the same files, which the first of them writes."""
    jobs: tuple[str, ...] = _EVERYTHING
    workloads: tuple[str, ...] = ALL
    is_peer: bool = False

    def load(self) -> type[Loader]:
        found: type[Loader] = getattr(importlib.import_module(f"{__name__}.{self.module}"), self.class_name)
        return found


OURS = Entry("datalayer", "column_blocks", "ThroughTfData", "ours")
NUMPY = Entry("datalayer, NumPy", "column_blocks", "NumPy", "ours", ("warm",), ("small", "large", "table"))
WINDOWED = Entry("datalayer, windowed", "column_blocks", "Windowed", "ours", ("cold", "bucket"), ("large",))
MANY_SHARDS = Entry("datalayer, 1 MiB shards", "column_blocks", "ManyShards", "many", ("warm",), ("small",))
MAPPED = Entry("datalayer, map first", "column_blocks", "MapFirst", "ours", ("warm",), ("small",))
TWO_PARTS = Entry("datalayer, two parts", "column_blocks", "TwoParts", "ours", ("build",))
PEER_MAPPED = Entry("TFRecord, map first", "tfrecord", "MapFirst", "tfrecord", ("warm",), ("small",))
TAKE = Entry("np.take from RAM", "limits", "Take", "ours", ("warm",), NUMPY.workloads)
PLAIN = Entry("plain files", "limits", "PlainFiles", "ours", ("cold", "bucket"), ("large",))

_STREAMING = (*_EVERYTHING, "bucket")
_ENTRIES = (
    OURS,
    Entry("TFRecord", "tfrecord", "TfRecord", "tfrecord", is_peer=True),
    Entry("tf.data save", "tf_data", "Saved", "saved", is_peer=True),
    Entry("tf.data cache", "tf_data", "Cached", "cached", is_peer=True),
    Entry("Grain", "array_records", "Grain", "grain", is_peer=True),
    Entry("Hugging Face", "hugging_face", "HuggingFace", "arrow", is_peer=True),
    Entry("LitData", "lit_data", "LitData", "litdata", _STREAMING, is_peer=True),
    Entry("Mosaic", "mosaic", "Mosaic", "mosaic", _STREAMING, is_peer=True),
    *(NUMPY, WINDOWED, MANY_SHARDS, MAPPED, TWO_PARTS, PEER_MAPPED, TAKE, PLAIN),
)
LOADERS = {entry.name: entry for entry in _ENTRIES}
