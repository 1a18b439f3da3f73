"""Recognises tables of other libraries, and imports none of those libraries to do so."""

import importlib.util
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from datalayer.errors import MissingDependencyError, RecordError
from datalayer.records.chunks import Chunk

if TYPE_CHECKING:
    from datalayer.sources.arrow import BatchEncoder


def is_spark_frame(value: Any) -> bool:
    return _is_a(value, "pyspark.sql", "DataFrame") and _require_arrow("A Spark DataFrame", "spark")


def open_frame(value: Any) -> "tuple[BatchEncoder, Iterator[Chunk], int | None] | None":
    """An encoder, its chunks and the number of rows. None if the value is to be read record by record."""
    if is_spark_frame(value):
        from datalayer.building.spark import streamed_batches

        batches, length = streamed_batches(value), None
    elif _is_a(value, "pandas", "DataFrame") and _require_arrow("A pandas DataFrame", "frames"):
        from datalayer.sources.pandas import frame_batches

        batches, length = frame_batches(value), len(value)
    elif _is_a(value, "pyarrow", "Table", "RecordBatch", "RecordBatchReader"):
        from datalayer.sources.arrow import table_batches

        length = getattr(value, "num_rows", None)
        batches = table_batches(value if length is None else [value])
    elif _is_a(value, "datasets.arrow_dataset", "Dataset"):
        from datalayer.sources.hugging_face import dataset_batches, has_transform

        if has_transform(value):
            return None
        batches, length = dataset_batches(value), len(value)
    else:
        _refuse_lookalike(value)
        return None
    from datalayer.sources.arrow import BatchEncoder

    encoder = BatchEncoder()
    return encoder, encoder.encode(batches), length


def _refuse_lookalike(value: Any) -> None:
    if _is_a(value, "datasets.dataset_dict", "DatasetDict", "IterableDatasetDict"):
        raise RecordError(f"found Hugging Face's splits {list(value)}. Return one of them.")
    kind = type(value)
    if kind.__name__ == "DataFrame":
        raise RecordError(
            f"found a DataFrame of {kind.__module__}, whose columns would become the records. Convert it "
            "with its to_arrow(), to_spark() or to_pandas()."
        )


def _is_a(value: Any, module: str, *names: str) -> bool:
    classes = (getattr(sys.modules.get(module), name, None) for name in names)
    return any(isinstance(each, type) and isinstance(value, each) for each in classes)


def _require_arrow(purpose: str, extra: str) -> bool:
    if importlib.util.find_spec("pyarrow") is None:
        raise MissingDependencyError(purpose, "pyarrow", extra)
    return True
