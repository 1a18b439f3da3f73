"""`harness run` and `harness prepare`."""

import argparse
import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from datalayer import DataLayerError
from harness.cli.display import Display
from harness.cli.placement import load_and_place
from harness.cli.signals import Stopped
from harness.cli.summary import (
    describe_bracket,
    describe_failures,
    describe_search,
    describe_trial,
    resume_options,
)
from harness.cli.views import TrialBar, TrialTable
from harness.distributed.stopping import Preemption
from harness.errors import ExperimentError, HarnessError, UsageError
from harness.experiment.outcome import TrialOutcome
from harness.experiment.runner import prepare_experiment, run_experiment
from harness.job.history import Goal
from harness.search.brackets import fewest_to_finish, plan_brackets
from harness.search.plan import plan_trials
from master_config import ExperimentConfig

log = logging.getLogger("harness")


@contextmanager
def _wrap_storage_errors() -> Iterator[None]:
    try:
        yield
    except DataLayerError as error:
        raise HarnessError(str(error)) from None


@_wrap_storage_errors()
def run(options: argparse.Namespace) -> int:
    config, launchers = load_and_place(options)
    _log_brackets(config)
    is_search = config.searcher is not None and config.searcher.name != "single"
    display = Display(TrialTable(Goal.of(config), len(plan_trials(config))) if is_search else TrialBar())
    preemption, outcomes = Preemption(), []
    with preemption.on_sigterm(), closing(display):
        for outcome in run_experiment(
            config,
            options.model_dir or options.config.parent,
            options.output,
            resume=options.resume,
            launcher=launchers,
            slots=options.slots,
            preemption=preemption,
            on_update=display.update,
        ):
            display.end(outcome)
            outcomes.append(outcome)
            if outcome.error:
                trial = f"trial {outcome.trial_id}: " if is_search else ""
                print(f"error: {trial}{outcome.error}", file=sys.stderr)
            _print(describe_trial(outcome))
    if len(outcomes) > 1:
        _print(describe_search(outcomes, Goal.of(config)) + describe_failures(outcomes))
    return _exit_status(outcomes, is_search)


def _log_brackets(config: ExperimentConfig) -> None:
    if config.searcher is None or not config.searcher.is_adaptive:
        return
    brackets = plan_brackets(config.searcher, config.searcher.max_trials or 1)
    for bracket in brackets:
        log.info("%s", describe_bracket(bracket))
    if not any(fewest_to_finish(bracket, config.searcher) for bracket in brackets):
        log.warning(
            "With so few trials, all may be stopped before searcher.max_length. "
            "Raise max_trials, or use fewer rungs or a smaller divisor."
        )


def _exit_status(outcomes: Sequence[TrialOutcome], is_search: bool) -> int:
    errors = [outcome.error for outcome in outcomes]
    statuses = {outcome.status for outcome in outcomes}
    if any(isinstance(error, ExperimentError) for error in errors):
        return 2
    if "preempted" in statuses:
        print(f"To go on, add: {resume_options(outcomes[0].job)}", flush=True)
        raise Stopped(signal.SIGTERM)
    if is_search and statuses == {"invalid"}:
        raise HarnessError("every trial raised InvalidHP. Change the ranges, or the trial's test of them.")
    return 2 if all(isinstance(error, UsageError) for error in errors) else int(any(errors))


def _print(lines: Sequence[str]) -> None:
    for line in lines:
        print(line, flush=True)


@_wrap_storage_errors()
def prepare(options: argparse.Namespace) -> None:
    config, launchers = load_and_place(options)
    prepare_experiment(
        config, options.model_dir or options.config.parent, launchers[0] if launchers else None
    )
    print("The datasets are ready.")
