"""What Lightning's Trainer is doing with a loader, read from its loops while they call us."""

from typing import Any

from datalayer.base.callers import calling_frame
from datalayer.errors import DataLayerError
from datalayer.streaming.read_plan import Steps

# Only the ends of the module names, since the package is both lightning.pytorch and pytorch_lightning.
_FETCHERS = ".loops.fetchers"
_FIT_LOOP = ".loops.fit_loop"


def fetcher() -> Any:
    """The object that is asking for a batch, or None outside Lightning."""
    frame = calling_frame(_FETCHERS, "__next__")
    return frame and frame.f_locals["self"]


def batches_held_back() -> int:
    """How many batches Lightning reads ahead. It does so only for a loader without a length."""
    frame = calling_frame(_FETCHERS, "__iter__")
    return int(frame.f_locals["self"].prefetch_batches) if frame else 0


def begins_an_epoch(fetcher: Any) -> bool:
    return fetcher is not None and fetcher.length is not None and fetcher.fetched == 0


def has_room(fetcher: Any, rest: Steps, whole: Steps) -> bool:
    """Whether the rest of the pass fits into Lightning's epoch, which goes on from the checkpoint's batch.

    False if Lightning is still in an epoch that the loader has finished. Raises if records would be lost.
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


def _is_resuming(loop: Any) -> bool:
    return loop.trainer.ckpt_path is not None and loop._data_fetcher is None


def unloaded_state(loop: Any, loader: Any) -> Any:
    """The loader's state in the checkpoint, which Lightning leaves unloaded if it begins a new epoch."""
    if loop.restarting or not (_is_resuming(loop) and (states := loop._combined_loader_states_to_load)):
        return None
    stateful = [each for each in loop._combined_loader.flattened if hasattr(each, "load_state_dict")]
    return next((state for each, state in zip(stateful, states, strict=False) if each is loader), None)


def was_in_mid_epoch(loop: Any) -> bool:
    """Whether it is resuming from a checkpoint that was saved before its epoch's last batch."""
    batches = loop.epoch_loop.batch_progress
    return bool(
        (loop.restarting or _is_resuming(loop)) and batches.current.ready and not batches.is_last_batch
    )


def would_skip_the_rest(loop: Any) -> DataLayerError:
    return DataLayerError(
        f"The checkpoint's run was stopped after batch {loop.epoch_loop.batch_progress.current.ready:,} of "
        "an epoch, but Lightning counts that epoch as finished, and would skip the rest of it. Give the "
        "Trainer max_steps in place of max_epochs, and it goes on at the next batch."
    )


def next_epoch(loop: Any) -> int:
    epochs = loop.epoch_progress.current
    is_ending = loop.restarting and loop.epoch_loop.batch_progress.is_last_batch
    return int(epochs.started if is_ending else epochs.processed)


def refuse_resume_in_mid_epoch(loop: Any) -> None:
    batches = loop.epoch_loop.batch_progress
    if was_in_mid_epoch(loop):
        # Not a UsageError: Lightning takes a TypeError from len() to mean that there is no length.
        raise DataLayerError(
            f"Lightning is resuming at batch {batches.current.ready:,} of an epoch, but a DataLoader over "
            "to_torch() would repeat or skip records there. Resume from the end of an "
            "epoch, and use stream.to_torch_loader() from then on."
        )
