"""Tells a trial's framework from its import statements, without running its code.

The launcher never imports a trial, and a rank should load the framework before the trial's own imports do.
"""

import ast
import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path

from harness.distributed.hosts import Host
from harness.distributed.torch.rendezvous import rendezvous as torch_rendezvous
from harness.trial.framework import Framework
from master_config import ExperimentConfig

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


def find_framework(config: ExperimentConfig, model_dir: Path) -> Framework | None:
    """Follows the entrypoint's imports within `model_dir`. None unless they name exactly one framework."""
    imported: set[str] = set()
    waiting = {(config.entrypoint or "").partition(":")[0]}
    while waiting:
        imported |= waiting
        waiting = {name for module in waiting for name in _imports_of(module, model_dir)} - imported
    found = {_FRAMEWORKS[name] for name in imported & _FRAMEWORKS.keys()}
    return pkgutil.resolve_name(found.pop())() if len(found) == 1 else None


def framework_for_launcher(config: ExperimentConfig, model_dir: Path) -> Framework:
    return find_framework(config, model_dir) or _AnyFramework()


def _imports_of(module: str, model_dir: Path) -> Iterator[str]:
    path, parent = module.replace(".", "/"), module.rpartition(".")[0]
    if parent:
        yield parent
    for file, package in ((f"{path}.py", parent), (f"{path}/__init__.py", module)):
        # The rank reports a broken file when it imports it.
        with suppress(OSError, SyntaxError, ValueError, ImportError):
            for node in ast.walk(ast.parse((model_dir / file).read_bytes(), model_dir / file)):
                if isinstance(node, ast.Import):
                    yield from (alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    source = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{source}.{alias.name}" for alias in node.names)
