"""Picks, from the texts in a factory's code and values, those that may be paths."""

import functools
import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from datalayer.revisions.drift.path_names import UNKNOWN_TEXT
from datalayer.revisions.watching.buckets import is_url
from datalayer.revisions.watching.paths import normalized, split

_SHORT_LIST = 64
_MAX_NAMES = 1000
_LONGEST_PATH = 4096
_HAS_SUFFIX = re.compile(r"[^./]\.[A-Za-z]\w{0,9}$")


def looks_like_a_path(name: str) -> bool:
    return "/" in name.strip("/") or _HAS_SUFFIX.search(name) is not None


def is_pattern(name: str) -> bool:
    return re.search(r"[*?\[\0]", name) is not None and not _exists(name)


class PathCandidates:
    """In a name, `UNKNOWN_TEXT` stands for what is known only when the factory runs."""

    def __init__(self, spelled: Iterable[str], texts: list[Collection[Any]]) -> None:
        short = (text for each in texts if len(each) <= _SHORT_LIST for text in each)
        literal = (text for text in short if isinstance(text, str) and UNKNOWN_TEXT not in text)
        every = list(dict.fromkeys([*spelled, *literal]))
        self._usual = every[:_MAX_NAMES]
        self._long = [every[_MAX_NAMES:], *(each for each in texts if len(each) > _SHORT_LIST)]

    @functools.cached_property
    def usual(self) -> list[str]:
        """Those of the code and of small values. Any word among them may be a file or a folder."""
        return list(dict.fromkeys(_cleaned(self._usual)))

    @functools.cached_property
    def listed(self) -> list[str]:
        """Those of long lists. A vocabulary holds words such as "data", so these must look like paths."""
        texts = (text for each in self._long for text in each if isinstance(text, str))
        likely = (str(text) for text in texts if looks_like_a_path(text) and UNKNOWN_TEXT not in text)
        return list(dict.fromkeys(_cleaned(likely)))

    def distance(self, path: str) -> float:
        """How many folders lie between an absolute path and the nearest one that is named."""
        steps = 0
        while path not in self._folders:
            if path.count("/") < 2:
                return float("inf")
            path, steps = split(path)[0], steps + 1
        return steps

    @functools.cached_property
    def _folders(self) -> set[str]:
        absolute = [
            os.path.normpath(name.partition("\0")[0]) for name in self.usual + self.listed if name[0] == "/"
        ]
        return {*absolute, *(split(name)[0] for name in absolute)}


def _cleaned(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        if text and len(text) < _LONGEST_PATH and "\n" not in text and (text.isascii() or text.isprintable()):
            text = text.removeprefix("file://")
            if is_url(text):
                yield text
            elif "://" not in text:
                is_in_home = text == "~" or text.startswith("~/")
                yield normalized(os.path.expanduser("~") + text[1:] if is_in_home else text)


def _exists(name: str) -> bool:
    return UNKNOWN_TEXT not in name and os.path.lexists(name)
