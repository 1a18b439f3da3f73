"""How much of an epoch is padding, with and without length groups. The lengths are log-normal."""

import numpy as np

import datalayer
from benchmarks.options import Options
from datalayer.base.progress import table

_MEDIAN_TOKENS = 256
_RECORDS = 65_536
_BATCH_SIZES = (16, 32, 64, 256)
# The sigma of the log-normal lengths, and where they are cut off.
_LENGTHS = ((0.5, None), (1.0, 2048), (1.0, None))


def build(storage: datalayer.Storage, records: int, sigma: float, limit: int | None) -> datalayer.DataRef:
    rng = np.random.default_rng(0)
    lengths = np.clip(rng.lognormal(np.log(_MEDIAN_TOKENS), sigma, records).astype(int), 1, limit)
    tokens = rng.integers(1, 50_000, lengths.sum(), np.uint16)
    return storage.submit(iter(np.split(tokens, np.cumsum(lengths)[:-1])), "tokens", f"{sigma}-{limit}")


def padding_share(stream: datalayer.Stream, batch_size: int) -> float:
    counts = np.sum([(np.count_nonzero(batch), batch.size) for batch in stream.batches(batch_size, pad=0)], 0)
    return float(1 - counts[0] / counts[1])


def compare(options: Options) -> str:
    rows = [["log-normal lengths", "batch", "padding, shuffled", "in groups of 4,096", "of 65,536"]]
    storage, records = datalayer.open_storage(options.folder), max(1, round(_RECORDS * options.scale))
    for sigma, limit in _LENGTHS:
        ref = build(storage, records, sigma, limit)
        name = f"sigma {sigma}" + (f", at most {limit:,}" if limit else "")
        for size in _BATCH_SIZES:
            groups = (ref.stream(True, group_by_length=True, group_size=n) for n in (4096, 65536))
            shares = (padding_share(stream, size) for stream in (ref.stream(True), *groups))
            rows.append([name, str(size), *(f"{share:.1%}" for share in shares)])
    return "\n".join(table(rows))
