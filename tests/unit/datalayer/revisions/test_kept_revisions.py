"""Which revisions a storage keeps, and which one each trial is pinned to."""

import os

import pytest

import datalayer
from datalayer.cli import main
from datalayer.revisions.pins import Pins
from datalayer.revisions.settings import Scope
from datalayer.stores.shared_fs import SharedFsStore
from tests.support.records import read


def test_submit_reads_its_records_and_keeps_one_copy_of_each_content(storage, root, tmp_path):
    in_experiment = storage.within(Scope(pins=Pins(SharedFsStore(tmp_path / "pins"))))
    for count in (3, 5, 5, 3):
        assert read(in_experiment.submit(iter(range(count)), "d", 1)) == list(range(count))
        assert len(storage.fetch("d", 1)) == count
    assert len(list(root.rglob("*.mdb"))) == 2
    assert read(storage.cacheable("d", 1)(lambda: [7])()) == [7]


def test_undoing_an_edit_makes_its_revision_the_newest_again(checkout):
    for number in (1, 2, 1):
        checkout.define(f"def make(): return [{number}]")
        checkout.call()
    assert not checkout.has_built
    assert main(["rm", str(checkout.storage_root), "--old-revisions", "--yes"]) == 0
    assert read(datalayer.open_storage(checkout.storage_root).fetch("d", 1)) == [1]
    assert not checkout.is_rebuilt() and len(list(checkout.storage_root.rglob("*.mdb"))) == 1


def test_removing_old_revisions_keeps_the_newest_of_each_set_of_arguments(checkout):
    for first in (0, 10):
        checkout.define(f"def make(count): return range({first}, {first} + count)")
        checkout.call(3), checkout.call(4)
    assert main(["rm", str(checkout.storage_root), "--old-revisions", "--yes"]) == 0
    assert not checkout.is_rebuilt(3) and not checkout.is_rebuilt(4)
    assert len(list(checkout.storage_root.rglob("*.mdb"))) == 2


class Double:
    def apply(self, number):
        return number * 2


class Square:
    def apply(self, number):
        return number**2


def double(number):
    return number * 2


def square(number):
    return number**2


@pytest.mark.parametrize(
    ("choices", "factory_of"),
    [
        ((double, square), lambda choice: lambda: [choice(3)]),
        ((lambda n: n * 2, lambda n: n**2), lambda choice: lambda: [choice(3)]),
        ((Double, Square), lambda choice: lambda: [choice().apply(3)]),
        ((Double(), Square()), lambda choice: lambda: [choice.apply(3)]),
        (("6", "9"), lambda choice: lambda: [int(os.environ["APP_CHOICE"])]),
    ],
)
def test_trials_that_choose_other_code_or_variables_get_their_own_data(
    storage, tmp_path, monkeypatch, choices, factory_of
):
    def trial(choice):
        monkeypatch.setenv("APP_CHOICE", str(choice))
        scoped = storage.within(Scope(pins=Pins(SharedFsStore(tmp_path / "pins"))))
        return read(scoped.cacheable("d", 1)(factory_of(choice))())

    assert [trial(choice) for choice in choices * 2] == [[6], [9], [6], [9]]


def test_a_resumed_trial_keeps_its_own_revision_after_a_constant_is_edited(storage, tmp_path):
    def call(scale, offset, is_resuming=False):
        scoped = storage.within(Scope(pins=Pins(SharedFsStore(tmp_path / "pins"), is_resuming)))
        return read(scoped.cacheable("d", 1)(lambda: [scale + offset])())

    assert [call(10, 1), call(20, 1)] == [[11], [21]]
    assert [call(20, 2, True), call(10, 2, True), call(30, 2)] == [[21], [11], [32]]
