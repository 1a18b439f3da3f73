"""Values and objects count whole, by their state."""

import argparse
import copy
import io
import logging
import random
import re
import socket
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import datalayer
from datalayer.revisions.drift.tokens import token
from tests.support.projects import plain
from tests.support.records import read


def swapped(size):
    words = {f"word{number}": number for number in range(size)}
    return words, words | {"word30001": 30002, "word30002": 30001}


def tangle(count, last):
    nodes = [{} for _ in range(count)]
    for node in nodes:
        node.update(enumerate(nodes))
    nodes[-1]["last"] = last
    return nodes[0]


def chain(depth, last, width=1):
    for _ in range(depth):
        last = [last] * width
    return last


PAIRS = {
    "a vocabulary": lambda: swapped(50_000),
    "a long list": lambda: ([0] * 10**5, [0] * 77 + [1] + [0] * (10**5 - 78)),
    "rows": lambda: ([{"a": 1}] * 99 + [{"a": 2}], [{"a": 1}] * 99 + [{"b": 2}]),
    "where rows end": lambda: ([[1, 2], [3]] * 50, [[1], [2, 3]] * 50),
    "an array": lambda: (np.zeros(10**6), np.eye(1, 10**6, 77)[0]),
    "a scalar's type": lambda: (np.int32(1), np.uint8(1)),
    "the order of keys": lambda: ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
    "an index": lambda: (pd.Series([1, 2], ["a", "b"]), pd.Series([1, 2], ["b", "a"])),
    "a frame's index": lambda: (pd.DataFrame({"a": [1]}, [0]), pd.DataFrame({"a": [1]}, [1])),
    "a column's dtype": lambda: (
        pd.DataFrame({"a": [1], "b": [0.5]}),
        pd.DataFrame({"a": [1.0], "b": [0.5]}),
    ),
    "large integers": lambda: tuple(pd.DataFrame({"a": [2**60 + n], "b": [0.5]}) for n in (0, 1)),
    "categories": lambda: tuple(pd.Series(pd.Categorical(["a"], list(order))) for order in ("ab", "ba")),
    "twelve dicts in a tangle": lambda: (tangle(12, 1), tangle(12, 2)),
    "deep nesting": lambda: (chain(5000, 1), chain(5000, 2)),
    "much sharing": lambda: (chain(100, 1, width=2), chain(100, 2, width=2)),
    "a generator of numbers": lambda: (random.Random(1), random.Random(2)),
    "a pattern": lambda: (re.compile("a"), re.compile("a", re.I)),
    "text in memory": lambda: (io.StringIO("a"), io.StringIO("b")),
    "options": lambda: (argparse.Namespace(size=1), argparse.Namespace(size=2)),
}


@pytest.mark.parametrize("kind", PAIRS)
@pytest.mark.parametrize("as_argument", [True, False])
def test_a_value_builds_if_and_only_if_it_differs(storage, kind, as_argument):
    runs = []

    def run(value):
        def make(given=None):
            runs.append(1)
            return [id(value if given is None else given) * 0]

        storage.cacheable("d", 1)(make)() if not as_argument else by_argument(value)
        return len(runs)

    @storage.cacheable("d", 1)
    def by_argument(given):
        runs.append(1)
        return [id(given) * 0]

    assert [run(value) for value in (*PAIRS[kind](), *PAIRS[kind]())] == [1, 2, 2, 2]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from([0.0, 1.0, "", "1", b"1"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.lists(inner, max_size=2).map(lambda items: items * 40)
        | st.dictionaries(st.sampled_from(["a", "out", 1]), inner, max_size=3)
    ),
    max_leaves=6,
)


@given(VALUES, VALUES)
def test_tokens_are_equal_if_and_only_if_values_are(one, other):
    assert (token(one) == token(other)) == (repr(one) == repr(other))
    assert token(one) == token(eval(repr(one)))


