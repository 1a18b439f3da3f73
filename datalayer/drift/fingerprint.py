"""Takes a factory's fingerprint, and says how two differ."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from datalayer.drift.files import OpenBucket, file_items, files_of
from datalayer.drift.walk import FACTORY, Walk
from datalayer.format.manifest import Fingerprint
from datalayer.report import warn

_MIXED = ["mixed"]
_MOST_LISTED = 8


@dataclass(frozen=True)
class Present:
    """A factory's fingerprint now, and how to name its items for the user."""

    fingerprint: Fingerprint
    names: dict[str, str] = field(default_factory=dict)

    def changes(self, stored: Fingerprint | None, only_values: bool = False) -> list[str]:
        """The labels whose items differ. A fingerprint that is absent, or of another version, has none."""
        if stored is None or stored.version != self.fingerprint.version:
            return []
        old, new = stored.items, self.fingerprint.items
        differing = [label for label in new | old if set(old.get(label, ())).isdisjoint(new.get(label, ()))]
        if FACTORY not in old or FACTORY not in new:  # One of them was submitted, and has no code.
            differing = [
                label for label in differing if label.startswith("file ") or (label in old and label in new)
            ]
        return [
            label
            for label in differing
            if not only_values or (label.startswith("value ") and label in old and label in new)
        ]

    def describe(self, stored: Fingerprint, labels: list[str]) -> str:
        old, new = stored.items, self.fingerprint.items
        lines = []
        # What came or went is mostly the consequence of an edit, so the edits come first.
        for label in sorted(labels, key=lambda label: (label in old) != (label in new))[:_MOST_LISTED]:
            what = "changed" if label in old and label in new else "is new" if label in new else "is gone"
            if what == "changed" and label.startswith("value "):
                before, after = old[label][0], new[label][0]
                what += (
                    ""
                    if before[0] == "#" or after[0] == "#" or old[label] == _MIXED
                    else f" from {before} to {after}"
                )
            lines.append(f"{self.names.get(label, label)} {what}")
        more = f"; and {len(labels) - _MOST_LISTED} more" if len(labels) > _MOST_LISTED else ""
        return "; ".join(lines) + more

    def mixed_with(self, others: Iterable[Fingerprint | None]) -> Fingerprint:
        """For a revision with parts of other fingerprints: what differs can never match again."""
        labels = [label for other in others for label in self.changes(other)]
        return self.fingerprint.model_copy(
            update={"items": self.fingerprint.items | dict.fromkeys(labels, _MIXED)}
        )


def of_code(factory: Any, arguments: Mapping[str, Any], getters: Mapping[str, Any]) -> Present:
    walk = Walk(getters)
    try:
        walk.run(factory, arguments)
    except Exception as error:  # Users' objects can do anything when looked at. That must not stop a run.
        walk.left_out[f"whatever follows a {type(error).__name__} while reading the factory"] = None
    name = getattr(factory, "__name__", "the factory")
    return Present(Fingerprint(items=walk.items, left_out=list(walk.left_out)), {FACTORY: f"function {name}"})


def with_sources(
    present: Present, sources: Iterable[str], parts: Collection[str], open_bucket: OpenBucket
) -> Present:
    """The files in `parts` are left out, since they select the revision."""
    files = []
    for source in sources:
        found = files_of(os.fspath(source), open_bucket)
        if not found:
            warn(f"sources= names {source}, but there is no such file. Check the path.")
        files += found
    items = file_items(files, parts)
    stamps = {label: [file.stamp] for label, file in items.items()}
    return Present(
        present.fingerprint.model_copy(update={"items": present.fingerprint.items | stamps}),
        present.names | {label: f"file {file.location}" for label, file in items.items()},
    )
