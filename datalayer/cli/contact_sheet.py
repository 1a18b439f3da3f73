"""Draws one image field of some records as a grid, with each record's index and class under it."""

import io
import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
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
    "or the bytes of a JPEG, PNG or WebP file"
)

Records = Mapping[int, Mapping[str, Any]]


def image_field(records: Records, wanted: str | None) -> str:
    """The field that is `wanted`, or else the first that holds an image. A file beats an array."""
    fields = list(next(iter(records.values())))
    if wanted is not None and wanted not in fields:
        if f"[{wanted}]" not in fields:
            raise UsageError(f"--field is {wanted!r}, but the fields are {', '.join(map(repr, fields))}.")
        wanted = f"[{wanted}]"
    candidates = fields if wanted is None else [wanted]
    for read in (_first_file, _picture):
        for field in candidates:
            if any(read(record[field]) is not None for record in records.values()):
                return field
    where = ", ".join(repr(field) if field else "the records" for field in candidates)
    raise UsageError(f"Found no image in {where}. --png needs {_AN_IMAGE}.")


def draw(records: Records, field: str, labels: Mapping[int, Sequence[str]], path: Path) -> list[int]:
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
        caption = _caption(pen, index, ["no image"] if picture is None else labels[index])
        pen.text((left, top + _TILE + 1), caption, "white")
    try:
        sheet.save(path, "PNG")
    except OSError as error:
        raise DataLayerError(f"Cannot write {path}: {error.strerror}. Give --png another file.") from None
    return unreadable


def _caption(pen: ImageDraw.ImageDraw, index: int, names: Sequence[str]) -> str:
    """One line that fits under a tile. Pillow's own font has only ASCII, so accents are left off."""
    letters = unicodedata.normalize("NFKD", f"{index}: {', '.join(names)}" if names else str(index))
    text = ascii("".join(letter for letter in letters[:_TILE] if not unicodedata.combining(letter)))[1:-1]
    if pen.textlength(text) <= _TILE:
        return text
    while pen.textlength(text + "...") > _TILE:
        text = text[:-1]
    return text + "..."


def _fitted(picture: Image.Image) -> Image.Image:
    scale = _TILE / max(picture.size)
    width, height = (max(1, round(side * scale)) for side in picture.size)
    # Enlarged pixels stay sharp, so that the sheet shows what is stored.
    resampling = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS
    return picture.resize((width, height), resampling)


def _picture(value: Any) -> Image.Image | None:
    if not isinstance(value, np.ndarray) or value.dtype.kind in "OcmM" or not value.size:
        return _first_file(value)
    if value.ndim == 3 and value.shape[-1] not in _CHANNELS and value.shape[0] in _CHANNELS:
        value = np.moveaxis(value, 0, -1)
    if value.ndim == 3 and value.shape[-1] == 1:
        value = value[..., 0]
    if value.ndim != 2 and not (value.ndim == 3 and value.shape[-1] in _CHANNELS):
        return None
    return Image.fromarray(_as_bytes(value)).convert("RGBA")


def _first_file(value: Any) -> Image.Image | None:
    return next((image for image in map(_decoded, _byte_strings(value)) if image is not None), None)


def _byte_strings(value: Any) -> Iterator[bytes]:
    if isinstance(value, Mapping):
        value = list(value.values())
    elif isinstance(value, np.ndarray) and value.dtype.hasobject:
        value = value.ravel().tolist()
    if isinstance(value, bytes):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _byte_strings(item)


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
