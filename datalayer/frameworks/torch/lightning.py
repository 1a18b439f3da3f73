"""What Lightning's Trainer is doing with a loader, read from its loops while they call us."""

from typing import Any

from datalayer.base.callers import calling_frame
from datalayer.errors import DataLayerError
from datalayer.streaming.read_plan import Steps

# The ends of the names, since the package is both lightning.pytorch and pytorch_lightning.
_FETCHERS = ".loops.fetchers"
_FIT_LOOP = ".loops.fit_loop"


def fetcher() -> Any:
    """The object that is asking for a batch, or None outside Lightning."""
    frame = calling_frame(_FETCHERS, "__next__")
    return frame and frame.f_locals["self"]


def batches_held_back() -> int:
    """Lightning stays a batch ahead of a loader without a length. It then reads as it makes the iterator."""
    frame = calling_frame(_FETCHERS, "__iter__")
    return int(frame.f_locals["self"].prefetch_batches) if frame else 0


def begins_an_epoch(fetcher: Any) -> bool:
    return fetcher is not None and fetcher.length is not None and fetcher.fetched == 0


def has_room(fetcher: Any, rest: Steps, whole: Steps) -> bool:
    """Lightning counts on from the checkpoint's batch, and ends the epoch at the loader's length.

    False if it is still in an epoch that the loader has finished. Raises if it would cut an epoch short.
    """
    if fetcher is None or fetcher.length != whole.count:
        return True
    room = whole.count - int(fetcher.fetched)
    if room < rest.count and rest.span != whole.span:
        raise DataLayerError(
            f"The interrupted epoch has {rest.count:,} batches left, but Lightning would end it after "
            f"{max(room, 0):,}, because the checkpoint's steps were smaller. Keep the number of ranks times "
            "the batch size as it was, or resume from a checkpoint at the end of an epoch."
        )
    return rest.count <= room


def fit_loop() -> Any:
    """The training loop, while it sets up its loaders. Otherwise None."""
    frame = calling_frame(_FIT_LOOP, "setup_data")
    return frame and frame.f_locals["self"]


def restores_loaders(loop: Any) -> bool:
    """Whether it is resuming with a loader that has a state, such as a StatefulDataLoader."""
    is_stateful = any(hasattr(loader, "load_state_dict") for loader in loop._combined_loader.flattened)
    return bool(loop.restarting and is_stateful)


def next_epoch(loop: Any) -> int:
    epochs = loop.epoch_progress.current
    is_ending = loop.restarting and loop.epoch_loop.batch_progress.is_last_batch
    return int(epochs.started if is_ending else epochs.processed)


def refuse_resume_in_mid_epoch(loop: Any) -> None:
    batches = loop.epoch_loop.batch_progress
    if loop.restarting and batches.current.ready and not batches.is_last_batch:
        # Not a UsageError: Lightning takes a TypeError from len() to mean that there is no length.
        raise DataLayerError(
            f"Lightning is resuming at batch {batches.current.ready:,} of an epoch, but a DataLoader over "
            "to_torch() has no state in the checkpoint, and would repeat records. Resume from the end of an "
            "epoch, and use stream.to_torch_loader() from then on."
        )
