"""Makes a `Call` of a factory and its arguments: takes the fingerprint, and plans what to watch."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from datalayer.base.hashing import digest
from datalayer.revisions.call import Call
from datalayer.revisions.catalog import Catalog
from datalayer.revisions.drift import fingerprint
from datalayer.revisions.drift.anchors import Anchors
from datalayer.revisions.drift.current import CurrentFingerprint
from datalayer.revisions.drift.fingerprint import Subject
from datalayer.revisions.factory import PART, FactoryOptions, check_ignored, named_arguments, parameters_of
from datalayer.revisions.listed_parts import ListedParts
from datalayer.revisions.parts import Parts, identify
from datalayer.revisions.settings import Scope
from datalayer.revisions.version1.match import Version1
from datalayer.revisions.watching.part_files import PartFiles
from datalayer.revisions.watching.path_candidates import PathCandidates
from datalayer.revisions.watching.paths import PathRules
from datalayer.revisions.watching.plan import WatchPlan
from datalayer.revisions.watching.watch import Watch
from datalayer.stores.urls import open_with_same_keys


@dataclass(frozen=True)
class CallSetup:
    catalog: Catalog
    scope: Scope
    catalog_of: Callable[[Any], Catalog | None]
    """Gives a value's catalog if the value is a storage."""

    def of_factory(
        self,
        factory: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        options: FactoryOptions,
    ) -> Call:
        has_parts, settings = options.parts is not None, self.scope.settings
        named = named_arguments(factory, (PART, *args) if has_parts else args, kwargs, options.ignored)
        # An argument's name leaves out that argument, and no other value that happens to share it.
        ignored = set(options.ignored) - {*parameters_of(factory), *kwargs}
        catalogs: dict[str, Catalog] = {}
        subject = Subject(
            factory, named, ignored, self.scope.getters, functools.partial(self._stand_in, catalogs)
        )
        current = fingerprint.take(subject)
        check_ignored(factory, ignored, current.findings.words)
        parts = None if options.parts is None else identify(options.parts, current.anchors)
        watch = self._watch(current, options, parts, catalogs)
        version1 = Version1(current, named, settings, parts, watch.plan)
        run = functools.partial(_run, factory, args, kwargs)
        return Call(options, run, settings, current, watch, parts, subject, version1)

    def of_records(self, records: Iterable[Any], options: FactoryOptions) -> Call:
        current = CurrentFingerprint(Anchors.of(None), "submit", unstable=["the records"])
        return Call(
            options, lambda: records, self.scope.settings, current, self._watch(current, options, None, {})
        )

    def of_listed(self, parts: ListedParts, options: FactoryOptions) -> Call:
        current = CurrentFingerprint(
            Anchors.of(None), "import", arguments={"import options": f"#{digest(parts.options)}"}
        )
        watch = self._watch(current, options, None, {})
        return Call(options, parts.reader.read, self.scope.settings, current, watch, parts)

    def _stand_in(self, catalogs: dict[str, Catalog], value: Any) -> Any:
        """A storage counts by where it is. The call's own may move."""
        if (catalog := self.catalog_of(value)) is None:
            return value
        catalogs[catalog.location] = catalog
        return {"cache": None if catalog.location == self.catalog.location else catalog.location}

    def _watch(
        self,
        current: CurrentFingerprint,
        options: FactoryOptions,
        parts: Parts | None,
        catalogs: dict[str, Catalog],
    ) -> Watch:
        found = current.findings
        rules = PathRules(current.anchors, options.unwatched + found.unwatched, self.scope.outputs)
        plan = WatchPlan(
            rules=rules,
            names=PathCandidates(found.path_names, current.texts),
            declared=options.sources,
            parts=PartFiles(dict(zip(parts.ids, parts.values, strict=True)), rules) if parts else None,
            words=found.words,
            code_files=found.files,
            has_optional_files=found.has_optional_files,
            ignored={*current.ignored, *(text for text, is_input in found.texts.items() if not is_input)},
            open_bucket=functools.partial(open_with_same_keys, self.catalog.store),
            catalogs=catalogs | {"": self.catalog},
        )
        return Watch(plan, options.key)


def _run(factory: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any], *part: Any) -> Any:
    return factory(*part, *args, **kwargs)
