"""What all views share: how they are read, and what they tell the stored datasets behind them."""

import functools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from datalayer.api.ref import DataRef
from datalayer.base.hashing import digest
from datalayer.base.indices import Indices, checked_indices
from datalayer.errors import RecordError, UsageError
from datalayer.format.record_map import RecordMap
from datalayer.order.lookahead import shards_around
from datalayer.order.permutation import Order, Span, is_uniform
from datalayer.reading.stored import StoredRef
from datalayer.records.selection.base import Selection, Shapes
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.views.footprint import Footprint, Run, ShardRef, by_dataset, runs_of_stored, size_of


class FractionSplit(NamedTuple):
    """A user's call of `split`, and the number of one of its results."""

    source: DataRef
    fractions: tuple[float, ...]
    seed: int
    side: int


class View(DataRef):
    """`recipe` is all that decides which records of its sources a view has."""

    _split: FractionSplit | None = None

    def __init__(self, sources: Sequence[DataRef], length: int, form: ShapedSchema, *recipe: str) -> None:
        self._sources, self._length, self._form = sources, length, form
        self._schema, self.spec = form.schema, form.schema.spec
        revisions = [source.revision for source in sources]
        self.revision = digest(*recipe, *map(str, revisions)) if all(revisions) else None
        self._kind, self._made_of = recipe[0], (*recipe, *sources)
        self._expected: object = None
        self._told: list[StoredRef] = []

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        revision = f", revision {self.revision[:12]}" if self.revision else ""
        return f"<DataRef {self._kind}: {self._length:,} records{revision}>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_expected": None}

    def take(self, indices: Sequence[int] | Indices) -> Any:
        selection = self._select(checked_indices(indices, len(self)))
        return selection.batch(slice(0, selection.count))

    @abstractmethod
    def _select(self, indices: Indices) -> Selection: ...

    def _runs(self) -> list[Run] | None:
        """All the records, if they follow the order of stored ones."""
        return None

    def _places(self) -> list[ShardRef]:
        """The shards that its records may lie in."""
        if self._footprint:
            return self._footprint.places
        return [place for source in self._sources for place in places_of(source)]

    @functools.cached_property
    def _footprint(self) -> Footprint | None:
        runs = self._runs()
        return Footprint(runs) if runs else None

    @property
    def _common_shapes(self) -> Shapes:
        return self._form.common_shapes

    @property
    def _records_per_read(self) -> int:
        return min(source._records_per_read for source in self._sources)

    @property
    def _reads_at_once(self) -> int:
        return self._sources[0]._reads_at_once

    @property
    def _layout(self) -> RecordMap:
        if self._footprint is None:
            raise UsageError(
                f"A windowed shuffle needs records that follow the order of stored shards, but this "
                f"{self._kind} has others. Sort a subset's indices, mix last, or use shuffle=True."
            )
        return self._footprint.layout

    def _warm(self) -> None:
        for ref, shards in by_dataset(self._places()).items():
            ref._warm_shards(shards)

    def _check_order(self, order: Order, world_size: int) -> None:
        needed_bytes = self._bytes_needed(order, world_size)
        for ref in by_dataset(self._places()):
            ref._require_room(needed_bytes, f"this {self._kind}", is_uniform(order))

    def _expect(self, order: Order, span: Span, first: int, count: int) -> None:
        goes_on = first + count < span.count
        if is_uniform(order):
            if self._expected == (span, goes_on):
                return
            self._expected, now, following = (span, goes_on), self._places(), list[ShardRef]()
        else:
            now, following = self._places_around(order, span, first)
        needed_bytes, soon, later = (
            self._bytes_needed(order, span.world_size),
            *map(by_dataset, (now, following)),
        )
        told, self._told = self._told, list(soon | later)
        for ref in dict.fromkeys(told + self._told):
            ref._expect_shards(soon.get(ref, []), later.get(ref, []), needed_bytes, goes_on)

    def _bytes_needed(self, order: Order, world_size: int) -> int:
        """The size of the shards that a rank must have at hand. In stored order, any one of them will do."""
        if is_uniform(order):
            return size_of(self._places())
        return int(order.bytes_needed(world_size)) if hasattr(order, "bytes_needed") else 0

    def _places_around(self, order: Order, span: Span, first: int) -> tuple[list[ShardRef], list[ShardRef]]:
        """The shards that a rank is reading after `first` records, and those that come next."""
        if self._footprint is None:
            return [], []
        now, following = shards_around(order, self._footprint.layout, span, first)
        return self._footprint.at(now), self._footprint.at(following)


def form_of(ref: DataRef) -> ShapedSchema:
    return ShapedSchema(ref._schema, tuple(ref._common_shapes))


def views_in(ref: DataRef) -> Iterator[View]:
    """A view, and all those that it is made of."""
    if isinstance(ref, View):
        yield ref
        for source in ref._sources:
            yield from views_in(source)


def runs_of(ref: DataRef) -> list[Run] | None:
    if isinstance(ref, StoredRef):
        return runs_of_stored(ref)
    return ref._runs() if isinstance(ref, View) else None


def places_of(ref: DataRef) -> list[ShardRef]:
    return ref._places() if isinstance(ref, View) else [run.place for run in runs_of(ref) or ()]


def checked_refs(function: str, refs: Any) -> tuple[list[DataRef], ShapedSchema]:
    """The references that a user passed, and the form of all their records together."""
    listed = list(refs) if isinstance(refs, Iterable) and not isinstance(refs, DataRef) else []
    if not listed or not all(isinstance(ref, DataRef) for ref in listed):
        kinds = (
            [type(ref).__name__ for ref in listed] if isinstance(refs, list | tuple) else type(refs).__name__
        )
        raise UsageError(
            f"{function}() got {kinds}, but needs a list of DataRefs, as a storage gives them. In a trial, "
            "get them from context.experimental.storage."
        )
    form = form_of(listed[0])
    for number, ref in enumerate(listed[1:], 1):
        try:
            form = form.merged(form_of(ref))
        except RecordError as error:
            raise RecordError(
                f"Cannot {function} dataset {number} with those before it: {error} ref.select() picks and "
                "orders fields."
            ) from None
    return listed, form
