"""The experiment that a command line names, and `harness config`, which prints it."""

import argparse
import json
import logging
import sys
from collections.abc import Sequence

from master_config import ExperimentConfig, load_experiment
from master_config.loading.load import preview_experiment
from master_config.loading.schema import experiment_schema
from master_config.parsing.yaml_writer import write_yaml

log = logging.getLogger("harness")


def load_config(options: argparse.Namespace, *more_overrides: str) -> ExperimentConfig:
    overrides = [*options.set, *more_overrides]
    return load_experiment(
        options.config, overrides, template=options.template, master_config=options.master_config
    )


def log_remarks(ignored_keys: Sequence[str], likely_mistakes: Sequence[str]) -> None:
    if ignored_keys:
        log.info("These settings have no effect here: %s", ", ".join(ignored_keys))
    for mistake in likely_mistakes:
        log.warning("%s", mistake)


def show_config(options: argparse.Namespace) -> None:
    text = json.dumps(experiment_schema(), indent=2) + "\n" if options.schema else _preview(options)
    # Whatever the locale, since that is how the file will be read again.
    sys.stdout.buffer.write(text.encode("utf-8"))


def _preview(options: argparse.Namespace) -> str:
    preview = preview_experiment(
        options.config, options.set, template=options.template, master_config=options.master_config
    )
    log_remarks(preview.ignored_keys, preview.likely_mistakes)
    for obstacle in preview.obstacles:
        log.warning("`harness run` would refuse %s", obstacle)
    if not options.mounts:
        return preview.yaml
    mounts = [
        {"host_path": str(host), "container_path": str(container), "read_only": False}
        for host, container in preview.mounts
    ]
    return write_yaml({"bind_mounts": mounts})
