"""Draws one image field of some records as a grid, with each record's index under its picture."""

import io
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from datalayer.errors import DataLayerError, MissingDependencyError, UsageError
from datalayer.records.values import Array

try:
    from PIL import Image, ImageDraw
except ImportError as missing:
    raise MissingDependencyError("--png", "pillow", "images") from missing

# Pillow reads many more formats, but runs other programs for some of them.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP")
_CHANNELS = (1, 3, 4)
_TILE, _GAP, _CAPTION = 128, 4, 14
_BACKGROUND = (48, 48, 48)
_AN_IMAGE = (
    "an array of shape (height, width), with or without 1, 3 or 4 channels first or last, "
    "or the bytes of a JPEG or PNG file"
)

Records = Mapping[int, Mapping[str, Any]]


def image_field(records: Records, wanted: str | None) -> str:
    """The field that is `wanted`, or else the first that holds an image."""
    fields = list(next(iter(records.values())))
    if wanted is not None and wanted not in fields:
        if f"[{wanted}]" not in fields:
            raise UsageError(f"--field is {wanted!r}, but the fields are {', '.join(map(repr, fields))}.")
        wanted = f"[{wanted}]"
    candidates = fields if wanted is None else [wanted]
    for field in candidates:
        if any(_picture(record[field]) is not None for record in records.values()):
            return field
    where = ", ".join(repr(field) if field else "the records" for field in candidates)
    raise UsageError(f"Found no image in {where}. --png needs {_AN_IMAGE}.")


def draw(records: Records, field: str, path: Path) -> list[int]:
    """Write the sheet. Returns the records that hold no readable image, whose tiles say so."""
    columns = math.ceil(math.sqrt(len(records)))
    width, height = _TILE + _GAP, _TILE + _CAPTION + _GAP
    size = (columns * width + _GAP, math.ceil(len(records) / columns) * height + _GAP)
    sheet = Image.new("RGB", size, _BACKGROUND)
    pen, unreadable = ImageDraw.Draw(sheet), []
    for number, (index, record) in enumerate(records.items()):
        left, top = _GAP + number % columns * width, _GAP + number // columns * height
        picture = _picture(record[field])
        if picture is None:
            unreadable.append(index)
        else:
            tile = _fitted(picture)
            sheet.paste(tile, (left + (_TILE - tile.width) // 2, top + (_TILE - tile.height) // 2), tile)
        pen.text((left, top + _TILE + 1), f"{index}: no image" if picture is None else str(index), "white")
    try:
        sheet.save(path, "PNG")
    except OSError as error:
        raise DataLayerError(f"Cannot write {path}: {error.strerror}. Give --png another file.") from None
    return unreadable


def _fitted(picture: Image.Image) -> Image.Image:
    scale = _TILE / max(picture.size)
    width, height = (max(1, round(side * scale)) for side in picture.size)
    # Enlarged pixels stay sharp, so that the sheet shows what is stored.
    resampling = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS
    return picture.resize((width, height), resampling)


def _picture(value: Any) -> Image.Image | None:
    if isinstance(value, bytes):
        return _decoded(value)
    if not isinstance(value, np.ndarray) or value.dtype.kind in "Oc" or not value.size:
        return None
    if value.ndim == 3 and value.shape[-1] not in _CHANNELS and value.shape[0] in _CHANNELS:
        value = np.moveaxis(value, 0, -1)
    if value.ndim == 3 and value.shape[-1] == 1:
        value = value[..., 0]
    if value.ndim != 2 and not (value.ndim == 3 and value.shape[-1] in _CHANNELS):
        return None
    return Image.fromarray(_as_bytes(value)).convert("RGBA")


def _decoded(data: bytes) -> Image.Image | None:
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.mode.startswith("I"):  # Converting would clip its 16 bits.
                return _picture(np.asarray(image))
            return image.convert("RGBA")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


def _as_bytes(pixels: Array) -> Array:
    """uint8 stays as it is, and 0 to 1 is black to white. Other values are stretched over their range."""
    if pixels.dtype == np.uint8:
        return pixels
    values = pixels.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if low >= 0 and high <= 1:
        low, high = 0, 1
    scaled: Array = np.nan_to_num((values - low) / (high - low or 1)).clip(0, 1) * 255
    return scaled.round().astype(np.uint8)
