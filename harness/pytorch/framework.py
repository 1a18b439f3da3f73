"""PyTorch as the harness's core sees it. The launcher imports this file, so PyTorch loads late."""

import importlib.metadata
import importlib.util
import os
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress

from datalayer.errors import explain_missing
from harness.distributed.collective import Collective
from harness.distributed.hosts import Host
from harness.distributed.torch.rendezvous import rendezvous, slot_in
from harness.errors import HarnessError
from harness.job.spec import Slot
from harness.trial.framework import Framework

# Before it, `weights_only=True` could be made to run a checkpoint's code (CVE-2025-32434).
_MIN_VERSION = (2, 6)


class PyTorch(Framework):
    def check(self, slots: int) -> None:
        if importlib.util.find_spec("torch") is None:
            raise HarnessError(explain_missing("a PyTorch trial", "torch", "torch"))
        # A build from source may have no record of its version.
        with suppress(importlib.metadata.PackageNotFoundError):
            version = importlib.metadata.version("torch")
            if tuple(map(int, re.findall(r"\d+", version)[:2])) < _MIN_VERSION:
                least = ".".join(map(str, _MIN_VERSION))
                raise HarnessError(
                    f"PyTorch is at version {version}, but a PyTorch trial needs {least} or later. "
                    f"Run `pip install 'torch>={least}'`."
                )

    def rendezvous(self, hosts: Sequence[Host], address: str) -> AbstractContextManager[list[dict[str, str]]]:
        return rendezvous(hosts, address)

    def preload(self) -> None:
        # The first optimizer imports torch._dynamo, which takes as long as torch itself.
        for module in ("torch", "torch._dynamo", "harness.pytorch.trial"):
            importlib.import_module(module)

    def start(self) -> None:
        self.check(slots=1)
        import torch

        # PyTorch reads this rank's share of the cores only as it loads, which may have been before a fork.
        threads = os.environ.get("OMP_NUM_THREADS", "")
        if threads.isdecimal() and int(threads):
            torch.set_num_threads(int(threads))

    def join(self) -> tuple[Slot, Collective]:
        if slot_in(os.environ).size == 1:
            return super().join()
        from harness.distributed.torch.collective import TorchCollective

        collective = TorchCollective()
        return collective.slot, collective

    def seed_all(self, seed: int) -> None:
        import torch

        torch.manual_seed(seed)

    def seed_operations(self, seed: int) -> None:
        self.seed_all(seed)
