"""The code that built the datasets beside it. Its text is part of the sample."""

import argparse
import collections
import dataclasses
import enum
import re
from pathlib import Path

import numpy as np

import datalayer

Point = collections.namedtuple("Point", "x y")


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass
class Scaler:
    factor: float

    def __call__(self, number):
        return number * self.factor


VALUES = [None, 1, 2.5, "a", b"b", (1,), {2, 3}, {"k": [4]}, np.arange(3), np.int8(1), Path("x"), range(2)]
VALUES += [Point(1, 2), Colour.RED, Scaler(2.0), re.compile("a"), argparse.Namespace(n=1), lambda n: n + 1]


class Own(datalayer.DataRef):
    spec, revision = datalayer.Field("int64"), "own-1"

    def __len__(self):
        return 30

    def take(self, indices):
        return np.asarray(indices)


def stored(storage):
    @storage.cacheable("rows", 1, shard_size=400)
    def rows(first, count):
        return ({"n": n, "user": f"user {n % 7}"} for n in range(first, first + count))

    @storage.cacheable("parts", 1, parts=[0, ("a", 1), {"day": 2}])
    def parts(part):
        return ({"n": 200 + 20 * len(str(part)) + n, "user": ""} for n in range(20))

    return rows(0, 60), rows(100, 25), parts()


def views(storage):
    one, other, parts = stored(storage)
    found = {
        "stored": one,
        "parts": parts,
        "slice": one.subset(slice(5, 50, 2)),
        "indices": one.subset([9, 3, 4]),
        "counts": one.split([40, 20], seed=1)[1],
        "fractions": one.split([0.7, 0.2, 0.1], seed=1)[1],
        "split of parts": parts.split([0.5, 0.5], seed=2)[0],
        "key": one.split([0.5, 0.5], seed=1, key="user")[0],
        "concat": datalayer.concat([one, other]),
        "mix": datalayer.mix([one, other], [1, 1]),
    }
    return {name: ref.select("n") for name, ref in found.items()} | {"own": Own().subset(slice(10))}


def derived(storage):
    @storage.cacheable("derived", 1)
    def make(values, refs, stream):
        return [len(values), len(refs), len(list(stream)), len(VALUES), len(Path("words.txt").read_text())]

    refs = views(storage)
    return make(VALUES, refs, refs["mix"].stream(shuffle=True, rank=1, world_size=2))


def summary(storage):
    found = {"derived": derived(storage).revision}
    for name, ref in views(storage).items():
        shuffles = [False, True] + [datalayer.WindowedShuffle("100KiB", lanes=1)] * (
            name not in ("indices", "own")
        )
        streams = [ref.stream(shuffle=shuffle, seed=3, epochs=2) for shuffle in shuffles]
        orders = [f"{each.order.identity}: {' '.join(map(str, each))}" for each in streams]
        found[name] = [ref.revision, *orders]
    return found
