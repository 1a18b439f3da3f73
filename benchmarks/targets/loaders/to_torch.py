"""datalayer to batches of tensors, through its DataLoader."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import datalayer.frameworks.torch.loader  # noqa: F401  No clock runs during an import.
from benchmarks.targets.loaders.stored import Stored
from benchmarks.targets.source import Batch


class ToTorch(Stored):
    def epochs(self) -> Iterator[Iterable[Batch]]:
        return itertools.repeat(self._loader())

    def resume(self, state: Any) -> Any:
        loader = self._loader()
        loader.load_state_dict(state)
        return loader

    def _loader(self) -> Any:
        return self.stream().to_torch_loader(self.workload.batch_size, pad=self.pad)
