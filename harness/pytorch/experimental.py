"""What a PyTorch trial finds at `context.experimental`."""

from collections.abc import Callable

from harness.trial.datasets import DataLayerContext
from harness.trial.script import ScriptDataLayer


class Experimental(DataLayerContext):
    """The cache decorators, and two switches. The context sets `start_amp`."""

    start_amp: Callable[[], None]
    allows_plain_loaders = False

    def use_amp(self) -> None:
        """Runs the wrapped models in mixed precision, and scales the loss where that needs it.

        Example:
            context.experimental.use_amp()
            self.model = context.wrap_model(Net())
        """
        self.start_amp()

    def disable_dataset_reproducibility_checks(self) -> None:
        """Allows a plain `torch.utils.data.DataLoader`. Sharding it and resuming it are then up to you.

        Example:
            context.experimental.disable_dataset_reproducibility_checks()
        """
        self.allows_plain_loaders = True


class ScriptExperimental(Experimental, ScriptDataLayer):
    """The same, on one of a script's several ranks."""
