"""From an image file to RGB pixels: JPEG by libjpeg-turbo, which reports damage, and the rest by Pillow."""

import contextlib
import io
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from datalayer.base.image_files import check_image
from datalayer.errors import RecordError
from datalayer.records.values import Array
from datalayer.streaming.transforms import images_jpeg
from datalayer.streaming.transforms.images_geometry import Orientation

MAX_PIXELS = 150_000_000

# Pillow reads many more formats, but runs other programs for some of them. HEIF is pillow-heif's.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "PPM")

# Pillow would import its formats on first use, on a thread, where a fork could find the import half done.
Image.init()


class OpenImage(NamedTuple):
    """An image as it is stored. `pixels` takes one of `reductions`, and decodes that many times smaller."""

    shape: tuple[int, int]
    orientation: Orientation
    pixels: Callable[[int], Array]
    reductions: tuple[int, ...] = (1,)


def open_image(data: bytes) -> OpenImage:
    if not data.startswith(b"\xff\xd8\xff"):
        return _open_with_pillow(data)
    jpeg, exif = images_jpeg.standard_form(data)
    try:
        height, width, _, _ = simplejpeg.decode_jpeg_header(jpeg)
    except (ValueError, KeyError):
        # It knows only the common ways to subsample colours.
        return _open_with_pillow(data)
    _check_size(height, width)
    return OpenImage(
        (height, width),
        _orientation(lambda: _parse_exif(exif)) if exif else Orientation(),
        lambda reduction: _decode_jpeg(jpeg, -(-height // reduction), -(-width // reduction)),
        # A tiny image has the same shape at several scales.
        (1, 2, 4, 8) if min(height, width) >= 16 else (1,),
    )


def _decode_jpeg(data: bytes, height: int, width: int) -> Array:
    try:
        return np.asarray(simplejpeg.decode_jpeg(data, min_height=height, min_width=width))
    except ValueError as error:
        # Bytes left over are often the only sign of damage, but some cameras pad with zeros.
        for unpadded in images_jpeg.without_padding(data):
            with contextlib.suppress(ValueError):
                return np.asarray(simplejpeg.decode_jpeg(unpadded, min_height=height, min_width=width))
        raise _damaged(error) from None


def _open_with_pillow(data: bytes) -> OpenImage:
    try:
        image = Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN])
        _check_size(image.height, image.width)
        # Pillow skips PNG's checksums, and many programs tell it to fill in what is cut off.
        if reason := check_image(data):
            raise RecordError(reason)
        image.load()
        pixels = _rgb(image)
    except (RecordError, MemoryError):
        raise
    except Image.UnidentifiedImageError:
        raise RecordError(check_image(data) or _unreadable(data)) from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise RecordError(f"the image is too large. {error} Shrink or remove it.") from None
    except Exception as error:
        # Each of Pillow's formats fails in its own ways.
        raise _damaged(error) from None
    return OpenImage((pixels.shape[0], pixels.shape[1]), _orientation(image.getexif), lambda _: pixels)


def _rgb(image: Any) -> Array:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        # Pillow's conversion would clip at 255.
        return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
    if image.mode in ("I", "F"):
        raise RecordError(
            "the image holds signed, 32-bit or floating-point numbers, so black and white are unknown. "
            "Decode and scale it in stream.map()."
        )
    image.info.pop("transparency", None)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _parse_exif(segment: bytes) -> Any:
    exif = Image.Exif()
    exif.load(segment)
    return exif


def _orientation(read_exif: Callable[[], Any]) -> Orientation:
    # Viewers show an image whose EXIF is unreadable as it is stored.
    with contextlib.suppress(Exception):
        return Orientation.from_exif(read_exif().get(ExifTags.Base.Orientation))
    return Orientation()


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise RecordError(
            f"the image is too large: {width:,} x {height:,} pixels, where the limit is {MAX_PIXELS:,}. "
            "Shrink or remove it."
        )


def _damaged(reason: object) -> RecordError:
    return RecordError(f"the image is cut off or damaged ({reason}). Replace or remove it.")


def _unreadable(data: bytes) -> str:
    if data[4:8] == b"ftyp" and data[8:12] != b"avif" and "HEIF" not in Image.OPEN:
        return "the image is HEIF. Install pillow-heif, and first call pillow_heif.register_heif_opener()."
    return f"the image is damaged, or of a kind that Pillow cannot read: it begins with {data[:16]!r}."
