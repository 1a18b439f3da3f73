"""What every trial can ask of the harness, whatever its framework."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, TypeVar

from datalayer.revisions.drift.hosts import HostContext
from harness.distributed.collective import Collective
from harness.errors import HarnessError
from harness.search.plan import plan_trials
from harness.trial.datasets import DataLayerContext
from harness.trial.env import EnvContext
from harness.trial.script import ScriptDataLayer, join_horovodrun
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

    def __init__(self, env: EnvContext, collective: Collective) -> None:
        self.env = env
        self.collective = collective
        self.distributed = DistributedContext(env)
        self.data_layer = self.experimental = DataLayerContext(env)
        self.has_sharded_a_dataset = False
        self._stop_requested = False

    @classmethod
    def from_config(cls: type[ContextT], config: Mapping[str, Any]) -> ContextT:
        """A context for a script or notebook. `config` is an experiment file's content.

        It has one slot, or under `horovodrun` one for each process, all of which must call this.

        Example:
            context = TFKerasTrialContext.from_config({"hyperparameters": {"global_batch_size": 32}})
        """
        experiment = parse_experiment(config)
        os.environ.update(experiment.environment_variables())
        slot, collective = join_horovodrun()
        if (asked := experiment.resources.slots_per_trial) not in (1, slot.size):
            log.warning(
                f"resources.slots_per_trial is {asked}, but a script has a slot for each of its processes, "
                f"here {slot.size}. Start it with `horovodrun --gloo -np {asked} python SCRIPT`."
            )
        context = cls(EnvContext(experiment, plan_trials(experiment)[0], slot), collective)
        if slot.size > 1:
            context._serve_script()
        return context

    def _serve_script(self) -> None:
        """Takes on what the harness otherwise does for a trial of several slots."""
        self.data_layer = self.experimental = ScriptDataLayer(self.env, self.collective)
        self.env.seeds.same_on_all_ranks()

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

    def wrap_dataset(self, dataset: Any, shard_dataset: bool = True) -> Any:
        """This rank's share of a `tf.data.Dataset` that does not come from a cache decorator.

        The harness repeats it, so leave out `repeat()`. `shard_dataset=False` says that you have sharded it.

        Example:
            dataset = context.wrap_dataset(tf.data.TFRecordDataset(files)).shuffle(10_000)
        """
        import tensorflow as tf

        from harness.tf.feed.datasets import own_share, shard_for_rank

        if not shard_dataset:
            return own_share(dataset, self.env.size)
        share = shard_for_rank(dataset, self.env.rank, self.env.size, self.env.seeds.tensorflow_differs)
        if isinstance(self.data_layer, ScriptDataLayer) and not isinstance(share, tf.data.Dataset):
            raise HarnessError(
                f"wrap_dataset got a {type(dataset).__name__}, but in a script it can only share out a "
                "tf.data.Dataset. Make one, for example with tf.data.Dataset.from_tensor_slices."
            )
        self.has_sharded_a_dataset |= share is not dataset
        return share

    @abstractmethod
    def wrap_optimizer(self, optimizer: Any) -> Any:
        """Makes `optimizer` average gradients over the ranks."""
