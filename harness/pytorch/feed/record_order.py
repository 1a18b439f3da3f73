"""Finds a dataset that keeps the same records in another order on each rank.

It looks at the dataset's tables and loads no record, so random augmentation cannot mislead it, and no file
is opened before the workers fork.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
import xxhash

from harness.distributed.collective import Collective

_SAMPLED_ROWS = 32
_MAX_DEPTH = 7
# To go through a larger table would hold up the start.
_MAX_ROWS, _MAX_BYTES = 2_000_000, 2**30


def reordered_table(dataset: Any, collective: Collective) -> str | None:
    """The name of a table whose rows the ranks share, but not their order. All ranks call it together."""
    tables = dict(_tables(dataset, "dataset", dataset, _MAX_DEPTH)) if _has_length(dataset) else {}
    samples = {
        name: [_digest(rows[at]) for at in range(0, len(rows), -(-len(rows) // _SAMPLED_ROWS))]
        for name, rows in tables.items()
    }
    by_rank = collective.gather(samples)
    for name in sorted(set(samples).intersection(*by_rank)):
        if any(each[name] != samples[name] for each in by_rank):
            contents = collective.gather(_digest_in_any_order(tables[name]))
            if None not in contents and len(set(contents)) == 1:
                return name
    return None


def _tables(value: Any, name: str, owner: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """The lists, arrays and frames that have a row for each record of the dataset that owns them."""
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.DataFrame | pandas.Series):
        if len(value) == len(owner):
            columns = value.items() if value.ndim == 2 else [("values", value)]
            yield from ((f"{name}[{key!r}]", column.array) for key, column in columns)
    elif isinstance(value, np.ndarray | torch.Tensor):
        is_dense = isinstance(value, np.ndarray) or (value.layout is torch.strided and not value.is_nested)
        if is_dense and value.ndim and len(value) == len(owner):
            yield name, value
    elif type(value) in (list, tuple):
        if len(value) == len(owner):
            yield name, value
        elif depth:
            for at, item in enumerate(value[:_SAMPLED_ROWS]):
                yield from _tables(item, f"{name}[{at}]", owner, depth - 1)
    elif depth and (value is owner or isinstance(value, torch.utils.data.Dataset)) and _has_length(value):
        for key, item in getattr(value, "__dict__", {}).items():
            yield from _tables(item, f"{name}.{key}", value, depth - 1)


def _has_length(dataset: Any) -> bool:
    try:
        return len(dataset) > 0
    except (TypeError, NotImplementedError):
        return False


def _digest_in_any_order(rows: Any) -> int | None:
    if len(rows) > _MAX_ROWS or len(rows) * len(_bytes(rows[0])) > _MAX_BYTES:
        return None
    return sum(map(_digest, rows))


def _digest(row: Any) -> int:
    return xxhash.xxh3_64_intdigest(_bytes(row))


def _bytes(row: Any) -> bytes:
    """Rows of a kind that it does not know are all alike."""
    if isinstance(row, torch.Tensor) and row.layout is torch.strided and not row.is_nested:
        with suppress(TypeError, RuntimeError):  # NumPy lacks some of torch's types.
            row = row.numpy(force=True)
    if isinstance(row, np.ndarray | np.generic) and not row.dtype.hasobject:
        return row.tobytes()
    if isinstance(row, list | tuple | dict):
        return b",".join(map(_bytes, row.values() if isinstance(row, dict) else row))
    return repr(row).encode() if isinstance(row, str | bytes | int | float | PurePath) else b""
