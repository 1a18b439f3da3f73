"""Loads the experiment for a command that runs it, and chooses where its ranks run."""

import argparse
import importlib.util
import logging
import os

from datalayer.errors import explain_missing
from harness.cli.settings import load_config, log_remarks
from harness.distributed.hosts import first_slots, parse_hosts
from harness.errors import UsageError
from harness.launch.slot_pool import Launcher, host_launchers, max_trials_at_once
from harness.launch.ssh import SshLauncher
from master_config import ExperimentConfig
from master_config.sections.likely_mistakes import likely_mistakes

log = logging.getLogger("harness")


def load_and_place(options: argparse.Namespace) -> tuple[ExperimentConfig, list[Launcher] | None]:
    """A launcher for each trial that runs at once, or None for this machine.

    With `--hosts` and no `--slots`, an experiment that does not say how many it wants takes all of theirs.
    """
    config = load_config(options)
    log_remarks(config.ignored_keys, likely_mistakes(config))
    if masked := config.masked_keys:
        raise UsageError(
            f"found masks in place of {', '.join(masked)}, as in a config that was printed or saved. "
            f"Give the values, as in --set {masked[0]}=..."
        )
    os.environ.update(config.environment_variables())
    pool_slots = getattr(options, "slots", None)
    is_search = hasattr(options, "slots") and max_trials_at_once(config) > 1
    if getattr(options, "spark", False):
        if options.hosts is not None:
            raise UsageError("--spark and --hosts both say where the ranks run. Give one of them.")
        if pool_slots is not None:
            log.warning("--slots has no effect: on Spark, trials run one at a time.")
        elif is_search:
            log.info("On Spark, trials run one at a time")
        return config, [_spark_launcher(config.resources.slots_per_trial)]
    if options.hosts is None:
        return config, None
    hosts = parse_hosts(options.hosts)
    if pool_slots is not None:
        return config, host_launchers(hosts, pool_slots, config)
    if is_search:
        log.info("Trials run one at a time. If all hosts see the output folder, --slots runs several.")
    offered = sum(host.slots for host in hosts)
    if "slots_per_trial" not in config.resources.model_fields_set:
        config = load_config(options, f"resources.slots_per_trial={offered}")
    slots = config.resources.slots_per_trial
    if slots < offered:
        log.warning(
            "resources.slots_per_trial is %d, so only so many of the %d slots are used.", slots, offered
        )
    return config, [SshLauncher(first_slots(hosts, slots))]


def _spark_launcher(slots: int) -> Launcher:
    for package in ("pyspark", "cryptography"):
        if importlib.util.find_spec(package) is None:
            raise UsageError(explain_missing("--spark", package, "spark"))
    from harness.launch.spark import SparkLauncher

    return SparkLauncher(slots)
