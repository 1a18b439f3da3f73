"""Datasets and comparisons that the library's tests share."""

import itertools
import subprocess
import sys
import textwrap

import numpy as np

import datalayer


class Integers(datalayer.DataRef):
    """Record i is i."""

    spec = datalayer.Field("int64")

    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def take(self, indices):
        return np.asarray(indices)


def read(stream):
    return [int(record) for record in stream]


def firsts(stream):
    return [int(record[0]) for record in stream]


def listed(ref):
    return ref.take(np.arange(len(ref))).tolist()


def lists(batches, limit=None):
    return [batch.tolist() for batch in itertools.islice(batches, limit)]


def assert_same(found, expected):
    """Equal in structure, dtype, shape and every bit."""
    if isinstance(expected, dict):
        assert type(found) is type(expected) and list(found) == list(expected)
        assert_same(tuple(found.values()), tuple(expected.values()))
    elif isinstance(expected, tuple):
        assert isinstance(found, tuple) and type(found).__name__ == type(expected).__name__
        assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, datalayer.Ragged | datalayer.Sparse):
        assert type(found) is type(expected)
        assert_same(vars(found), vars(expected))
    elif isinstance(expected, bytes | str):
        assert type(found) is type(expected) and found == expected
    else:
        found, expected = np.asarray(found), np.asarray(expected)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if expected.dtype.hasobject:
            assert_same(tuple(found.flat), tuple(expected.flat))
        else:
            assert found.tobytes() == expected.tobytes()


def start_python(source, *arguments, **options):
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def output_of(process, timeout_s=120):
    try:
        output, errors = process.communicate(timeout=timeout_s)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def writable(path):
    """Shards are read-only, which stops everybody but root from damaging them."""
    path.chmod(0o644)
    return path
