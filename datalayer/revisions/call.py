"""One call of a dataset factory, and which stored revision may answer it."""

import functools
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from datalayer.base.hashing import digest
from datalayer.base.progress import warn
from datalayer.errors import DriftError
from datalayer.format.manifest import Fingerprint, Inputs, Manifest
from datalayer.format.paths import DatasetKey
from datalayer.revisions.drift import fingerprint
from datalayer.revisions.drift.current import CurrentFingerprint, describe_change, with_effects
from datalayer.revisions.drift.findings import FACTORY, Findings
from datalayer.revisions.drift.fingerprint import Subject
from datalayer.revisions.factory import FactoryOptions
from datalayer.revisions.listed_parts import ListedParts
from datalayer.revisions.parts import Parts
from datalayer.revisions.settings import Settings
from datalayer.revisions.version1.match import Version1
from datalayer.revisions.watching.comparison import Change, Differences
from datalayer.revisions.watching.sources import SHARED
from datalayer.revisions.watching.watch import Watch

NEVER_MATCHES = "the records"
"""A label that no call has, so a fingerprint with it matches none. See `Call.must_run`."""

_MAX_LISTED = 5


@dataclass
class Call:
    options: FactoryOptions
    run: Callable[..., Any]
    """Takes a part, if there are parts."""
    settings: Settings
    current: CurrentFingerprint
    watch: Watch
    parts: Parts | ListedParts | None = None
    subject: Subject | None = None
    """None for `submit`, and in a worker."""
    version1: Version1 | None = None
    _seen_creation_times: set[Any] = field(default_factory=set)

    def __getstate__(self) -> dict[str, Any]:
        current = replace(self.current, texts=[], findings=Findings())
        return vars(self) | {"current": current, "subject": None, "version1": None}

    @property
    def key(self) -> DatasetKey:
        return self.options.key

    @functools.cached_property
    def id(self) -> str:
        """The same for calls that can differ only in their settings and parts."""
        return id_of(self.key, self.current.arguments)

    @functools.cached_property
    def parts_digest(self) -> str | None:
        return self.parts.digest if self.parts else None

    @property
    def must_run(self) -> bool:
        """Whether the factory must run even if a revision is stored: it reads a value that has no token."""
        return bool(self.current.unstable) and self.options.on_change == "rebuild"

    def has_inputs(self, inputs: Inputs, fingerprint_version: int = 2) -> bool:
        """Whether a revision was built from the same arguments and settings. Parts do not count here."""
        if fingerprint_version == 1:
            return self.version1 is not None and self.version1.has_inputs(inputs)
        return inputs.arguments == self.current.arguments and all(
            self.settings.token(name) == value for name, value in inputs.settings.items()
        )

    def choose(self, newest_first: Iterable[Manifest]) -> Manifest | None:
        """The revision that answers this call."""
        fitting = [found for found in self.with_inputs(newest_first) if self._has_parts(found)]
        if self.must_run:
            return None
        unverified = None
        # The newest fingerprint version first. A match whose sources are all here beats one with absent ones.
        for found in sorted(fitting, key=lambda found: (-found.fingerprint_version, not found.fingerprint)):
            if (
                not self.code_changes(found.fingerprint)
                and not (differences := self.source_differences(found.fingerprint)).changes
            ):
                if not differences.absent:
                    return found if unverified is None or found.fingerprint_version > 1 else unverified
                unverified = unverified or found
        if unverified or self.options.on_change == "rebuild":
            return unverified
        # A change in a part's own files builds that part under any policy.
        usable = (
            each
            for each in fitting
            if self.source_differences(each.fingerprint).changes
            == self.source_differences(each.fingerprint).shared_changes
        )
        return next(usable, None)

    def with_inputs(self, newest_first: Iterable[Manifest]) -> list[Manifest]:
        fitting = [
            found for found in newest_first if self.has_inputs(found.inputs, found.fingerprint_version)
        ]
        if not self._seen_creation_times.issuperset(found.created for found in fitting):
            self._seen_creation_times.update(found.created for found in fitting)
            self.watch.forget_what_was_seen()
        return fitting

    def code_changes(self, stored: Fingerprint | None) -> list[Change]:
        """How the code and the values differ. For version 1, its files too."""
        if stored is not None and NEVER_MATCHES in stored.items:
            return [Change(SHARED, "what the stored records were made from", "is not known")]
        if stored is None or stored.version == 1:
            labels = self.version1.changes(stored) if self.version1 else [FACTORY]
            return [Change(SHARED, self.current.name_of(label)) for label in labels]
        return [
            Change(SHARED, *self.current.describe(stored, label)) for label in self.current.changes(stored)
        ]

    def source_differences(self, stored: Fingerprint | None) -> Differences:
        return self.watch.differences(stored.sources) if stored and stored.version > 1 else Differences()

    def drift(self, stored: Fingerprint | None) -> list[Change]:
        """The changes that concern every record."""
        return self.code_changes(stored) + self.source_differences(stored).shared_changes

    def reasons_to_rebuild(self, found: Manifest) -> list[Change]:
        """Why a revision does not answer this call."""
        if self.must_run:
            return [Change(SHARED, f"value {label}", "cannot be compared") for label in self.current.unstable]
        if self.has_inputs(found.inputs, found.fingerprint_version):
            return self.code_changes(found.fingerprint) + self.source_differences(found.fingerprint).changes
        now = self.inputs(found.inputs.settings)
        return [
            Change(
                SHARED,
                f"{kind} {name if kind == 'argument' else json.loads(name)[-1]}",
                describe_change(old.get(name, "#"), new.get(name, "#")),
            )
            for kind, old, new in (
                ("argument", found.inputs.arguments, now.arguments),
                ("setting", found.inputs.settings, now.settings),
            )
            for name in old | new
            if old.get(name) != new.get(name) and found.fingerprint_version > 1
        ]

    def inputs(self, settings_read: Iterable[str]) -> Inputs:
        settings = {name: self.settings.token(name) for name in sorted(settings_read)}
        return Inputs(arguments=self.current.arguments, settings=settings, parts=self.parts_digest)

    def forget_memos(self) -> None:
        """A function with a `functools.cache` would give what it read from a file before an edit."""
        for function in self.current.findings.memoized:
            function.cache_clear()

    def fingerprint_after_run(self, revision: str) -> Fingerprint:
        found = self.current.fingerprint
        if self.subject is not None and not self.current.unstable:
            found, changed = with_effects(self.current, fingerprint.take(self.subject))
            for label in changed:
                warn(
                    f"The factory of {self.key} reads and changes {label}. It counts as it was before the "
                    "run, and a call that is answered from the cache leaves it as it is."
                )
        return (
            found.model_copy(update={"items": found.items | {NEVER_MATCHES: [revision]}})
            if self.must_run
            else found
        )

    def report_drift(self, stored: Fingerprint | None, is_pinned: bool = False) -> None:
        for label in self.current.unstable:
            warn(f"Value {label} cannot be compared, so the cached records of {self.key} may be stale.")
        changes = self.drift(stored)
        if not changes:
            return
        what = f"Since {self.key} was built, {listed(changes)}."
        remedy = 'To build it anew, set on_change="rebuild".'
        if is_pinned:
            warn(f"{what} This experiment stays on the records that it began with.")
        elif self.options.on_change == "error":
            raise DriftError(f'{what} {remedy} To use the cached records, set on_change="warn".')
        else:
            warn(f"{what} The cached records are used all the same. {remedy}")

    def _has_parts(self, found: Manifest) -> bool:
        if self.parts and not self.parts.count and found.part_count and found.fingerprint_version > 1:
            # The glob that lists them finds nothing on a machine without the raw data.
            if isinstance(self.parts, ListedParts):
                return bool(found.part_tables and found.part_tables.source == self.parts.source_digest)
            absent = self.source_differences(found.fingerprint).absent
            return len(absent) >= len(set(self.watch.plan.catalog.parts_of(found).ids.tolist()))
        if found.fingerprint_version == 1 and self.version1:
            return found.inputs.parts == self.version1.parts_digest
        return found.inputs.parts == self.parts_digest


def id_of(key: DatasetKey, arguments: dict[str, str]) -> str:
    return digest(key.folder, json.dumps(arguments, sort_keys=True))


def listed(changes: list[Change]) -> str:
    """In one line, whatever a file's name holds."""
    texts = list(dict.fromkeys(map(str, changes)))
    more = [f"and {len(texts) - _MAX_LISTED:,} more"] * (len(texts) > _MAX_LISTED)
    return "; ".join([*(text if text.isprintable() else repr(text) for text in texts[:_MAX_LISTED]), *more])
