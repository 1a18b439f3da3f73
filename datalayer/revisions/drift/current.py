"""A factory's fingerprint as it is now, and how that differs from a stored one."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from datalayer.format.manifest import Fingerprint
from datalayer.revisions.drift.anchors import Anchors
from datalayer.revisions.drift.findings import FACTORY, Findings, is_ignored

ABSENT = "absent"


@dataclass
class CurrentFingerprint:
    """A factory's fingerprint now."""

    anchors: Anchors
    name: str
    ignored: Collection[str] = ()
    items: dict[str, list[str]] = field(default_factory=dict)
    left_out: dict[str, None] = field(default_factory=dict)
    arguments: dict[str, str] = field(default_factory=dict)
    """The tokens that select a revision."""
    unstable: list[str] = field(default_factory=list)
    """Captured values that have no token. Nobody can tell what the factory returns without running it."""
    texts: list[Collection[Any]] = field(default_factory=list)
    """The strings in its values, any of which may be a path."""
    findings: Findings = field(default_factory=Findings)
    lazily_filled: set[str] = field(default_factory=set)
    """The labels of values that a run may fill in without a different result next time."""

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(items=self.items, left_out=sorted(self.left_out, key=lambda text: "," in text))

    def changes(self, stored: Fingerprint) -> list[str]:
        """The labels whose items differ, edits first: new and removed items mostly follow from those."""
        old, new = stored.items, self.items
        labels = [
            label
            for label in new | old
            if set(old.get(label, [ABSENT])).isdisjoint(new.get(label, [ABSENT]))
            and not is_ignored(label.partition(" ")[2], self.ignored)
        ]
        return sorted(labels, key=lambda label: (label in old) != (label in new))

    def changed_values(self, stored: Fingerprint) -> list[str]:
        both = self.items.keys() & stored.items.keys()
        return [label for label in self.changes(stored) if label.startswith("value ") and label in both]

    def name_of(self, label: str) -> str:
        return f"function {self.name}" if label == FACTORY else label

    def describe(self, stored: Fingerprint, label: str) -> tuple[str, str]:
        """What differs, and how."""
        old, new = stored.items.get(label), self.items.get(label)
        if not (old and new):
            return self.name_of(label), "is new" if new else "is gone"
        how = describe_change(old[0], new[0]) if label.startswith("value ") else "changed"
        return self.name_of(label), how


def describe_change(old: str, new: str) -> str:
    return "changed" if "#" in (old[0], new[0]) else f"changed from {old} to {new}"


def with_effects(before: CurrentFingerprint, after: CurrentFingerprint) -> tuple[Fingerprint, list[str]]:
    """The fingerprint of a build, and the values that it both read and changed.

    What a run only fills in, such as a tokenizer that is loaded on first use, matches in either state.
    """
    items, changed = dict(before.items), []
    for label in after.changes(before.fingerprint):
        if label in before.lazily_filled or label not in before.items or label not in after.items:
            items[label] = [*before.items.get(label, [ABSENT]), *after.items.get(label, [ABSENT])]
        elif label.startswith("value "):
            changed.append(label)
    return before.fingerprint.model_copy(update={"items": items}), changed
