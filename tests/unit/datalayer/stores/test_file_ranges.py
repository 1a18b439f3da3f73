"""Ranges of a folder's files, on file systems that misbehave."""

import errno
import os
import random

import pytest

from datalayer.errors import StorageError
from datalayer.stores.shared_fs import SharedFsStore

DATA = random.Random(0).randbytes(400_000)


@pytest.fixture
def read(tmp_path):
    def is_right():
        out = bytearray(300_020)
        SharedFsStore(tmp_path).read_ranges(list("aab"), [3, 50, 7], [10, 300_000, 10], memoryview(out))
        return out == DATA[3:13] + DATA[50:300_050] + DATA[7:17]

    for name in "ab":
        (tmp_path / name).write_bytes(DATA)
    return is_right


@pytest.mark.parametrize("stale_reads", [2, 100])
def test_a_stale_file_is_opened_again_a_few_times(read, monkeypatch, stale_reads):
    def preadv(*arguments, real=os.preadv):
        if next(faults, False):
            raise OSError(errno.ESTALE, "Stale file handle")
        return real(*arguments)

    faults = iter([False] + [True] * stale_reads)
    monkeypatch.setattr(os, "preadv", preadv)
    if stale_reads == 2:
        assert read()
    else:
        with pytest.raises(StorageError, match=r"Cannot read .*/a: Stale file handle"):
            read()


def test_short_reads_are_carried_on(read, monkeypatch):
    real = os.preadv
    monkeypatch.setattr(os, "preadv", lambda file, buffers, start: real(file, [buffers[0][:999]], start))
    assert read()


def test_the_kernel_hears_of_every_byte_before_the_first_is_read(read, monkeypatch):
    def advise(file, start, size, advice):
        if advice == os.POSIX_FADV_WILLNEED:
            announced.append(size)

    def preadv(*arguments, real=os.preadv):
        assert sum(announced) == 300_020 and max(announced) <= 128 << 10
        return real(*arguments)

    announced = []
    monkeypatch.setattr(os, "posix_fadvise", advise)
    monkeypatch.setattr(os, "preadv", preadv)
    assert read()
