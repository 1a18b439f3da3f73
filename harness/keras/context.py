"""The context of a Keras trial."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from harness.distributed.collective import Collective
from harness.errors import HarnessError
from harness.keras.optimizer import GradientAveraging, as_optimizer
from harness.keras.script import ScriptAveraging
from harness.tf.context import TFContext
from harness.trial.env import EnvContext


@dataclass(frozen=True)
class FitOptions:
    verbose: bool = True
    class_weight: Mapping[int, float] | None = None
    validation_steps: int | None = None
    shuffle: bool = True
    workers: int | None = None


class TFKerasTrialContext(TFContext):
    """What a `TFKerasTrial` is given.

    Example:
        context = TFKerasTrialContext.from_config({"hyperparameters": {"global_batch_size": 32}})
        trial = DigitsTrial(context)
        trial.build_model().fit(trial.build_training_data_loader(), epochs=3)
    """

    def __init__(self, env: EnvContext, collective: Collective) -> None:
        super().__init__(env, collective)
        self.fit_options = FitOptions()
        self.averaging = GradientAveraging(collective, env.size, env.config.optimizations)

    def _set_up_script(self) -> None:
        super()._set_up_script()
        self.averaging = ScriptAveraging(self.collective, self.env)

    def wrap_model(self, model: Any) -> Any:
        """Returns `model`: the harness prepares whatever `build_model` returns.

        In a script under `horovodrun`, it gives all ranks the chief's weights, now and when `fit` begins.

        Example:
            model = context.wrap_model(keras.Sequential([keras.layers.Dense(10)]))
        """
        if isinstance(self.averaging, ScriptAveraging):
            self.averaging.wrap_model(model)
        return model

    def wrap_optimizer(self, optimizer: Any) -> Any:
        """Makes `optimizer` average gradients over the ranks, and returns it.

        Example:
            model.compile(context.wrap_optimizer(keras.optimizers.Adam()), loss="mse")
        """
        optimizer = as_optimizer(optimizer)
        self.averaging.wrap(optimizer)
        return optimizer

    def configure_fit(
        self,
        verbose: bool | None = None,
        class_weight: Mapping[int, float] | None = None,
        workers: int | None = None,
        use_multiprocessing: bool | None = None,
        max_queue_size: int | None = None,
        shuffle: bool | None = None,
        validation_steps: int | None = None,
    ) -> None:
        """Sets options of `model.fit`. An option that is left out keeps its value.

        `validation_steps` counts global batches. `shuffle` applies to arrays and to a `Sequence`, which
        `workers` threads read. `use_multiprocessing` and `max_queue_size` have no effect.

        Example:
            context.configure_fit(class_weight={0: 1.0, 1: 5.0}, verbose=False)
        """
        if validation_steps is not None and validation_steps < 1:
            raise HarnessError(f"validation_steps is {validation_steps}, but must be at least 1, or None.")
        given: dict[str, Any] = {
            "verbose": verbose,
            "class_weight": class_weight,
            "validation_steps": validation_steps,
            "shuffle": shuffle,
            "workers": workers,
        }
        self.fit_options = replace(self.fit_options, **{k: v for k, v in given.items() if v is not None})
