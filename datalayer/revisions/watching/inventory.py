"""Turns what a factory named and what it was seen to read into the sources of its build."""

import contextlib
import functools
import itertools
import os
import re
import sys
import time
from collections.abc import Collection, Iterable, Iterator

from datalayer.base.files import CLOCK_TICK_NS
from datalayer.base.progress import warn
from datalayer.errors import DataLayerError
from datalayer.revisions.drift.own_code import is_own
from datalayer.revisions.drift.path_names import UNKNOWN_TEXT
from datalayer.revisions.drift.syntax import file_token
from datalayer.revisions.watching.buckets import Buckets, Stamps, is_url
from datalayer.revisions.watching.collector import Collector, entries_of
from datalayer.revisions.watching.file_digests import Digests
from datalayer.revisions.watching.path_candidates import is_pattern, looks_like_a_path
from datalayer.revisions.watching.paths import join, split
from datalayer.revisions.watching.plan import WatchPlan
from datalayer.revisions.watching.recording import Recording
from datalayer.revisions.watching.sources import SHARED, Sources, merged

_IMPORTERS = {"import_module", "__import__", "spec_from_file_location"}


class Inventory:
    """Made just before a process first runs the factory."""

    def __init__(self, plan: WatchPlan, digests: Digests) -> None:
        self._plan, self._rules, self._digests = plan, plan.rules, digests
        self._buckets = Buckets(plan.open_bucket)
        literal = [
            name for name in plan.names.usual + plan.declared if not is_url(name) and not is_pattern(name)
        ]
        # If one of these holds something afterwards, the factory put it there, perhaps by a native writer.
        self._made = dict.fromkeys(filter(_holds_nothing, literal), False)
        self._objects = [
            (url, SHARED, self._buckets.stamps(url, False)) for url in plan.declared if is_url(url)
        ]
        self._modules = set(sys.modules)
        self._named: Sources | None = None
        self._shares: dict[str, list[str]] = {}
        self._began_ns = time.time_ns()
        time.sleep(CLOCK_TICK_NS / 1e9)

    def sources(self, seen: Recording, sample: bytes, parts: Collection[str] = ()) -> tuple[Sources, Sources]:
        """What the factory names, which is the same for all parts, and what else this run read.

        `sample` is some of the records.
        """
        written = self._made | seen.written
        collector, objects = Collector(self._rules, written, self._began_ns), []
        if self._named is None:
            of_names = Collector(self._rules, written, self._began_ns) if parts else collector
            self._named = self._add_names(seen, of_names)
            if parts:
                self._named = merged([self._named, of_names.sources(self._digests)])
        for part in parts:
            assert self._plan.parts
            for path in [*self._plan.parts.paths_of(part), *self._shares.get(part, ())]:
                if is_url(path):
                    objects.append((path, part, self._buckets.stamps(path, True)))
                elif not self._rules.is_unwatched(path):
                    collector.add_path(path, part)
        self._add_seen(seen, collector)
        found = collector.sources(self._digests)
        found.objects, found.variables = objects, self._variables(seen)
        if parts and seen.written:
            files = found.files + self._named.files
            paths = (join(each.folder, name) for each in files for name in each.names)
            found.written = sorted(set(filter(collector.is_own_work, paths)))
        checkout = self._rules.anchors.checkout
        found.checkouts = [checkout] if checkout != "/" and os.fsencode(f"{checkout}/") in sample else []
        own = self._plan.catalog.location
        found.datasets = [
            each._replace(location="") if each.location == own else each for each in seen.datasets
        ]
        return self._named, merged([found, *seen.inherited])

    def _add_seen(self, seen: Recording, collector: Collector) -> None:
        for (part, path), stamp in seen.reads.items():
            if self._rules.watches_file(path):
                collector.add_file(path, self._owner(part, path), stamp)
        for (part, folder), names in seen.listed.items():
            if self._rules.watches(folder) and os.path.isdir(folder):
                collector.add_listing(folder, self._owner(part, folder), names)
        for part, pattern in seen.patterns:
            if self._rules.watches(split(pattern)[0]):
                owner = self._owner(part, pattern)
                for path in filter(os.path.isfile, collector.add_matches(pattern, owner)):
                    collector.add_file(path, owner)
        for part, path in seen.named:
            if self._is_watchable(path):
                collector.add_path(path, self._owner(part, path))

    def _owner(self, part: str, path: str) -> str:
        return part if self._plan.parts and part and self._plan.parts.is_own(path, part) else SHARED

    def _variables(self, seen: Recording) -> dict[str, list[str]]:
        """The factory may set one itself, so its value at either end matches."""
        plan = self._plan
        prefixes = tuple(word for word in plan.words if len(word) > 1 and word.isupper())
        names = [
            name for name, is_by_name in seen.variables.items() if is_by_name or name.startswith(prefixes)
        ]
        if not all(seen.variables.values()):  # It has a copy of them all, and may ask that for any.
            names += [word for word in plan.words if word.isupper() and word.isidentifier()]
        return {
            name: sorted({plan.variable_token(each.get(name)) for each in (seen.environ, os.environ)})
            for name in names
            if name not in plan.ignored
        }

    def _add_names(self, seen: Recording, collector: Collector) -> Sources:
        """Gives the rest: the names that are no local files."""
        plan, part_paths = self._plan, self._plan.parts.all_paths if self._plan.parts else None
        for name in (name for name in plan.declared if not is_url(name)):
            for path in collector.add_matches(name, SHARED, part_paths) if is_pattern(name) else [name]:
                collector.add_path(path, SHARED, part_paths)
            if not plan.exists(name):
                warn(f"sources= names {name}, but there is no such file. Check the path.")
        touched = itertools.chain((path for _, path in seen.reads), seen.written)
        opened = functools.cache(lambda: set(map(self._rules.absolute, touched)))
        for name in self._local_names():
            if not is_pattern(name):
                if self._is_watchable(name) and not self._give_to_parts([name] * os.path.isdir(name)):
                    collector.add_path(name, SHARED)
                continue
            probe = Collector(self._rules, {}, self._began_ns)
            matches = list(filter(self._is_watchable, probe.add_matches(self._as_glob(name), SHARED)))
            # If Python opened one match, no native reader is behind the pattern.
            is_seen = UNKNOWN_TEXT in name and not opened().isdisjoint(map(self._rules.absolute, matches))
            if matches and not self._give_to_parts(matches) and (plan.has_optional_files or not is_seen):
                for path in filter(self._is_watchable, collector.add_matches(self._as_glob(name), SHARED)):
                    collector.add_path(path, SHARED)
        found = Sources(modules=sorted((path, file_token(path)) for path in self._imported_by_name()))
        found.objects = [*self._objects, *self._named_objects(seen)]
        found.declared = [plan.name_digest(name) for name in plan.declared if plan.exists(name)]
        found.absent = [
            plan.name_digest(name)
            for name in [*filter(self._may_appear, plan.names.usual), *plan.declared]
            if not plan.exists(name)
        ]
        return found

    def _may_appear(self, name: str) -> bool:
        is_path = looks_like_a_path(name) and name[0] != UNKNOWN_TEXT and "**" not in name
        return is_path and self._rules.watches_file(name.replace(UNKNOWN_TEXT, "*"))

    def _local_names(self) -> Iterator[str]:
        """The names that lead somewhere. A folder that holds the program counts only joined with others."""
        usual = [re.sub(r"(/\0+)+$", "", name) or "/" for name in self._plan.names.usual if not is_url(name)]
        listed = [name for name in self._plan.names.listed if not is_url(name)]
        literal = (name for name in usual if not is_pattern(name) and os.path.isdir(name))
        bases = dict.fromkeys(
            [".", *(name for name in literal if self._rules.holds_the_program(name) and name != "/")]
        )
        yield from (name for name in usual + listed if name[0] == "/")
        for base in bases:
            entries = entries_of(base).keys() | {".."}
            for place, name in enumerate(usual + listed):
                name = name.removeprefix(f"{UNKNOWN_TEXT}/")
                first = name.partition("/")[0]
                if first in entries or (
                    place < len(usual) and is_pattern(first) and looks_like_a_path(first)
                ):
                    yield join(base, name)

    def _as_glob(self, name: str) -> str:
        folder, last = split(name)
        # What is unknown at the start of a file's name may hold folders too.
        may_descend = (
            last[:1] == UNKNOWN_TEXT and not is_pattern(folder) and not self._rules.holds_the_program(folder)
        )
        return (f"{folder}/**/{last}" if may_descend else name).replace(UNKNOWN_TEXT, "*")

    def _is_watchable(self, path: str) -> bool:
        if not os.path.isdir(path):
            is_code = path.endswith(".py") and self._rules.absolute(path) in self._code_files()
            return os.path.isfile(path) and self._rules.watches_file(path) and not is_code
        return not self._rules.holds_the_program(path) and self._rules.watches_entry(*split(path))

    def _code_files(self) -> set[str]:
        return set(map(self._rules.absolute, self._plan.code_files))

    def _give_to_parts(self, paths: list[str]) -> bool:
        """Give what is named to the parts, if it is theirs."""
        shares = self._plan.parts.divide(paths) if self._plan.parts and paths else None
        for part, share in (shares or {}).items():
            self._shares.setdefault(part, []).extend(share)
        return shares is not None

    def _imported_by_name(self) -> Iterable[str]:
        """The user's modules that `import_module` may have reached. Each counts whole."""
        if _IMPORTERS.isdisjoint(self._plan.words):
            return []
        spelled = {word.rpartition(".")[2] for word in [*self._plan.words, *self._plan.names.usual]}
        modules = [
            module
            for name, module in list(sys.modules.items())
            if name not in self._modules or name.rpartition(".")[2] in spelled
        ]
        files = (
            vars(module).get("__file__") for module in modules if type(module) is type(sys) and is_own(module)
        )
        return {file for file in files if file} - self._code_files()

    def _named_objects(self, seen: Recording) -> Iterator[tuple[str, str, Stamps]]:
        plan = self._plan
        storages = [plan.catalog.location, *(each.location for each in seen.datasets if each.location)]
        for url in filter(is_url, plan.names.usual + plan.names.listed):
            fixed = url.partition(UNKNOWN_TEXT)[0].rstrip("/")
            is_of_parts = plan.parts and any(path.startswith(fixed) for path in plan.parts.all_paths)
            if is_of_parts or not is_url(fixed) or self._rules.is_unwatched(url):
                continue
            if not any(storage.startswith(fixed) for storage in storages):
                url = url.replace(UNKNOWN_TEXT, "*")
                with _or_warning(url):
                    yield url, SHARED, self._buckets.stamps(url, False)


@contextlib.contextmanager
def _or_warning(url: str) -> Iterator[None]:
    try:
        yield
    except DataLayerError as error:
        warn(f"The factory names {url}, which cannot be watched: {error}")


def _holds_nothing(path: str) -> bool:
    try:
        with os.scandir(path) as entries:
            return next(entries, None) is None
    except FileNotFoundError:
        return True
    except (OSError, ValueError):
        return False
