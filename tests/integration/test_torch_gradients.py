"""Three ranks that exchange gradients end with the weights of one process that sees all their records."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def ended(tmp_path):
    command = [sys.executable, "-m", "tests.support.torch_programs.exchanges", tmp_path]
    environ = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=ROOT, env=environ, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(3)], done.stderr


# One test, because tests may run in different processes, and each would start the ranks again.
def test_ranks_train_as_one_process_does_or_are_told_why_not(ended, tmp_path):
    ranks, stderr = ended
    found = ranks[0]
    assert ranks == [found] * 3
    assert found["gathered"] == ["", "x" * 1000, "x" * 2000]
    assert found["broadcast"] == [[[0, 3], [1, 4], [2, 5]], [], 0]

    assert len(found["ways"]) == 14
    assert [name for name, way in found["ways"].items() if not way["error"] < 1e-6] == []
    assert 1e-6 < found["compressed"]["error"] < 1e-3
    assert found["as on GPUs"] == found["ways"]["gan"]
    assert found["exact"]
    assert found["events"] == ["bucket", "first layer", "bucket"]

    assert found["replicas"] == {"weights": True, "buffers": True}
    assert stderr.count("has come to differ") == stderr.count("The parameter 1.bias has") == 3

    mistakes = found["mistakes"]
    assert "rank 2's model differs from rank 0's" in mistakes["other model"]
    assert "Call the model on one batch" in mistakes["lazy model"]
    assert "after a plain loss.backward()" in mistakes["own gradients clipped"]
    in_vain = (tmp_path / "0.txt").read_text()
    assert mistakes["one more pass"] == mistakes["a pass during a gather"] == in_vain
    assert "the ranks are out of step" in in_vain
