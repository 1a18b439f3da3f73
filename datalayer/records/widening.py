"""The narrowest field that holds the values of two others, each exactly."""

import dataclasses

import numpy as np

from datalayer.errors import RecordError
from datalayer.records.spec import Field, widen

CommonShape = tuple[int, ...] | None

OBJECT = Field("object")
NULL = Field("null", nullable=True)


def merged_field(
    ours: Field, our_shape: CommonShape, theirs: Field, their_shape: CommonShape, strict: bool
) -> tuple[Field, CommonShape]:
    """The field and its common shape. The field is `ours` itself if that will do."""
    classes = _merged_classes(ours.classes, theirs.classes)
    fits_float = all(each.fits_float or each.is_empty or each.dtype == "null" for each in (ours, theirs))
    if ours == theirs:
        field, shape = ours, our_shape if our_shape == their_shape else None
    elif "null" in (ours.dtype, theirs.dtype):
        field, shape = (ours, our_shape) if theirs.dtype == "null" else (theirs, their_shape)
    else:
        field = _widened(ours, theirs, strict)
        is_kept = our_shape == their_shape and not field.is_object and not field.is_text
        shape = our_shape if is_kept else None
    nullable = ours.nullable or theirs.nullable
    fits_float = fits_float and field.dtype == "int64"
    if (field.nullable, field.classes, field.fits_float) != (nullable, classes, fits_float):
        field = dataclasses.replace(field, nullable=nullable, classes=classes, fits_float=fits_float)
    is_ours = field == ours and (ours.classes, ours.fits_float) == (classes, fits_float)
    return ours if is_ours else field, field.shape if field.stacks else shape  # type: ignore[return-value]


def _widened(ours: Field, theirs: Field, strict: bool) -> Field:
    first, second = _filled_in(ours, theirs), _filled_in(theirs, ours)
    ranks = [None if field.shape is None else len(field.shape) for field in (first, second)]
    kinds = [(field.kind, field.ragged_rank, field.row_splits_dtype) for field in (first, second)]
    if ranks[0] == ranks[1] and kinds[0] == kinds[1] and (dtype := _common_dtype(first, second, strict)):
        field = first if second.shape is None else widen(first, second.shape)
        return dataclasses.replace(field, dtype=dtype)
    has_object = "object" in (ours.dtype, theirs.dtype) and "sparse" not in (ours.kind, theirs.kind)
    if has_object or (not strict and ((ours.is_json and theirs.is_json) or _are_times(ours, theirs))):
        return OBJECT
    raise RecordError(f"{theirs}, but earlier records have {ours}. Give all one dtype and rank.")


def _are_times(ours: Field, theirs: Field) -> bool:
    """Files may use different time units. The finer has the shorter range, so neither unit holds both."""
    kinds = ours.numpy_dtype.kind + theirs.numpy_dtype.kind
    return ours.shape == theirs.shape == () and kinds in ("MM", "mm")


def _filled_in(field: Field, other: Field) -> Field:
    """An empty list tells neither its dtype nor its rank. It takes both from the other field."""
    if not field.is_empty or not other.shape or len(other.shape) < len(field.shape or ()):
        return field
    if other.is_empty and len(other.shape) == len(field.shape or ()):
        # Both are empty, so either dtype will do, but they must agree on one. Python's `[]` is float64.
        return max(field, other, key=lambda each: (each.dtype != "float64", each.dtype))
    own = field.shape or ()
    shape = own + other.shape[len(own) :] if own[-1] == 0 else own
    if not other.is_array:
        return dataclasses.replace(other, shape=(own[0], *other.shape[1:]))
    return dataclasses.replace(other, shape=shape, fits_float=True)


def _common_dtype(ours: Field, theirs: Field, strict: bool) -> str | None:
    if ours.dtype == theirs.dtype:
        return ours.dtype
    kinds = {field.numpy_dtype.kind for field in (ours, theirs)}
    # Arrays of other dtypes stay apart: uint8 pixels among float32 ones are a mistake.
    if strict or not (ours.is_json and theirs.is_json) or not kinds <= set("iuf"):
        return None
    common = np.result_type(ours.numpy_dtype, theirs.numpy_dtype)
    is_wide = any(each.dtype in ("int64", "uint64") and not each.fits_float for each in (ours, theirs))
    return None if common.kind == "f" and (is_wide or "f" not in kinds) else common.name


def _merged_classes(ours: tuple[str, ...] | None, theirs: tuple[str, ...] | None) -> tuple[str, ...] | None:
    if ours is None or theirs is None or ours is theirs:
        return ours or theirs
    for number, (first, second) in enumerate(zip(ours, theirs, strict=False)):
        if first != second:
            raise RecordError(
                f"the label {number} means {second!r}, but in earlier records {first!r}. Give both one "
                "numbering: classes= for folders of images, or the same ClassLabel for tables."
            )
    return max(ours, theirs, key=len)
