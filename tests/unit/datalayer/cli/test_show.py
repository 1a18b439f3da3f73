import importlib.metadata
import io
import json
from decimal import Decimal

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

import datalayer
from datalayer.cli import main

RED, GREY = (255, 0, 0), (128, 128, 128)


@pytest.fixture
def show(root, capsys):
    def show(*arguments, status=0):
        capsys.readouterr()
        assert main(["show", str(root), "d", "1", *map(str, arguments)]) == status
        return "".join(capsys.readouterr())

    return show


def encoded(pixels, kind):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def filled(value, dtype="u1"):
    return np.full((6, 8, *np.shape(value)), value, dtype)


def centres(path, count, columns):
    with Image.open(path) as sheet:
        return [sheet.getpixel((68 + 132 * (n % columns), 68 + 146 * (n // columns))) for n in range(count)]


def test_it_prints_the_records_that_were_asked_for(storage, show):
    storage.submit(({"n": n, "x": np.arange(20, dtype="f4") / 10 + n} for n in range(9)), "d", 1)
    storage.submit([-1], "d", 1, split="test")
    assert show().count("\nrecord ") == 5
    assert show("--start", 8).splitlines()[1:] == [
        "record 8",
        "  n  int64    ()     8",
        "  x  float32  (20,)  [8.0, 8.1, 8.2, 8.3, 8.4, 8.5, 8.6, 8.7, ...] from 8.0 to 9.9",
    ]
    shown = json.loads(show("--json", "--start", 2, "-n", 2))["shown"]
    assert [record["fields"]["n"]["first"] for record in shown] == [[2], [3]]
    assert show("--split", "test").endswith("()  -1\n")


def test_every_kind_of_value_prints_and_is_strict_json(storage, show):
    record = (
        datalayer.Ragged(np.array([1, 2, 3]), (np.array([0, 2, 3]),)),
        datalayer.Sparse(np.array([[0, 2]]), np.array([7.5]), np.array([3, 4])),
        np.array([np.nan, -np.inf]),
        np.full(9, 1.5, ml_dtypes.bfloat16),
        np.array([1j]),
        np.array(["a", "b"]),
        np.zeros(0),
        True,
        b"a\0",
    )
    storage.submit([record], "d", 1)
    fields = json.loads(show("--json"), parse_constant=pytest.fail)["shown"][0]["fields"]
    expected = [
        [1, 2, 3],
        [7.5],
        ["nan", "-inf"],
        [1.5] * 8,
        ["1j"],
        ["'a'", "'b'"],
        [],
        [True],
        [r"b'a\x00'"],
    ]
    assert [value["first"] for value in fields.values()] == expected
    assert "(2, None)" in show()


def test_text_stays_text(storage, show):
    text = "[red]é\x1b[2J\x9b\r\n\u202e"
    storage.submit([{text: text + "x" * 1000, "raw": b"\x1b]0;title\x07"}], "d", 1)
    output = show()
    assert len(output.splitlines()) == 4 and all(line.isprintable() for line in output.splitlines())
    assert output.count("[red]é") == 2 and "(1,014 characters)" in output


@pytest.mark.parametrize(
    ("image", "colour"),
    [
        (filled(128), GREY),
        (filled([128]), GREY),
        (filled(RED), RED),
        (filled((*RED, 255)), RED),
        (np.moveaxis(filled(RED), -1, 0), RED),
        (filled(0.5, "f4"), GREY),
        (filled((3, -3, np.nan), "f4"), RED),
        (filled(True, bool), (255, 255, 255)),
        (encoded(filled(RED), "PNG"), RED),
        (encoded(np.full((300, 500), 128, "u1"), "JPEG"), GREY),
    ],
    ids=lambda value: type(value).__name__,
)
def test_it_finds_and_draws_each_kind_of_image(storage, show, tmp_path, image, colour):
    storage.submit([(7, b"a name", image)], "d", 1)
    assert "'[2]'" in show("--png", tmp_path / "sheet.png")
    assert centres(tmp_path / "sheet.png", 1, 1) == [colour]


def test_the_sheet_keeps_the_order_and_names_unreadable_images(storage, show, tmp_path):
    files = [encoded(filled(n * 10), "PNG") for n in range(6)]
    files[3] = files[3][:45]
    storage.submit(((filled(0), file) for file in files), "d", 1)
    assert "Record 3 holds no readable" in show("--png", tmp_path / "sheet", "--field", 1, "--start", 1)
    assert [red for red, _, _ in centres(tmp_path / "sheet", 5, 3)] == [10, 20, 48, 40, 50]


def test_mistakes_are_explained(storage, show, tmp_path):
    storage.submit([{"n": 1, "image": filled(0)}], "d", 1)
    sheet = tmp_path / "sheet.png"
    assert "'n', 'image'" in show("--png", sheet, "--field", "img", status=2)
    assert "no image in 'n'" in show("--png", sheet, "--field", "n", status=2)
    assert "Add --png" in show("--field", "n", status=2)
    assert "--start" in show("--start", 1, status=2)
    assert "--count" in show("-n", 0, status=2)
    assert "Cannot write" in show("--png", sheet / "nowhere.png", status=1)
    assert "no revision" in show("--revision", "0" * 8, status=1)
    assert not sheet.exists()


def test_the_version_is_the_installed_one(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"datalayer {importlib.metadata.version('datalayer')}\n"


class Labelled(datalayer.DataRef):
    """Photos of one grey each, whose labels have names."""

    def __init__(self, names):
        self.spec = {"image": datalayer.Field("bytes"), "label": datalayer.Field("int64", classes=names)}

    def __len__(self):
        return 3

    def take(self, indices):
        return [{"image": encoded(filled(128), "PNG"), "label": [1, 0, -1][index]} for index in indices]


def test_nulls_and_objects_print_as_python_has_them(storage, show):
    chat = [
        {"role": "user", "content": "What is\x1b[2J two and two?"},
        {"role": "assistant", "content": None},
    ]
    first = {"chat": chat, "price": Decimal("1.50"), "map": [("a", 1)], "at": {"day": np.datetime64(1, "ns")}}
    storage.submit([first, {"chat": [], "at": None}], "d", 1)
    assert show().splitlines()[1:] == [
        "record 0",
        r"  chat    object          (2,)  [{'role': 'user', 'content': 'What is\x1b[2J two and two?'},",
        "                                 {'role': 'assistant', 'content': None}]",
        "  price   object          ()    Decimal('1.50')",
        "  map     object          (1,)  [('a', 1)]",
        "  at.day  datetime64[ns]  ()    1970-01-01T00:00:00.000000001",
        "record 1",
        "  chat    object          (0,)  []",
        "  price   object          ()    None",
        "  map     object          ()    None",
        "  at.day  datetime64[ns]  ()    None",
    ]
    assert json.loads(show("--json"))["shown"][1]["fields"]["price"]["first"] == [None]


def test_a_large_object_is_cut_short(storage, show):
    wide = {str(n): ["x" * 10**4, 10**5000, {"a": [[[[[1]]]]]}] * 10 for n in range(20)}
    storage.submit([[wide] * 10], "d", 1)
    assert len(show()) < 10_000


def test_class_names_are_listed_and_shown(storage, show, root, capsys):
    ref = storage.submit(Labelled(["cat", "dog\x1b[2J"]), "d", 1)
    assert ref.classes == ref.select("label").classes == ref.fill_nulls(0).classes == ["cat", "dog\x1b[2J"]
    assert ref.select("image").classes is None
    labels = [line.split(None, 3)[3] for line in show().splitlines() if "label" in line]
    assert labels == [r"1 ('dog\x1b[2J')", "0 ('cat')", "-1"]
    storage.submit([1, None], "gaps", 1)
    assert main(["info", str(root)]) == 0
    output = capsys.readouterr().out
    assert r"2 classes: 'cat', 'dog\x1b[2J'" in output and output.count("has nulls") == 1


def test_each_picture_has_its_class_and_stays_in_its_tile(storage, show, tmp_path):
    def captions(names):
        storage.submit(Labelled(names), "d", 1)
        show("--png", tmp_path / "sheet.png")
        with Image.open(tmp_path / "sheet.png") as sheet:
            return [sheet.crop((left, 132, left + 132, 164)).tobytes() for left in (4, 136)]

    plain, other = captions(["cat", "dog"]), captions(["cat", "猫 é\n" * 50])
    assert plain[0] != other[0] and plain[1] == other[1]


@pytest.mark.parametrize(
    "nest",
    [
        lambda file: {"bytes": file, "path": None},
        lambda file: [b"no image", file],
        lambda file: [{"type": "text"}, {"type": "image", "image": {"bytes": file}}],
    ],
)
def test_a_file_is_found_at_any_depth(storage, show, tmp_path, nest):
    file = io.BytesIO()
    Image.fromarray(filled(RED)).save(file, "WEBP", lossless=True)
    storage.submit(
        [{"boxes": np.ones((2, 4)), "photo": photo} for photo in (nest(file.getvalue()), None)], "d", 1
    )
    assert "Record 1 holds no readable" in show("--png", tmp_path / "sheet.png")
    assert centres(tmp_path / "sheet.png", 1, 2) == [RED]
