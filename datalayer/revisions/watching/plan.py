"""What is known of a call's sources before its factory runs."""

import glob
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from datalayer.base.hashing import digest
from datalayer.format.manifest import Manifest
from datalayer.format.paths import DatasetKey
from datalayer.revisions.catalog import Catalog
from datalayer.revisions.drift.anchors import Anchors, is_within
from datalayer.revisions.drift.path_names import UNKNOWN_TEXT
from datalayer.revisions.drift.tokens import Hasher
from datalayer.revisions.watching.buckets import is_url
from datalayer.revisions.watching.part_files import PartFiles
from datalayer.revisions.watching.path_candidates import PathCandidates, is_pattern
from datalayer.revisions.watching.paths import PathRules
from datalayer.stores.base import Store


@dataclass(frozen=True)
class WatchPlan:
    rules: PathRules
    names: PathCandidates
    declared: list[str]
    """What `sources=` names."""
    parts: PartFiles | None
    words: Collection[str]
    """Every name and text in the factory's code."""
    code_files: Collection[str]
    has_optional_files: bool
    ignored: Collection[str]
    """The variables that do not count: those in `ignore=`, and those that the code only reports."""
    open_bucket: Callable[[str], Store]
    catalogs: Mapping[str, Catalog]
    """Those of the storages that the factory captures, by location. "" is the call's own."""

    @property
    def catalog(self) -> Catalog:
        return self.catalogs[""]

    def revisions_at(self, location: str, key: DatasetKey) -> list[Manifest]:
        """Newest first."""
        catalog = self.catalogs.get(location) or Catalog(self.open_bucket(location))
        return catalog.newest_first(key)

    def name_digest(self, name: str) -> str:
        return digest(self.rules.anchors.fixed_spelling(name))

    def variable_token(self, value: str | None) -> str:
        return Hasher(self.rules.anchors.fixed_spelling).hash(value).token

    def exists(self, name: str) -> bool:
        if is_url(name):
            return True
        if is_pattern(name):
            return any(glob.iglob(name.replace(UNKNOWN_TEXT, "*"), recursive=True))
        return os.path.exists(name)

    def locate(self, then: Anchors, path: str) -> str:
        """Where the factory would now find what it found at `path`, when its code lay elsewhere."""
        now = self.rules.anchors
        if then == now or not path.startswith("/"):
            return path
        with_code = os.path.normpath(os.path.join(now.code, os.path.relpath(path, then.code)))
        options = [with_code, path] if is_within(path, then.checkout) else [path, with_code]
        if is_within(path, then.user):
            options.insert(len(options) - 1 + (now.user == then.user), now.user + path[len(then.user) :])
        return min(options, key=self.names.distance)
