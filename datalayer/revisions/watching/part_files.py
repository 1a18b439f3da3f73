"""Tells which files belong to one part alone, so that a change in them builds only that part.

Whether a part's factory opened a file does not tell: a shared one may be read once and remembered. So a
file is a part's own only if its name has the part in it, as `day-3.txt` has 3.
"""

import functools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from datalayer.revisions.drift.anchors import is_within
from datalayer.revisions.watching.buckets import is_url
from datalayer.revisions.watching.collector import entries_of
from datalayer.revisions.watching.paths import PathRules, is_placeholder, join, normalized, split

Words = tuple[str, ...]

_NEAREST_FOLDERS = 3
_MAX_WORDS = 12


class PartFiles:
    def __init__(self, values: Mapping[str, Any], rules: PathRules) -> None:
        """`values` are the parts by their ids."""
        self._values, self._rules = values, rules

    def paths_of(self, part: str) -> list[str]:
        """The texts in a part that are URLs, or paths that exist."""
        return [
            text if is_url(text) else normalized(text)
            for text in self._texts_of(part)
            if is_url(text) or os.path.exists(text)
        ]

    @functools.cached_property
    def all_paths(self) -> set[str]:
        """Any text in a part may be among them, since asking which exist would cost a `stat` for each."""
        texts = (text for part in self._values for text in self._texts_of(part))
        return {text if is_url(text) else self._rules.absolute(text) for text in texts}

    def is_own(self, path: str, part: str) -> bool:
        runs = {run for name in path.split("/")[-_NEAREST_FOLDERS - 1 :] for run in _runs(name)}
        if not runs.isdisjoint(self._words_of(part)):
            return True
        absolute = self._rules.absolute(path)
        return any(is_within(absolute, self._rules.absolute(own)) for own in self.paths_of(part))

    def divide(self, paths: list[str]) -> dict[str, list[str]] | None:
        """Each part's share of these files and folders. None if they are shared: most parts have none."""
        shares: dict[str, list[str]] = {}
        left, seen, is_of_parts = paths[::-1], set(), False
        while left:
            path = left.pop()
            if self._rules.absolute(path) in self.all_paths:
                is_of_parts = True
                continue
            owners = {part for run in _runs(split(path)[1]) for part in self._by_words.get(run, ())}
            for part in owners:
                shares.setdefault(part, []).append(path)
            if not owners and os.path.isdir(path) and os.path.realpath(path) not in seen:
                seen.add(os.path.realpath(path))
                names = (name for name in entries_of(path) if self._rules.watches_entry(path, name))
                left += [join(path, name) for name in names if not is_placeholder(name)]
        return shares if is_of_parts or 2 * len(shares) > len(self._values) else None

    def _texts_of(self, part: str) -> Iterator[str]:
        """Those that could be the path of a part's own file or folder."""
        for leaf in leaves(self._values[part]):
            text = os.fsdecode(leaf) if isinstance(leaf, str | os.PathLike) else ""
            if text and "\0" not in text and not self._rules.holds_the_program(text):
                yield text

    def _words_of(self, part: str) -> list[Words]:
        names = (
            os.path.splitext(os.path.basename(os.fsdecode(leaf)))[0]
            if isinstance(leaf, str | os.PathLike)
            else str(leaf)
            for leaf in leaves(self._values[part])
        )
        return [words for name in names if (words := _words(name))]

    @functools.cached_property
    def _by_words(self) -> dict[Words, list[str]]:
        found: dict[Words, list[str]] = {}
        for part in self._values:
            for words in self._words_of(part):
                found.setdefault(words, []).append(part)
        return found


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(item)
    else:
        yield value


def _words(name: str) -> Words:
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\W\d_]+", name))[:_MAX_WORDS]


def _runs(name: str) -> Iterator[Words]:
    words = _words(name)
    return (words[low:high] for low in range(len(words)) for high in range(low + 1, len(words) + 1))
