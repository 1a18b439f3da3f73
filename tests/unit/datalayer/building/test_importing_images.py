"""Folders of images: their records, and the numbers of their classes."""

import shutil
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest

import datalayer
from datalayer.errors import UsageError
from tests.support.import_samples import labels, parts_built, photos, png, write


@pytest.fixture
def pets(tmp_path):
    return photos(tmp_path / "pets", "dog/1.png", "cat/_DSC2.PNG", "cat/1.png")


def classes(ref):
    return ref.spec["label"].classes


@pytest.mark.parametrize("end", ["", "/*", "/*/*.png", "/**/*.png"])
def test_a_subfolder_is_a_class(storage, pets, end):
    ref = storage.import_files(f"{write(pets, {'.DS_Store': b'', 'cat/._1.png': b''})}{end}", "pets", "v1")
    assert list(ref) == [
        {"image": (pets / path).read_bytes(), "label": label, "path": path}
        for path, label in (("cat/1.png", 0), ("cat/_DSC2.PNG", 0), ("dog/1.png", 1))
    ]
    assert classes(ref) == classes(storage.fetch("pets", "v1")) == ("cat", "dog")


def test_several_folders_of_classes_and_folders_within_a_class(storage, pets, tmp_path):
    more = write(tmp_path / "second", {"dog/1.png": png(1), "dog/2020/1.png": png(2)})
    ref = storage.import_files([pets, more], "pets", "v1")
    assert [record["label"] for record in ref] == [0, 0, 1, 1, 1]
    assert [ref[3]["image"], ref[4]["image"]] == [png(1), png(2)]


def test_growth_reads_only_new_photos_and_keeps_labels_and_sides(storage, tmp_path, caplog):
    folder = photos(tmp_path / "pets", *(f"{kind}/{n}.png" for kind in ("cat", "dog") for n in range(40)))
    before = storage.import_files(folder, "pets", "v1")
    parts_built(caplog)
    after = storage.import_files(photos(folder, "ant/1.png", "cat/05.png"), "pets", "v1")
    assert parts_built(caplog) == 2
    assert labels(after) == labels(before) | {"ant/1.png": 2, "cat/05.png": 0}
    for old, new in zip(before.split([0.5, 0.5], seed=1), after.split([0.5, 0.5], seed=1), strict=True):
        assert labels(old).keys() == labels(new).keys() - {"ant/1.png", "cat/05.png"}
    shutil.rmtree(folder / "cat")
    without = storage.import_files(folder, "pets", "v1")
    assert classes(without) == ("cat", "dog", "ant") and set(labels(without).values()) == {1, 2}


def test_a_photo_that_is_moved_to_another_class_gets_its_label(storage, pets):
    storage.import_files(pets, "pets", "v1")
    (pets / "cat/1.png").replace(pets / "dog/1.png")
    ref = storage.import_files(pets, "pets", "v1")
    assert len(ref) == 2 and ref[1] == {
        "image": (pets / "dog/1.png").read_bytes(),
        "label": 1,
        "path": "dog/1.png",
    }


def test_splits_share_one_numbering(storage, tmp_path):
    train = photos(tmp_path / "train", "cat/1.png", "émeu/1.png")
    held_out = photos(tmp_path / "val", "ant/1.png", unicodedata.normalize("NFD", "émeu/2.png"))
    storage.import_files(train, "pets", "v1")
    assert list(labels(storage.import_files(held_out, "pets", "v1", split="val")).values()) == [2, 1]
    assert classes(storage.import_files(train, "pets", "v1")) == ("cat", "émeu", "ant")
    assert classes(storage.import_files(held_out, "pets", "v2")) == ("ant", "émeu")


def test_imports_at_the_same_time_agree_on_the_numbers(root, tmp_path):
    def run(name):
        folder = photos(tmp_path / name, f"{name}/1.png", "zebra/1.png")
        return datalayer.open_storage(root).import_files(folder, "pets", "v1", split=name)

    with ThreadPoolExecutor(3) as pool:
        refs = list(pool.map(run, ["ant", "bee", "cat"]))
    names = max(map(classes, refs), key=len)
    assert sorted(names) == ["ant", "bee", "cat", "zebra"]
    assert all(path == f"{names[label]}/1.png" for ref in refs for path, label in labels(ref).items())


def test_classes_sets_the_numbering(storage, pets):
    storage.import_files(pets, "pets", "v1")
    ref = storage.import_files(pets, "pets", "v1", classes=["ant", "dog", "cat"])
    assert list(labels(ref).values()) == [2, 2, 1]
    assert labels(storage.import_files(pets, "pets", "v1", split="val")) == labels(ref)
    with pytest.raises(UsageError, match="'dog', which classes= lacks"):
        storage.import_files(pets, "pets", "v2", classes=["cat"])
    with pytest.raises(UsageError, match=r"Class 0 would be 'cat'.*but is 'ant'"):
        storage.import_files(pets, "pets", "v1", split="test", classes=["cat", "dog"])


def test_images_without_subfolders_have_no_label(storage, pets):
    assert list(storage.import_files(pets / "dog", "dogs", "v1")[0]) == ["image", "path"]


def test_folders_of_splits_are_not_taken_for_classes(storage, tmp_path):
    folder = photos(tmp_path / "pets", "train/cat/1.png", "test/cat/1.png")
    with pytest.raises(UsageError, match="look like splits"):
        storage.import_files(folder, "pets", "v1")
    assert classes(storage.import_files(folder, "pets", "v1", classes=["train", "test"])) == ("train", "test")


def test_the_folder_above_that_of_the_classes_is_refused(storage, tmp_path):
    with pytest.raises(UsageError, match="'images' would become the only class"):
        storage.import_files(photos(tmp_path / "pets", "images/cat/1.png", "images/dog/1.png"), "pets", "v1")


@pytest.mark.parametrize(("name", "data"), [("dog/2.png", png(1)[:-9]), ("stray.png", png(1))])
def test_a_broken_or_stray_image_is_an_error_or_is_skipped(storage, pets, caplog, name, data):
    with pytest.raises(datalayer.RecordError, match=name):
        storage.import_files(write(pets, {name: data}), "pets", "v1")
    parts_built(caplog)
    assert len(storage.import_files(pets, "pets", "v1", on_error="skip")) == 3
    assert "Skipped 1 broken" in caplog.text and name in caplog.text
    assert parts_built(caplog) == 1
    with pytest.raises(datalayer.RecordError, match=name):
        storage.import_files(pets, "pets", "v1")


def test_columns_choose_among_the_fields(storage, pets):
    assert storage.import_files(pets, "pets", "v1", columns=["path", "label"])[2] == {
        "path": "dog/1.png",
        "label": 1,
    }
    with pytest.raises(UsageError, match="'jpg'"):
        storage.import_files(pets, "pets", "v1", columns=["jpg"])
