"""`harness run` and `harness prepare`."""

import argparse
import importlib.util
import logging
import os
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from datalayer import DataLayerError
from datalayer.errors import explain_missing
from harness.cli.progress_bar import ProgressBar
from harness.cli.settings import load_config, log_ignored
from harness.cli.signals import Stopped
from harness.cli.summary import describe_search, describe_trial
from harness.distributed.hosts import first_slots, parse_hosts
from harness.distributed.stopping import Preemption
from harness.errors import HarnessError, UsageError
from harness.experiment.runner import prepare_experiment, run_experiment
from harness.job.history import Goal
from harness.launch.slot_pool import Launcher
from harness.launch.ssh import SshLauncher
from master_config import ExperimentConfig

log = logging.getLogger("harness")


@contextmanager
def _wrap_storage_errors() -> Iterator[None]:
    try:
        yield
    except DataLayerError as error:
        raise HarnessError(str(error)) from None


def _load(options: argparse.Namespace) -> tuple[ExperimentConfig, Launcher | None]:
    """With `--hosts`, an experiment that does not say how many slots it wants takes all of theirs."""
    config = load_config(options)
    log_ignored(config.ignored_keys)
    if masked := config.masked_keys:
        raise UsageError(
            f"found masks in place of {', '.join(masked)}, as in a config that was printed or saved. "
            f"Give the values, as in --set {masked[0]}=..."
        )
    os.environ.update(config.environment_variables())
    if getattr(options, "spark", False):
        if options.hosts is not None:
            raise UsageError("--spark and --hosts both say where the ranks run. Give one of them.")
        return config, _spark_launcher(config.resources.slots_per_trial)
    if options.hosts is None:
        return config, None
    hosts = parse_hosts(options.hosts)
    offered = sum(host.slots for host in hosts)
    if "slots_per_trial" not in config.resources.model_fields_set:
        config = load_config(options, f"resources.slots_per_trial={offered}")
    slots = config.resources.slots_per_trial
    if slots < offered:
        log.warning(
            "resources.slots_per_trial is %d, so only so many of the %d slots are used.", slots, offered
        )
    return config, SshLauncher(first_slots(hosts, slots))


def _spark_launcher(slots: int) -> Launcher:
    for package in ("pyspark", "cryptography"):
        if importlib.util.find_spec(package) is None:
            raise UsageError(explain_missing("--spark", package, "spark"))
    from harness.launch.spark import SparkLauncher

    return SparkLauncher(slots)


@_wrap_storage_errors()
def run(options: argparse.Namespace) -> int:
    config, launcher = _load(options)
    model_dir = options.model_dir or options.config.parent
    preemption, bar, outcomes = Preemption(), ProgressBar(), []
    with preemption.on_sigterm(), ExitStack() as stack:
        stack.callback(bar.clear)
        for outcome in run_experiment(
            config,
            model_dir,
            options.output,
            resume=options.resume,
            launcher=launcher,
            preemption=preemption,
            on_update=lambda update: bar.show(update.progress) if update.progress else None,
        ):
            bar.clear()
            outcomes.append(outcome)
            if outcome.error:
                print(f"error: {outcome.error}", file=sys.stderr)
            _print(describe_trial(outcome))
    if len(outcomes) > 1:
        _print(describe_search(outcomes, Goal.of(config)))
    if outcomes[-1].status == "preempted":
        print(f"To go on, add: --resume --output {shlex.quote(str(outcomes[-1].job.output_dir))}", flush=True)
        raise Stopped(signal.SIGTERM)
    if all(isinstance(outcome.error, UsageError) for outcome in outcomes):
        return 2
    return int(any(outcome.error for outcome in outcomes))


def _print(lines: Sequence[str]) -> None:
    for line in lines:
        print(line, flush=True)


@_wrap_storage_errors()
def prepare(options: argparse.Namespace) -> None:
    config, launcher = _load(options)
    prepare_experiment(config, options.model_dir or options.config.parent, launcher)
    print("The datasets are ready.")
