"""What a later import of the same files reads, keeps and reports."""

import os
import random
import shutil

import pytest

import datalayer
from datalayer.errors import UsageError
from datalayer.revisions.pins import Pins
from datalayer.revisions.settings import Scope
from datalayer.stores.urls import open_store
from tests.support.import_samples import lines, numbers, parts_built, write


@pytest.fixture
def logs(tmp_path):
    return write(tmp_path / "logs", {"b.jsonl": lines(3), "a.jsonl": lines(1, 2), "c/d.jsonl": lines(4)})


def test_a_file_is_not_read_again_when_another_gets_its_name(storage, logs, caplog):
    storage.import_files(logs / "*/d.jsonl", "logs", "v1")
    ref = storage.import_files(write(logs, {"day=2/d.jsonl": lines(5)}) / "*/d.jsonl", "logs", "v1")
    assert [record["day"] for record in ref] == [None, 2]
    assert numbers(ref) == [4, 5] and parts_built(caplog) == 2


def test_other_columns_give_other_records(storage, tmp_path):
    folder = write(tmp_path / "data", {"a.jsonl": b'{"a": 1, "b": 2}', "b.jsonl": b'{"c": "x", "a": 3}'})
    expected = [{"a": 1, "b": 2, "c": None}, {"a": 3, "b": None, "c": "x"}]
    for columns in (None, ["c", "a"], ["b"], None):
        ref = storage.import_files(folder, "table", "v1", columns=columns)
        assert list(ref) == [{name: record[name] for name in columns or "abc"} for record in expected]
        assert storage.fetch("table", "v1").revision == ref.revision


def test_any_series_of_edits_gives_what_the_files_hold_and_reads_only_what_changed(storage, tmp_path, caplog):
    generator, folder = random.Random(0), tmp_path / "logs"
    held = {f"{day}/events.jsonl": [day] for day in range(3)}
    write(folder, {name: lines(*values) for name, values in held.items()})
    storage.import_files(folder / "*/*.jsonl", "logs", "v1")
    parts_built(caplog)
    for step in range(10, 25):
        name = f"{generator.randrange(2, 6)}/events.jsonl"
        if name in held and generator.random() < 0.3:
            del held[name]
            (folder / name).unlink()
        else:
            held[name] = [step]
            write(folder, {name: lines(step)})
            os.utime(folder / name, (1, 1))  # An edit that changes neither the size nor the time.
        ref = storage.import_files(folder / "*/*.jsonl", "logs", "v1")
        assert numbers(ref) == [held[each][0] for each in sorted(held)]
        assert parts_built(caplog) == (name in held)


def test_a_copy_of_the_folder_builds_nothing(storage, logs, tmp_path, caplog):
    first = storage.import_files(logs, "logs", "v1")
    assert parts_built(caplog) == 3
    copy = shutil.copytree(logs, tmp_path / "copy", copy_function=shutil.copyfile)
    assert storage.import_files(copy, "logs", "v1").revision == first.revision
    assert parts_built(caplog) == 0


def test_a_machine_without_the_files_gets_what_was_imported_from_them(storage, logs, tmp_path, caplog):
    first = storage.import_files(logs / "*.jsonl", "logs", "v1")
    storage.import_files(write(tmp_path / "other", {"a.jsonl": lines(9)}), "logs", "v1")
    shutil.rmtree(logs)
    assert storage.import_files(logs / "*.jsonl", "logs", "v1").revision == first.revision
    assert "not on this machine" in caplog.text
    with pytest.raises(UsageError, match="no file"):
        storage.import_files(logs / "*.jsonl", "logs", "v1", columns=["n"])
    logs.mkdir()
    with pytest.raises(UsageError, match="no file"):
        storage.import_files(logs / "*.jsonl", "logs", "v1")


def test_a_broken_line_is_named_and_the_finished_files_are_kept(storage, logs, caplog):
    write(logs, {"c/d.jsonl": lines(4) + b"{oops\n"})
    with pytest.raises(datalayer.RecordError, match=r"c/d\.jsonl, line 2.*--skip-bad"):
        storage.import_files(logs, "logs", "v1")
    write(logs, {"c/d.jsonl": lines(4, 5)})
    parts_built(caplog)
    assert numbers(storage.import_files(logs, "logs", "v1")) == [1, 2, 3, 4, 5]
    assert parts_built(caplog) == 1


