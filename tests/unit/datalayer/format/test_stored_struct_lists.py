"""Format version 1 does not tell a list of structs from a dict of arrays. Never write its sample again."""

import shutil
from pathlib import Path

import pyarrow as pa

import datalayer


def turns(part):
    return pa.Table.from_pylist([{"turns": [{"n": part}, {"n": None if part == 4 else 0}]}])


def from_parts(storage, parts):
    """The sample was built from the parts 1 and 2."""
    return storage.cacheable("turns", "v1", parts=parts, on_change="error")(turns)()


def test_old_parts_take_the_form_of_a_new_one_with_a_null(root):
    storage = datalayer.open_storage(shutil.copytree(Path(__file__).parent / "samples/struct-lists-1", root))
    stored = storage.fetch("turns", "v1")
    assert set(stored.manifest.shards) < set(from_parts(storage, [1, 2, 3]).manifest.shards)
    for parts in ([1, 2, 3, 4], [4, 2]):
        assert list(from_parts(storage, parts)) == [turns(part).to_pylist()[0] for part in parts]
    assert stored[0]["turns"]["n"].tolist() == [1, 0]
