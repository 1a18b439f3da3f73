"""Builds Horovod, which is released only as source, for the TensorFlow in this environment."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

import platformdirs
import xxhash

from datalayer.base.threads import every
from datalayer.errors import explain_missing
from harness.distributed.horovod.patches import (
    drop_unbuildable_xla_ops,
    keep_the_chosen_interface,
    skip_unused_targets,
)
from harness.distributed.horovod.variants import (
    OPERATIONS,
    Installed,
    choose_environment,
    gpu_options,
    wants_nccl,
    will_do,
)
from harness.errors import HarnessError

logger = logging.getLogger(__name__)

_VERSION = "0.28.1"
_SOURCE_SHA256 = "92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0"
_BUILD_TOOLS = ("setuptools>=68,<80", "wheel", "packaging")
_BUILD_OPTIONS = {
    "HOROVOD_WITH_TENSORFLOW": "1",
    "HOROVOD_WITH_GLOO": "1",
    "HOROVOD_WITHOUT_MPI": "1",
    "HOROVOD_WITHOUT_PYTORCH": "1",
    "HOROVOD_WITHOUT_MXNET": "1",
}
# Without the working directory, where a folder named horovod would be taken for the package.
_PROBE = (
    "import sys; sys.path.pop(0); import horovod.tensorflow as hvd; "
    "print('with NCCL:', bool(hvd.nccl_built())); sys.exit(not hvd.gloo_built())"
)
_PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input")
_HEARTBEAT_S = 20.0
_TAIL_LINES = 30


def install_horovod(has_gpu: bool = False) -> None:
    """Makes `import horovod.tensorflow` work here. It needs no root, and builds once a TensorFlow version.

    Other `HOROVOD_GPU_OPERATIONS` or the like make it build again.

    Example:
        install_horovod()  # about 3 minutes the first time, then seconds
    """
    tensorflow_version, headers, is_cpu_only = _find_tensorflow()
    installed = _find_horovod()
    environment = choose_environment(os.environ, installed, has_gpu and not is_cpu_only)
    folder = wheel_folder(tensorflow_version, environment)
    if installed and will_do(installed, os.environ, environment, folder):
        logger.info("Horovod already works with TensorFlow %s.", tensorflow_version)
        return
    if importlib.util.find_spec("pip") is None:
        raise HarnessError(f"This environment has no pip. Run `{sys.executable} -m ensurepip` first.")
    log = folder / "install.log"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        log.write_bytes(b"")
        wheel = next(folder.glob("horovod-*.whl"), None) or _build(folder, headers, log, environment)
        _install(wheel, log)
    except OSError as error:
        raise HarnessError(
            f"Cannot install Horovod: {error}. It is built in {folder}, which must be writable and have "
            "2 GB free. XDG_CACHE_HOME moves it."
        ) from error
    except HarnessError as error:
        if wants_nccl(environment):
            raise HarnessError(f"{error}\nTo build without NCCL, set {OPERATIONS}= (empty).") from None
        raise
    logger.info("Horovod %s works with TensorFlow %s.", _VERSION, tensorflow_version)


def wheel_folder(tensorflow_version: str, environment: Mapping[str, str]) -> Path:
    """Where the wheel is kept. pip's own cache would serve one that was built for another TensorFlow."""
    parts = [_VERSION, f"tf{tensorflow_version}", sys.implementation.cache_tag, sysconfig.get_platform()]
    if options := sorted(gpu_options(environment).items()):
        parts.append(xxhash.xxh32_hexdigest(repr(options).encode()))
    return platformdirs.user_cache_path("harness") / "horovod" / "-".join(parts)


def check_tools(environment: Mapping[str, str]) -> None:
    """Names every program that the build needs and cannot find."""
    compilers = shlex.split(environment.get("CXX", ""))[:1] or ["c++", "g++", "clang++"]
    needed = {
        f"a C++ compiler ({' or '.join(compilers)})": compilers,
        "cmake": [environment.get("HOROVOD_CMAKE", "cmake")],
        "make": ["make"],
    }
    path = environment.get("PATH")
    missing = [tool for tool, names in needed.items() if not any(shutil.which(n, path=path) for n in names)]
    if missing:
        raise HarnessError(
            f"Building Horovod needs programs that are not on PATH: {', '.join(missing)}.\n"
            "On Debian or Ubuntu: sudo apt-get install build-essential cmake\n"
            f"Without root, cmake also comes from: {sys.executable} -m pip install cmake"
        )


def fetch_source(work: Path, log: Path, environment: Mapping[str, str]) -> Path:
    """Downloads and unpacks the release, unless its hash is not the known one."""
    # pip runs the archive's setup.py while it downloads, so pip must be the one to check the hash first.
    pinned = work / "source.txt"
    pinned.write_text(f"horovod=={_VERSION} --hash=sha256:{_SOURCE_SHA256}\n")
    options = ["--require-hashes", "--no-deps", "--no-build-isolation", "--no-binary", "horovod"]
    command: list[str | Path] = [*_PIP, "download", *options, "--dest", work, "--requirement", pinned]
    run_step(f"Downloading Horovod {_VERSION}", command, log, environment)
    with tarfile.open(work / f"horovod-{_VERSION}.tar.gz") as archive:
        # Early patch releases of Python 3.10 and 3.11 have no filters.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(work)
    return work / f"horovod-{_VERSION}"


