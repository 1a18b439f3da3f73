import json
import subprocess
import sys

import pytest

from benchmarks.building.input_files import INPUTS
from benchmarks.errors import BenchmarkError
from benchmarks.options import Options
from benchmarks.reading import packing
from benchmarks.targets.cases import CASES
from benchmarks.targets.checksum import check_epoch, record_hashes
from benchmarks.targets.source import Source, collate
from benchmarks.targets.verdicts import Result, report
from benchmarks.targets.workloads import WORKLOADS
from tests.support.environments import ROOT, tensorflow_only

# The time is up before any read has begun, on a machine of any speed.
TINY = ("--scale=0.001", "--runs=1", "--seconds=1e-9")


def run(module, *options):
    command = [sys.executable, "-m", f"benchmarks.{module}", *options]
    return subprocess.run(
        command, cwd=ROOT, env=tensorflow_only(), capture_output=True, text=True, timeout=500
    )


def test_a_tiny_run_judges_each_kind_of_case_and_leaves_no_files(tmp_path):
    scratch, figures = tmp_path / "scratch", tmp_path / "figures.json"
    scratch.mkdir()
    names = ["numpy-small", "split-small", "mix-small", "workers"]
    names += ["first-numpy-jpeg", "resume-tfdata-tokens"]
    done = run("targets", *names, *TINY, f"--dir={scratch}", f"--json={figures}")
    assert done.returncode == 0, done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines() if line.endswith(("met", "MISSED"))] == names
    runs = json.loads(figures.read_text())
    assert list(runs["numpy-small"]) == ["datalayer", "np.take"]
    assert all(each["value"] > 0 for sides in runs.values() for [each] in sides.values())
    assert not list(scratch.iterdir())


def test_kept_datasets_are_used_again_and_checked_again(tmp_path):
    options = ["numpy-small", *TINY, f"--keep={tmp_path}"]
    assert run("targets", *options).returncode == 0
    [images] = tmp_path.glob("*/source/image.npy")
    images.write_bytes(images.read_bytes()[:-784] + bytes(784))
    done = run("targets", *options)
    assert done.returncode == 1 and "np.take" in done.stderr and "never stored" in done.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["targets", "numpy"], "no case matches 'numpy'"),
        (["targets", "--json=docs"], "must be a file"),
        (["targets", "--runs=0"], "must be a number above 0"),
        (["cases", "--dir=nowhere"], "nowhere is no folder"),
        (["cases", "pack"], "there is no benchmark 'pack'"),
    ],
)
def test_options_that_would_give_nothing_are_refused_before_any_measuring(command, message):
    done = run(*command)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize("name", ["small", "jpeg", "tokens", "table"])
def test_the_check_ignores_order_but_sees_lost_repeated_and_mispaired_records(tmp_path, name):
    workload = WORKLOADS[name].scaled(1e-9)
    source = Source(workload, tmp_path)
    source.generate()
    a, b, c = source.records(0, 3)
    last = workload.columns[-1].name

    def of(*batches):
        return record_hashes(workload, (collate(workload, batch) for batch in batches))

    check_epoch(of([c], [a, b]), of([a, b, c]), 3, 3)
    for wrong in ([a, b], [a, b, b], [a, b, c, c, c], [a | {last: b[last]}, b | {last: a[last]}, c]):
        with pytest.raises(BenchmarkError):
            check_epoch(of(wrong), of([a, b, c]), 3, 3)


def result(case, **values):
    return Result(CASES[case], {side: [{"value": v, "cpu_us": 1} for v in values[side]] for side in values})


def test_a_rate_is_judged_by_medians_and_against_the_fastest_peer():
    missed = result("build-small", datalayer=[11, 700, 6], TFRecord=[5, 5, 500], Grain=[1, 10, 11])
    met = result("build-large", datalayer=[12], Grain=[10])
    assert (missed.fastest_other, missed.ratio, missed.is_met, met.is_met) == ("Grain", 1.1, False, True)
    assert "1 of 2 targets met" in report([missed, met, result("build-jpeg", datalayer=[99])])


def test_a_wait_meets_its_target_from_below():
    assert result("first-numpy-small", datalayer=[29, 30, 500]).is_met
    assert not result("resume-numpy-small", datalayer=[1, 31, 32]).is_met


@pytest.mark.parametrize("name", INPUTS)
def test_each_input_of_the_import_benchmark_holds_the_records_asked_for(storage, tmp_path, name):
    (tmp_path / "files").mkdir()
    INPUTS[name].write(tmp_path / "files", 0, 7)
    assert len(storage.import_files(tmp_path / "files", "imported", 1)) == 7


def test_the_packing_benchmark_gives_both_tables(tmp_path):
    tables = packing.compare(Options(tmp_path, scale=0.002))
    assert "fetch, pack and len" in tables and "median 700, sigma 0.6" in tables
