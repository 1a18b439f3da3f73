"""Every kind of image file gives upright RGB, or an error."""

import struct
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

from datalayer.errors import RecordError
from datalayer.streaming.transforms.images import ImageDecoder
from tests.support.images import difference, encoded, picture, upright

pytestmark = [pytest.mark.both_envs, pytest.mark.filterwarnings("error")]
decode = ImageDecoder().decode
JPEG = encoded(picture(), quality=90)
SCAN = JPEG.index(b"\xff\xda")
FRAME = JPEG.index(b"\xff\xc0")
KINDS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM"]


def patched(data, at, new):
    return data[:at] + new + data[at + len(new) :]


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *((kind, mode, {}) for kind in KINDS for mode in ("RGB", "L")),
        *(("JPEG", "RGB", {"subsampling": sampling}) for sampling in (0, 1)),
        *(("JPEG", mode, {"progressive": True}) for mode in ("RGB", "L", "CMYK")),
        *((kind, "CMYK", {}) for kind in ("JPEG", "TIFF")),
        ("JPEG", "RGB", {"keep_rgb": True}),
        ("JPEG", "RGB", {"restart_marker_rows": 1, "comment": b"\xff\xda\xff\xd9"}),
        ("MPO", "RGB", {"save_all": True, "append_images": [picture(seed=1)]}),
        *(("PNG", mode, {}) for mode in ("1", "P", "LA", "RGBA")),
        ("PNG", "P", {"transparency": bytes(range(200))}),
        ("WEBP", "RGBA", {"lossless": True}),
        *((kind, "RGB", {"save_all": True, "append_images": [picture(seed=1)]}) for kind in KINDS[1:4]),
    ],
)
def test_each_format_and_mode_gives_pillows_rgb(kind, mode, options):
    image = picture().convert(mode)
    if mode in ("LA", "RGBA", "CMYK"):
        image = Image.merge(mode, [*image.split()[:-1], picture(seed=2).convert("L")])
    data = encoded(image, kind, **options)
    assert difference(decode(data), upright(data)).max() <= (2 if mode == "CMYK" else 0)


def test_a_ycck_jpeg_gives_pillows_rgb():
    data = encoded(picture().convert("CMYK"))
    data = patched(data, data.index(b"Adobe") + 11, b"\x02")
    assert difference(decode(data), upright(data)).max() <= 2


