"""Chooses the unit in which Parquet's INT96 timestamps, which Spark and Hive write, keep their values.

pyarrow reads them as nanoseconds by default, and then a date such as 9999-12-31 silently becomes another.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from datalayer.errors import RecordError
from datalayer.records.values import Array
from datalayer.sources.files.tables import explain_damage

_BATCH_ROWS = 2**12
_MAX_MICROSECONDS = np.iinfo(np.int64).max // 1000 - 1


def exact_unit(open_in: Callable[[str], Any], parquet: Any, leaves: Sequence[int]) -> str:
    """Microseconds, unless a value has nanoseconds. `open_in` gives the `ParquetFile` for a unit."""
    leaves = [index for index in leaves if parquet.schema.column(index).physical_type == "INT96"]
    if not leaves:
        return "us"
    readers = [open_in(unit).reader for unit in ("us", "ns")]
    has_nanoseconds = is_far = False
    for group in range(parquet.num_row_groups):
        batches = [each.iter_batches(_BATCH_ROWS, [group], leaves, use_threads=False) for each in readers]
        try:
            for pair in zip(*batches, strict=False):
                micro, nano = (np.concatenate([*_numbers(each.to_struct_array())]) for each in pair)
                has_nanoseconds |= bool((micro * 1000 != nano).any())  # Both overflow alike.
                is_far |= bool((np.abs(micro) > _MAX_MICROSECONDS).any())
        except Exception as error:
            explain_damage(error, "Parquet")  # Reading the records reports it.
    if has_nanoseconds and is_far:
        names = ", ".join(dict.fromkeys(parquet.reader.column_paths[index][0] for index in leaves))
        raise RecordError(
            f"the timestamps of {names} have nanoseconds, and also years outside 1678 to 2261. No unit holds "
            "both. Write them as microseconds, or leave them out with columns=."
        )
    return "ns" if has_nanoseconds else "us"


def _numbers(array: Any) -> Iterator[Array]:
    if pa.types.is_struct(array.type):
        for member in array.flatten():
            yield from _numbers(member)
    elif pa.types.is_nested(array.type):
        yield from _numbers(array.values)
    else:
        yield array.drop_null().view(pa.int64()).to_numpy()
