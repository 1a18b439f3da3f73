"""What the contexts of Keras and Estimator trials share."""

from typing import Any

import tensorflow as tf

from harness.errors import HarnessError
from harness.tf.feed.shares import own_share, shard_for_rank
from harness.tf.framework import TensorFlow
from harness.trial.context import TrialContext
from harness.trial.script import ScriptDataLayer


class TFContext(TrialContext):
    framework = TensorFlow()
    _has_sharded_a_dataset = False

    def wrap_dataset(self, dataset: Any, shard_dataset: bool = True) -> Any:
        """This rank's share of a `tf.data.Dataset` that does not come from a cache decorator.

        The harness repeats it, so leave out `repeat()`. `shard_dataset=False` says that you have sharded it.

        Example:
            dataset = context.wrap_dataset(tf.data.TFRecordDataset(files)).shuffle(10_000)
        """
        if not shard_dataset:
            return own_share(dataset, self.env.size)
        share = shard_for_rank(dataset, self.env.rank, self.env.size, self.seeds.operations_differ)
        if isinstance(self.data_layer, ScriptDataLayer) and not isinstance(share, tf.data.Dataset):
            raise HarnessError(
                f"wrap_dataset got a {type(dataset).__name__}, but in a script it can only share out a "
                "tf.data.Dataset. Make one, for example with tf.data.Dataset.from_tensor_slices."
            )
        self._has_sharded_a_dataset |= share is not dataset
        return share

    def seed_python_by_rank(self) -> None:
        """For the controller. Gives this rank its own `random` and `np.random`, where that is safe."""
        # A generator that shuffles in Python before `wrap_dataset` would give the ranks overlapping shares.
        if not self._has_sharded_a_dataset:
            self.seeds.own_python_seed()
