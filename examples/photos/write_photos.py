"""Fills photos/china and photos/flower with cuttings of the two photos that come with scikit-learn."""

import random
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_sample_image

random.seed(0)
for name in ("china", "flower"):
    photo, folder = Image.fromarray(load_sample_image(f"{name}.jpg")), Path("photos", name)
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(150):
        left, top = random.randrange(400), random.randrange(200)
        box = (left, top, left + random.randrange(120, 240), top + random.randrange(120, 220))
        photo.crop(box).save(folder / f"{number:03}.jpg")
