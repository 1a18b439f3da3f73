"""Documents that lie end to end, cut into rows for a language model.

A row holds its tokens, and the segment ids and positions that keep its documents apart. datalayer stores the
documents and packs them as it reads. The peers store the rows ready cut, as their guides do, and find the
documents by their end tokens.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from benchmarks.whole.jobs.base import Batch, Job

LENGTH, EOS = 2048, 0
_MEDIAN_TOKENS = 400


class Packed(Job):
    name, title = "packed", "Packed rows"
    description = f"rows of {LENGTH:,} int32 tokens with their segment ids and positions"
    target = 1.0
    dtypes: ClassVar = dict.fromkeys(("tokens", "segment_ids", "positions"), "int32")
    full_count, batch_size, shuffle_buffer = 32_000, 32, 2_000

    def generate(self, random: np.random.Generator) -> Iterator[bytes]:
        tokens = random.integers(1, 50_000, self.count * LENGTH, np.int32)
        lengths = random.lognormal(np.log(_MEDIAN_TOKENS), 1, len(tokens) // _MEDIAN_TOKENS).astype(int) + 1
        tokens[np.minimum(np.cumsum(lengths), len(tokens)) - 1] = tokens[-1] = EOS
        return map(bytes, tokens.reshape(self.count, LENGTH))

    def collate(self, records: Sequence[bytes]) -> Batch:
        return with_segments(np.frombuffer(bytearray().join(records), np.int32).reshape(-1, LENGTH))

    def values(self) -> Iterator[dict[str, Any]]:
        tokens = self.source().view(np.int32)
        bounds = [0, *(np.flatnonzero(tokens == EOS) + 1).tolist()]
        return ({"tokens": tokens[low:high]} for low, high in itertools.pairwise(bounds))


def with_segments(tokens: Any) -> Batch:
    """For the whole batch at once, which is several times faster than a cumulative sum along each row."""
    begins = np.empty(tokens.shape, bool)
    begins[:, 0] = True
    np.equal(tokens[:, :-1], EOS, out=begins[:, 1:])
    starts = np.flatnonzero(begins)
    sizes, columns = np.diff(starts, append=tokens.size), (starts % LENGTH).astype(np.int32)
    numbers = np.arange(1, len(starts) + 1) - np.flatnonzero(columns == 0)[starts // LENGTH]
    return {
        "tokens": tokens,
        "segment_ids": numbers.astype(np.int32).repeat(sizes).reshape(tokens.shape),
        "positions": np.arange(LENGTH, dtype=np.int32) - columns.repeat(sizes).reshape(tokens.shape),
    }
