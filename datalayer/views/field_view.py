"""What `select` and `fill_nulls` share: they change the fields of the records, and nothing else."""

from abc import abstractmethod

from datalayer.order.base import Order
from datalayer.order.windowed import WindowedShuffle
from datalayer.reading.footprint import Footprint
from datalayer.reading.source import RecordSource
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.views.base import View


class FieldView(View):
    """Has the records of its source, in their order, so it shuffles and splits as the source does."""

    def __init__(self, source: RecordSource, shaped: ShapedSchema, *recipe: str) -> None:
        super().__init__([source], len(source), shaped, *recipe)
        self.source = source

    @abstractmethod
    def over(self, source: RecordSource) -> "FieldView":
        """The same change, made to other records."""

    def find_footprint(self, name: str) -> Footprint:
        return self.source.footprint

    @property
    def index_limit(self) -> int:
        return self.source.index_limit

    def describe(self, index: int) -> str:
        return self.source.describe(index)

    def shuffled_order(self, seed: int, reshuffle: bool) -> Order:
        return self.source.shuffled_order(seed, reshuffle)

    def windowed_order(self, shuffle: WindowedShuffle, seed: int, reshuffle: bool) -> Order:
        return self.source.windowed_order(shuffle, seed, reshuffle)
