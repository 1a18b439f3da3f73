import random

import lmdb
import pytest

from datalayer.format.lmdb_file import PAGE_BYTES, LmdbFile


@pytest.mark.parametrize("count", [1, 2, 78, 79, 157, 6500])
def test_lmdb_reads_copies_and_changes_the_file(tmp_path, count):
    rng, file, path = random.Random(count), LmdbFile(), tmp_path / "file"
    sizes = [1, 7, PAGE_BYTES - 17, PAGE_BYTES - 16, PAGE_BYTES - 15, 3 * PAGE_BYTES][
        : 6 if count < 200 else 2
    ]
    values = {
        str(n).ljust(rng.choice([1, 9, 32]), "."): rng.randbytes(rng.choice(sizes)) for n in range(count)
    }
    starts = {key: file.add(key, [value[:3], memoryview(value)[3:]]) for key, value in values.items()}
    path.write_bytes(whole := b"".join(file.pieces()))
    assert all(whole.startswith(values[key], start) for key, start in starts.items())

    expected = {key.encode(): value for key, value in values.items()}
    with lmdb.open(str(path), subdir=False, lock=False, map_size=2**30, sync=False) as environment:
        with environment.begin() as transaction:
            assert list(transaction.cursor()) == sorted(expected.items())
            assert all(transaction.get(key) == value for key, value in expected.items())
        counts = environment.stat()
        pages = sum(counts[f"{kind}_pages"] for kind in ("branch", "leaf", "overflow"))
        assert (counts["entries"], (2 + pages) * PAGE_BYTES) == (count, len(whole))
        # A compacting copy walks the tree, and fails if a page is unaccounted for.
        environment.copy(str(tmp_path / "copy"), compact=True)
        with environment.begin(write=True) as transaction:
            for key in list(expected)[::2]:
                assert transaction.pop(key) == expected.pop(key)
            assert dict(transaction.cursor()) == expected
