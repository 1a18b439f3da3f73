"""Tells what kind of loader a trial returned, and refuses or warns of one that would train wrongly."""

import logging
from collections.abc import Iterable
from typing import Any

import torch

from datalayer import Stream
from datalayer.frameworks.torch.loader import StreamLoader
from harness.distributed.collective import Collective
from harness.errors import HarnessError
from harness.job.spec import Slot
from harness.pytorch.data_loader import DataLoader
from harness.pytorch.feed.map_style import MapStyleSource
from harness.pytorch.feed.record_order import reordered_table
from harness.pytorch.feed.source import Source
from harness.pytorch.feed.streams import StreamSource
from harness.trial.env import EnvContext
from harness.trial.feed.source import TrialStream

log = logging.getLogger("harness")

_TO_LOADER = "stream.to_torch_loader(context.get_per_slot_batch_size())"
_UNCHECKED = "context.experimental.disable_dataset_reproducibility_checks()"


def source_of(loader: Any, role: str, seed: int, allow_plain: bool) -> Source | None:
    """None for a plain loader, which is used untouched."""
    if isinstance(loader, StreamLoader) and isinstance(loader.stream, TrialStream):
        return StreamSource(loader, role, seed)
    if isinstance(loader, DataLoader):
        if isinstance(loader.dataset, torch.utils.data.IterableDataset | Stream):
            raise HarnessError(
                f"the {role} DataLoader has a {type(loader.dataset).__name__}, but needs a dataset with "
                f"__len__ and __getitem__. Yield the records from a function with a cache decorator, and "
                f"return its {_TO_LOADER}."
            )
        return MapStyleSource(loader, role, seed)
    if allow_plain and isinstance(loader, Iterable) and not isinstance(loader, Stream):
        return None
    raise HarnessError(f"build_{role}_data_loader returned {_why_not(loader)}")


def _why_not(loader: Any) -> str:
    if isinstance(loader, Stream):
        return f"a stream of single records, but must return a loader. Return {_TO_LOADER}."
    if isinstance(loader, StreamLoader):
        return (
            "the loader of a stream that no cache decorator made, so a resume could not tell whether its "
            "data is still the same. Return the DataRef from a function with a cache decorator, and call "
            "to_torch_loader on what that gives."
        )
    if isinstance(loader, torch.utils.data.DataLoader):
        return (
            "a torch.utils.data.DataLoader, which the harness can neither share among ranks nor resume. Give "
            f"the same arguments to harness.pytorch.DataLoader. To do both yourself, call {_UNCHECKED} first."
        )
    found = "None" if loader is None else f"a {type(loader).__name__}"
    return f"{found}, but must return a harness.pytorch.DataLoader, or a cached dataset's {_TO_LOADER}."


def check_training(source: Source, env: EnvContext) -> None:
    size = env.per_slot_batch_size
    if source.batch_size is None:
        sizes = source.sizes(Slot())
        if env.size > 1 or None in sizes or max(filter(None, sizes), default=0) != size:
            log.warning(
                "the training loader makes its own batches, so each rank takes the next one at each step, "
                "and the global batches depend on the number of slots. Lengths in records count %d for each "
                "batch, whatever it holds.",
                size,
            )
    elif source.batch_size != size:
        raise HarnessError(
            f"the training loader's batch size is {source.batch_size}, but global_batch_size "
            f"{env.global_batch_size} gives each of {env.size} slots {size}. Pass "
            "context.get_per_slot_batch_size(), and set the size with global_batch_size. If each item of the "
            "dataset is a whole batch, pass batch_size=None."
        )


def check_validation(source: Source) -> None:
    if source.drops_last:
        log.warning(
            "the validation loader has drop_last=True, which leaves out the last records, and others on "
            "another number of slots. Remove it to validate on all of them."
        )


def check_record_order(loader: Any, role: str, collective: Collective) -> None:
    if isinstance(loader, DataLoader) and (table := reordered_table(loader.dataset, collective)):
        raise HarnessError(
            f"the {role} loader's {table} has its rows in another order on each rank, so some records would "
            "repeat and others be missed. Sort what comes from a set or a folder's listing, and seed a "
            "generator of your own with context.get_trial_seed()."
        )


def check_ranks_agree(sources: dict[str, Source | None], collective: Collective) -> None:
    by_rank = collective.gather({role: source and source.identity for role, source in sources.items()})
    for rank, identities in enumerate(by_rank):
        for role, identity in identities.items():
            if identity != by_rank[0][role]:
                raise HarnessError(
                    f"the {role} loader has other records or another order on rank {rank} than on rank 0, so "
                    "their shares would not add up. Give every rank the whole dataset, without a "
                    "DistributedSampler: the harness shares it out. Seed a generator of your own with "
                    "context.get_trial_seed(), also for random_split."
                )
