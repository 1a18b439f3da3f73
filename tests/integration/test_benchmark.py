import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import packing
from benchmarks.checksum import checksum
from benchmarks.input_files import INPUTS
from benchmarks.results import Results
from benchmarks.source import Source, collate
from benchmarks.targets import verdicts
from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parents[2]


def test_a_tiny_run_measures_two_loaders_and_leaves_no_files(tmp_path):
    scratch, figures = tmp_path / "scratch", tmp_path / "figures.json"
    scratch.mkdir()
    options = ["--workload=tokens", "--loader=datalayer", "--loader=TFRecord", "--job=warm", "--job=build"]
    # The time is up before any job has begun, on a machine of any speed.
    options += ["--job=cold", "--seconds=1e-9"]
    options += ["--scale=0.001", "--runs=1", f"--dir={scratch}", f"--json={figures}"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", *options], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "| tokens, tf.data | TFRecord | 3 |" in done.stdout
    values = json.loads(figures.read_text())["values"]
    for measure in ("warm", "cold", "build", "size", "first", "heap"):
        assert list(values[measure]["tokens"]) == ["datalayer", "TFRecord"]
    for measure in ("warm", "cold", "build"):
        assert all(rate > 0 for [rate] in values[measure]["tokens"].values())
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--chart=chart.txt"], "must end in .png or .svg"),
        (["--json=docs"], "docs is a folder"),
        (["--job=training", "--workload=table"], "Add --workload small"),
        (["--job=build", "--chart=chart.png"], "Add --job warm"),
        (["--workload=jpeg", "--loader=datalayer, NumPy"], "on the workloads small, large, table"),
        (["--job=bucket", "--loader=datalayer"], "runs only the jobs build, cold, warm, resume"),
    ],
)
def test_options_that_would_give_nothing_are_refused_before_any_measuring(options, message):
    command = [sys.executable, "-m", "benchmarks", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize("name", ["large", "jpeg", "tokens", "table"])
def test_the_check_ignores_order_but_sees_lost_repeated_and_mispaired_records(tmp_path, name):
    workload = WORKLOADS[name].scaled(1e-9)
    source = Source(workload, tmp_path)
    source.generate()
    a, b, c = source.records(0, 3)
    last = workload.columns[-1].name

    def of(*batches):
        return checksum(workload, (collate(workload, batch) for batch in batches))

    assert of([c], [a, b]) == of([a, b, c])
    for wrong in ([a, b], [a, b, b], [a, b, c, c, c], [a | {last: b[last]}, b | {last: a[last]}, c]):
        assert of(wrong) != of([a, b, c])


def test_a_target_is_judged_by_medians_and_against_the_fastest_peer():
    results = Results("a machine")
    rates = {
        "datalayer": [70, 700, 60],
        "TFRecord": [5, 5, 5],
        "Grain": [1, 10, 11],
        "np.take from RAM": [999],
    }
    for loader, values in rates.items():
        for value in values:
            results.add("warm", "small", loader, value)
    [verdict] = verdicts(results)
    assert (verdict.against, verdict.met) == ("Grain", False)
    assert np.isclose(verdict.ratio, 7)


@pytest.mark.parametrize("name", INPUTS)
def test_each_input_of_the_import_benchmark_holds_the_records_asked_for(storage, tmp_path, name):
    (tmp_path / "files").mkdir()
    INPUTS[name].write(tmp_path / "files", 0, 7)
    assert len(storage.import_files(tmp_path / "files", "imported", 1)) == 7


def test_the_packing_benchmark_agrees_with_its_peer_and_leaves_no_files(tmp_path, caplog):
    with caplog.at_level("INFO", "datalayer"):  # The benchmark lowers it.
        assert "pack with eos=, all three" in packing.compare(0.002, 1, tmp_path)
    assert not list(tmp_path.iterdir())
