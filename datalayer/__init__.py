"""Cache a dataset once, and read the same batches on any number of workers.

storage = datalayer.open_storage("/data/cache")
ref = storage.submit(zip(images, labels), "mnist", "v1")
dataset = ref.stream(shuffle=True).to_tf_dataset().batch(64)
"""

from datalayer.errors import (
    CacheLimitError,
    DamagedDataError,
    DataLayerError,
    DatasetNotFoundError,
    DriftError,
    RecordError,
    StorageError,
)
from datalayer.format.spec import Field
from datalayer.format.values import Ragged, Sparse
from datalayer.opening import open_storage
from datalayer.ref import DataRef
from datalayer.storage import Storage
from datalayer.stream import Stream
from datalayer.views.concatenation import concat
from datalayer.views.mixture import mix
from datalayer.windowed import WindowedShuffle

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
