"""Whether a revision or a pin that has fingerprint version 1 answers a call, by that version's own rules."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from datalayer.base.hashing import digest
from datalayer.format.manifest import Fingerprint, Inputs
from datalayer.revisions.drift.current import CurrentFingerprint
from datalayer.revisions.drift.findings import FACTORY, Captured, is_ignored
from datalayer.revisions.drift.own_code import is_own
from datalayer.revisions.drift.walk import Walk
from datalayer.revisions.parts import Parts
from datalayer.revisions.settings import Settings
from datalayer.revisions.version1 import files as file_stamps
from datalayer.revisions.version1 import tokens as old
from datalayer.revisions.watching.buckets import Buckets
from datalayer.revisions.watching.plan import WatchPlan

_MAX_SEARCHED = 1000


class Version1:
    """The call as that version saw it. Nothing is worked out until such a revision is met."""

    def __init__(
        self,
        current: CurrentFingerprint,
        arguments: Mapping[str, Any],
        settings: Settings,
        parts: Parts | None,
        plan: WatchPlan,
    ) -> None:
        self._current, self._arguments, self._settings = current, arguments, settings
        self._parts, self._plan, self._buckets = parts, plan, Buckets(plan.open_bucket)

    @functools.cached_property
    def arguments(self) -> dict[str, str]:
        tokens = {name: old.token(value) for name, value in self._arguments.items()}
        return {name: token for name, token in tokens.items() if token is not None}

    @functools.cached_property
    def part_ids(self) -> list[str]:
        return [part_id for part_id, _ in self._identified]

    @property
    def parts_digest(self) -> str | None:
        return digest(*self.part_ids) if self._parts else None

    @property
    def part_tokens(self) -> list[str]:
        return list(map(old.part_token, self._parts.values if self._parts else ()))

    def has_inputs(self, inputs: Inputs) -> bool:
        return inputs.arguments == self.arguments and all(
            self._settings.token(name, old.token) == token for name, token in inputs.settings.items()
        )

    def changes(self, stored: Fingerprint | None, only_values: bool = False) -> list[str]:
        """The stored labels that no longer hold."""
        if stored is None:
            return []
        changed = [
            label
            for label, tokens in stored.items.items()
            if not label.startswith("file ")
            and not is_ignored(label.partition(" ")[2], self._current.ignored)
            if set(tokens).isdisjoint(self._tokens(label))
        ]
        if only_values:
            return changed
        if FACTORY in self._current.items and FACTORY not in stored.items:  # It was submitted.
            changed.append(FACTORY)
        files = {label: tokens for label, tokens in stored.items.items() if label.startswith("file ")}
        if self._files:
            changed += [label for label in files | self._files if files.get(label) != self._files.get(label)]
        return changed

    @functools.cached_property
    def _identified(self) -> list[tuple[str, list[file_stamps.File]]]:
        return (
            [file_stamps.part_id(value, self._buckets) for value in self._parts.values] if self._parts else []
        )

    @functools.cached_property
    def _files(self) -> dict[str, list[str]]:
        files = [file for name in self._plan.declared for file in file_stamps.files_of(name, self._buckets)]
        return file_stamps.file_items(files, {file.location for _, own in self._identified for file in own})

    def _tokens(self, label: str) -> list[str | None]:
        if not label.startswith("value "):
            return list((self._current.findings.code | self._current.findings.generated).get(label, ()))
        values = list({id(value): value for value in self._values(label.removeprefix("value "))}.values())
        anchors = self._current.anchors
        value = values[0] if len(values) == 1 else values
        return old.value_tokens(value, Path(anchors.code), Path(anchors.checkout)) if values else []

    def _values(self, label: str) -> list[Any]:
        values = self._in_containers if label in self._in_containers else self._current.findings.values
        return [each.value for each in values.get(label, [])]

    @functools.cached_property
    def _in_containers(self) -> dict[str, list[Captured]]:
        """That version gave the functions and objects in a container labels of their own."""
        walk = Walk({}, ())
        for label, captured in self._current.findings.values.items():
            for item in (item for each in captured for item in _contents(each.value, set())):
                if is_own(type(item)):
                    walk.visit(f"an object in {label}", getattr(item, "__dict__", None))
                elif callable(item):
                    walk.visit(f"a function in {label}", item)
        return {
            label: found
            for label, found in walk.found.values.items()
            if re.search("an? (function|object) in ", label)
        }


def _contents(value: Any, seen: set[int]) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        for item in itertools.islice(value.values() if isinstance(value, dict) else value, _MAX_SEARCHED):
            yield item
            yield from () if is_own(type(item)) else _contents(item, seen)
        yield getattr(value, "default_factory", None)
