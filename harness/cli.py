"""The `harness` command."""

import argparse
import logging
import shlex
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from types import FrameType

import yaml

from datalayer import DataLayerError
from harness.console import show_logs
from harness.errors import HarnessError, UsageError
from harness.experiment import Launcher, prepare_experiment, run_experiment
from harness.history import Goal
from harness.horovod_install import install_horovod
from harness.launch.cluster import ClusterLauncher
from harness.launch.hosts import fill, parse_hosts
from harness.launch.spark import SparkLauncher
from harness.progress_bar import ProgressBar
from harness.stopping import Preemption
from harness.summary import describe_search, describe_trial
from master_config import ConfigError, ExperimentConfig, load_experiment

log = logging.getLogger("harness")


class _Stopped(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command. Returns 0 when done, 1 if the work failed, and 2 for bad usage or config."""
    options = _parse(sys.argv[1:] if arguments is None else list(arguments))
    show_logs()
    previous = {number: signal.signal(number, _stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        return int(options.command(options) or 0)
    except (ConfigError, HarnessError, DataLayerError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError | UsageError) else 1
    except _Stopped as stop:
        print(f"Stopped by {signal.Signals(stop.signal_number).name}.", file=sys.stderr)
        return 128 + stop.signal_number
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _stop(signal_number: int, frame: FrameType | None) -> None:
    raise _Stopped(signal_number)


def _load(options: argparse.Namespace) -> tuple[ExperimentConfig, Launcher | None]:
    """With `--hosts`, an experiment that does not say how many slots it wants takes all of theirs."""
    config = load_experiment(options.config, options.set)
    if getattr(options, "spark", False):
        if options.hosts is not None:
            raise UsageError("--spark and --hosts both say where the ranks run. Give one of them.")
        return config, SparkLauncher(config.resources.slots_per_trial)
    if options.hosts is None:
        return config, None
    hosts = parse_hosts(options.hosts)
    offered = sum(host.slots for host in hosts)
    if "slots_per_trial" not in config.resources.model_fields_set:
        config = load_experiment(options.config, [*options.set, f"resources.slots_per_trial={offered}"])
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
        raise _Stopped(signal.SIGTERM)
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
    config = load_experiment(options.config, options.set)
    if not options.mounts:
        print(config.to_yaml(), end="")
        return
    mounts = [
        {"host_path": str(host), "container_path": str(container), "read_only": False}
        for host, container in dict.fromkeys(config.data_layer.mounts() + config.checkpoint_storage.mounts())
    ]
    print(yaml.safe_dump({"bind_mounts": mounts}, sort_keys=False, allow_unicode=True), end="")


def _parse(arguments: list[str]) -> argparse.Namespace:
    experiment = argparse.ArgumentParser(add_help=False)
    experiment.add_argument("config", metavar="CONFIG", type=Path, help="the experiment file")
    experiment.add_argument(
        "--set", metavar="KEY=VALUE", action="append", default=[], help="override a setting, as in a.b=1"
    )

    trials = argparse.ArgumentParser(add_help=False, parents=[experiment])
    trials.add_argument(
        "model_dir",
        metavar="MODEL_DIR",
        type=Path,
        nargs="?",
        help="the trial's code (default: beside CONFIG)",
    )
    trials.add_argument("--hosts", metavar="H1:2,H2:2", help="machines to reach over ssh, and their slots")

    parser = argparse.ArgumentParser(prog="harness", description="Train models from experiment files.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", parents=[trials], help="run an experiment")
    run.add_argument(
        "--output", metavar="DIR", type=Path, help="for results (default: a new folder in runs/)"
    )
    run.add_argument("--resume", action="store_true", help="go on from the newest checkpoints in --output")
    run.add_argument("--spark", action="store_true", help="run the ranks on the executors of a Spark cluster")
    run.set_defaults(command=_run)

    prepare = commands.add_parser("prepare", parents=[trials], help="build and download the datasets only")
    prepare.set_defaults(command=_prepare)

    config = commands.add_parser(
        "config", parents=[experiment], help="print the merged config, secrets masked"
    )
    config.add_argument("--mounts", action="store_true", help="print the bind mounts that a container needs")
    config.set_defaults(command=_config)

    install = commands.add_parser("install-horovod", help="build Horovod for this environment's TensorFlow")
    install.set_defaults(command=lambda options: install_horovod())

    if arguments[:1] in (["run"], ["prepare"]):
        # Otherwise argparse refuses a MODEL_DIR that follows an option.
        return commands.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)
