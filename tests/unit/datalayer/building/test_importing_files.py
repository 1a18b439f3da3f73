"""Which files an import reads."""

import gzip

import pytest

import datalayer
from datalayer.errors import UsageError
from tests.support.import_samples import lines, numbers, write


@pytest.fixture
def logs(tmp_path):
    return write(tmp_path / "logs", {"b.jsonl": lines(3), "a.jsonl": lines(1, 2), "c/d.jsonl": lines(4)})


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([""], [1, 2, 3, 4]),
        (["/"], [1, 2, 3, 4]),
        (["/*"], [1, 2, 3, 4]),
        (["/**"], [1, 2, 3, 4]),
        (["/**/*.jsonl"], [1, 2, 3, 4]),
        (["/*.jsonl"], [1, 2, 3]),
        (["/*/d.jsonl"], [4]),
        (["/[bc]*"], [3, 4]),
        (["/b.jsonl", "/c/../a.jsonl"], [1, 2, 3]),
        (["/b.jsonl", "", "/*.jsonl"], [1, 2, 3, 4]),
    ],
)
def test_files_come_once_each_in_the_order_of_their_names(storage, logs, given, expected):
    assert numbers(storage.import_files([f"{logs}{end}" for end in given], "logs", "v1")) == expected


@pytest.mark.parametrize("end", ["", "/*", "/*.jsonl*", "/**", "shell"])
def test_odd_names_are_read_and_what_lies_beside_the_data_is_not(storage, tmp_path, caplog, end):
    junk = [".DS_Store", "_SUCCESS", "._a.jsonl", "README.md", ".a.jsonl.crc", "Thumbs.db"]
    data = {"_0.jsonl": lines(1), "a [1].jsonl": lines(2), "b é.jsonl.GZ": gzip.compress(lines(3))}
    folder = write(tmp_path / "my data [2]", data | dict.fromkeys(junk, b"\0junk"))
    given = list(folder.iterdir()) if end == "shell" else f"{folder}{end}"
    write(folder, {".ipynb_checkpoints/a.jsonl": lines(9), "__MACOSX/a.jsonl": lines(9)})
    assert numbers(storage.import_files(given, "logs", "v1")) == [1, 2, 3]
    assert "Passed over" not in caplog.text


def test_a_shells_star_may_name_empty_and_unfinished_folders(storage, logs):
    (write(logs, {"_temporary/0/a.jsonl": lines(9)}) / "empty").mkdir()
    assert numbers(storage.import_files(logs.iterdir(), "logs", "v1")) == [1, 2, 3, 4]


def test_a_storage_may_hold_the_files(logs):
    for _ in range(2):
        assert numbers(datalayer.open_storage(logs).import_files(logs, "logs", "v1")) == [1, 2, 3, 4]


def test_files_without_a_record_are_an_error(storage, tmp_path):
    with pytest.raises(datalayer.RecordError, match="files hold no record"):
        storage.import_files(write(tmp_path / "logs", {"a.jsonl": b"\n"}), "logs", "v1")


def test_a_pattern_matches_an_extension_in_any_case(storage, logs):
    write(logs, {"z.JSONL": lines(5)})
    assert numbers(storage.import_files(logs / "*.jsonl", "logs", "v1")) == [1, 2, 3, 5]


def test_a_file_that_is_passed_over_is_named(storage, logs, caplog):
    write(logs, {"e.jsonl.lz4": b""})
    assert len(storage.import_files(logs, "logs", "v1")) == 4
    assert "Passed over" in caplog.text and "e.jsonl.lz4" in caplog.text


