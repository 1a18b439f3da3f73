"""Makes a plain DataLoader give batches of dates, Python objects and nulls, as `to_torch_loader` does.

PyTorch's default functions refuse a date or a None without naming the field, and turn a batch of lists
inside out. A dataset has no hook for that, but the loader's fetcher is on the stack whenever it reads. It
gets another function only if it has a default one, so a user's own code always sees plain records.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch.utils.data import ChainDataset, ConcatDataset, Subset, default_collate, default_convert
from torch.utils.data._utils import collate

from datalayer.base.callers import calling_frame
from datalayer.frameworks.torch.tensors import refuse_nulls_in_tensors, tensors_of
from datalayer.reading.refs import BaseRef, source_of
from datalayer.records.flattening import flatten
from datalayer.records.nulls import none_if_null
from datalayer.records.spec import Field, Schema


def adapt_calling_loader(schema: Schema, ref_schema: Schema) -> None:
    """Call this while reading records of `schema`. Errors name the fields as in the user's DataRef."""
    if not any(map(_needs_care, schema.fields)):
        return
    frame = calling_frame("torch.utils.data._utils.fetch", "fetch")
    fetcher = frame.f_locals["self"] if frame else None
    if fetcher is None or fetcher.collate_fn not in (default_collate, default_convert):
        return
    are_records = all(_passes_on(dataset, schema) for dataset in _datasets_in(fetcher.dataset))
    if fetcher.collate_fn is default_convert:
        fetcher.collate_fn = _convert
    elif are_records:
        refuse_nulls_in_tensors(ref_schema)
        fetcher.collate_fn = functools.partial(_collate_records, schema)
    else:
        fetcher.collate_fn = functools.partial(_collate_anything, ref_schema)


def _needs_care(field: Field) -> bool:
    return _stays_a_list(field) or field.numpy_dtype.kind in "mM"


def _stays_a_list(field: Field) -> bool:
    return field.nullable or field.dtype == "object" or (field.is_text and field.shape != ())


def _datasets_in(dataset: Any) -> Iterator[Any]:
    """Looks through the wrappers that only choose records."""
    if type(dataset) is Subset or type(dataset).__name__ == "IterableDatasetShard":  # Accelerate's.
        yield from _datasets_in(dataset.dataset)
    elif type(dataset) in (ConcatDataset, ChainDataset) and isinstance(dataset.datasets, Sequence):
        for inner in dataset.datasets:
            yield from _datasets_in(inner)
    else:
        yield dataset


def _passes_on(dataset: Any, schema: Schema) -> bool:
    """Whether a dataset's items are records with these fields, which no code of the user's has changed."""
    if isinstance(dataset, BaseRef):
        methods = (getattr(type(dataset), name, None) for name in ("__getitem__", "__getitems__"))
        is_ours = all(getattr(method, "__module__", "").startswith("datalayer.") for method in methods)
        return is_ours and source_of(dataset).schema.paths == schema.paths
    found = getattr(dataset, "record_schema", None)
    return isinstance(found, Schema) and found.paths == schema.paths


def _collate_records(schema: Schema, records: list[Any]) -> Any:
    rows = (map(none_if_null, flatten(schema.tree, record)) for record in records)
    columns = map(list, zip(*rows, strict=True))
    leaves = []
    for field, column in zip(schema.fields, columns, strict=True):
        if field.dtype == "object":
            leaves.append(column)
        elif _stays_a_list(field):
            leaves.append(list(map(tensors_of, column)))
        else:
            leaves.append(_collate_anything(schema, column))
    return schema.tree.build(leaves)


def _collate_anything(schema: Schema, items: list[Any]) -> Any:
    numpy_types = dict.fromkeys((np.datetime64, np.timedelta64, np.ndarray), _collate_numpy)
    try:
        return collate.collate(items, collate_fn_map=collate.default_collate_fn_map | numpy_types)
    except (TypeError, RuntimeError):
        if _holds_none(items):
            refuse_nulls_in_tensors(schema)
        raise


def _collate_numpy(items: list[Any], *, collate_fn_map: Any = None) -> Any:
    if items[0].dtype.kind not in "mM" or _holds_none(items):
        return default_collate(items)
    return np.stack(items) if len({item.shape for item in items}) == 1 else list(items)


def _holds_none(value: Any) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    return any(map(_holds_none, value)) if isinstance(value, list | tuple) else value is None


def _convert(value: Any) -> Any:
    """As `default_convert`, but dates stay in NumPy."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM":
        return value
    if isinstance(value, dict):
        converted = value.copy()
        converted.update((key, _convert(item)) for key, item in value.items())
        return converted
    if isinstance(value, list | tuple):
        items = list(map(_convert, value))
        return type(value)(*items) if hasattr(value, "_fields") else items
    return default_convert(value)
