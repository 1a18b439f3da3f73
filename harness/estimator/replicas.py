"""Moves the values of a session's variables between the ranks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from harness.distributed.collective import Collective
from harness.distributed.replicas import require_same_model


class Variables:
    """Reads and writes some variables. Make it in their graph, before a session finalizes that."""

    def __init__(self, variables: Sequence[Any]) -> None:
        # Strings and variants have no bytes to send and no sum.
        self._variables = [each for each in variables if each.dtype.is_numeric or each.dtype.is_bool]
        self._inputs = [tf.compat.v1.placeholder(each.dtype.base_dtype) for each in self._variables]
        self._assign = [
            tf.group(tf.compat.v1.assign(variable, value, validate_shape=False))
            for variable, value in zip(self._variables, self._inputs, strict=True)
        ]

    def read(self, session: Any) -> list[Any]:
        return [np.asarray(value) for value in session.run(self._variables)]

    def write(self, session: Any, values: Sequence[Any]) -> None:
        session.run(self._assign, dict(zip(self._inputs, values, strict=True)))

    def copy_from_chief(self, session: Any, collective: Collective) -> None:
        layouts = collective.gather([(str(each.shape), each.dtype.name) for each in self._variables])
        if len(layouts) == 1:
            return
        require_same_model(layouts, "variables", "The model_fn")
        self.write(session, [collective.broadcast(value) for value in self.read(session)])
