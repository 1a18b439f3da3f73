"""A reference to a dataset: its length, its spec, and any of its records."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from datalayer.api.stream import Stream
from datalayer.base.indices import Indices, checked_indices
from datalayer.errors import UsageError
from datalayer.format.manifest import Manifest
from datalayer.format.part_table import ReadObject
from datalayer.order.length_groups import DEFAULT_GROUP_SIZE
from datalayer.order.windowed import WindowedShuffle
from datalayer.reading.refs import BaseRef, SourceRef, source_of
from datalayer.reading.stored import StoredSource
from datalayer.shards.base import ShardProvider
from datalayer.views.base import View
from datalayer.views.descriptions import made_by
from datalayer.views.fill import Filled
from datalayer.views.filter import filtered
from datalayer.views.pack import Packed
from datalayer.views.select import Selected
from datalayer.views.split import split
from datalayer.views.subset import subset


class DataRef(BaseRef):
    """A dataset that can be read in any order.

    A storage gives you one. To stream data that you already have without copying it, write a subclass:

        class Squares(datalayer.DataRef):
            spec = datalayer.Field("int64")

            def __len__(self):
                return 10**9

            def take(self, indices):
                return np.asarray(indices) ** 2
    """

    def __getitem__(self, index: int | slice) -> Any:
        """One record, or a batch for a slice."""
        if isinstance(index, slice):
            return self.take(np.arange(*index.indices(len(self)), dtype=np.int64))
        if isinstance(index, list | tuple | range) or np.ndim(index):
            return self.take(checked_indices(index, len(self)))
        return _records(self, checked_indices([index], len(self)))[0]

    def __getitems__(self, indices: Sequence[int] | Indices) -> list[Any]:
        """A list of records. PyTorch's DataLoader calls this for a batch, where it finds it."""
        checked = checked_indices(indices, len(self))
        return _records(self, checked) if len(checked) else []

    def __iter__(self) -> Iterator[Any]:
        return iter(self.stream())

    @functools.cached_property
    def classes(self) -> list[str] | None:
        """The class names that the label's numbers stand for, or None if the dataset has no names.

        name = ref.classes[ref[0]["label"]]
        """
        schema = source_of(self).schema
        pairs = zip(schema.paths, schema.fields, strict=True)
        named = {path: field.classes for path, field in pairs if field.classes is not None}
        if len(set(named.values())) > 1:
            raise UsageError(
                f"The fields {list(named)} have different classes. Choose one: ref.select(key).classes."
            )
        return next(map(list, named.values()), None)

    def stream(
        self,
        shuffle: bool | WindowedShuffle = False,
        seed: int = 0,
        rank: int | Literal["auto"] | None = None,
        world_size: int | Literal["auto"] | None = None,
        start: int = 0,
        epochs: int | None = 1,
        *,
        even: bool = False,
        skip_shuffle_at_epoch_end: bool = False,
        with_position: bool = False,
        group_by_length: str | int | None = None,
        group_size: int = DEFAULT_GROUP_SIZE,
    ) -> Stream:
        """One worker's share of the records, in an order that does not depend on the number of workers.

        for images, labels in ref.stream(shuffle=True, rank=1, world_size=4).batches(64): ...
        for batch in ref.stream(shuffle=True, group_by_length="tokens").batches(64, pad=0): ...
        """
        return Stream(
            self,
            shuffle=shuffle,
            seed=seed,
            rank=rank,
            world_size=world_size,
            start=start,
            epochs=epochs,
            even=even,
            skip_shuffle_at_epoch_end=skip_shuffle_at_epoch_end,
            with_position=with_position,
            group_by_length=group_by_length,
            group_size=group_size,
        )

    def subset(self, which: slice | Sequence[int] | Indices) -> "DataRef":
        """The records of a slice, or at some indices. Nothing is copied.

        first_thousand = ref.subset(slice(1000))
        """
        view = subset(source_of(self), which)
        shown = which if isinstance(which, slice | range) else f"{len(view):,} indices"
        return _view_ref(self, view, "subset", argument=shown)

    def split(
        self, shares: Sequence[float], seed: int = 0, *, key: str | int | Sequence[str | int] | None = None
    ) -> list["DataRef"]:
        """Disjoint random sides, by fractions or counts. With fractions, growth moves no record.

        train, held_out = ref.split([0.9, 0.1], seed=1)
        train, held_out = ref.split([0.9, 0.1], seed=1, key="user")  # All of a user's records share a side.
        """
        sides = enumerate(split(source_of(self), shares, seed, key))
        return [
            _view_ref(self, view, "split", shares=shares, seed=seed, key=key, side=side)
            for side, view in sides
        ]

    def select(self, fields: str | int | Sequence[str | int]) -> "DataRef":
        """The same records with only these keys, in this order. A key on its own gives the bare value.

        labelled = ref.select(["image", "label"])
        """
        return _view_ref(self, Selected(source_of(self), fields), "select", fields=fields)

    def fill_nulls(self, value: Any) -> "DataRef":
        """The same records with a value in place of each null. 0 fits any field: in text, it is "".

        complete = ref.fill_nulls(0)
        with_ages = ref.fill_nulls({"age": -1})  # Other fields keep their nulls.
        """
        return _view_ref(self, Filled(source_of(self), value), "fill_nulls", value=value)

    def filter(
        self, fn: Callable[[Any], Any], fields: str | int | Sequence[str | int] | None = None
    ) -> "DataRef":
        """The records for which `fn` is true. It gets NumPy batches of `fields`, and gives a mask for each.

        good = ref.filter(lambda batch: batch["score"] > 0.5, fields=["score"])
        """
        return _view_ref(self, filtered(source_of(self), fn, fields), "filter", fields=fields)

    def pack(
        self,
        fields: str | int | Sequence[str | int],
        length: int,
        *,
        whole: bool = False,
        pad: Any = 0,
        eos: Any = None,
    ) -> "DataRef":
        """Rows of `length` tokens, each a dict of these fields, `segment_ids` and `positions`.

        rows = ref.pack("tokens", length=2048, eos=2)  # Records end to end, cut wherever a row ends.
        rows = ref.pack(["tokens", "mask"], length=2048, whole=True)  # No record is cut.
        """
        view = Packed(source_of(self), fields, length, whole, pad, eos)
        return _view_ref(self, view, "pack", fields=fields, length=length, whole=whole, pad=pad, eos=eos)