def test_links_are_followed_and_a_storage_among_the_files_is_not_read(logs, tmp_path):
    (logs / "c/up").symlink_to(logs)
    (logs / "more").symlink_to(write(tmp_path / "other", {"e.jsonl": lines(5)}))
    for _ in range(2):
        assert numbers(datalayer.open_storage(logs / "cache").import_files(logs, "x", 1)) == [1, 2, 3, 4, 5]
    (logs / "z.jsonl").symlink_to("gone")
    with pytest.raises(datalayer.StorageError, match=r"z\.jsonl.*broken link"):
        datalayer.open_storage(logs / "cache").import_files(logs, "x", 1)


@pytest.mark.parametrize(
    ("files", "given", "options", "message"),
    [
        ({}, "absent.jsonl", {}, r"no file to import at .*absent\.jsonl"),
        ({"a.jsonl": b"{}"}, "*.parquet", {}, r"no file to import at .*\*\.parquet"),
        ({"_SUCCESS": b""}, "", {}, "no file to import"),
        ({"a.jsonl": b"", "b.parquet": b""}, "", {}, r"mixed formats.*b\.parquet.*a\.jsonl"),
        ({"a.CSV": b"a,b"}, "", {}, r"(?s)@storage.cacheable.*\n.*pandas\.read_csv\('.*a\.CSV'\)"),
        ({"part-0": lines(1)}, "", {}, "part-0.*format="),
        ({"a.npy": b"", "b.npy": b"", "about.json": b"{}"}, "", {}, "npy.*format="),
        ({"a.jsonl": lines(1)}, "", {"format": "xml"}, "must be one of"),
        ({"a.jsonl": lines(1)}, "", {"format": "parquet"}, "none of the files"),
        (
            {"a.jsonl": lines(1)},
            "",
            {"columns": ["n", "m"]},
            "'m', which the files do not have. They have 'n'",
        ),
        ({"a.jsonl": lines(1)}, "", {"columns": ["n", "n"]}, "once"),
        ({"a.jsonl": lines(1)}, "", {"classes": ["cat"]}, "the files are jsonl"),
        ({"a.jsonl": lines(1)}, "", {"on_error": "ignore"}, "on_error is"),
    ],
)
def test_a_mistake_is_named_and_stores_nothing(storage, tmp_path, files, given, options, message):
    with pytest.raises(UsageError, match=message):
        storage.import_files(write(tmp_path / "data", files) / given, "logs", "v1", **options)
    with pytest.raises(datalayer.DatasetNotFoundError):
        storage.fetch("logs", "v1")


@pytest.mark.parametrize(
    "given", [[], 7, "", "https://me:hunter2@example.com/a.jsonl", "s3://me:hunter2@b/a"]
)
def test_what_is_no_location_is_refused_without_its_password(storage, given):
    with pytest.raises(UsageError) as caught:
        storage.import_files(given, "logs", "v1")
    assert "files" in str(caught.value) and "hunter2" not in str(caught.value)


def test_one_entry_of_a_list_that_matches_nothing_is_an_error(storage, logs):
    with pytest.raises(UsageError, match="typo"):
        storage.import_files([logs / "a.jsonl", logs / "typo.jsonl"], "logs", "v1")


def test_format_reads_files_without_an_extension_and_picks_among_mixed_ones(storage, tmp_path):
    plain = write(tmp_path / "plain", {"part-0": lines(1), "part-1": lines(2), "_SUCCESS": b""})
    assert numbers(storage.import_files(plain, "plain", "v1", format="jsonl")) == [1, 2]
    mixed = write(tmp_path / "mixed", {"a.jsonl": lines(3), "b.parquet": b""})
    assert numbers(storage.import_files(mixed, "mixed", "v1", format="jsonl")) == [3]


def test_a_broken_link_among_images_is_skipped(storage, tmp_path, caplog):
    folder = write(tmp_path / "photos", {"cat/b.pbm": b"P1 1 1 0"})
    (folder / "cat/a.jpg").symlink_to("gone")
    ref = storage.import_files(folder, "photos", "v1", on_error="skip")
    assert [record["path"] for record in ref] == ["cat/b.pbm"] and "a.jpg: it is a link" in caplog.text
