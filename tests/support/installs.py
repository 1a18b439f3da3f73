"""A Python environment that has only what `pip install '.[extras]'` would bring, linked from this one."""

import importlib.metadata
import sysconfig
import venv
from pathlib import Path

import tomllib
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


def python_with(folder, *extras, also=()):
    """The interpreter of a new environment in `folder`. `also` names further packages."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    asked = project["dependencies"] + [
        line for name in extras for line in project["optional-dependencies"][name]
    ]
    for distribution in _with_dependencies([*asked, *also], {}).values():
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(distribution.locate_file(name))
    (site / "project.pth").write_text(str(ROOT))
    return folder / "bin" / "python"


def _with_dependencies(lines, found, extras=()):
    for requirement in map(Requirement, lines):
        marker, key = requirement.marker, (requirement.name, *requirement.extras)
        if key not in found and (not marker or any(marker.evaluate({"extra": e}) for e in ("", *extras))):
            found[key] = importlib.metadata.distribution(requirement.name)
            _with_dependencies(found[key].requires or (), found, requirement.extras)
    return found