def _view_ref(ref: DataRef, view: View, name: str, **arguments: Any) -> DataRef:
    return ViewRef(made_by(view, name, [source_of(ref)], **arguments))


def _records(ref: DataRef, indices: Indices) -> list[Any]:
    source = source_of(ref)
    if "torch.utils.data.dataloader" in sys.modules:
        from datalayer.frameworks.torch.collation import adapt_calling_loader

        adapt_calling_loader(source.schema, source.schema)
    return source.select(indices).records(slice(0, len(indices)))


class StoredRef(SourceRef, DataRef):
    """Stays on the revision that it opened. Shards are checked and mapped when they are first read."""

    source: StoredSource

    def __init__(
        self, manifest: Manifest, provider: ShardProvider, read_table: ReadObject | None = None
    ) -> None:
        super().__init__(StoredSource(manifest, provider, read_table))
        self.manifest = manifest

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredRef, (self.manifest, self.source.dataset.provider, self.source.read_table)

    def __repr__(self) -> str:
        found = self.manifest
        return (
            f"<DataRef {found.name!r} {found.version!r} {found.split!r}: {len(self):,} records, "
            f"revision {found.revision[:12]}>"
        )


class ViewRef(SourceRef, DataRef):
    source: View

    def __repr__(self) -> str:
        revision = f", revision {self.revision[:12]}" if self.revision else ""
        return f"<DataRef {self.source.recipe[0]}: {len(self):,} records{revision}>"