@pytest.mark.parametrize("sampling", [0x12, 0x41, 0x14, 0x42, 0x31])
def test_a_jpeg_with_rare_subsampling_is_read(sampling):
    # One grey unit: two bits of "no change" and four of "end of block" for luma, and two of each for colour.
    bits = "001010" * ((sampling >> 4) * (sampling & 15)) + "0000" * 2
    scan = int(bits + "1" * (-len(bits) % 8), 2).to_bytes(-(-len(bits) // 8), "big")
    header = patched(patched(JPEG[: SCAN + 14], FRAME + 5, b"\0\x08\0\x08"), FRAME + 11, bytes([sampling]))
    assert np.array_equal(decode(header + scan + b"\xff\xd9"), np.full((8, 8, 3), 128))


@pytest.mark.parametrize(
    ("kind", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2"), ("PPM", "<u2")]
)
def test_16_bits_are_scaled_and_not_clipped(kind, dtype):
    grey = np.arange(256).reshape(16, 16)
    data = encoded(Image.fromarray((grey * 257).astype(dtype)), kind)
    assert np.array_equal(decode(data), np.dstack([grey] * 3))


def test_numbers_of_unknown_range_are_refused():
    with pytest.raises(RecordError, match="black and white are unknown"):
        decode(encoded(Image.fromarray(np.ones((4, 4), np.float32)), "TIFF"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_all_orientations_are_turned_upright(kind):
    image = picture(24, 16)
    for orientation in range(1, 9):
        data = encoded(image, kind, orientation)
        pixels = decode(data)
        assert pixels.shape[:2] == ((24, 16) if orientation > 4 else (16, 24))
        assert not difference(pixels, upright(data)).any()


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(JPEG + b"a video follows \xff\xd9", id="trailer"),
        pytest.param(JPEG[:-2] + bytes(100) + JPEG[-2:], id="zeros before the end"),
        pytest.param(JPEG[:-2] + bytes(100) + JPEG[-2:] + b"more \xff\xd9", id="zeros and a trailer"),
        pytest.param(JPEG[:FRAME] + b"\0\0stray" + JPEG[FRAME:], id="bytes between segments"),
        pytest.param(JPEG[:FRAME] + b"\xff\xff" + JPEG[FRAME:], id="fill bytes"),
        pytest.param(patched(JPEG, 11, b"\x02"), id="JFIF 2"),
        pytest.param(patched(JPEG, SCAN + 11, bytes(3)), id="zeros as scan parameters"),
        pytest.param(JPEG[:2] + b"\xff\xe2\0\x12ICC_PROFILE\0\x05\x01ab" + JPEG[2:], id="broken profile"),
        pytest.param(JPEG[:2] + b"\xff\xe1\0\x10Exif\0\0nonsense" + JPEG[2:], id="broken EXIF"),
        pytest.param(encoded(picture(), orientation=0, quality=90), id="orientation 0"),
    ],
)
def test_a_cameras_quirks_change_no_pixel(data):
    assert np.array_equal(decode(data), decode(JPEG))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("pillow_fills_in", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_file_cut_anywhere_is_an_error(kind, pillow_fills_in, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", pillow_fills_in)
    data = encoded(picture(), kind)
    for length in [*range(0, 200, 7), *range(200, len(data), len(data) // 30), len(data) - 3]:
        with pytest.raises(RecordError):
            decode(data[:length])


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(JPEG[: len(JPEG) // 2] + b"\xff\xd9", id="cut and closed"),
        pytest.param(JPEG[: len(JPEG) // 2] + bytes(len(JPEG)), id="a download's unwritten rest"),
        pytest.param(JPEG[: len(JPEG) // 2] + bytes(9999) + b"\xff\xd9", id="zeros in place of the rest"),
        pytest.param(JPEG[:2000] + JPEG[3000:], id="a piece lost"),
        pytest.param(JPEG[:3000] + JPEG[2000:], id="a piece twice"),
        pytest.param(patched(encoded(picture(), "PNG", compress_level=0), 999, b"xyz"), id="changed PNG"),
    ],
)
def test_damage_is_an_error_wherever_the_crop_lies(data):
    for seed in range(5):
        with pytest.raises(RecordError, match="cut off or damaged"):
            ImageDecoder(8, "random").decode(data, np.random.default_rng(seed))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_changed_bytes_give_pixels_or_a_record_error(kind):
    data, rng, refused = encoded(picture(24, 16), kind, orientation=6), np.random.default_rng(0), 0
    for _ in range(150):
        changed = patched(data, int(rng.integers(min(len(data), 700) ** 0.5)) ** 2, rng.bytes(2))
        try:
            assert ImageDecoder(8, "center").decode(changed).shape == (8, 8, 3)
        except RecordError:
            refused += 1
    assert refused


@pytest.mark.parametrize("side", [12_300, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    png = patched(encoded(picture(), "PNG"), 16, struct.pack(">II", side, side))
    png = patched(png, 29, struct.pack(">I", zlib.crc32(png[12:29])))
    for data in (png, patched(JPEG, FRAME + 5, struct.pack(">HH", side, side))):
        with pytest.raises(RecordError, match="too large"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            decode(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html>", "begins with b'<!DOCTYPE"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "no image"),
        (b"\0\0\0\x10ftypheic\0\0\0\0\0\0\0\x08mdat", "pillow-heif"),
    ],
)
def test_other_bytes_are_named(data, message):
    with pytest.raises(RecordError, match=message):
        decode(data)
