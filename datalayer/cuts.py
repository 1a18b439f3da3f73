"""How a pass is cut into reads."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cuts:
    """Each read is whole batches, or the short last batch alone.

    The first is one batch, so that it waits for no shard that a later batch needs.
    """

    batch_size: int
    records_a_read: int
    drop_remainder: bool = False

    def count(self, records: int) -> int:
        """The number of reads in a pass over so many records."""
        has_tail = records % self.batch_size > 0 and not self.drop_remainder
        return self._whole_reads(records) + has_tail

    def at(self, records: int, number: int) -> tuple[int, int]:
        """How many records come before a read, and how many it has."""
        whole = records - records % self.batch_size
        if number >= self._whole_reads(records):
            return whole, records - whole
        first = max(0, self.batch_size + (number - 1) * self._step)
        return first, min(self.batch_size + number * self._step, whole) - first

    @property
    def _step(self) -> int:
        return max(1, self.records_a_read // self.batch_size) * self.batch_size

    def _whole_reads(self, records: int) -> int:
        whole = records - records % self.batch_size
        return 1 + -(-(whole - self.batch_size) // self._step) if whole else 0
