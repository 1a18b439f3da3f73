"""Crops, sizes and flips, against the same steps in Pillow."""

import pickle

import numpy as np
import pytest
from PIL import Image

from datalayer.errors import UsageError
from datalayer.streaming.transforms import images_resizing
from datalayer.streaming.transforms.images import ImageDecoder
from datalayer.streaming.transforms.images_geometry import random_box
from tests.support.images import difference, encoded, picture, upright

pytestmark = pytest.mark.both_envs
BILINEAR = Image.Resampling.BILINEAR


@pytest.fixture(params=["this machine's", "Pillow's"])
def each_resize(request, monkeypatch):
    if request.param == "Pillow's":
        monkeypatch.setattr(images_resizing, "_IS_X86", False)


def with_pillow(data, size, crop, flip, rng):
    image, (height, width) = upright(data), size
    if crop == "center":
        zoomed = round(width * 256 / 224), round(height * 256 / 224)
        scale = max(zoomed[0] / image.width, zoomed[1] / image.height)
        image = image.resize([int(side * scale + 1e-9) for side in image.size], BILINEAR)
        left, top = round((image.width - width) / 2), round((image.height - height) / 2)
        image = image.crop((left, top, left + width, top + height))
    elif crop == "random":
        top, left, rows, columns = random_box((image.height, image.width), rng)
        image = image.crop((left, top, left + columns, top + rows))
    pixels = np.asarray(image.resize((width, height), BILINEAR))
    return pixels[:, ::-1] if flip and rng.random() < 0.5 else pixels


def difference_from_pillow(data, size, crop, seed):
    pixels = ImageDecoder(size, crop, flip=True).decode(data, np.random.default_rng(seed))
    return difference(pixels, with_pillow(data, size, crop, True, np.random.default_rng(seed)))


@pytest.mark.parametrize("crop", [None, "center", "random"])
def test_any_shape_size_and_orientation_is_within_two_levels_of_pillow(crop, each_resize):
    rng = np.random.default_rng(0)
    for seed in range(120):
        width, height, *size = np.exp(rng.uniform(0, 5.3, 4)).astype(int).tolist()
        kind = "JPEG" if min(height, width) < 4 * min(size) else "PNG"
        data = encoded(picture(width, height, seed), kind, orientation=seed % 8 + 1)
        assert difference_from_pillow(data, size, crop, seed).max() <= 2, seed


@pytest.mark.parametrize("crop", [None, "center", "random"])
def test_a_jpeg_that_is_decoded_smaller_is_within_a_level_and_a_half_on_average(crop, each_resize):
    image = picture(803, 605)
    for seed, size in enumerate([(128, 128), (100, 64), (64, 64), (50, 70), (32, 32), (16, 24), (9, 9)] * 2):
        data = encoded(image, orientation=seed % 8 + 1, quality=90)
        assert difference_from_pillow(data, size, crop, seed).mean() <= 1.5, seed


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("side", [40, 56, 100, 130])
def test_stripes_too_fine_for_the_size_turn_grey(kind, side):
    stripes = np.tile(np.array([0, 255], np.uint8), (600, 300))
    pixels = ImageDecoder(side).decode(encoded(Image.fromarray(stripes), kind))
    assert np.abs(pixels[:, 1:-1] - 127.5).max() < 8


def test_random_crops_have_the_usual_areas_aspects_and_places():
    rng = np.random.default_rng(0)
    top, left, height, width = np.array([random_box((1000, 1000), rng) for _ in range(4000)]).T
    area, aspect = height * width / 1e6, width / height
    assert 0.079 < area.min() < 0.085 and 0.97 < area.max() <= 1
    assert 0.745 < aspect.min() < 0.76 and 1.32 < aspect.max() < 1.34 and abs(np.log(aspect).mean()) < 0.01
    assert top.min() == left.min() == 0 and (top + height).max() == (left + width).max() == 1000
    assert abs(np.mean(top + height / 2) - 500) < 10 and abs(np.mean(left + width / 2) - 500) < 10
    assert abs(np.corrcoef(top + height / 2, left + width / 2)[0, 1]) < 0.1


def test_a_strip_that_no_random_crop_fits_gives_its_middle():
    assert random_box((30, 3000), np.random.default_rng(0)) == (0, 1480, 30, 40)
    assert random_box((3000, 30), np.random.default_rng(0)) == (1480, 0, 40, 30)


def test_the_draws_are_frozen():
    rng = np.random.default_rng(7)
    assert [tuple(random_box((375, 500), rng)) for _ in range(2)] == [(48, 24, 313, 393), (0, 174, 232, 288)]


def test_a_flip_alone_mirrors_about_half_of_the_images():
    image, rng = picture(8, 6), np.random.default_rng(0)
    found = [ImageDecoder(flip=True).decode(encoded(image, "BMP"), rng) for _ in range(200)]
    mirrored = sum(np.array_equal(pixels[:, ::-1], image) for pixels in found)
    assert 75 < mirrored < 125 and sum(np.array_equal(pixels, image) for pixels in found) == 200 - mirrored


def test_a_pickled_decoder_writes_into_its_row_of_a_batch():
    decoder, data = pickle.loads(pickle.dumps(ImageDecoder([20, 30], "center"))), encoded(picture())
    batch = np.zeros((3, 20, 30, 3), np.uint8)
    decoder.decode(data, None, batch[1])
    assert np.array_equal(batch[1], decoder.decode(data)) and not batch[::2].any()


@pytest.mark.parametrize("size", [None, (90, 120), 50])
def test_the_pixels_can_be_changed_in_place(size):
    flags = ImageDecoder(size).decode(encoded(picture(), "PNG")).flags
    assert flags.writeable and flags.c_contiguous


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": (224, 224, 3)}, r"must be \(height, width\)"),
        ({"size": 0}, "at least 1"),
        ({"size": (224, 10**6)}, "at most 8,192"),
        ({"size": "224"}, "whole number"),
        ({"size": 8, "crop": "centre"}, '"center"'),
        ({"crop": "random"}, "needs a size"),
        ({"flip": 0.5}, "True or False"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        ImageDecoder(**options)
