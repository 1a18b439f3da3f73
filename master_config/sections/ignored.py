"""Keys of Determined's experiment files that are accepted and have no effect here."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from master_config.sections.environment import VARIABLES
from master_config.sections.searcher import searcher_name, unused_keys

IGNORED_SECTIONS = (
    "bind_mounts",
    "debug",
    "environment",
    "internal",
    "labels",
    "pbs",
    "profiling",
    "project",
    "scheduling_unit",
    "security",
    "slurm",
    "tensorboard_storage",
    "workspace",
)
IGNORED_WITHIN = {
    "checkpoint_storage": ("checkpoint_path", "propagation", "tensorboard_path"),
    "optimizations": (
        "auto_tune_tensor_fusion",
        "average_training_metrics",
        "grad_updates_size_file",
        "mixed_precision",
        "tensor_fusion_cycle_time",
        "tensor_fusion_threshold",
    ),
    "resources": (
        "agent_label",
        "devices",
        "distributed",
        "max_slots",
        "native_parallel",
        "priority",
        "resource_pool",
        "shm_size",
        "slots",
        "weight",
    ),
    # The keys of the searchers that cannot run here, so that `--set searcher.name=` can run their files.
    "searcher": (
        "budget",
        "explore_function",
        "length_per_round",
        "num_rounds",
        "population_size",
        "replace_function",
        "step_budget",
        "steps_per_round",
        "target_trial_steps",
        "train_stragglers",
        "unit",
    ),
}
# The master's own settings, which only a master config may have.
MASTER_SECTIONS = (
    "__internal",
    "cache",
    "cluster_name",
    "config_file",
    "db",
    "enable_cors",
    "feature_switches",
    "harness_path",
    "http_port",
    "https_port",
    "hyperparameter_importance",
    "log",
    "logging",
    "notebook_timeout",
    "observability",
    "oidc",
    "port",
    "provisioner",
    "resource_manager",
    "resource_pools",
    "root",
    "saml",
    "scheduler",
    "scim",
    "task_container_defaults",
    "telemetry",
    "tensorboard_timeout",
    "webhooks",
)


def split_ignored(settings: Mapping[Any, Any]) -> tuple[dict[Any, Any], tuple[str, ...]]:
    """The settings without the ignored keys, and those keys' dotted names."""
    kept = {key: value for key, value in settings.items() if key not in IGNORED_SECTIONS}
    names = [key for key in settings if key in IGNORED_SECTIONS]
    if isinstance(environment := settings.get("environment"), Mapping) and environment.get(VARIABLES):
        kept["environment"] = {VARIABLES: environment[VARIABLES]}
        names.remove("environment")
        names += [f"environment.{key}" for key in environment if key != VARIABLES]
    for section, keys in IGNORED_WITHIN.items():
        if isinstance(given := kept.get(section), Mapping):
            if section == "searcher":
                # Without a name, max_trials stays to be refused: one trial would run where many were meant.
                keys = (*keys, *unused_keys(searcher_name(given) if given.get("name") else "random"))
            kept[section] = {key: value for key, value in given.items() if key not in keys}
            names += [f"{section}.{key}" for key in given if key in keys]
    return kept, tuple(sorted(names))
