"""Lends out the global random generators, and tells which of them were used.

That happens for every batch, so it must take only microseconds.
"""

import ctypes
import random
import struct
import sys
from typing import Any

import numpy as np
import torch
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_TORCH = torch.default_generator
_PYTHON: Any = random.random.__self__  # type: ignore[attr-defined]
SEED = {"python": random.seed, "numpy": np.random.seed, "torch": _TORCH.manual_seed}

# A Mersenne Twister's state: 624 words, and an index into them.
_WORDS = struct.Struct("625I")
_Memory = ctypes.c_char * _WORDS.size
# NumPy's own state is slow to copy out and in, so a spare generator takes its place.
_SPARE = np.random.MT19937(0)
_SPARE_MEMORY = _Memory.from_address(_SPARE.ctypes.state_address)


def _packed_python_state() -> bytes:
    *words, index = random.getstate()[1]
    return _WORDS.pack(index, *words)


def _find_python_state() -> Any:
    """CPython keeps it after the object's header. To read it there is ten times as fast as `getstate`."""
    if (
        sys.implementation.name != "cpython"
        or random.Random.__basicsize__ < object.__basicsize__ + _WORDS.size
    ):
        return None
    memory = _Memory.from_address(id(_PYTHON) + object.__basicsize__)
    return memory if memory.raw == _packed_python_state() else None


_PYTHON_MEMORY = _find_python_state()


def _python_state() -> tuple[bytes, float | None]:
    return _packed_python_state() if _PYTHON_MEMORY is None else _PYTHON_MEMORY.raw, _PYTHON.gauss_next


class Mark:
    """Where the generators stand. NumPy's is watched only during a `Loan`."""

    def __init__(self) -> None:
        self._python, self._numpy, self._torch = _python_state(), _SPARE_MEMORY.raw, _TORCH.get_state()

    def used(self) -> list[str]:
        """Those that have moved since."""
        names = []
        if _python_state() != self._python:
            names.append("python")
        if _SPARE_MEMORY.raw != self._numpy:
            names.append("numpy")
        if not _TORCH.get_state().equal(self._torch):
            names.append("torch")
        return names


class Loan(Mark):
    """After `end`, the generators go on as if nothing had drawn. NumPy's only loses its spare normal."""

    def __init__(self) -> None:
        self._own_numpy = get_bit_generator()
        set_bit_generator(_SPARE)
        Mark.__init__(self)

    def end(self) -> list[str]:
        """Returns the generators that were used."""
        set_bit_generator(self._own_numpy)
        used = self.used()
        if "python" in used:
            index, *words = _WORDS.unpack(self._python[0])
            random.setstate((_PYTHON.VERSION, (*words, index), self._python[1]))
        if "torch" in used:
            _TORCH.set_state(self._torch)
        return used
