"""Image files for tests, and what Pillow makes of them."""

import io

import numpy as np
from PIL import Image, ImageOps


def picture(width=120, height=90, seed=0):
    """Smooth colours with finer detail on top, as in a photograph."""
    rng = np.random.default_rng(seed)
    coarse, fine = (
        Image.fromarray(rng.integers(0, 256, (height // cell + 2, width // cell + 2, 3), np.uint8))
        for cell in (40, 4)
    )
    return Image.blend(coarse.resize((width, height)), fine.resize((width, height)), 0.3)


def encoded(image, kind="JPEG", orientation=None, **options):
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def upright(data):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA").convert("RGB")


def difference(pixels, expected):
    expected = np.asarray(expected)
    assert pixels.dtype == np.uint8 and pixels.shape == expected.shape
    return np.abs(pixels.astype(int) - expected)
