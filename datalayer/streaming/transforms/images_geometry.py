"""Which part of an image is taken, and which way up. Shapes and sizes are (height, width)."""

import math
from typing import NamedTuple

import numpy as np

from datalayer.records.values import Array

_MIN_AREA = 0.08
_MAX_ASPECT = 4 / 3
_ATTEMPTS = 10
_CENTER_ZOOM = 256 / 224


class Box(NamedTuple):
    """A rectangle, in pixels or fractions of them."""

    top: float
    left: float
    height: float
    width: float

    def reduced(self, factor: int) -> "Box":
        return Box(self.top / factor, self.left / factor, self.height / factor, self.width / factor)


class Orientation(NamedTuple):
    """The steps from the stored pixels to the upright ones, in this order."""

    transpose: bool = False
    reverse_rows: bool = False
    reverse_columns: bool = False

    @staticmethod
    def from_exif(tag: object) -> "Orientation":
        return _EXIF.get(tag, _EXIF[1])

    def mirrored(self) -> "Orientation":
        return Orientation(self.transpose, self.reverse_rows, not self.reverse_columns)

    def turn(self, shape: tuple[int, int]) -> tuple[int, int]:
        """The upright shape of a stored one, or the other way round."""
        return (shape[1], shape[0]) if self.transpose else shape

    def stored_box(self, box: Box, upright_shape: tuple[int, int]) -> Box:
        """Where a box of the upright image lies in the stored one."""
        top, left, height, width = box
        if self.reverse_rows:
            top = upright_shape[0] - top - height
        if self.reverse_columns:
            left = upright_shape[1] - left - width
        return Box(left, top, width, height) if self.transpose else Box(top, left, height, width)

    def apply(self, pixels: Array) -> Array:
        if self.transpose:
            pixels = pixels.swapaxes(0, 1)
        return pixels[:: -1 if self.reverse_rows else 1, :: -1 if self.reverse_columns else 1]


_EXIF: dict[object, Orientation] = {
    1: Orientation(False, False, False),
    2: Orientation(False, False, True),
    3: Orientation(False, True, True),
    4: Orientation(False, True, False),
    5: Orientation(True, False, False),
    6: Orientation(True, False, True),
    7: Orientation(True, True, True),
    8: Orientation(True, True, False),
}


def random_box(shape: tuple[int, int], rng: np.random.Generator) -> Box:
    """The random resized crop. A resumed run must see the same crops, so these draws are frozen."""
    image_height, image_width = shape
    for _ in range(_ATTEMPTS):
        share, slant, down, across = rng.random(4).tolist()
        area = image_height * image_width * (_MIN_AREA + share * (1 - _MIN_AREA))
        aspect = _MAX_ASPECT ** (2 * slant - 1)
        height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < height <= image_height and 0 < width <= image_width:
            top, left = int(down * (image_height - height + 1)), int(across * (image_width - width + 1))
            return Box(top, left, height, width)
    height = min(image_height, round(image_width * _MAX_ASPECT))
    width = min(image_width, round(image_height * _MAX_ASPECT))
    return Box((image_height - height) // 2, (image_width - width) // 2, height, width)


def center_box(shape: tuple[int, int], size: tuple[int, int]) -> Box:
    """The middle `size` of the image, once that is scaled to just cover 256/224 of `size`.

    The scaled image and the crop's place in it are whole pixels, as when these are two steps.
    """
    height, width = shape
    least_height, least_width = round(size[0] * _CENTER_ZOOM), round(size[1] * _CENTER_ZOOM)
    scaled_height = max(least_height, least_width * height // width)
    scaled_width = max(least_width, least_height * width // height)
    top, left = round((scaled_height - size[0]) / 2), round((scaled_width - size[1]) / 2)
    down, across = height / scaled_height, width / scaled_width
    return Box(top * down, left * across, size[0] * down, size[1] * across)