def test_only_the_options_that_are_read_select_a_revision(storage):
    runs = []

    def size_of(options):
        return options.size

    @storage.cacheable("d", 1)
    def make(options):
        print(options)
        runs.append(1)
        return range(size_of(options))

    given = [argparse.Namespace(size=size, local_rank=rank) for size in (1, 2) for rank in (0, 1)]
    assert [len(make(options)) for options in given] == [1, 1, 2, 2] and len(runs) == 2


def test_the_output_folder_among_options_is_not_watched(storage, tmp_path):
    runs, options = [], {"size": 2, "output_dir": str(tmp_path / "out")}

    @storage.cacheable("d", 1)
    def make():
        runs.append(1)
        return range(dict(options)["size"])

    (tmp_path / "out").mkdir()
    make()
    (tmp_path / "out" / "model.bin").touch()
    assert len(make()) == 2 and len(runs) == 1


def test_an_argument_without_a_stable_value_is_refused_but_a_client_is_left_out(storage, tmp_path):
    runs = []

    @storage.cacheable("d", 1)
    def make(given):
        runs.append(1)
        return [id(given) * 0]

    (tmp_path / "a").touch()
    with open(tmp_path / "a") as source, open(tmp_path / "log", "w") as log:
        for value in (iter([1]), (n for n in [1]), source, {"rows": map(str, [1])}):
            with pytest.raises(datalayer.DataLayerError, match="ignore='given'"):
                make(value)
        connection = socket.socket()
        for value in (object(), logging.getLogger("a"), threading.Lock(), log, connection):
            make(value)
        connection.close()
    assert len(runs) == 1


def test_a_captured_iterator_is_read_at_every_call(storage, root):
    def store(rows):
        return read(storage.cacheable("d", 1)(lambda: rows)())

    assert [store(iter(rows)) for rows in ([1], [2], [1], [1])] == [[1], [2], [1], [1]]
    assert len(list(root.rglob("*.mdb"))) == 2


def test_what_is_loaded_on_first_use_builds_nothing(storage):
    runs = []

    class Lazy:
        pattern = None

        def make(self):
            runs.append(1)
            if self.pattern is None:
                self.pattern = re.compile("a")
            return self.pattern.findall("aa")

    used = Lazy()
    for owner in (used, used, Lazy()):
        assert list(storage.cacheable("d", 1)(owner.make)()) == ["a", "a"]
    assert len(runs) == 1


def test_a_factory_that_draws_from_a_shared_generator_gets_the_next_draws(storage):
    generator = np.random.default_rng(0)
    expected = copy.deepcopy(generator).random(2).tolist()
    make = storage.cacheable("d", 1)(lambda: [generator.random()])
    assert plain(make()) + plain(make()) == expected


def test_a_rebuild_with_the_same_records_stores_no_copy_and_names_the_value(checkout):
    source = "THREADS = {}\ndef make(): return range(THREADS * 0 + 3)"
    for threads in (1, 2):
        checkout.define(source.format(threads))
        assert checkout.is_rebuilt()
    assert checkout.said[0].endswith(": value THREADS changed from 1 to 2.")
    assert "ignore='THREADS'" in checkout.said[1] and len(list(checkout.storage_root.rglob("*.mdb"))) == 1
    checkout.define(source.format(3))
    assert not checkout.is_rebuilt(ignore="THREADS")
    with pytest.raises(datalayer.DataLayerError, match="'THRAEDS'"):
        checkout.call(ignore="THRAEDS")


def test_an_ignored_argument_does_not_hide_a_value_of_the_same_name(checkout):
    for size in (1, 2):
        checkout.define(f"size = {size}\ndef get(): return size\ndef make(size=0): return range(get())")
        assert checkout.is_rebuilt(ignore="size")


@pytest.mark.parametrize("length", [80, 100])
def test_an_object_with_a_length_gives_that_many_records(storage, length):
    class Head:
        def __len__(self):
            return length

        def __getitem__(self, index):
            return range(100)[index]

    assert read(storage.cacheable("d", 1)(lambda: Head())()) == list(range(length))
