"""The pipelines of `benchmarks.images`. Each gives shuffled uint8 batches without end.

datalayer reads its stored dataset. The peers get the files in memory, so they pay nothing for reading.
"""

import io
import os
import random
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import datalayer
from datalayer.streaming.transforms.images_geometry import random_box

SIDE = 224
BATCH_SIZE = 64
_CORES = len(os.sched_getaffinity(0))

Batches = Generator[Any, None, None]


class ImageLoader(NamedTuple):
    batches: Callable[[datalayer.DataRef, Any], Batches]
    settings: tuple[Any, ...]
    target: str = ""


def ours(ref: datalayer.DataRef, threads: int | None) -> Batches:
    stream = ref.stream(shuffle=True, epochs=None)
    stream = stream.decode_images("image", (SIDE, SIDE), crop="random", flip=True, threads=threads)
    yield from stream.batches(BATCH_SIZE)


class _PillowPhotos:
    """torchvision's RandomResizedCrop and RandomHorizontalFlip, less the copies that can be spared."""

    def __init__(self, ref: datalayer.DataRef) -> None:
        self._records, self._rng = list(ref.stream()), np.random.default_rng(0)

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> dict[str, Any]:
        from PIL import Image

        record = self._records[index % len(self._records)]
        image = Image.open(io.BytesIO(record["image"]))
        top, left, height, width = random_box((image.height, image.width), self._rng)
        image = image if image.mode == "RGB" else image.convert("RGB")
        image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (left, top, left + width, top + height))
        if random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return {"image": np.array(image), "label": record["label"]}


def pytorch(ref: datalayer.DataRef, prefetch_factor: int) -> Batches:
    import torch

    torch.set_num_threads(1)
    options = {"num_workers": _CORES, "prefetch_factor": prefetch_factor, "multiprocessing_context": "fork"}
    yield from torch.utils.data.DataLoader(_PillowPhotos(ref), BATCH_SIZE, shuffle=True, **options)


def tf_data(ref: datalayer.DataRef, setting: tuple[int, str], antialias: bool = True) -> Batches:
    import tensorflow as tf

    parallel_calls, dct_method = setting

    def decode(data: Any, label: Any) -> dict[str, Any]:
        begin, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(data),
            tf.zeros((1, 0, 4)),
            min_object_covered=0,
            aspect_ratio_range=(3 / 4, 4 / 3),
            area_range=(0.08, 1),
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        window = tf.concat([begin[:2], size[:2]], 0)
        image = tf.image.decode_and_crop_jpeg(data, window, channels=3, dct_method=dct_method)
        image = tf.cast(tf.image.resize(image, (SIDE, SIDE), antialias=antialias), tf.uint8)
        return {"image": tf.image.random_flip_left_right(image), "label": label}

    records = list(ref.stream())
    columns = tuple([record[field] for record in records] for field in ("image", "label"))
    dataset = tf.data.Dataset.from_tensor_slices(columns).shuffle(len(records)).repeat()
    dataset = dataset.map(decode, num_parallel_calls=parallel_calls, deterministic=False)
    yield from dataset.batch(BATCH_SIZE, drop_remainder=True).prefetch(2)


_AUTOTUNE = -1
_TF_SETTINGS = ((_AUTOTUNE, "INTEGER_FAST"), (_CORES, "INTEGER_FAST"), (2 * _CORES, "INTEGER_ACCURATE"))
LOADERS = {
    "datalayer": ImageLoader(ours, (None,)),
    "DataLoader with Pillow": ImageLoader(pytorch, (2, 4), "1.8"),
    "tf.data": ImageLoader(tf_data, _TF_SETTINGS, "1.5"),
    "tf.data, no antialiasing": ImageLoader(partial(tf_data, antialias=False), _TF_SETTINGS[:2]),
}
