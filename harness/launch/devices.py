"""Which GPU, or how many CPU threads, each rank on this machine gets."""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from itertools import takewhile

from harness.errors import HarnessError, UsageError

_DRIVER_TIMEOUT_S = 60


def visible_gpus(environ: Mapping[str, str]) -> list[str]:
    """The GPUs that this run may use, each as `CUDA_VISIBLE_DEVICES` would name it."""
    if "CUDA_VISIBLE_DEVICES" in environ:
        names = (name.strip() for name in environ["CUDA_VISIBLE_DEVICES"].split(","))
        # CUDA ignores everything from the first invalid entry on, so "" and "-1" mean no GPU.
        return list(takewhile(lambda name: name.isdigit() or name.startswith(("GPU-", "MIG-")), names))
    program = shutil.which("nvidia-smi", path=environ.get("PATH"))
    if program is None:
        return []
    try:
        # By UUID, because nvidia-smi and CUDA number the cards differently.
        query = [program, "--query-gpu=uuid", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True, timeout=_DRIVER_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise HarnessError(
            f"nvidia-smi gave no answer in {_DRIVER_TIMEOUT_S} s. Check the GPU driver, "
            "or name the GPUs in CUDA_VISIBLE_DEVICES (empty for none)."
        ) from None
    return answer.stdout.split() if answer.returncode == 0 else []


def device_variables(slots: int, gpus: Sequence[str], cores: int) -> list[dict[str, str]]:
    """For each rank, the environment variables that confine it to its share of the machine."""
    share = str(max(1, cores // slots))
    threads = {"OMP_NUM_THREADS": share} if slots > 1 else {}
    if not gpus:
        threads |= {"TF_NUM_INTRAOP_THREADS": share} if slots > 1 else {}
        return [dict(threads) for _ in range(slots)]
    if len(gpus) < slots:
        raise UsageError(
            f"{slots} slots need a GPU each, but the visible GPUs are only: {', '.join(gpus)}. Lower "
            "resources.slots_per_trial or --slots, or set CUDA_VISIBLE_DEVICES= to train on the CPU."
        )
    return [{"CUDA_VISIBLE_DEVICES": gpu, **threads} for gpu in gpus[:slots]]
