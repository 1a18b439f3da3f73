"""A stream's loader under Accelerate.

`prepare` would rebuild a loader from its parts, share its batches out a second time, and read one ahead of
any state. So our loader claims to be prepared already, and does a prepared loader's other jobs itself.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from datalayer.base.callers import calling_frame
from datalayer.errors import UsageError
from datalayer.streaming.engine import StreamEngine

_LOADERS = "accelerate.data_loader"


class AcceleratedLoader:
    """The names that an Accelerator looks for on a loader."""

    stream: StreamEngine
    use_stateful_dataloader = True
    """Makes `save_state` and `load_state` include the loader's state."""
    end_of_dataloader = False
    remainder = 0
    """How many records of the last step to keep, where 0 is all. We never pad a step."""
    _accelerator: Any = None
    _device: Any = None

    @property
    def _is_accelerate_prepared(self) -> bool:
        if frame := calling_frame("accelerate.accelerator", "prepare_data_loader"):
            self._prepare(frame.f_locals["self"], frame.f_locals.get("device_placement"))
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        pass

    @property
    def batch_sampler(self) -> None:
        if calling_frame(_LOADERS, "skip_first_batches"):
            raise UsageError(
                "skip_first_batches() got the loader of to_torch_loader(), but load_state() has put that at "
                "its next batch already. Remove the call."
            )

    @batch_sampler.setter
    def batch_sampler(self, _: None) -> None:
        pass

    @property
    def total_batch_size(self) -> int:
        return int(vars(self)["batch_size"]) * self.stream.world_size

    def _prepare(self, accelerator: Any, device_placement: bool | None) -> None:
        if accelerator.split_batches and accelerator.num_processes > 1:
            raise UsageError(
                "The Accelerator has split_batches=True, but the batch size of to_torch_loader() is that of "
                "each process. Turn split_batches off, and divide the batch size by num_processes."
            )
        ranks = self.stream.ranks
        if ranks.is_auto or ranks.get()[1] == 1:
            parallelism = getattr(accelerator, "parallelism_config", None)
            if getattr(parallelism, "non_data_parallel_size", 1) > 1:
                if ranks.is_auto or ranks.is_default:
                    raise UsageError(
                        "Some of the Accelerator's processes share a model and need the same batches. Make "
                        "the stream with the data-parallel rank and world_size as numbers."
                    )
            else:
                self.stream.set_rank(accelerator.process_index, accelerator.num_processes)
        places = accelerator.device_placement if device_placement is None else device_placement
        self._accelerator, self._device = accelerator, accelerator.device if places else None

    def _for_accelerate(self, batches: Any) -> Iterator[Any]:
        found: Iterator[Any] = batches if self._accelerator is None else self._accelerated(batches)
        return found

    def _accelerated(self, batches: Any) -> Iterator[Any]:
        from accelerate.utils import send_to_device

        accelerator = self._accelerator
        with contextlib.ExitStack() as stack:
            self.end_of_dataloader = False
            accelerator.gradient_state._add_dataloader(self)
            stack.callback(accelerator.gradient_state._remove_dataloader, self)
            for batch in batches:
                self.end_of_dataloader = batches.is_at_end
                if batches.is_at_end and self.stream.world_size > 1 and "gather" not in vars(accelerator):
                    # The last batches may differ by a record, and Accelerate gathers only equal shapes.
                    accelerator.gather = functools.partial(_gather_unequal, accelerator.gather)
                    stack.callback(delattr, accelerator, "gather")
                if self._device is not None:
                    batch = send_to_device(batch, self._device, non_blocking=accelerator.non_blocking)
                yield batch


def _gather_unequal(gather: Any, tensor: Any) -> Any:
    from accelerate.utils import pad_across_processes, recursively_apply

    def gather_one(own: Any) -> Any:
        if not own.ndim:
            return gather(own)
        lengths = gather(torch.tensor([len(own)], device=own.device)).tolist()
        padded = gather(pad_across_processes(own)).chunk(len(lengths))
        return torch.cat([rows[:length] for rows, length in zip(padded, lengths, strict=True)])

    return recursively_apply(gather_one, tensor, error_on_other_type=True)


def check_wrapped_stream(stream: StreamEngine) -> bool:
    """Whether a loader of Accelerate's own is reading the stream. If it would go wrong, raise."""
    frame = calling_frame(_LOADERS)
    if frame is None:
        return False
    if stream.world_size > 1:
        raise UsageError(
            f"Accelerate shares out a dataset that is itself one of {stream.world_size} shares, so the "
            "other shares would never be read. Give prepare() the loader of stream.to_torch_loader(). For "
            "a library that takes only a dataset, make the stream without a rank."
        )
    if getattr(frame.f_locals.get("self"), "use_stateful_dataloader", False):
        check_count_is_known(stream, 1)
    return True


def check_count_is_known(stream: StreamEngine, records: int | None) -> None:
    """Accelerate reads a batch ahead, and on several processes reads everyone's records in the first."""
    is_alone = (stream.ranks.group or (0, 1))[1] == 1
    if not is_alone or (records is None and not calling_frame(_LOADERS)):
        raise UsageError(
            "Accelerate reads ahead in a to_torch() dataset, so its state would skip records. Give prepare() "
            "the loader of stream.to_torch_loader(), whose place save_state() keeps."
        )
