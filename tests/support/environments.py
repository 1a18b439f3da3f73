"""Environment variables for processes that import a framework, which takes most of their time."""

import os
from pathlib import Path

SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parents[1]


def with_modules(*folders):
    """The environment of a user with no GPU. Modules in `folders` take the place of installed ones."""
    path = [*folders, SUPPORT / "quick_imports", ROOT]
    return os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(map(str, path))}


def tensorflow_only(*but):
    """Without the large packages that Keras imports if it can, which take as long as TensorFlow itself."""
    folders = sorted((SUPPORT / "not_installed").iterdir())
    return with_modules(*(folder for folder in folders if folder.name not in but))
