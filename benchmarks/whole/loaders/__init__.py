"""The contenders. Only the processes that run them import their modules."""

import importlib
from dataclasses import dataclass, field

from benchmarks.whole.loaders.base import Loader

_TOKENS_AND_TABLES = ("packed", "text", "table")


@dataclass(frozen=True)
class Entry:
    name: str
    path: str
    """A module of this package, and its class."""
    cannot: dict[str, str] = field(default_factory=dict)
    """By job: why not."""
    is_peer: bool = True
    """Whether it counts for the targets."""
    only_job: str | None = None

    @property
    def module(self) -> str:
        return f"{__name__}.{self.path.partition('.')[0]}"

    def load(self) -> type[Loader]:
        found: type[Loader] = getattr(importlib.import_module(self.module), self.path.partition(".")[2])
        return found


OURS = Entry("datalayer", "ours.Ours", is_peer=False)
_ENTRIES = (
    OURS,
    Entry("DataLoader", "plain.Plain"),
    Entry("tf.data", "tfrecord.TfRecord", {"bucket": "TensorFlow reads S3 only through tensorflow-io"}),
    Entry("tf.data, no antialiasing", "tfrecord.Aliased", is_peer=False, only_job="photos"),
    Entry("Hugging Face", "hugging_face.HuggingFace", {"bucket": "it reads S3 only through s3fs"}),
    Entry("Grain", "array_records.Grain", {"bucket": "ArrayRecord does not read S3"}),
    Entry("LitData", "lit_data.LitData"),
    Entry("Mosaic", "mosaic.Mosaic"),
    Entry("WebDataset", "tar_shards.WebDataset"),
    Entry("Lance", "lance_table.Lance"),
    Entry("DALI", "dali.Dali", dict.fromkeys(_TOKENS_AND_TABLES, "it is made for images, video and sound")),
)
LOADERS = {entry.name: entry for entry in _ENTRIES}
