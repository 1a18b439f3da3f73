import gzip
import tarfile

import pytest
import zstandard

from datalayer.errors import RecordError
from tests.support.files import read_bytes, tar_of

PHOTO = b"\xff\xd8\xff\xda\x00\x02 pixels \xff\xd9"
KEYS = ["a", "é b/c", "deep/" * 30 + "d"]
MEMBERS = [
    (f"{key}.{field}", data)
    for number, key in enumerate(KEYS)
    for field, data in {
        "jpg": PHOTO,
        "cls": b"%d" % number,
        "en.txt": "café".encode(),
        "json": b'{"big": 18446744073709551617}',
        "bin": b"\0",
    }.items()
]
RECORDS = [
    {"__key__": key, "jpg": PHOTO, "cls": number, "en.txt": "café", "json": {"big": 2**64 + 1}, "bin": b"\0"}
    for number, key in enumerate(KEYS)
]


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstandard.compress])
def test_members_with_one_key_make_a_record(format, pack):
    assert read_bytes("a.tar", pack(tar_of(MEMBERS, format))) == (RECORDS, [])


def test_a_tar_as_people_pack_it_gives_the_same_records():
    members = [(".", None), ("./README", b"hello"), ("./.DS_Store", b"x"), ("./.git/a.pack", b"x")]
    for name, data in MEMBERS:
        folder, slash, base = name.rpartition("/")
        saved = b"\xef\xbb\xbf" + data + b"\r\n" if name.endswith(("cls", "json")) else data
        members += [
            (f"./{folder}{slash}._{base}", b"x"),
            (f"./{name.replace('.jpg', '.JPG')}", saved),
            (f"__MACOSX/{name}", b"x"),
            ("Thumbs.db", b"x"),
        ]
    assert read_bytes("a.TAR", tar_of(members)) == (RECORDS, [])


def test_joined_tars_are_read_whole_and_a_key_may_come_again():
    assert read_bytes("a.tar", tar_of(MEMBERS) * 2) == (RECORDS * 2, [])
    assert read_bytes("a.tar", tar_of([])) == ([], [])


def test_a_member_that_a_record_lacks_is_none_and_one_not_asked_for_is_not_checked():
    data = tar_of([("a.cls", b"1"), ("a.jpg", b"broken"), ("b.txt", b"hi")])
    expected = [{"txt": None, "cls": 1}, {"txt": "hi", "cls": None}]
    assert read_bytes("a.tar", data, ["txt", "cls"]) == (expected, [])


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("x.jpg", PHOTO[:-1], "JPEG image is cut off"),
        ("x.cls", b"cat", "must hold a whole number"),
        ("x.txt", b"\xe9", "not UTF-8"),
        ("x.json", b"{", "not valid JSON"),
        ("x.png", "a.jpg", "is a link"),
        ("x.bin", b"again", "already has a member"),
    ],
)
def test_a_broken_member_is_named_and_its_record_left_out(name, data, reason):
    members = [*MEMBERS[:5], ("x.bin", b""), (name, data), ("x.more", b""), *MEMBERS[5:]]
    records, [skipped] = read_bytes("a.tar", tar_of(members))
    assert records == RECORDS and skipped.startswith(f"a.tar, member {name}: ") and reason in skipped


def test_any_cut_is_reported_and_gives_only_whole_records():
    data = tar_of(MEMBERS)
    for size in range(0, len(data.rstrip(b"\0")) + 1024, 128):
        records, [skipped] = read_bytes("a.tar", data[:size])
        assert records == RECORDS[: len(records)] and "cut off" in skipped
    assert len(records) == 2
    assert "cut off" in read_bytes("a.tar.gz", gzip.compress(data)[:-4])[1][0]


def test_a_damaged_header_is_not_taken_for_the_end():
    data = tar_of(MEMBERS, tarfile.GNU_FORMAT)
    at = data.index(b"/c.cls")
    records, [skipped] = read_bytes("a.tar", data[:at] + b"_" + data[at + 1 :])
    assert records == RECORDS[:1] and "from the members é b/c.* on" in skipped and "damaged" in skipped


def test_a_header_that_became_zeros_is_not_taken_for_the_end():
    data = tar_of(MEMBERS, tarfile.GNU_FORMAT)
    for rest in (bytes(2048) + data[16 * 512 :], bytes(2**21)):
        records, [skipped] = read_bytes("a.tar", data[: 12 * 512] + rest)
        assert records == RECORDS[:1] and "byte 6,144 starts no whole tar header" in skipped


def test_members_of_one_record_that_lie_apart_are_refused():
    with pytest.raises(RecordError, match=r"a\.tar: the members a\.jpg and a\.cls are apart.*--sort=name"):
        read_bytes("a.tar", tar_of([("a.jpg", PHOTO), ("b.jpg", PHOTO), ("a.cls", b"1")]))
