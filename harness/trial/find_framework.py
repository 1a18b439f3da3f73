"""Tells a trial's framework from its import statements, without running its code.

The launcher never imports a trial, and a rank should load the framework before the trial's own imports do.
"""

import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

from harness.distributed.hosts import Host
from harness.distributed.torch.rendezvous import rendezvous as torch_rendezvous
from harness.job.spec import Code
from harness.trial.code import imported_by
from harness.trial.framework import Framework

# The package that a trial imports, and its framework.
_FRAMEWORKS = {
    "harness.keras": "harness.tf.framework:TensorFlow",
    "harness.estimator": "harness.tf.framework:TensorFlow",
    "harness.pytorch": "harness.pytorch.framework:PyTorch",
}


class _AnyFramework(Framework):
    """For a trial whose base class is not in the model's folder. Its ranks may join in either way."""

    def check(self, slots: int) -> None:
        if find_spec("torch") is None:
            super().check(slots)

    @contextmanager
    def rendezvous(self, hosts: Sequence[Host], address: str) -> Iterator[list[dict[str, str]]]:
        with torch_rendezvous(hosts, address) as for_torch:
            if find_spec("horovod") is None:
                yield for_torch
                return
            with super().rendezvous(hosts, address) as for_horovod:
                yield [one | other for one, other in zip(for_torch, for_horovod, strict=True)]


def find_framework(code: Code) -> Framework | None:
    """None unless the trial's imports name exactly one framework."""
    found = {_FRAMEWORKS[name] for name in imported_by(code) & _FRAMEWORKS.keys()}
    return pkgutil.resolve_name(found.pop())() if len(found) == 1 else None


def framework_for_launcher(code: Code) -> Framework:
    return find_framework(code) or _AnyFramework()
