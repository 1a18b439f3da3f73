"""What every trial can ask of the harness, whatever its framework."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from datalayer.revisions.drift.hosts import HostContext
from harness.distributed.collective import Collective
from harness.search.plan import plan_trials
from harness.trial.datasets import DataLayerContext
from harness.trial.env import EnvContext
from harness.trial.framework import Framework
from harness.trial.script import ScriptDataLayer
from harness.trial.seeding import Seeds
from master_config import parse_experiment

log = logging.getLogger("harness")

ContextT = TypeVar("ContextT", bound="TrialContext")


class DistributedContext(HostContext):
    """This process's place among the trial's ranks.

    Example:
        if context.distributed.get_rank() == 0:
            model.summary()
    """

    def __init__(self, env: EnvContext) -> None:
        self._env = env

    def get_rank(self) -> int:
        """From 0, the chief, to `get_size() - 1`."""
        return self._env.rank

    def get_size(self) -> int:
        """The number of ranks, which is the number of slots."""
        return self._env.size

    def get_local_rank(self) -> int:
        """The rank among those on this machine."""
        return self._env.local_rank


class TrialContext(HostContext, ABC):
    """A trial's settings, its datasets and its place among the ranks.

    Example:
        learning_rate = context.get_hparam("learning_rate")
        dataset = make_dataset().batch(context.get_per_slot_batch_size())
    """

    framework: ClassVar[Framework] = Framework()

    def __init__(self, env: EnvContext, collective: Collective) -> None:
        self.env = env
        self.collective = collective
        self.distributed = DistributedContext(env)
        self.seeds = Seeds(env.trial.seed, env.slot.rank, self.framework)
        self.data_layer = self.experimental = DataLayerContext(env, self.framework, self.seeds)
        self._stop_requested = False

    @classmethod
    def from_config(cls: type[ContextT], config: Mapping[str, Any]) -> ContextT:
        """A context for a script or notebook. `config` is an experiment file's content.

        It has one slot, or under `torchrun` or `horovodrun` one for each process. All must call this.

        Example:
            context = TFKerasTrialContext.from_config({"hyperparameters": {"global_batch_size": 32}})
        """
        experiment = parse_experiment(config)
        os.environ.update(experiment.environment_variables())
        slot, collective = cls.framework.join()
        if (asked := experiment.resources.slots_per_trial) not in (1, slot.size):
            log.warning(
                f"resources.slots_per_trial is {asked}, but a script has a slot for each of its processes, "
                f"here {slot.size}. Start it with `torchrun --nproc-per-node {asked} SCRIPT` for PyTorch, or "
                f"with `horovodrun --gloo -np {asked} python SCRIPT` for TensorFlow."
            )
        context = cls(EnvContext(experiment, plan_trials(experiment)[0], slot), collective)
        if slot.size > 1:
            context._set_up_script()
        elif "experiment_seed" in experiment.reproducibility.model_fields_set:
            # Only if asked, since a script may have seeded the generators itself.
            context.seeds.same_on_all_ranks()
        return context

    def _set_up_script(self) -> None:
        """Does for a script's ranks what the harness does for a trial's."""
        self.data_layer = self.experimental = ScriptDataLayer(
            self.env, self.framework, self.seeds, self.collective
        )
        self.seeds.same_on_all_ranks()

    def get_hparam(self, name: str) -> Any:
        """One hyperparameter. If a factory reads it, each of its values gets its own cached dataset."""
        return self.env.hparam(name)

    def get_hparams(self) -> dict[str, Any]:
        """All hyperparameters, as a copy."""
        return self.env.hparams

    def get_data_config(self) -> dict[str, Any]:
        """The experiment's `data` section, as a copy."""
        return self.env.config.data_values()

    def get_experiment_config(self) -> dict[str, Any]:
        """The whole experiment, as a copy with its secrets masked."""
        return self.env.config.to_dict()

    def get_trial_seed(self) -> int:
        """The seed of the first weights and of the shuffle. All ranks have the same."""
        return self.env.trial_seed

    def get_trial_id(self) -> int:
        """The trial's number in its experiment, from 1."""
        return self.env.trial.trial_id

    def get_experiment_id(self) -> int:
        """Always 1: an output folder holds one experiment, and no server numbers them."""
        return 1

    def get_global_batch_size(self) -> int:
        """The records that all ranks together train on in one step."""
        return self.env.global_batch_size

    def get_per_slot_batch_size(self) -> int:
        """The size to pass to `batch`."""
        return self.env.per_slot_batch_size

    def get_initial_batch(self) -> int:
        """The number of batches that were trained before this process started."""
        return self.env.initial_batch

    def get_stop_requested(self) -> bool:
        """What `set_stop_requested` last set on this rank."""
        return self._stop_requested

    def set_stop_requested(self, stop_requested: bool) -> None:
        """Ends the trial, on all ranks and with a validation, when it next reports training metrics."""
        self._stop_requested = bool(stop_requested)

    @abstractmethod
    def wrap_optimizer(self, optimizer: Any) -> Any:
        """Makes `optimizer` average gradients over the ranks."""
