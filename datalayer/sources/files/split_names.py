"""Notices files and folders that are named after splits."""

import re
from collections.abc import Sequence

from datalayer.base.progress import warn

_TRAINING = {"train", "training"}
_HELD_OUT = {"val", "valid", "validation", "dev", "eval", "test", "testing"}


def split_words(name: str) -> set[str]:
    return (_TRAINING | _HELD_OUT).intersection(re.split(r"[-_./]|\d+", name.lower()))


def warn_of_mixed_splits(names: Sequence[str]) -> None:
    """A downloaded dataset often has all its splits in one folder."""
    words = {name: found for name in names if (found := split_words(name))}
    training = next((name for name, found in words.items() if found & _TRAINING), None)
    held_out = next((name for name, found in words.items() if not found & _TRAINING), None)
    if training and held_out:
        warn(
            f"{training!r} and {held_out!r} look like different splits, but are now in one. To keep "
            "held-out records out of training, import each with a pattern of its own and split= (--split)."
        )
