"""Checks a stream that a user's own PyTorch dataset loops over, since nothing divides it among workers."""

import os

from torch.utils.data import IterableDataset, get_worker_info

from datalayer.errors import UsageError
from datalayer.frameworks.torch import accelerate
from datalayer.frameworks.torch.collation import adapt_calling_loader
from datalayer.streaming.engine import StreamEngine
from datalayer.streaming.passes import Passes


def check_bare_stream(stream: StreamEngine) -> None:
    """Refuse a stream that a user's own dataset reads in a way that repeats records or orders."""
    if stream.chain is None:
        adapt_calling_loader(stream.schema, stream.source.schema)
    worker = get_worker_info()
    if worker is not None and not isinstance(worker.dataset, IterableDataset):
        return
    if not accelerate.check_wrapped_stream(stream) and stream.shuffle:
        stream.ranks.refuse_default_in_a_group()
    if worker is None:
        return
    is_inherited, ranks = stream.made_in_pid != os.getpid(), stream.ranks
    processes, left = divmod(stream.world_size, worker.num_workers)
    is_shared_out = not (is_inherited or ranks.is_auto or left) and worker.id in (
        stream.rank % worker.num_workers,
        stream.rank // processes,
    )
    with stream.passes.changing() as passes:
        forgets_its_epoch = is_inherited and stream.reshuffles and passes.fixed_start is None
    if worker.num_workers > 1 and not is_shared_out:
        problem = f"each of its {worker.num_workers} workers would give every record"
    elif forgets_its_epoch and isinstance(stream.passes, Passes):
        problem = "its worker has only a copy of the stream, so every epoch would have the same order"
    else:
        return
    raise UsageError(
        f"A DataLoader's dataset loops over a stream, but {problem}. Use stream.to_torch_loader(), or call "
        "stream.to_torch() in the dataset's __init__ and loop over that: it shares the records out."
    )
