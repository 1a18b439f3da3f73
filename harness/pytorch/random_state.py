"""PyTorch's global random generators: in checkpoints, and kept apart from what must not move them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from harness.base.random_state import read_state, set_state
from harness.trial.seeding import Seeds

TorchState = dict[str, torch.Tensor]


def read_torch_state() -> TorchState:
    state = {"cpu": torch.get_rng_state()}
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    return state


def set_torch_state(state: TorchState) -> None:
    torch.set_rng_state(state["cpu"])
    if "cuda" in state and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"])


@contextmanager
def keeping_random_state() -> Iterator[None]:
    """After the block, the generators of Python, NumPy and PyTorch go on as if it had not run."""
    python_state, torch_state = read_state(), read_torch_state()
    try:
        yield
    finally:
        set_state(python_state)
        set_torch_state(torch_state)


class TorchSeeds(Seeds):
    """A trial may open a dataset and then make its model. Its weights must not depend on who built that."""

    @contextmanager
    def opening_cached_dataset(self) -> Iterator[None]:
        differences = self.operations_differ, self.python_differs
        with keeping_random_state():
            self.same_on_all_ranks()
            yield
        self.operations_differ, self.python_differs = differences
