"""Finds the trial class that an experiment's `entrypoint` names."""

import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
from pathlib import Path
from typing import Any

from harness.errors import UsageError, did_you_mean
from harness.trial.base import Trial
from master_config import ExperimentConfig


def check_entrypoint(config: ExperimentConfig, model_dir: Path) -> None:
    """Checks that the module exists, without running it."""
    if not model_dir.is_dir():
        raise UsageError(f"{model_dir} is not a folder. MODEL_DIR is the folder that holds the trial's code.")
    module_name, _ = _split(config)
    top = module_name.partition(".")[0]
    if top and (
        importlib.machinery.PathFinder.find_spec(top, [str(model_dir)]) or importlib.util.find_spec(top)
    ):
        return
    suggestion = did_you_mean(top, (path.stem for path in model_dir.glob("*.py")))
    raise UsageError(
        f"entrypoint: there is no module {module_name} in {model_dir}.{suggestion} "
        "Correct the entrypoint, or give the code's folder as MODEL_DIR."
    )


def load_trial_class(config: ExperimentConfig, model_dir: Path) -> type[Trial]:
    module_name, class_name = _split(config)
    sys.path.insert(0, str(model_dir))
    found: Any = importlib.import_module(module_name)
    for name in class_name.split("."):
        if not hasattr(found, name):
            raise UsageError(
                f"entrypoint: {module_name} defines no {class_name}.{did_you_mean(name, dir(found))}"
            )
        found = getattr(found, name)
    if not (isinstance(found, type) and issubclass(found, Trial)):
        raise UsageError(
            f"entrypoint: {class_name} is not a trial class. Derive it from harness.pytorch.PyTorchTrial, "
            "harness.keras.TFKerasTrial or harness.estimator.EstimatorTrial."
        )
    if inspect.isabstract(found):
        missing = ", ".join(sorted(found.__abstractmethods__))
        raise UsageError(f"entrypoint: {class_name} is not complete. Define its {missing}.")
    return found


def _split(config: ExperimentConfig) -> tuple[str, str]:
    if config.entrypoint is None:
        raise UsageError("the experiment has no entrypoint. Add one, such as model_def:MnistTrial.")
    module_name, _, class_name = config.entrypoint.partition(":")
    return module_name, class_name
