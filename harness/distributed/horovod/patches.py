"""Changes to the released source of Horovod, made before it is built."""

import re
from pathlib import Path


def drop_unbuildable_xla_ops(source: Path, headers: Path) -> None:
    """Empties Horovod's XLA ops for GPUs if TensorFlow no longer ships the headers that they include."""
    ops = source / "horovod" / "tensorflow" / "xla_mpi_ops.cc"
    included = re.findall(r'#include "(tensorflow/[^"]+)"', ops.read_text())
    if not all((headers / name).exists() for name in included):
        ops.write_text("")


def keep_the_chosen_interface(source: Path) -> None:
    """Makes HOROVOD_GLOO_IFACE apply to the connections that carry the data, and not only to the first ones.

    As released, those use the address of the machine's name. That is often a loopback address, which other
    hosts cannot reach, and otherwise a public one, which the ranks of one machine should not listen on.
    """
    path = source / "horovod" / "common" / "gloo" / "gloo_context.cc"
    before, function, rest = path.read_text().partition("::InitializeForProcessSet(")
    path.write_text(before + function + rest.replace("= gloo_iface_;", "= global_context.gloo_iface_;", 1))


def skip_unused_targets(source: Path) -> None:
    """As released, the build compiles a second Gloo that it never links, and debug symbols for everything."""
    path = source / "CMakeLists.txt"
    gloo, flags = "add_subdirectory(third_party/gloo", '"-O3" CMAKE_CXX_FLAGS_RELWITHDEBINFO'
    text = path.read_text().replace(gloo, f"{gloo} EXCLUDE_FROM_ALL")
    path.write_text(text.replace(f'"-O2" {flags}', f'"-O2 -g" {flags}'))
