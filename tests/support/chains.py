"""Random chains of views and stream operations, and what each must give, worked out record by record."""

import functools
import io
import random
from dataclasses import dataclass

import numpy as np

import datalayer

PAD, ROW = -1, 12
# The combinations that the manual rules out, and those that happen to leave no record.
REFUSALS = ("empty", "no records", "a mix that repeats records", "indowed", "cannot hold a shard")


def store_documents(storage):
    """Three datasets of a few shards: plain with nulls, compressed, and in parts."""
    from PIL import Image

    def documents(ids, has_nulls):
        for number in ids:
            rng, file = np.random.default_rng(number), io.BytesIO()
            pixels = rng.integers(0, 256, (*rng.integers(6, 14, 2), 3), dtype="uint8")
            Image.fromarray(pixels).save(file, ["PNG", "JPEG"][number % 2])
            tokens = rng.integers(2, 1000, rng.integers(0, ROW), dtype="int32")
            score = None if has_nulls and number % 5 == 2 else float(number % 7)
            yield {"id": number, "tokens": tokens, "score": score, "image": file.getvalue()}

    @storage.cacheable("parts", "v1", shard_size=4096, parts=[200, 215])
    def in_parts(first):
        return documents(range(first, first + 11), False)

    return [
        storage.submit(documents(range(41), True), "plain", "v1", shard_size=4096),
        storage.submit(documents(range(100, 124), False), "small", "v1", shard_size=4096, compression="zstd"),
        in_parts(),
    ]


def add_total(record):
    return record | {"total": np.int64(record["tokens"].sum())}


def cut_at_random(record, rng):
    return record | {"tokens": record["tokens"][rng.integers(3) :], "draw": rng.random()}


@dataclass
class Chain:
    ref: datalayer.DataRef
    options: dict
    transforms: list
    pad: int | None
    steps: list
    """What was applied, for a failure's message and to see that every operation has had its turn."""

    def stream(self, threads=1, **options):
        stream = self.ref.stream(**self.options | options)
        for method, arguments, keywords in self.transforms:
            stream = getattr(stream, method)(*arguments, threads=threads, **keywords)
        return stream

    @functools.cached_property
    def records(self):
        """One pass of one process on one thread."""
        return list(self.stream())

    def assert_batch(self, batch, records):
        """The batch holds these records, in this order."""
        if self.options["with_position"]:
            assert batch[0].tolist() == [position for position, _ in records]
            batch, records = batch[1], [record for _, record in records]
        assert list(batch) == list(records[0])
        for key, column in batch.items():
            values = [record[key] for record in records]
            if key == "tokens" and self.pad is not None:
                width = max(map(len, values))
                values = [[*value, *[self.pad] * (width - len(value))] for value in values]
            assert plain(column) == plain(values), key


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
        return list(map(plain, value))
    return value


def random_chain(stored, seed, fill_nulls=False):
    rng = random.Random(seed)
    for _ in range(50):
        try:
            chain = _Maker(stored, rng).chain(fill_nulls)
            chain.stream()
        except datalayer.DataLayerError as error:
            if not any(refusal in str(error) for refusal in REFUSALS):
                raise
        else:
            if len(chain.ref) <= 150:
                return chain
    raise AssertionError(f"Every chain of seed {seed} was refused.")


class _Maker:
    def __init__(self, stored, rng):
        self.stored, self.rng, self.steps = stored, rng, []

    def choose(self, *names):
        self.steps.append(self.rng.choice(names))
        return self.steps[-1]

    def chain(self, fill_nulls):
        rng = self.rng
        is_packed = rng.random() < 0.45
        ref = self.view(self.packed if is_packed else self.documents, rng.randrange(4))
        ref = ref.fill_nulls(0) if fill_nulls else ref
        window = datalayer.WindowedShuffle(rng.choice([130_000, 250_000]), lanes=rng.choice([1, 2]))
        shuffles = {"stored": False, "uniform": True, "windowed": window}
        options = {
            "shuffle": shuffles[self.choose(*shuffles, "uniform", "windowed")],
            "seed": rng.randrange(99),
            "epochs": rng.choice([1, 2]),
            "start": rng.choice([0, rng.randrange(2 * len(ref) + 1)]),
            "skip_shuffle_at_epoch_end": rng.random() < 0.2,
            "with_position": rng.random() < 0.3,
        }
        if not is_packed and self.choose("group_by_length", "ungrouped") == "group_by_length":
            options |= {"group_by_length": "tokens", "group_size": rng.choice([2, 7, 16, 4096])}
        transforms = [("map", [add_total], {}), ("random_map", [cut_at_random], {})]
        if not is_packed:
            crop = rng.choice(["random", "center", None])
            decoding = {"size": (4, 5), "crop": crop, "flip": rng.random() < 0.5}
            transforms.append(("decode_images", ["image"], decoding))
        transforms = rng.sample(transforms, rng.randint(0, len(transforms)))
        self.steps += [method for method, *_ in transforms]
        pad = PAD if self.choose("pad", "unpadded") == "pad" else None
        return Chain(ref, options, transforms, pad, self.steps)

    def documents(self):
        return self.rng.choice(self.stored)

    def packed(self):
        documents = self.view(self.documents, self.rng.randrange(3))
        whole, eos = self.choose("cut", "whole") == "whole", self.rng.choice([None, 1])
        ref = documents.pack("tokens", length=ROW, whole=whole, eos=eos)
        ending = [] if eos is None else [eos]
        wanted = [each for record in documents if (each := record["tokens"].tolist() + ending)]
        found = [
            row["tokens"][row["segment_ids"] == segment].tolist()
            for row in ref
            for segment in np.unique(row["segment_ids"][row["segment_ids"] > 0])
        ]
        assert sorted(found) == sorted(wanted) if whole else _joined(found) == _joined(wanted), self.steps
        return ref

    def view(self, leaf, depth):
        if not depth:
            return leaf()
        ref, rng = self.view(leaf, depth - 1), self.rng
        match self.choose("filter", "split", "subset", "select", "fill_nulls", "concat", "mix"):
            case "filter":
                kept = ref.filter(lambda batch: [row.sum() % 3 > 0 for row in batch["tokens"]], ["tokens"])
                assert plain(list(kept)) == plain([each for each in ref if each["tokens"].sum() % 3]), (
                    self.steps
                )
                return kept
            case "split":
                return rng.choice(ref.split([0.6, 0.4], seed=rng.randrange(9)))
            case "subset":
                indices = rng.sample(range(len(ref)), len(ref) * 2 // 3)
                return ref.subset(rng.choice([slice(1, None), slice(0, None, 2), sorted(indices), indices]))
            case "select":
                return ref.select(list(ref.spec))
            case "fill_nulls":
                return ref.fill_nulls(0)
            case "concat":
                return datalayer.concat([ref, self.view(leaf, depth - 1)])
        return datalayer.mix([ref, self.view(leaf, depth - 1)], [rng.randint(1, 3), rng.randint(1, 2)])


def _joined(lists):
    return [item for each in lists for item in each]
