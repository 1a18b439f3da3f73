"""What all views share. A view is a RecordSource that is made of others, and copies nothing."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from datalayer.base.hashing import digest
from datalayer.base.indices import Indices
from datalayer.errors import RecordError
from datalayer.reading.dataset import StoredDataset
from datalayer.reading.footprint import Footprint
from datalayer.reading.joint import Starts
from datalayer.reading.refs import BaseRef, UserSource, source_of
from datalayer.reading.source import ReadSize, RecordSource
from datalayer.reading.stored import StoredSource
from datalayer.records.shaped_schema import ShapedSchema


class FractionSplit(NamedTuple):
    """A user's call of `split`, and the number of one of its results."""

    source: RecordSource
    fractions: tuple[float, ...]
    seed: int
    side: int


class ViewCall(NamedTuple):
    """What a user called to get a view, with the arguments as text."""

    name: str
    sources: Sequence[RecordSource]
    arguments: dict[str, str]


class View(RecordSource):
    """`recipe` is all that decides which records of its sources a view has. It starts with the view's kind.

    Revisions hash the recipe, so its spelling must not change.
    """

    split: FractionSplit | None = None
    call: ViewCall | None = None

    def __init__(
        self, sources: Sequence[RecordSource], length: int, shaped: ShapedSchema, *recipe: str
    ) -> None:
        self.sources, self._length, self.recipe = sources, length, recipe
        self.schema, self.common_shapes = shaped.schema, shaped.common_shapes
        self.is_thread_safe = all(source.is_thread_safe for source in sources)
        revisions = [source.revision for source in sources]
        ids = (source.recipes_id if isinstance(source, View) else source.revision for source in sources)
        self.recipes_id: str = digest(*recipe, *map(str, ids))[:12]
        """Tells views apart even where a source has no revision. States store it."""
        self.revision = digest(*recipe, *map(str, revisions)) if all(revisions) else None

    def __len__(self) -> int:
        return self._length

    @property
    def read_size(self) -> ReadSize:
        return self.sources[0].read_size

    @functools.cached_property
    def footprint(self) -> Footprint:
        return self.find_footprint(f"this {self.recipe[0]}")

    def share_read(self, paths: Sequence[str] | None = None) -> float:
        """By default, a view reads all its sources' records, and has their fields."""
        return max(source.share_read(paths) for source in self.sources)

    def find_footprint(self, name: str) -> Footprint:
        """By default, the records may lie in any shard of any source."""
        return Footprint(name, [shard for source in self.sources for shard in source.footprint.shards])

    def stored_datasets(self) -> list[StoredDataset]:
        """The stored datasets that hold its records unchanged. Empty if it has any other record."""
        return []

    def in_stored(self, indices: Indices, starts: Starts) -> Indices:
        """The indices of these records among `stored_datasets`, each of which begins at its start."""
        raise NotImplementedError


def stored_datasets_of(source: RecordSource) -> list[StoredDataset]:
    if isinstance(source, StoredSource):
        return [source.dataset]
    return source.stored_datasets() if isinstance(source, View) else []


def in_stored(source: RecordSource, indices: Indices, starts: Starts) -> Indices:
    if isinstance(source, StoredSource):
        return indices + starts[source.dataset]
    assert isinstance(source, View)
    return source.in_stored(indices, starts)


def merged_schema(function: str, sources: Sequence[RecordSource]) -> ShapedSchema:
    """The schema of all their records together. `function` is what the user called."""
    merged = sources[0].shaped_schema
    for number, source in enumerate(sources[1:], 1):
        try:
            merged = merged.merged(source.shaped_schema, strict=True)
        except RecordError as error:
            raise RecordError(
                f"Cannot {function} dataset {number} with those before it: {error} ref.select() picks fields."
            ) from None
    return merged


def views_in(source: RecordSource) -> Iterator[View]:
    """A view, and all those that it is made of."""
    if isinstance(source, View):
        yield source
        for inner in source.sources:
            yield from views_in(inner)


def made_of(dataset: BaseRef | RecordSource) -> list[Any]:
    """A view's recipe and sources, which tell views without a revision apart. Empty for other datasets."""
    view = source_of(dataset) if isinstance(dataset, BaseRef) else dataset
    return [*view.recipe, *map(unwrapped, view.sources)] if isinstance(view, View) else []


def unwrapped(source: RecordSource) -> BaseRef | RecordSource:
    """The user's own object in place of its adapter."""
    return source.ref if isinstance(source, UserSource) else source
