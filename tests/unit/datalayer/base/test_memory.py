"""The memory limit, from files laid out as Linux does."""

import psutil
import pytest

from datalayer.base.memory import memory_limit_bytes

V1, V2 = "memory.limit_in_bytes", "memory.max"


@pytest.mark.parametrize(
    ("groups", "root", "kind", "files", "expected"),
    [
        ("0::/", "/", "cgroup2", {V2: 5000}, 5000),
        ("0::/job/step", "/", "cgroup2", {f"job/step/{V2}": "max", f"job/{V2}": 7000}, 7000),
        ("0::/job/step", "/", "cgroup2", {f"job/step/{V2}": 6000, f"job/{V2}": 7000, f"b/{V2}": 1}, 6000),
        ("0::/job", "/", "cgroup2", {f"job/{V2}": "max"}, None),
        ("5:cpu:/b\n4:memory:/job\n0::/", "/", "cgroup", {f"job/{V1}": 8000, f"b/{V1}": 1}, 8000),
        ("4:memory:/docker/abc", "/docker/abc", "cgroup", {V1: 9000}, 9000),
        ("4:memory:/", "/", "cgroup", {V1: 2**63 - 4096}, None),
    ],
)
def test_the_least_limit_of_a_group_and_its_ancestors_counts(tmp_path, groups, root, kind, files, expected):
    (tmp_path / "cgroup").write_text(f"{groups}\n")
    (tmp_path / "mountinfo").write_text(
        f"20 1 8:1 / / rw - ext4 /dev/sda rw\n30 20 0:26 {root} {tmp_path}/fs rw shared:4 - {kind} none rw\n"
    )
    for name, limit in files.items():
        (tmp_path / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "fs" / name).write_text(f"{limit}\n")
    assert memory_limit_bytes(tmp_path) == (expected or psutil.virtual_memory().total)


def test_without_control_groups_the_limit_is_the_ram(tmp_path):
    assert 0 < memory_limit_bytes() <= memory_limit_bytes(tmp_path) == psutil.virtual_memory().total
