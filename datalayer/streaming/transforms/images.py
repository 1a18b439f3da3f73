"""What `stream.decode_images` does to one image. Import this only when it is asked for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from datalayer.base.arguments import whole_number
from datalayer.errors import MissingDependencyError, UsageError
from datalayer.records.values import Array
from datalayer.streaming.transforms.images_geometry import Box, Orientation, center_box, random_box

try:
    from datalayer.streaming.transforms.images_formats import open_image
    from datalayer.streaming.transforms.images_resizing import resize
except ModuleNotFoundError as missing:
    _package = {"PIL": "pillow"}.get(str(missing.name), str(missing.name))
    raise MissingDependencyError("decode_images", _package, "images") from missing

MAX_SIDE = 8192


@dataclass(frozen=True)
class ImageDecoder:
    """Decodes an image file to upright RGB, and crops, resizes and flips it. Threads may share one."""

    size: tuple[int, int] | None = None
    crop: str | None = None
    flip: bool = False

    def __post_init__(self) -> None:
        if self.size is not None:
            object.__setattr__(self, "size", _height_and_width(self.size))
        if self.crop not in ("random", "center", None):
            raise UsageError(f'crop is {self.crop!r}, but must be "random", "center" or None.')
        if self.crop is not None and self.size is None:
            raise UsageError(f"crop={self.crop!r} needs a size. Pass size=(height, width).")
        if not isinstance(self.flip, bool | np.bool_):
            raise UsageError(f"flip is {self.flip!r}, but must be True or False.")

    @property
    def is_random(self) -> bool:
        return self.crop == "random" or bool(self.flip)

    def decode(self, data: bytes, rng: np.random.Generator | None = None, out: Array | None = None) -> Array:
        """The pixels, in `out` if there is one. Raises a RecordError with the reason for a bad image."""
        image = open_image(data)
        orientation = image.orientation
        if self.size is None:
            pixels = image.pixels(1)
        else:
            upright = orientation.turn(image.shape)
            box = orientation.stored_box(self._box(upright, self.size, rng), upright)
            size = orientation.turn(self.size)
            reduction = _reduction(box, size, image.reductions)
            # The usual center crop resizes first, so pixels around its box count. A random one cuts first.
            pixels = resize(image.pixels(reduction), box.reduced(reduction), size, self.crop == "center")
        if self.flip:
            assert rng is not None
            if rng.random() < 0.5:
                orientation = orientation.mirrored()
        return _upright(pixels, orientation, out)

    def _box(self, shape: tuple[int, int], size: tuple[int, int], rng: np.random.Generator | None) -> Box:
        if self.crop == "random":
            assert rng is not None
            return random_box(shape, rng)
        return center_box(shape, size) if self.crop == "center" else Box(0, 0, *shape)


def _height_and_width(size: Any) -> tuple[int, int]:
    if isinstance(size, np.ndarray):
        size = size.tolist()
    sides = size if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2:
        raise UsageError(f"size is {size!r}, but must be (height, width), or one number for a square.")
    return whole_number("size", sides[0], 1, MAX_SIDE), whole_number("size", sides[1], 1, MAX_SIDE)


def _reduction(box: Box, size: tuple[int, int], reductions: tuple[int, ...]) -> int:
    """How many times smaller to decode. That filters poorly, so it leaves a factor of 2 to the resize."""
    spare = min(box.height / size[0], box.width / size[1]) / 2
    return max(reduction for reduction in reductions if reduction == 1 or reduction <= spare)


def _upright(pixels: Array, orientation: Orientation, out: Array | None) -> Array:
    view = orientation.apply(pixels)
    if out is None:
        out = np.empty(view.shape, np.uint8)
    if view.strides[1] == 3:
        out[...] = view
    else:
        # NumPy would copy three bytes at a time, which takes six times as long.
        for channel in range(3):
            out[..., channel] = view[..., channel]
    return out
