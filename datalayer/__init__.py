"""Cache a dataset once, and read the same batches on any number of workers.

storage = datalayer.open_storage("/data/cache")
ref = storage.submit(zip(images, labels), "mnist", "v1")
dataset = ref.stream(shuffle=True).to_tf_dataset().batch(64)
"""

import datalayer.base.command_start as _command_start  # noqa: F401
from datalayer.api.combining import concat, mix
from datalayer.api.ref import DataRef
from datalayer.api.storage import Storage, open_storage
from datalayer.api.stream import Stream
from datalayer.errors import (
    CacheLimitError,
    DamagedDataError,
    DataLayerError,
    DatasetNotFoundError,
    DriftError,
    RecordError,
    StorageError,
)
from datalayer.order.windowed import WindowedShuffle
from datalayer.records.spec import Field
from datalayer.records.values import Ragged, Sparse

__all__ = [
    "CacheLimitError",
    "DamagedDataError",
    "DataLayerError",
    "DataRef",
    "DatasetNotFoundError",
    "DriftError",
    "Field",
    "Ragged",
    "RecordError",
    "Sparse",
    "Storage",
    "StorageError",
    "Stream",
    "WindowedShuffle",
    "concat",
    "mix",
    "open_storage",
]
