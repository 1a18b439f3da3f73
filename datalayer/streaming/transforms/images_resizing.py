"""The antialiased bilinear resize. cykooz.resizer is over three times as fast as Pillow, but only on x86."""

import math
import platform
import threading

import numpy as np
from PIL import Image

from datalayer.records.values import Array
from datalayer.streaming.transforms.images_geometry import Box

# The machine decides, so that the pixels do not depend on what happens to be installed.
_IS_X86 = platform.machine() == "x86_64"
if _IS_X86:
    import cykooz_resizer as simd

_this_thread = threading.local()


def resize(pixels: Array, box: Box, size: tuple[int, int], with_surroundings: bool) -> Array:
    """Resize a box of RGB pixels. With `with_surroundings`, the filter reaches over the edges of the box."""
    rows, top, height = _span(box.top, box.height, pixels.shape[0], size[0], with_surroundings)
    columns, left, width = _span(box.left, box.width, pixels.shape[1], size[1], with_surroundings)
    window = pixels[rows, columns]
    if window.shape[:2] == size == (height, width):
        return window
    return (_with_simd if _IS_X86 else _with_pillow)(window, Box(top, left, height, width), size)


class _SimdResizer:
    """Keeps its buffers from one image to the next, so each thread needs its own."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.size = size
        self._resizer = simd.Resizer()
        self._options = simd.ResizeOptions(simd.ResizeAlg.convolution(simd.FilterType.bilinear))
        self._result = simd.ImageData(size[1], size[0], simd.PixelType.U8x3)

    def resize(self, pixels: Array, box: Box) -> Array:
        source = simd.ImageData(pixels.shape[1], pixels.shape[0], simd.PixelType.U8x3, pixels.tobytes())
        self._options.crop_box = simd.CropBox(box.left, box.top, box.width, box.height)
        self._resizer.resize(source, self._result, self._options)
        return np.ndarray((*self.size, 3), np.uint8, self._result.get_buffer())


def _with_simd(pixels: Array, box: Box, size: tuple[int, int]) -> Array:
    resizer: _SimdResizer | None = getattr(_this_thread, "resizer", None)
    if resizer is None or resizer.size != size:
        resizer = _this_thread.resizer = _SimdResizer(size)
    return resizer.resize(pixels, box)


def _with_pillow(pixels: Array, box: Box, size: tuple[int, int]) -> Array:
    edges = (box.left, box.top, box.left + box.width, box.top + box.height)
    return np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BILINEAR, edges))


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
