"""The files that the import benchmark reads. Each kind but the photos is a single file."""

import functools
import io
import itertools
import json
import random
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_Record = Callable[[random.Random, int], dict[str, Any]]
_CLASSES = 100
# So many different records are made, and then repeated with new numbers.
_DISTINCT = 5_000
_ROW_GROUP_RECORDS = 100_000


class Input(NamedTuple):
    write: Callable[[Path, int, int], None]
    """Takes a folder, the number of the first record, and how many to write."""
    builder: str
    """Its name in `load_dataset`."""
    records: int
    record_bytes: int
    target: int
    """How many times as fast as Hugging Face the import should be, if there is a target."""


def size_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@functools.cache
def _words() -> list[str]:
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlucmfw", k=rng.randint(2, 9))) for _ in range(5000)]
    return words + ["café", "\n", '"so"'] * 20


def _sentence(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(_words(), k=rng.randint(words // 2, words * 3 // 2)))


def _text(rng: random.Random, number: int) -> dict[str, Any]:
    return {"id": number, "text": _sentence(rng, 400), "title": _sentence(rng, 4), "score": rng.random()}


def _chat(rng: random.Random, number: int) -> dict[str, Any]:
    roles = ("user", "assistant") * rng.randint(1, 3)
    messages = [{"role": role, "content": _sentence(rng, 50)} for role in roles]
    return {"id": number, "messages": messages, "rating": rng.choice([None, rng.random()])}


def _table(rng: random.Random, number: int) -> dict[str, Any]:
    age = rng.randint(18, 90) if number % 10 else None
    numbers = {f"x{column}": rng.random() for column in range(4)}
    return {"id": number, "age": age, "city": rng.choice(_words()), "paid": rng.random() < 0.5, **numbers}


def _tokens(rng: random.Random, number: int) -> dict[str, Any]:
    return {"id": number, "tokens": rng.choices(range(50_000), k=rng.randint(256, 768))}


def _records(make: _Record, first: int, count: int) -> Iterator[dict[str, Any]]:
    rng = random.Random(first)
    distinct = itertools.cycle(make(rng, number) for number in range(_DISTINCT))
    return ({**next(distinct), "id": number} for number in range(first, first + count))


def _write_lines(make: _Record, folder: Path, first: int, count: int) -> None:
    with (folder / "data.jsonl").open("w") as file:
        file.writelines(f"{json.dumps(record)}\n" for record in _records(make, first, count))


def _write_array(make: _Record, folder: Path, first: int, count: int) -> None:
    with (folder / "data.json").open("w") as file:
        for index, record in enumerate(_records(make, first, count)):
            file.write(("," if index else "[") + json.dumps(record))
        file.write("]")


def _write_parquet(make: _Record, folder: Path, first: int, count: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    records = _records(make, first, count)
    group = pa.Table.from_pylist(list(itertools.islice(records, _ROW_GROUP_RECORDS)))
    with pq.ParquetWriter(folder / "data.parquet", group.schema) as writer:
        while len(group):
            writer.write_table(group)
            group = pa.Table.from_pylist(list(itertools.islice(records, _ROW_GROUP_RECORDS)), group.schema)


def _photos(first: int, count: int) -> Iterator[tuple[int, bytes]]:
    from PIL import Image

    rng, photos = np.random.default_rng(0), []
    for _ in range(100):
        encoded = io.BytesIO()
        Image.fromarray(rng.integers(0, 256, (40, 40, 3), np.uint8)).resize((256, 256)).save(encoded, "JPEG")
        photos.append(encoded.getvalue())
    for number in range(first, first + count):
        # A comment makes each photo's bytes its own.
        photo = photos[number % len(photos)]
        yield number, photo[:2] + b"\xff\xfe\x00\x0c%010d" % number + photo[2:]


def _write_photos(folder: Path, first: int, count: int) -> None:
    for number, photo in _photos(first, count):
        path = folder / f"class-{number % _CLASSES:02}" / f"{number:08}.jpg"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(photo)


def _write_tar(folder: Path, first: int, count: int) -> None:
    rng = random.Random(first)
    with tarfile.open(folder / "data.tar", "w") as archive:
        for number, photo in _photos(first, count):
            fields = {"jpg": photo, "cls": b"%d" % (number % _CLASSES), "txt": _sentence(rng, 10).encode()}
            for extension, data in fields.items():
                header = tarfile.TarInfo(f"{number:08}.{extension}")
                header.size = len(data)
                archive.addfile(header, io.BytesIO(data))


def _input(write: Callable[..., None], make: _Record, *rest: Any) -> Input:
    return Input(functools.partial(write, make), *rest)


INPUTS = {
    "parquet text": _input(_write_parquet, _text, "parquet", 200_000, 2_300, 1),
    "parquet chat": _input(_write_parquet, _chat, "parquet", 300_000, 1_100, 1),
    "parquet table": _input(_write_parquet, _table, "parquet", 4_000_000, 12, 1),
    "jsonl text": _input(_write_lines, _text, "json", 200_000, 2_650, 1),
    "jsonl chat": _input(_write_lines, _chat, "json", 300_000, 1_480, 1),
    "jsonl table": _input(_write_lines, _table, "json", 1_500_000, 160, 1),
    "jsonl tokens": _input(_write_lines, _tokens, "json", 60_000, 3_500, 1),
    "json array": _input(_write_array, _chat, "json", 100_000, 1_480, 0),
    "tar": Input(_write_tar, "webdataset", 20_000, 22_000, 2),
    "photos": Input(_write_photos, "imagefolder", 20_000, 19_000, 2),
}
