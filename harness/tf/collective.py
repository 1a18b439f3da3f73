"""The collective of a TensorFlow trial with several slots, and gradient averaging over it."""

import logging
from collections.abc import Sequence
from typing import Any, TypeVar, cast

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from harness.distributed.collective import Alone, Collective
from harness.errors import HarnessError
from harness.job.spec import Slot

log = logging.getLogger("harness")

T = TypeVar("T")


class HorovodCollective:
    """Joins the ranks that this process's `HOROVOD_*` variables describe.

    Join before any slow work: a late rank aborts the others. Afterwards Horovod's own thread keeps
    the connections alive, so a rank may take as long as it likes to reach a collective.
    """

    def __init__(self) -> None:
        try:
            import horovod.tensorflow as hvd
        except (ImportError, tf.errors.NotFoundError) as error:
            raise HarnessError(
                f"Horovod does not load with TensorFlow {tf.__version__}: {error}\n"
                "Run `harness install-horovod` to build it for this environment."
            ) from None
        hvd.init()
        if not hvd.nccl_built() and tf.config.get_visible_devices("GPU"):
            log.warning(
                "This Horovod has no NCCL, so gradients go through the CPU, which is slower. "
                "Run `HOROVOD_GPU_OPERATIONS=NCCL harness install-horovod` on every host."
            )
        self._hvd = hvd
        self.slot = Slot(hvd.rank(), hvd.size(), hvd.local_rank())

    def gather(self, value: T) -> list[T]:
        return list(self._hvd.allgather_object(value, name="gather"))

    def broadcast(self, array: NDArray[Any]) -> NDArray[Any]:
        # As bytes, because Horovod knows only some dtypes.
        sent = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        received: NDArray[np.uint8] = self._hvd.broadcast(tf.constant(sent), root_rank=0).numpy()
        return received.view(array.dtype).reshape(array.shape)

    def average(self, gradients: Sequence[Any], name: str, compress: bool) -> list[Any]:
        # Horovod pairs operations by name. Its default names come from the graph, and would differ
        # where one rank traces the step anew for a batch of another shape.
        averaged = list(gradients)
        dense = []
        for index, gradient in enumerate(gradients):
            if isinstance(gradient, tf.IndexedSlices):
                averaged[index] = self._average_slices(gradient, f"{name}_{index}")
            elif gradient is not None:
                dense.append(index)
        if not dense:
            return averaged
        means = self._hvd.grouped_allreduce(
            [tf.convert_to_tensor(gradients[index]) for index in dense],
            compression=self._hvd.Compression.fp16 if compress else self._hvd.Compression.none,
            name=name,
            ignore_name_scope=True,
        )
        for index, mean in zip(dense, means, strict=True):
            averaged[index] = mean
        return averaged

    def _average_slices(self, slices: Any, name: str) -> Any:
        values = self._hvd.allgather(slices.values, name=f"{name}_values", ignore_name_scope=True)
        indices = self._hvd.allgather(slices.indices, name=f"{name}_indices", ignore_name_scope=True)
        return tf.IndexedSlices(values / self._hvd.size(), indices, slices.dense_shape)


def average_gradients(
    collective: Collective, gradients: Sequence[Any], name: str, compress: bool = False
) -> list[Any]:
    """The mean over ranks of each gradient, or None for None. `compress` sends dense ones as float16."""
    if isinstance(collective, Alone):
        return list(gradients)
    return cast(HorovodCollective, collective).average(gradients, name, compress)
