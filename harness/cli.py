"""The `harness` command."""

import argparse
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

from datalayer import DataLayerError
from harness.console import show_logs
from harness.errors import HarnessError, UsageError
from harness.experiment import run_experiment
from harness.horovod_install import install_horovod
from harness.metrics import format_metrics
from master_config import ConfigError, load_experiment


class _Stopped(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command. Returns 0 when done, 1 if the work failed, and 2 for bad usage or config."""
    options = _parse(sys.argv[1:] if arguments is None else list(arguments))
    show_logs()
    previous = {number: signal.signal(number, _stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        options.command(options)
    except (ConfigError, HarnessError, DataLayerError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError | UsageError) else 1
    except _Stopped as stop:
        print(f"Stopped by {signal.Signals(stop.signal_number).name}.", file=sys.stderr)
        return 128 + stop.signal_number
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    return 0


def _stop(signal_number: int, frame: FrameType | None) -> None:
    raise _Stopped(signal_number)


def _run(options: argparse.Namespace) -> None:
    config = load_experiment(options.config, options.set)
    for job, result in run_experiment(config, options.model_dir or options.config.parent, options.output):
        print(
            f"Trial {job.trial.trial_id} finished after {result.batches} batches ({result.records} records)"
        )
        print(f"  {format_metrics(result.metrics)}")
        print(f"  metrics: {job.metrics_path}", flush=True)


def _config(options: argparse.Namespace) -> None:
    print(load_experiment(options.config, options.set).to_yaml(), end="")


def _parse(arguments: list[str]) -> argparse.Namespace:
    experiment = argparse.ArgumentParser(add_help=False)
    experiment.add_argument("config", metavar="CONFIG", type=Path, help="the experiment file")
    experiment.add_argument(
        "--set", metavar="KEY=VALUE", action="append", default=[], help="override a setting, as in a.b=1"
    )

    parser = argparse.ArgumentParser(prog="harness", description="Train models from experiment files.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", parents=[experiment], help="run an experiment")
    run.add_argument(
        "model_dir",
        metavar="MODEL_DIR",
        type=Path,
        nargs="?",
        help="the trial's code (default: beside CONFIG)",
    )
    run.add_argument(
        "--output", metavar="DIR", type=Path, help="for results (default: a new folder in runs/)"
    )
    run.set_defaults(command=_run)

    config = commands.add_parser(
        "config", parents=[experiment], help="print the merged config, secrets masked"
    )
    config.set_defaults(command=_config)

    install = commands.add_parser("install-horovod", help="build Horovod for this environment's TensorFlow")
    install.set_defaults(command=lambda options: install_horovod())

    if arguments[:1] == ["run"]:
        # Otherwise argparse refuses a MODEL_DIR that follows an option.
        return run.parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)
