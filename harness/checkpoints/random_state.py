"""Saves the state of `random` and `np.random`, so that a resumed trial does not repeat its draws."""

import json
from pathlib import Path

from datalayer.base.files import wrap_os_errors
from harness.base.random_state import GENERATORS, read_state, seed_from, set_state
from harness.distributed.collective import Collective

_FILE = "global_generators.json"


def save_random_state(folder: Path | None, collective: Collective) -> None:
    """Every rank must call it. Only the chief has a folder."""
    with GENERATORS.in_use():
        own = read_state()
    by_rank = collective.gather(own)
    if folder is not None:
        with wrap_os_errors("write a checkpoint to", folder):
            (folder / _FILE).write_text(json.dumps(by_rank))


def restore_random_state(folder: Path, rank: int, slots: int, ranks_differ: bool) -> None:
    """Each rank continues its own sequence. A new rank gets a new one, unless all share one."""
    if not (folder / _FILE).exists():
        return
    by_rank = json.loads((folder / _FILE).read_text())
    if len(by_rank) != slots and not ranks_differ:
        set_state(by_rank[0])
    elif rank < len(by_rank):
        set_state(by_rank[rank])
    else:
        seed_from(f"{rank}/{by_rank[0]}")
