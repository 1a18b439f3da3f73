import pytest

from harness.distributed.horovod.install import wheel_folder
from harness.distributed.horovod.variants import Installed, choose_environment, wants_nccl, will_do

NCCL = {"HOROVOD_GPU_OPERATIONS": "NCCL"}
CPU = {"HOROVOD_GPU_OPERATIONS": ""}


def built_with(environment):
    return Installed(wants_nccl(environment), wheel_folder("2.22.0", environment))


@pytest.mark.parametrize(
    ("installed", "user", "stays"),
    [
        (built_with({}), {}, True),
        (built_with({}), CPU, True),
        (built_with({}), NCCL, False),
        (built_with({}), {"HOROVOD_GPU_ALLREDUCE": "NCCL"}, False),
        (built_with(NCCL), NCCL, True),
        (built_with(NCCL), {}, True),
        (built_with(NCCL), CPU, False),
        (built_with(NCCL | {"HOROVOD_CUDA_HOME": "/opt/cuda"}), {"HOROVOD_CUDA_HOME": "/opt/cuda"}, True),
        (built_with(NCCL), NCCL | {"HOROVOD_NCCL_HOME": "/opt/nccl"}, False),
        (Installed(has_nccl=True, folder=None), NCCL, True),
        (Installed(has_nccl=False, folder=None), NCCL, False),
    ],
)
def test_the_installed_build_stays_unless_the_variables_ask_for_another(installed, user, stays):
    chosen = choose_environment(user, installed, has_gpu=False)
    assert will_do(installed, user, chosen, wheel_folder("2.22.0", chosen)) == stays


def test_a_gpu_gets_nccl_once_its_tools_are_there_unless_the_user_has_chosen(tmp_path, caplog):
    user = {"PATH": str(tmp_path)}
    assert choose_environment(user, None, True, tmp_path) == user
    assert "no nvcc (HOROVOD_CUDA_HOME) and no nccl.h (HOROVOD_NCCL_HOME)" in caplog.text
    for name in ("usr/local/cuda/bin/nvcc", "nccl/include/nccl.h"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch(mode=0o755)
    assert choose_environment(user, None, True, tmp_path) == user
    user["HOROVOD_NCCL_HOME"] = str(tmp_path / "nccl")
    assert choose_environment(user, None, True, tmp_path) == user | NCCL
    assert choose_environment(user | CPU, None, True, tmp_path) == user | CPU
    assert not will_do(built_with({}), {}, NCCL, wheel_folder("2.22.0", NCCL))
