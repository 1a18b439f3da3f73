"""Pillow's antialiased bilinear resize, by a library that has it in SIMD instructions."""

import math

import numpy as np
from cykooz_resizer import CropBox, FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

from datalayer.records.values import Array
from datalayer.streaming.transforms.images_geometry import Box

_BILINEAR = ResizeAlg.convolution(FilterType.bilinear)


def resize(pixels: Array, box: Box, size: tuple[int, int], with_surroundings: bool) -> Array:
    """Resize a box of RGB pixels. With `with_surroundings`, the filter reaches over the edges of the box."""
    rows, top, height = _span(box.top, box.height, pixels.shape[0], size[0], with_surroundings)
    columns, left, width = _span(box.left, box.width, pixels.shape[1], size[1], with_surroundings)
    window = pixels[rows, columns]
    if window.shape[:2] == size == (height, width):
        return window
    source = ImageData(window.shape[1], window.shape[0], PixelType.U8x3, window.tobytes())
    result = ImageData(size[1], size[0], PixelType.U8x3)
    Resizer().resize(source, result, ResizeOptions(_BILINEAR, crop_box=CropBox(left, top, width, height)))
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(*size, 3)


def _span(
    start: float, length: float, limit: int, new_length: int, with_surroundings: bool
) -> tuple[slice, float, float]:
    """The pixels that are read along one axis, and the start and length of the box within them."""
    reach = max(1.0, length / new_length) if with_surroundings else 0
    first, stop = max(0, math.floor(start - reach)), min(limit, math.ceil(start + length + reach))
    # Rounding must not push the box over an edge. These fractions add up exactly.
    begin = max(0.0, round((start - first) * 2**24) / 2**24)
    end = min(stop - first, round((start + length - first) * 2**24) / 2**24)
    return slice(first, stop), begin, end - begin
