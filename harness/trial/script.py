"""The ranks of a plain script that `horovodrun` started, where the user's own loop reads the data."""

import functools
import os
from collections.abc import Callable
from typing import Any

from harness.distributed.collective import Alone, Collective
from harness.errors import HarnessError
from harness.job.spec import Slot
from harness.trial.datasets import DataLayerContext, Factory
from harness.trial.env import EnvContext


def join_horovodrun() -> tuple[Slot, Collective]:
    """This process's place among those that `horovodrun` started. Without it, the process is alone."""
    if os.environ.get("HOROVOD_SIZE", "1") == "1":
        return Slot(), Alone()
    from harness.distributed.horovod.collective import HorovodCollective

    collective = HorovodCollective()
    return collective.slot, collective


class ScriptDataLayer(DataLayerContext):
    """A pass over training records is this rank's share. All are as long, or one rank would wait for ever."""

    def __init__(self, env: EnvContext, collective: Collective) -> None:
        super().__init__(env)
        self._collective = collective

    def cache_train_dataset(self, *args: Any, **options: Any) -> Callable[[Factory], Factory]:
        cache = super().cache_train_dataset(*args, **options)

        def decorate(factory: Factory) -> Factory:
            make_whole = cache(factory)

            @functools.wraps(factory)
            def make_share(*args: Any, **kwargs: Any) -> Any:
                dataset = make_whole(*args, **kwargs)
                self._share_newest()
                return dataset

            return make_share

        return decorate

    def _share_newest(self) -> None:
        from datalayer.frameworks.tensorflow.graphs import outside_any_graph

        stream = self.opened[-1]
        own = (stream.ref.revision, len(stream.ref), stream.seed)
        opened = outside_any_graph(lambda: self._collective.gather(own))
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
