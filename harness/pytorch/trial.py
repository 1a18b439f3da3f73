"""The class that a user's PyTorch trial derives from."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

from harness.errors import HarnessError
from harness.pytorch.batches import data_length
from harness.pytorch.callbacks import Callbacks, PyTorchCallback, defines
from harness.pytorch.context import PyTorchTrialContext
from harness.pytorch.controller import PyTorchController, build_loaders
from harness.pytorch.metrics import Reducer
from harness.pytorch.saved_state import SavedState
from harness.trial.base import Trial
from harness.trial.controller import Controller

_EVALUATIONS = {"evaluate_batch", "evaluate_full_dataset"}


class PyTorchTrial(Trial):
    """PyTorch models, their data, and one step of training and of validation. Every rank makes one instance.

    Example:
        class LineTrial(PyTorchTrial):
            def __init__(self, context):
                self.context = context
                self.model = context.wrap_model(torch.nn.Linear(2, 1))
                self.optimizer = context.wrap_optimizer(torch.optim.SGD(self.model.parameters(), lr=0.1))

            def build_training_data_loader(self):
                return DataLoader(training_set, self.context.get_per_slot_batch_size(), shuffle=True)

            def build_validation_data_loader(self):
                return DataLoader(validation_set, self.context.get_per_slot_batch_size())

            def train_batch(self, batch, epoch_idx, batch_idx):
                loss = mse_loss(self.model(batch[0]), batch[1])
                self.context.backward(loss)
                self.context.step_optimizer(self.optimizer)
                return loss

            def evaluate_batch(self, batch):
                return {"val_loss": mse_loss(self.model(batch[0]), batch[1])}
    """

    context_class = PyTorchTrialContext

    @abstractmethod
    def build_training_data_loader(self) -> Any:
        """A `harness.pytorch.DataLoader`, or a stream's `to_torch_loader`. Do not repeat or shard it."""

    @abstractmethod
    def build_validation_data_loader(self) -> Any:
        """The same, for the validation records."""

    @abstractmethod
    def train_batch(self, batch: Any, epoch_idx: int, batch_idx: int) -> Any:
        """Trains on a batch, and returns a dict of metrics or the loss. `batch_idx` counts across epochs."""

    def evaluate_batch(self, batch: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """A batch's metrics, in eval mode and without gradients. It may also take `batch_idx`."""
        raise NotImplementedError

    def evaluate_full_dataset(self, data_loader: Any) -> dict[str, Any]:
        """In place of `evaluate_batch`: the metrics of all validation records, on the chief alone."""
        raise NotImplementedError

    def evaluation_reducer(self) -> Reducer | dict[str, Reducer]:
        """How the results of `evaluate_batch` combine, for all metrics or by name."""
        return Reducer.AVG

    def build_callbacks(self) -> dict[str, PyTorchCallback]:
        """Callbacks by name. A checkpoint keeps their state under these names."""
        return {}

    def get_batch_length(self, batch: Any) -> int:
        """A validation batch's weight in an average: by default its records."""
        return data_length(batch)

    @classmethod
    def make_controller(cls, trial: Any, context: Any) -> Controller:
        own = {name for name in (*_EVALUATIONS, "get_batch_length") if defines(trial, name, PyTorchTrial)}
        if len(own & _EVALUATIONS) != 1:
            found = "both evaluate_batch and" if own & _EVALUATIONS else "neither evaluate_batch nor"
            raise HarnessError(f"{cls.__name__} defines {found} evaluate_full_dataset. Define one of them.")
        return PyTorchController(trial, own, context)

    @classmethod
    def open_datasets(cls, trial: Any, context: Any) -> None:
        build_loaders(trial, context)

    @classmethod
    def load_model(cls, trial: Any, context: Any, folder: Path) -> Any:
        state = SavedState(context, Callbacks(trial.build_callbacks()))
        state.load_weights(state.read(folder))
        for model in context.models:
            model.eval()
        return context.models[0] if len(context.models) == 1 else list(context.models)
