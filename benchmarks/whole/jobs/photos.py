"""JPEGs decoded, randomly cropped, resized with antialiasing, and flipped.

No two loaders draw the same crops. So each photo has a tint that follows from its label, and that any crop
of it shows.
"""

import io
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from PIL import Image, ImageFilter

from benchmarks.whole.jobs.base import CORES, LABEL_BYTES, Batch, Job, label_of, labelled
from datalayer.streaming.transforms.images_geometry import random_box

SIDE = 224
_WIDTH, _HEIGHT = 500, 375
_DISTINCT_PHOTOS = 64
# A tint is one of 8 x 8 pairs of JPEG's two colour channels.
_LEVELS, _LEVEL_STEP, _LOWEST_LEVEL = 8, 6, 107


class Photos(Job):
    name, title = "photos", "Photos"
    description = f"{_WIDTH} x {_HEIGHT} JPEGs, randomly cropped and flipped to {SIDE} x {SIDE} x 3 uint8"
    target = 1.3
    dtypes: ClassVar = {"image": "uint8", "label": "int64"}
    full_count, batch_size, shuffle_buffer = 3_072, 64, 256
    workers: ClassVar[tuple[int, ...]] = (CORES,)
    time_factor = 2

    def generate(self, random: np.random.Generator) -> Iterator[bytes]:
        from sklearn.datasets import load_sample_images

        originals = [_without_colour_cast(pixels) for pixels in load_sample_images().images]
        files = []
        for number in range(_DISTINCT_PHOTOS):
            original, file = originals[random.integers(2)], io.BytesIO()
            top, left = random.integers(np.subtract(original.shape[:2], (_HEIGHT, _WIDTH)))
            tint = _LOWEST_LEVEL + _LEVEL_STEP * np.array(divmod(number % _LEVELS**2, _LEVELS))
            pixels = original[top : top + _HEIGHT, left : left + _WIDTH] + (0, *tint)
            photo = Image.frombytes("YCbCr", (_WIDTH, _HEIGHT), pixels.clip(0, 255).astype(np.uint8))
            photo.save(file, "JPEG", quality=95)
            files.append(file.getvalue())
        return (labelled(number, files[number % len(files)]) for number in range(self.count))

    def collate(self, records: Sequence[bytes]) -> Batch:
        import torch

        random = np.random.default_rng()
        # In a worker, this stacks straight into shared memory.
        batch: Batch = torch.utils.data.default_collate(
            [{"image": _augmented(r[LABEL_BYTES:], random), "label": label_of(r)} for r in records]
        )
        return batch

    def values(self) -> Iterator[dict[str, Any]]:
        return ({"image": record[LABEL_BYTES:], "label": label_of(record)} for record in self.records())

    def fingerprints(self, batch: Batch) -> Any:
        pixels = batch["image"].reshape(-1, SIDE, SIDE, 3)[:, ::7, ::7]
        # NumPy is several times slower over all channels at once, and the bucket's clock is running.
        means = np.stack([pixels[..., n].mean((1, 2)) for n in range(3)], 1).round().astype(np.uint8)
        tints = np.asarray(Image.fromarray(means[None]).convert("YCbCr"), float)[0, :, 1:]
        levels = ((tints - _LOWEST_LEVEL) / _LEVEL_STEP).round().astype(int)
        return batch["label"] * _LEVELS**2 + levels @ (_LEVELS, 1)

    def source_fingerprints(self) -> Any:
        labels = np.arange(self.count)
        return labels * _LEVELS**2 + labels % _LEVELS**2


class BucketPhotos(Photos):
    name, title = "bucket", "Photos from a bucket"
    description = "the same photos from a server 30 ms away, through an empty cache for a tenth of them"
    target = 1.0
    workers = (CORES, 2 * CORES)
    shards = 80  # The peers need several in their cache.
    in_bucket = True


def _without_colour_cast(pixels: Any) -> Any:
    """YCbCr with the colours' fine detail around 0, and room for a tint in the lights and shadows."""
    image = Image.fromarray(pixels)
    sharp = np.asarray(image.convert("YCbCr"), np.int16)
    found = sharp - np.asarray(image.filter(ImageFilter.BoxBlur(4)).convert("YCbCr"))
    found[..., 0] = 40 + sharp[..., 0] * 0.68
    return found


def _augmented(file: bytes, random: np.random.Generator) -> Any:
    """torchvision's RandomResizedCrop and RandomHorizontalFlip, less the copies that can be spared."""
    image = Image.open(io.BytesIO(file))
    top, left, height, width = random_box((image.height, image.width), random)
    image = image if image.mode == "RGB" else image.convert("RGB")
    image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (left, top, left + width, top + height))
    return np.array(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image)
