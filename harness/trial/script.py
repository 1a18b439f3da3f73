"""The ranks of a plain script under `torchrun` or `horovodrun`, where the user's own loop reads the data."""

from harness.distributed.collective import Collective
from harness.errors import HarnessError
from harness.trial.datasets import DataLayerContext
from harness.trial.env import EnvContext
from harness.trial.feed.source import TrialStream
from harness.trial.framework import Framework
from harness.trial.seeding import Seeds


class ScriptDataLayer(DataLayerContext):
    """A pass over training records is this rank's share. Shares are equally long, or a rank would hang."""

    def __init__(self, env: EnvContext, framework: Framework, seeds: Seeds, collective: Collective) -> None:
        super().__init__(env, framework, seeds)
        self._collective = collective

    def _add(self, stream: TrialStream) -> None:
        super()._add(stream)
        if stream.split != "train":
            return
        own = (stream.ref.revision, len(stream.ref), stream.seed)
        opened = self._framework.run_eagerly(lambda: self._collective.gather(own))
        for rank, other in enumerate(opened):
            if other != opened[0]:
                raise HarnessError(
                    f"the revision, length and seed of the training data are {opened[0]} on rank 0, but "
                    f"{other} on rank {rank}, so their shares would not add up. Give all ranks the same "
                    "config, the same arguments and one storage."
                )
        if len(stream.ref) < len(opened):
            raise HarnessError(
                f"the training data has {len(stream.ref)} records, which leaves some of the {len(opened)} "
                "ranks without one. Start fewer processes."
            )
        stream.read_equal_shares()
