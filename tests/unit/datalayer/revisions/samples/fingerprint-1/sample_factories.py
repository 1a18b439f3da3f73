"""The code that built the datasets beside it. Its text is part of the sample."""

import dataclasses
import functools
import math
import os
import re
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
VOCABULARY = {f"word{number}": number for number in range(30_000)}
PATTERN = re.compile("a+")
WEIGHTS = np.arange(3)


@dataclasses.dataclass
class Options:
    size: int = 2
    unused: int = 0


class Step:
    def __init__(self, offset):
        self.offset = offset

    def __call__(self, number):
        return number + self.offset


STEPS = [Step(1), math.floor, functools.partial(max, 0)]


def weigh(options, scale=10):
    return options.size * scale + int(WEIGHTS.sum())


def write_files():
    for name in ("a.txt", "b.txt"):
        (HERE / name).write_text(name)
        os.utime(HERE / name, ns=(10**18, 10**18))


def load(storage, options, labels):
    @storage.cacheable("values", "v1", sources=[HERE / "a.txt"])
    def make(options, labels):
        number = weigh(options) + VOCABULARY["word7"] + len(VOCABULARY) + len(PATTERN.findall("a b a"))
        for step in STEPS:
            number = step(number)
        return [number, len((HERE / "a.txt").read_text()), *labels.values()]

    return make(options, labels)


def load_parts(storage, names):
    return storage.cacheable("files", "v1", parts=names)(lambda name: [Path(name).read_text()])()
