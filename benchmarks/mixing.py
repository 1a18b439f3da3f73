"""`python -m benchmarks.mixing`: how fast the same records are read as one dataset, and as a mix of many."""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator

import numpy as np

import datalayer
from benchmarks.errors import BenchmarkError
from benchmarks.report import describe_machine
from datalayer.base.progress import table

_RECORD_BYTES = 8192
_BATCH_SIZE = 64
_SOURCES = (1, 10, 22, 100, 1000)


def in_batches(stream: datalayer.Stream) -> Iterator[int]:
    return (len(batch) for batch in stream.batches(_BATCH_SIZE))


def one_by_one(stream: datalayer.Stream) -> Iterator[int]:
    return (1 for _ in stream)


_Reader = Callable[[datalayer.Stream], Iterator[int]]
_WAYS: dict[str, tuple[bool | datalayer.WindowedShuffle, _Reader]] = {
    "shuffled batches": (True, in_batches),
    "shuffled records": (True, one_by_one),
    "windowed batches": (datalayer.WindowedShuffle(), in_batches),
    "unshuffled batches": (False, in_batches),
}


def build(storage: datalayer.Storage, sources: int, records: int) -> datalayer.DataRef:
    """Datasets of unequal lengths, mixed equally, so that nearly all of them repeat in part."""
    rng = np.random.default_rng(sources)
    shares = rng.uniform(1, 2, sources)
    refs = [
        storage.submit(rng.integers(0, 256, (length, _RECORD_BYTES), np.uint8), f"of-{sources}", number)
        for number, length in enumerate(np.ceil(shares / shares.sum() * records).astype(int))
    ]
    return refs[0] if sources == 1 else datalayer.mix(refs)


def records_a_cpu_second(ref: datalayer.DataRef, way: str, runs: int) -> float:
    """The median over whole epochs, after one that opens the shards. From then on, nothing waits."""
    shuffle, read = _WAYS[way]
    stream, rates = ref.stream(shuffle), []
    for _ in range(1 + runs):
        began = time.process_time()
        if sum(read(stream)) != len(ref):
            raise BenchmarkError("An epoch did not have the length of its dataset.")
        rates.append(len(ref) / (time.process_time() - began))
    return statistics.median(rates[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=50_000, help="in all the sources of a mix together")
    parser.add_argument("--runs", type=int, default=5, help="timed epochs for each figure")
    parser.add_argument("--dir", help="where the files are written, and then deleted")
    options = parser.parse_args()
    logging.getLogger("datalayer").setLevel(logging.WARNING)
    rates: dict[tuple[str, int], float] = {}
    for sources in _SOURCES:
        with tempfile.TemporaryDirectory(dir=options.dir) as folder:
            ref = build(datalayer.open_storage(folder), sources, options.records)
            rates |= {(way, sources): records_a_cpu_second(ref, way, options.runs) for way in _WAYS}
    rows = [["read as", "sources", "records a CPU second", "to 10 sources", "to one dataset"]]
    for way in _WAYS:
        for sources in _SOURCES:
            rate = rates[way, sources]
            ratios = (f"{rate / rates[way, other]:.2f}" for other in (10, 1))
            rows.append([way, f"{sources:,}", f"{rate:,.0f}", *ratios])
    print(describe_machine(), *table(rows), sep="\n")


if __name__ == "__main__":
    main()
