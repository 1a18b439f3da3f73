"""Finds the names of Hugging Face's `ClassLabel` features, in a dataset or in a file that it wrote."""

import json
from collections.abc import Mapping
from typing import Any

from datalayer.records.chunks import Chunk
from datalayer.records.classes import with_classes

Classes = Mapping[str, tuple[str, ...]]
"""Class names by the path of their field."""


def classes_in_features(features: Any, path: str = "") -> Classes:
    """`features` is what `Features.to_dict` gives. The names of a list's items are those of the list."""
    if isinstance(features, list) and features:
        return classes_in_features(features[0], path)
    if not isinstance(features, dict):
        return {}
    kind = features.get("_type")
    if kind == "ClassLabel":
        names = features.get("names")
        return {path: tuple(map(str, names))} if isinstance(names, list) else {}
    if isinstance(kind, str):
        return classes_in_features(features.get("feature"), path)
    members = (classes_in_features(item, f"{path}.{key}" if path else key) for key, item in features.items())
    return {name: names for found in members for name, names in found.items()}


def classes_in_metadata(metadata: Mapping[bytes, bytes] | None) -> Classes:
    """`metadata` is that of an Arrow schema."""
    try:
        return classes_in_features(json.loads((metadata or {})[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return {}


def with_label_classes(chunk: Chunk, classes: Classes) -> Chunk:
    """Names go only to fields that can hold labels, since metadata outlives a change to its column."""
    if not classes:
        return chunk
    schema = chunk.shaped_schema.schema
    pairs = zip(schema.paths, schema.fields, strict=True)
    labels = {path for path, field in pairs if field.numpy_dtype.kind in "iu" or field.is_object}
    kept = {path: names for path, names in classes.items() if path in labels}
    return Chunk(chunk.columns, with_classes(chunk.shaped_schema, kept))
