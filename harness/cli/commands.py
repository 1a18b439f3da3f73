"""What each command does."""

import argparse
import json
import logging
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import yaml

from datalayer import DataLayerError
from harness.cli.signals import Stopped
from harness.console import show_logs
from harness.errors import HarnessError, UsageError
from harness.experiment import Launcher, prepare_experiment, run_experiment
from harness.history import Goal
from harness.horovod_install import install_horovod
from harness.launch.cluster import ClusterLauncher
from harness.launch.hosts import fill, parse_hosts
from harness.launch.spark import SparkLauncher
from harness.progress_bar import ProgressBar
from harness.quick_start import write_quick_start
from harness.stopping import Preemption
from harness.summary import describe_search, describe_trial
from master_config import ConfigError, ExperimentConfig, load_experiment
from master_config.load import preview_experiment
from master_config.schema import experiment_schema

log = logging.getLogger("harness")


def execute(options: argparse.Namespace) -> int:
    """The exit status of the command that `options` name."""
    show_logs()
    try:
        return _COMMANDS[options.command](options) or 0
    except (ConfigError, HarnessError, DataLayerError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError | UsageError) else 1


def _init(options: argparse.Namespace) -> None:
    model, config = write_quick_start(options.folder.expanduser())
    print(f"Wrote {model} and {config}. To train it:\n\n  harness run {shlex.quote(str(config))}")


def _files(options: argparse.Namespace) -> dict[str, Path | None]:
    return {"template": options.template, "master_config": options.master_config}


def _note_ignored(keys: Sequence[str]) -> None:
    if keys:
        log.info("These settings have no effect here: %s", ", ".join(keys))


def _load(options: argparse.Namespace) -> tuple[ExperimentConfig, Launcher | None]:
    """With `--hosts`, an experiment that does not say how many slots it wants takes all of theirs."""
    config = load_experiment(options.config, options.set, **_files(options))
    _note_ignored(config.ignored_keys)
    if getattr(options, "spark", False):
        if options.hosts is not None:
            raise UsageError("--spark and --hosts both say where the ranks run. Give one of them.")
        return config, SparkLauncher(config.resources.slots_per_trial)
    if options.hosts is None:
        return config, None
    hosts = parse_hosts(options.hosts)
    offered = sum(host.slots for host in hosts)
    if "slots_per_trial" not in config.resources.model_fields_set:
        overrides = [*options.set, f"resources.slots_per_trial={offered}"]
        config = load_experiment(options.config, overrides, **_files(options))
    slots = config.resources.slots_per_trial
    if slots < offered:
        log.warning(
            "resources.slots_per_trial is %d, so only so many of the %d slots are used.", slots, offered
        )
    return config, ClusterLauncher(fill(hosts, slots))


def _run(options: argparse.Namespace) -> int:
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
            on_progress=bar.show,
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


def _prepare(options: argparse.Namespace) -> None:
    config, launcher = _load(options)
    prepare_experiment(config, options.model_dir or options.config.parent, launcher)
    print("The datasets are ready.")


def _config(options: argparse.Namespace) -> None:
    if options.schema:
        print(json.dumps(experiment_schema(), indent=2))
        return
    preview = preview_experiment(options.config, options.set, **_files(options))
    _note_ignored(preview.ignored_keys)
    for obstacle in preview.obstacles:
        log.warning("`harness run` would refuse %s", obstacle)
    if not options.mounts:
        print(preview.yaml, end="")
        return
    mounts = [
        {"host_path": str(host), "container_path": str(container), "read_only": False}
        for host, container in preview.mounts
    ]
    print(yaml.safe_dump({"bind_mounts": mounts}, sort_keys=False, allow_unicode=True), end="")


_COMMANDS: dict[str, Callable[[argparse.Namespace], int | None]] = {
    "init": _init,
    "run": _run,
    "prepare": _prepare,
    "config": _config,
    "install-horovod": lambda options: install_horovod(),
}
