"""Which build of Horovod this machine wants, and whether the installed one will do."""

import logging
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

logger = logging.getLogger(__name__)

OPERATIONS = "HOROVOD_GPU_OPERATIONS"
_PREFIXES = ("HOROVOD_GPU", "HOROVOD_CUDA", "HOROVOD_NCCL", "HOROVOD_ROCM", "HOROVOD_BUILD_CUDA")


@dataclass(frozen=True)
class Installed:
    """A Horovod that works. `folder` is where its wheel is kept, or None if we did not build it."""

    has_nccl: bool
    folder: Path | None


def gpu_options(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that change the build. An empty one counts as unset."""
    return {name: value for name, value in environment.items() if name.startswith(_PREFIXES) and value}


def wants_nccl(environment: Mapping[str, str]) -> bool:
    return "NCCL" in gpu_options(environment).values()


def has_chosen(environment: Mapping[str, str]) -> bool:
    """Whether the user has said how ranks exchange tensors. An empty HOROVOD_GPU_OPERATIONS means by CPU."""
    return any(name.startswith("HOROVOD_GPU_") for name in environment)


def missing_for_nccl(environment: Mapping[str, str], root: Path = Path("/")) -> list[str]:
    """What a build with NCCL would not find, each with the variable that says where it is."""
    cuda = Path(environment.get("HOROVOD_CUDA_HOME") or root / "usr/local/cuda")
    compiler = shutil.which("nvcc", path=environment.get("PATH")) or shutil.which(cuda / "bin" / "nvcc")
    homes = [environment.get("HOROVOD_NCCL_HOME"), cuda, root / "usr", root / "usr/local"]
    includes = [environment.get("HOROVOD_NCCL_INCLUDE"), *(Path(home, "include") for home in homes if home)]
    found = {
        "nvcc (HOROVOD_CUDA_HOME)": compiler,
        "nccl.h (HOROVOD_NCCL_HOME)": any(Path(each, "nccl.h").exists() for each in includes if each),
    }
    return [name for name, is_there in found.items() if not is_there]


def choose_environment(
    user: Mapping[str, str], installed: Installed | None, has_gpu: bool, root: Path = Path("/")
) -> Mapping[str, str]:
    """The variables to build with. Without NCCL, every gradient is copied to the CPU and back."""
    if has_chosen(user):
        return user
    with_nccl = {**user, OPERATIONS: "NCCL"}
    if installed and installed.has_nccl:
        return with_nccl
    if not has_gpu:
        return user
    if missing := missing_for_nccl(user, root):
        logger.warning(
            "This machine has a GPU, but no %s. Gradients will go through the CPU, which is slower. Install "
            "the CUDA toolkit and NCCL, or set those variables to where they are, and run this again.",
            " and no ".join(missing),
        )
        return user
    logger.info("This machine has a GPU, so Horovod gets NCCL.")
    return with_nccl


def will_do(installed: Installed, user: Mapping[str, str], chosen: Mapping[str, str], folder: Path) -> bool:
    """`folder` is where the wheel for `chosen` is kept. Of a user's own build, only NCCL is known."""
    if wants_nccl(chosen) != installed.has_nccl:
        return False
    return not gpu_options(user) or installed.folder is None or installed.folder.name == folder.name
