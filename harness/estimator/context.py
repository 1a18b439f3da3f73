"""The context of an Estimator trial."""

from collections.abc import Callable
from typing import Any

from harness.distributed.collective import Collective
from harness.errors import HarnessError
from harness.estimator.optimizer import GradientExchange, is_optimizer
from harness.estimator.reducers import MetricReducer, ReducedMetric
from harness.estimator.script import distributed_optimizer
from harness.tf.context import TFContext
from harness.trial.env import EnvContext


class EstimatorTrialContext(TFContext):
    """What an `EstimatorTrial` is given.

    Example:
        context = EstimatorTrialContext.from_config({"hyperparameters": {"global_batch_size": 32}})
        trial = MnistTrial(context)
        trial.build_estimator().train(trial.build_train_spec().input_fn)
    """

    def __init__(self, env: EnvContext, collective: Collective) -> None:
        super().__init__(env, collective)
        self.gradient_exchange = GradientExchange(collective, env.slot.size, env.config.optimizations)
        self._is_script = False

    def _set_up_script(self) -> None:
        super()._set_up_script()
        self._is_script = True

    def wrap_optimizer(self, optimizer: Any) -> Any:
        """Returns `optimizer`, which averages its gradients over the ranks when the harness trains.

        In a script under `horovodrun` it returns another optimizer, which does so itself. None, from
        a model that has no optimizer, gives None.

        Example:
            optimizer = context.wrap_optimizer(tf.compat.v1.train.AdamOptimizer())
        """
        if optimizer is None:
            return None
        if is_optimizer(optimizer):
            self.gradient_exchange.include(type(optimizer))
        elif not (isinstance(optimizer, str) or callable(optimizer)):
            raise HarnessError(
                f"wrap_optimizer got a {type(optimizer).__name__}, but expects an optimizer such as "
                "tf.compat.v1.train.AdamOptimizer() or tf.keras.optimizers.legacy.Adam()."
            )
        return (
            distributed_optimizer(optimizer, self.env.config.optimizations) if self._is_script else optimizer
        )

    def make_metric(
        self, metric: Any, reducer: Callable[[list[Any]], Any] | MetricReducer, numpy_dtype: Any
    ) -> tuple[Any, Any]:
        """An entry for `eval_metric_ops` that Python computes from the batches of all ranks.

        `metric` is a tensor, or a list or dict of tensors. `reducer` is a `MetricReducer`, or a
        function of the list of all batches' values.

        Example:
            worst = context.make_metric(errors, lambda batches: np.hstack(batches).max(), np.float32)
        """
        return ReducedMetric(metric, reducer, numpy_dtype).ops