def test_what_was_skipped_is_reported_each_time_and_refused_without_the_option(storage, logs, caplog):
    write(logs, {"b.jsonl": b"{oops\n" + lines(3) + b"{oops\n" * 1200})
    for added in ({}, {}, {"e.jsonl": b""}):
        caplog.clear()
        ref = storage.import_files(write(logs, added), "logs", "v1", on_error="skip")
        assert numbers(ref) == [1, 2, 3, 4]
        assert "Skipped 1,201 broken" in caplog.text and "b.jsonl, line 3" in caplog.text
    with pytest.raises(datalayer.RecordError, match=r"b\.jsonl, line 1"):
        storage.import_files(logs, "logs", "v1")


def pinned(storage, folder):
    return storage.within(Scope(pins=Pins(open_store(folder))))


def test_an_experiment_stays_on_its_revision_for_each_set_of_files(storage, logs, tmp_path):
    experiment = pinned(storage, tmp_path / "pins")
    assert numbers(experiment.import_files(logs, "logs", "v1")) == [1, 2, 3, 4]
    assert numbers(experiment.import_files(logs / "c", "logs", "v1")) == [4]
    write(logs, {"a.jsonl": lines(7), "e.jsonl": lines(8)})
    assert numbers(storage.import_files(logs, "logs", "v1")) == [7, 3, 4, 8]
    assert numbers(experiment.import_files(logs, "logs", "v1")) == [1, 2, 3, 4]
    shutil.rmtree(logs)
    assert numbers(experiment.import_files(logs, "logs", "v1")) == [1, 2, 3, 4]


def doubled(storage, files):
    @storage.cacheable("doubled", "v1")
    def make():
        print("ran")
        return ({"n": 2 * record["n"]} for record in storage.import_files(files, "logs", "v1"))

    return numbers(make())


@pytest.mark.parametrize("end", ["", "/**/*.jsonl"])
def test_a_factory_that_imports_runs_again_when_the_files_change(storage, logs, capsys, end):
    storage.import_files(f"{logs}{end}", "logs", "v1")
    assert doubled(storage, f"{logs}{end}") == doubled(storage, f"{logs}{end}") == [2, 4, 6, 8]
    assert capsys.readouterr().out == "ran\n"
    write(logs, {"b.jsonl": lines(5)})
    assert doubled(storage, f"{logs}{end}") == [2, 4, 10, 8]
    write(logs, {"c/e.JSONL": lines(6)})
    assert doubled(storage, f"{logs}{end}") == [2, 4, 10, 8, 12]


def test_what_an_experiment_made_of_outdated_files_serves_nobody_else(storage, logs, tmp_path):
    experiment = pinned(storage, tmp_path / "pins")
    experiment.import_files(logs, "logs", "v1")
    write(logs, {"b.jsonl": lines(5)})
    assert doubled(experiment, logs) == [2, 4, 6, 8]
    assert doubled(storage, logs) == [2, 4, 10, 8]


@pytest.mark.parametrize("moves", [False, True])
def test_an_edited_file_keeps_its_sides_when_another_of_its_name_arrives(storage, tmp_path, moves):
    def held_out(folder):
        ref = storage.import_files(list(folder.glob("*/log.jsonl")), "logs", "v1")
        return {n for n in numbers(ref.split([0.5, 0.5])[1]) if n < 100}

    folder = write(tmp_path / "logs", {"may/log.jsonl": lines(*range(100))})
    before = held_out(folder)
    write(folder, {"may/log.jsonl": lines(*range(110)), "june/log.jsonl": lines(*range(200, 300))})
    assert held_out(folder.rename(tmp_path / "moved") if moves else folder) == before


def test_a_column_is_unknown_once_its_only_file_has_gone(storage, logs):
    write(logs, {"z.jsonl": b'{"z": 1}'})
    assert storage.import_files(logs, "logs", "v1", columns=["z"])[4] == {"z": 1}
    (logs / "z.jsonl").unlink()
    with pytest.raises(UsageError, match="'z', which the files do not have"):
        storage.import_files(logs, "logs", "v1", columns=["z"])


def test_a_broken_link_is_skipped_until_it_is_mended(storage, logs, tmp_path, caplog):
    (logs / "0.jsonl").symlink_to(tmp_path / "later.jsonl")
    assert numbers(storage.import_files(logs, "logs", "v1", columns=["n"], on_error="skip")) == [1, 2, 3, 4]
    assert "0.jsonl: it is a link that leads to no file" in caplog.text
    write(tmp_path, {"later.jsonl": lines(0)})
    assert numbers(storage.import_files(logs, "logs", "v1", columns=["n"])) == [0, 1, 2, 3, 4]
