"""One worker's way through a dataset: records, NumPy batches, or a framework's dataset."""

import functools
import importlib.util
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

import numpy as np

from datalayer.base.arguments import whole_number
from datalayer.base.callers import calling_frame
from datalayer.base.indices import Indices
from datalayer.errors import MissingDependencyError
from datalayer.order.base import Span
from datalayer.records.spec import Schema
from datalayer.streaming import state as stream_state
from datalayer.streaming.engine import StreamEngine
from datalayer.streaming.passes import Passes, SharedPasses
from datalayer.streaming.ranks import loader_worker
from datalayer.streaming.read_plan import ReadPlan
from datalayer.streaming.reads import Item
from datalayer.streaming.transforms.base import Function, Transform
from datalayer.streaming.transforms.decoding import DecodeImages
from datalayer.streaming.transforms.lineage import Lineage, call_of
from datalayer.streaming.transforms.mapped import MappedBatch


class Stream(StreamEngine):
    """Made by `DataRef.stream`. Each pass over a finite stream goes on to the next epochs.

    stream = ref.stream(shuffle=True)
    for epoch in range(3):
        for batch in stream.batches(256): ...  # Another order each time.
    """

    def map(self, fn: Callable[[Any], Any], threads: int = 1, *, spec: Any = None) -> "Stream":
        """A stream of `fn(record)`, which threads work out ahead of the consumer.

        stream = ref.stream(shuffle=True).map(lambda record: record["pixels"] / 255)
        """
        return self._with_map(Function(fn, False, threads, spec))

    def random_map(
        self, fn: Callable[[Any, np.random.Generator], Any], threads: int = 1, *, spec: Any = None
    ) -> "Stream":
        """A stream of `fn(record, rng)`. The draws depend only on the stream's seed and the position.

        noisy = stream.random_map(lambda signal, rng: signal + rng.normal(size=signal.shape))
        """
        return self._with_map(Function(fn, True, threads, spec))

    def decode_images(
        self,
        field: str | int | None = None,
        size: int | tuple[int, int] | None = None,
        crop: Literal["random", "center"] | None = None,
        flip: bool = False,
        threads: int | None = None,
    ) -> "Stream":
        """A stream with uint8 RGB pixels in place of the image file in `field`.

        stream = stream.decode_images("image", size=(224, 224), crop="random", flip=True)
        """
        from datalayer.streaming.transforms.images import ImageDecoder

        any_size: Any = size  # The decoder makes a pair of one number.
        step = DecodeImages(field, ImageDecoder(any_size, crop, flip), threads)
        if self.chain is None:
            step.check(self.source.schema)
        return self._with_map(step)

    def set_epoch(self, epoch: int) -> None:
        """Make every pass from now on begin with this epoch. Streams that maps made from it catch up.

        stream.set_epoch(3)  # The epoch that `start` is in begins there.
        """
        super().set_epoch(epoch)
        self._was_placed()

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch or record that was handed out, as JSON. All ranks agree on it.

        path.write_text(json.dumps(stream.state_dict()))
        """
        with self.passes.changing() as passes:
            position = self.handed_out.position(passes.begun)
        return stream_state.state_at(self, self.next_position() if position is None else position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a stream's or a loader's state, with any ranks and batch size.

        stream.load_state_dict(json.loads(path.read_text()))
        """
        self.resume_at(stream_state.position_in(state, self))

    def to_tf_dataset(self) -> Any:
        """A `tf.data.Dataset` of records. Call its `batch` first and `map` after it, where you can."""
        _require("tensorflow", "to_tf_dataset()")
        from datalayer.frameworks.tensorflow.dataset import as_dataset

        self.handed_out.tell_origins()
        return as_dataset(self)

    def to_torch_loader(self, batch_size: int, *, pad: Any = None, **options: Any) -> Any:
        """A PyTorch `DataLoader` of tensors that can save and load its place. It takes DataLoader's options.

        loader = ref.stream(shuffle=True, rank="auto").to_torch_loader(64, num_workers=2)
        torch.save({"model": model.state_dict(), "loader": loader.state_dict()}, path)
        """
        _require("torch", "to_torch_loader()")
        from datalayer.frameworks.torch.loader import make_loader

        self.handed_out.tell_origins()
        return make_loader(self, whole_number("batch_size", batch_size, 1), pad, options)

    def to_torch(
        self, batch_size: int | None = None, drop_remainder: bool = False, *, pad: Any = None
    ) -> Any:
        """A PyTorch `IterableDataset` of records or whole batches, to wrap in a dataset of your own.

        loader = DataLoader(Augmented(stream.to_torch(batch_size=256)), batch_size=None, num_workers=2)
        """
        _require("torch", "to_torch()")
        from datalayer.frameworks.torch.dataset import TorchDataset

        if isinstance(self.passes, Passes):
            self.passes = self.lineage.passes = SharedPasses(self.passes)
        size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        self.handed_out.tell_origins()
        return TorchDataset(self, size, drop_remainder, pad)

    def read_pass(self, plan: ReadPlan, read: Callable[[Span], Iterator[Item]]) -> Iterator[Item]:
        if loader_worker() or calling_frame("torch.utils.data._utils.fetch"):
            from datalayer.frameworks.torch.own_datasets import check_bare_stream

            check_bare_stream(self)
        return super().read_pass(plan, read)

    def resume_at(self, position: int) -> None:
        super().resume_at(position)
        self._was_placed()

    @functools.cached_property
    def lineage(self) -> Lineage:
        return Lineage()

    def __copy__(self) -> StreamEngine:
        copied = super().__copy__()
        vars(copied).pop("lineage", None)
        return copied

    def _was_placed(self) -> None:
        """Streams made from this one never follow it back, since they would repeat what they have given."""
        self.lineage.note_placed()
        for stream in list(self.lineage.made):
            if not stream.lineage.is_placed and stream.next_position() < self.next_position():
                StreamEngine.resume_at(stream, self.next_position())

    def _with_map(self, step: Transform) -> "Stream":
        stream = self.with_transform(step)
        self.lineage.add(stream, call_of(step, sys._getframe(2)))
        return stream

    def _mapped(
        self, span: Span, batches: Iterable[Indices], declared: Schema | None
    ) -> Iterator[MappedBatch]:
        assert self.chain
        if self.epochs == 1 and (self.reshuffles or any(step.draws for step in self.chain.steps)):
            self.lineage.refuse_to_repeat(span.start)
        return map(self.lineage.count, super()._mapped(span, batches, declared))


def _require(package: str, purpose: str) -> None:
    """The package's extra has the same name."""
    if importlib.util.find_spec(package) is None:
        raise MissingDependencyError(purpose, package, package)
