import io

import numpy as np
import pytest
from PIL import Image

from datalayer.base.image_files import check_image

PIXELS = np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8)


def encoded(format, mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(PIXELS).convert(mode).save(file, format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("JPEG", {}),
        ("JPEG", {"progressive": True, "mode": "CMYK"}),
        ("JPEG", {"comment": b"a thumbnail: \xff\xda \xff\xd9"}),
        ("PNG", {}),
        ("GIF", {"save_all": True, "append_images": [Image.new("RGB", (12, 9))]}),
        ("BMP", {}),
        ("WEBP", {}),
        ("AVIF", {}),
        ("TIFF", {}),
        ("TIFF", {"big_tiff": True}),
        ("PPM", {}),
        ("PPM", {"mode": "1"}),
    ],
)
def test_a_whole_image_passes_and_every_cut_is_found(format, options):
    data = encoded(format, **options)
    assert check_image(data) is None
    assert [size for size in range(len(data)) if check_image(data[:size]) is None] == []


def test_what_a_camera_appends_to_a_photo_is_no_damage():
    assert check_image(encoded("JPEG") + b"a film clip" * 100) is None


def test_other_bytes_are_named():
    assert "it is empty" in check_image(b"")
    assert "begins with b'<!DOCTYPE html>'" in check_image(b"<!DOCTYPE html>")
    data = bytearray(encoded("PNG"))
    data[100] ^= 1
    assert "PNG image is cut off or damaged" in check_image(bytes(data))
