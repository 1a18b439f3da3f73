import subprocess
import sys
from pathlib import Path

from benchmarks.checksum import checksum
from benchmarks.loaders import LOADERS
from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parents[2]


def test_a_tiny_run_compares_every_loader_and_leaves_no_files(tmp_path):
    options = ["--workload=large", "--scale=0.01", "--runs=1", "--seconds=0.01", f"--dir={tmp_path}"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", *options], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    lines = [line for line in done.stdout.splitlines() if line.startswith("| 80 x 150,528 B, batch 64")]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    assert [row[1] for row in rows] == list(LOADERS)
    assert all(float(row[-1]) >= 0 for row in rows[1:])
    assert not list(tmp_path.iterdir())


def test_the_check_ignores_order_but_sees_lost_repeated_and_mispaired_records():
    a, b, c = WORKLOADS["small"].scaled(1e-5).records()
    assert checksum([c, a, b]) == checksum([a, b, c])
    for wrong in ([a, b], [a, b, b], [a, b, c, c, c], [(a[0], b[1]), (b[0], a[1]), c]):
        assert checksum(wrong) != checksum([a, b, c])
