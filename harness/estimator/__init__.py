"""Trials that train a `tf.estimator.Estimator`. They need TensorFlow 2.15."""

from harness.estimator.availability import require_estimator

require_estimator()

from harness.estimator.context import EstimatorTrialContext  # noqa: E402
from harness.estimator.hooks import RunHook  # noqa: E402
from harness.estimator.reducers import MetricReducer  # noqa: E402
from harness.estimator.trial import EstimatorTrial, ServingInputReceiverFn  # noqa: E402

__all__ = ["EstimatorTrial", "EstimatorTrialContext", "MetricReducer", "RunHook", "ServingInputReceiverFn"]
