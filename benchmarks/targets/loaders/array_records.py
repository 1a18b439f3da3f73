"""Grain's format: an uncompressed ArrayRecord file with one record a group, as its guide advises."""

from collections.abc import Iterable, Iterator

from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from benchmarks.targets.loaders.base import Loader
from benchmarks.targets.loaders.packed import Packer
from benchmarks.targets.source import Batch, Record


class ArrayRecords(Loader):
    def write(self, records: Iterator[Record]) -> None:
        writer = ArrayRecordWriter(str(self.folder / "data.array_record"), "group_size:1,uncompressed")
        for packed in map(Packer(self.workload).pack, records):
            writer.write(packed)
        writer.close()

    def epochs(self) -> Iterator[Iterable[Batch]]:
        strings = ArrayRecordReader(str(self.folder / "data.array_record")).read_all()
        yield [Packer(self.workload).unpack(strings)]