def run_step(
    what: str,
    command: Sequence[str | Path],
    log: Path,
    environment: Mapping[str, str] | None = None,
    heartbeat_s: float = _HEARTBEAT_S,
) -> None:
    """Runs `command` with its output in `log`, and says now and then that it is still going."""
    logger.info("%s...", what)
    started = time.monotonic()

    def report() -> None:
        done = re.findall(r"\[ *(\d+%)\]", log.read_text(errors="replace"))[-1:]
        logger.info("  still going: %s", ", ".join([f"{time.monotonic() - started:.0f} s", *done]))

    with log.open("ab") as output, every(heartbeat_s, report):
        process = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment, cwd=log.parent
        )
    if process.returncode:
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-_TAIL_LINES:])
        raise HarnessError(f"{what} failed with exit status {process.returncode}. The end of {log}:\n{tail}")


def _find_tensorflow() -> tuple[str, Path, bool]:
    """Its version, its headers and whether it is for CPUs only. Importing it would take seconds."""
    spec = importlib.util.find_spec("tensorflow")
    # Several distributions provide the module: tensorflow, tensorflow-cpu, tf-nightly.
    providers = importlib.metadata.packages_distributions().get("tensorflow")
    if spec is None or spec.origin is None or not providers:
        raise HarnessError(explain_missing("building Horovod", "tensorflow", "tensorflow"))
    name = providers[0]
    return importlib.metadata.version(name), Path(spec.origin).parent / "include", name.endswith("cpu")


def _find_horovod() -> Installed | None:
    """None unless it works."""
    if importlib.util.find_spec("horovod") is None:
        return None
    # In another process: a build for another TensorFlow can crash the one that loads it.
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True)
    return None if probe.returncode else Installed(b"with NCCL: True" in probe.stdout, _folder_of_installed())


def _folder_of_installed() -> Path | None:
    """pip notes the file that it has installed."""
    distribution = next(iter(importlib.metadata.distributions(name="horovod")), None)
    noted = distribution.read_text("direct_url.json") if distribution else None
    folder = Path(unquote(urlsplit(json.loads(noted)["url"]).path) if noted else "").parent
    return folder if folder.parts[-3:-1] == ("harness", "horovod") else None


def _build_environment(tools: Path, environment: Mapping[str, str]) -> dict[str, str]:
    def with_first(name: str, entry: str) -> str:
        return os.pathsep.join(filter(None, [entry, os.environ.get(name)]))

    return {
        # Horovod's default of 8 compilers at once exhausts a small machine's memory.
        "MAKEFLAGS": f"-j{min(8, os.cpu_count() or 1)}",
        # cmake 4 refuses the bundled Gloo's old minimum version without this.
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
        # An outer make's flags name a job server that pip does not pass on.
        **{
            name: value
            for name, value in environment.items()
            if value and name not in ("MAKEFLAGS", "MFLAGS")
        },
        **_BUILD_OPTIONS,
        "PATH": with_first("PATH", sysconfig.get_path("scripts")),
        "PYTHONPATH": with_first("PYTHONPATH", str(tools)),
    }


def _build(folder: Path, headers: Path, log: Path, wanted: Mapping[str, str]) -> Path:
    with tempfile.TemporaryDirectory(prefix="build-", dir=folder) as scratch:
        work = Path(scratch)
        environment = _build_environment(work / "tools", wanted)
        check_tools(environment)
        # Kept apart, so that the user's own setuptools stays as it is.
        run_step("Fetching build tools", [*_PIP, "install", "--target", work / "tools", *_BUILD_TOOLS], log)
        source = fetch_source(work, log, environment)
        drop_unbuildable_xla_ops(source, headers)
        keep_the_chosen_interface(source)
        skip_unused_targets(source)
        options = ["--verbose", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--wheel-dir", scratch]
        run_step("Compiling Horovod (about 3 minutes)", [*_PIP, "wheel", *options, source], log, environment)
        wheel = next(work.glob("horovod-*.whl"))
        return wheel.replace(folder / wheel.name)


def _install(wheel: Path, log: Path) -> None:
    try:
        # Forced, because a build for another TensorFlow has the same version number.
        run_step(f"Installing {wheel}", [*_PIP, "install", "--force-reinstall", "--no-deps", wheel], log)
        run_step("Installing what Horovod depends on", [*_PIP, "install", wheel], log)
        run_step("Loading Horovod", [sys.executable, "-c", _PROBE], log)
    except HarnessError as error:
        raise HarnessError(f"{error}\nTo compile it afresh, delete {wheel} and run this again.") from None
