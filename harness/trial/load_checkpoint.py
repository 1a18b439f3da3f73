"""Gives back a checkpoint's model in one process."""

import atexit
import importlib
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakSet

from datalayer.stores.urls import open_store
from harness.base.random_state import read_state, set_state
from harness.checkpoints.manifest import (
    CODE,
    EXPERIMENT,
    REVISIONS,
    STATE,
    Manifest,
    files_in,
)
from harness.checkpoints.saved_settings import align_saved
from harness.checkpoints.store import fetch_any, follow_to_storage
from harness.distributed.collective import Alone
from harness.job.spec import Slot, TrialSpec
from harness.search.plan import draw_trial, plan_trials
from harness.trial.base import Trial
from harness.trial.entrypoint import load_trial_class
from harness.trial.env import EnvContext
from harness.trial.framework import Framework
from harness.trial.seeding import seed_for_import
from master_config import ExperimentConfig
from master_config.loading.load import load_saved_experiment

log = logging.getLogger("harness")

_loaded_modules: WeakSet[ModuleType] = WeakSet()


def load_checkpoint(
    path: str | os.PathLike[str],
    *,
    model_dir: str | os.PathLike[str] | None = None,
    overrides: Iterable[str] = (),
    endpoint_url: str | None = None,
    access_key: str | None = None,
    secret_key: str | None = None,
) -> Any:
    """The Keras model, Estimator or PyTorch model of a checkpoint, whatever number of slots trained it.

    `path` is the folder or the s3:// or gs:// URL of a checkpoint, or of a trial for its newest whole one.
    It runs the trial's code (the checkpoint's copy, or that in `model_dir`): load only what you trust.
    `overrides`, such as `["data.api_token=..."]`, give the trial the secrets that a checkpoint leaves out.

    Example:
        model = harness.load_checkpoint("out/trial-1")
        model.predict(images)
    """
    location = follow_to_storage(path)
    store = open_store(location, endpoint_url=endpoint_url, access_key=access_key, secret_key=secret_key)
    folder = Path(tempfile.mkdtemp(prefix="harness-checkpoint-"))
    # An Estimator reads its weights, and TensorFlow the model's source, long after this returns.
    atexit.register(_remove, folder, os.getpid())
    manifest = fetch_any(store, folder)
    config = _read_config(folder / EXPERIMENT, overrides)
    code = Path(model_dir).resolve() if model_dir else _code_folder(folder / CODE, Path(manifest.model_dir))
    history = manifest.history
    env = EnvContext(config, _trial(config, manifest), Slot(), history.batches, folder / REVISIONS)
    with _importing_from(code, files_in(folder / CODE)):
        trial_class = _import_as_a_rank_does(config, code)
        context = trial_class.context_class(env, Alone())
        # Under the trial's seed where a framework can lend it, for random tensors that no state dict holds.
        with context.seeds.opening_cached_dataset():
            trial = trial_class(context)
        return trial_class.load_model(trial, context, folder / STATE)


def _import_as_a_rank_does(config: ExperimentConfig, code: Path) -> type[Trial]:
    """What the module draws from `random` and NumPy may be part of the model. The caller's state stays."""
    before = read_state()
    try:
        seed_for_import(config.reproducibility.experiment_seed, Framework())
        return load_trial_class(config, code)
    finally:
        set_state(before)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _read_config(path: Path, overrides: Iterable[str]) -> ExperimentConfig:
    config = load_saved_experiment(path, overrides)
    if masked := [key for key in config.masked_keys if key.startswith(("data.", "hyperparameters."))]:
        log.warning(
            "A checkpoint holds no secrets, so the trial gets masks for %s. If it needs them to make its "
            'model, pass overrides=["%s=..."].',
            ", ".join(masked),
            masked[0],
        )
    return config


def _trial(config: ExperimentConfig, manifest: Manifest) -> TrialSpec:
    # The planned trial keeps what JSON loses, such as the spelling of 1.10 and keys that are numbers.
    secrets = config.secrets()
    trials = plan_trials(config)
    if manifest.trial["trial_id"] > len(trials):  # It replaced an invalid one.
        trials = [draw_trial(config, manifest.trial["trial_id"])]
    for trial in trials:
        if (planned := trial.to_dict(secrets)) == align_saved(planned, manifest.trial):
            return trial
    return TrialSpec(**manifest.trial)


def _code_folder(copy: Path, original: Path) -> Path:
    """The original folder if its code is unchanged, because the trial may read other files there."""
    try:
        same = all((original / name).read_bytes() == (copy / name).read_bytes() for name in files_in(copy))
    except OSError:
        return copy
    return original if same else copy


@contextmanager
def _importing_from(code: Path, files: list[str]) -> Iterator[None]:
    """Hides loaded modules of the same names, because nearly every trial has a `model_def`.

    The caller's own come back. Those of an earlier load do not, so that pickle finds the new model's class.
    """
    tops = {name.partition("/")[0].removesuffix(".py") for name in files}

    def remove_modules() -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}

    search_path, set_aside = list(sys.path), remove_modules()
    importlib.invalidate_caches()
    try:
        yield
    finally:
        # The first entry was put there by `load_trial_class`. Whatever the trial itself added stays.
        if sys.path.count(str(code)) > search_path.count(str(code)):
            sys.path.remove(str(code))
        loaded = remove_modules()
        _loaded_modules.update(each for each in loaded.values() if isinstance(each, ModuleType))
        has_own = any(each not in _loaded_modules for each in set_aside.values())
        sys.modules.update(set_aside if has_own else loaded or set_aside)
