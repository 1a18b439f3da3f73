"""Tells the class of each image by the folder that it lies in."""

import unicodedata
from collections.abc import Collection, Sequence

from datalayer.errors import UsageError
from datalayer.sources.files.listing import File
from datalayer.sources.files.split_names import split_words


def class_name(folder_name: str) -> str:
    """macOS spells an accent in another way, and the class is the same."""
    return unicodedata.normalize("NFC", folder_name)


def image_paths(files: Sequence[File], known: Collection[str]) -> list[str]:
    """Each image's path from the folder of all classes on, as "cat/1.jpg". One without a class has no slash.

    The folders that were given hold the classes. But `photos/*` and `photos/*/*.jpg` give class folders.
    """
    folders = {file.folder for file in files}
    with_images = {file.folder for file in files if "/" not in file.name}
    parents = {folder.rpartition("/")[0] for folder in folders}
    is_known = all(class_name(folder.rpartition("/")[2]) in known for folder in folders)
    if with_images == folders and (len(folders) > 1 or is_known or files[0].matched):
        prefixes = {each: "" if each in parents else f"{each.rpartition('/')[2]}/" for each in folders}
        return [prefixes[file.folder] + file.name for file in files]
    return [file.name for file in files]


def classes_of(paths: Sequence[str]) -> list[str | None]:
    folders = [path[: path.find("/") + 1] for path in paths]
    names = {folder: class_name(folder[:-1]) or None for folder in set(folders)}
    return [names[folder] for folder in folders]


def check_classes(found: Collection[str], paths: Sequence[str], known: Collection[str]) -> None:
    """Refuses a folder that lies one level too high. Its labels would look right, and mean nothing."""
    new = sorted(name for name in found if name not in known)
    splits = [name for name in new if split_words(name)]
    # One such name among many may be a real class, such as "train" or "test_tube".
    if len(splits) * 2 > len(found):
        raise UsageError(
            f"The folders {', '.join(map(repr, splits))} would become classes, but look like splits. Import "
            "each by itself, with split= (--split). If they are classes, list them in classes= (--classes)."
        )
    if len(found) == len(new) == 1 and all(path.count("/") > 1 for path in paths):
        raise UsageError(
            f"{new[0]!r} would become the only class, but has all its images in subfolders. If those are the "
            "classes, import that folder. If not, list it in classes= (--classes)."
        )
