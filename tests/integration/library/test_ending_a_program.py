"""Ending a program while tf.data's threads are reading a stream."""

import numpy as np
import pytest

from tests.support.environments import tensorflow_only
from tests.support.records import output_of, start_python

pytestmark = pytest.mark.both_envs


def test_a_program_may_end_in_the_middle_of_a_pass(storage, root):
    storage.submit(np.zeros((200_000, 100), "u1"), "d", 1)
    script = """
        import sys, datalayer
        stream = datalayer.open_storage(sys.argv[1]).fetch("d", 1).stream(shuffle=True, epochs=None)
        for _ in range(3):
            batches = iter(stream.to_tf_dataset().batch(10))
            print(len(next(batches)))
    """
    assert output_of(start_python(script, root, env=tensorflow_only())).split() == ["10"] * 3
