import math

import pytest
import tensorflow as tf

from harness.worker.tensorboard import EventWriter


@pytest.mark.both_envs
def test_tensorflow_reads_the_events(tmp_path):
    writer = EventWriter(tmp_path / "events", batches_done=299)
    writer.write("training", 300, {"loss": 0.5, "é" * 100: 3, "by_class": [1, 2], "huge": 1e300})
    writer.write("validation", 2**40, {"loss": math.nan})
    (path,) = (tmp_path / "events").iterdir()
    version, start, first, second = map(
        tf.compat.v1.Event.FromString, tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
    )
    assert version.file_version == "brain.Event:2"
    assert (start.step, start.session_log.status) == (300, tf.compat.v1.SessionLog.START)
    assert {value.tag: value.simple_value for value in first.summary.value} == {
        "training/loss": 0.5,
        "training/" + "é" * 100: 3,
        "training/huge": math.inf,
    }
    assert (first.step, second.step) == (300, 2**40) and first.wall_time > 0
    assert math.isnan(second.summary.value[0].simple_value)


def test_a_folder_that_cannot_be_written_costs_one_warning(tmp_path, warnings_logged):
    (tmp_path / "file").touch()
    writer = EventWriter(tmp_path / "file", batches_done=0)
    for step in (1, 2):
        writer.write("training", step, {"loss": 1.0})
    (warning,) = warnings_logged()
    assert "No more TensorBoard events" in warning
