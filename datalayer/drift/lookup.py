"""What a function's names and their attributes stand for, found without running anything.

A property counts as code, and is not called.
"""

import functools
import inspect
import types
from collections.abc import Mapping
from typing import Any

from datalayer.drift import syntax
from datalayer.drift.own_code import is_own
from datalayer.drift.syntax import Item, Use

UNKNOWN = object()


def visible_names(function: types.FunctionType, with_defaults: bool) -> dict[str, Any]:
    code = function.__code__
    names = {name: value for name, value in function.__globals__.items() if not name.startswith("__")}
    names |= dict.fromkeys(code.co_varnames + code.co_cellvars, UNKNOWN)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            names[name] = cell.cell_contents
        except ValueError:  # Not assigned yet.
            names[name] = UNKNOWN
    # Names that only nested functions and comprehensions bind are no globals.
    for name in names.keys() - _all_names(code) - set(code.co_freevars):
        names[name] = UNKNOWN
    if with_defaults:
        positional = code.co_varnames[: code.co_argcount]
        names |= dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
        names |= function.__kwdefaults__ or {}
    return names


def _all_names(code: types.CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*map(_all_names, inner))


def usage_without_source(code: types.CodeType, names: Mapping[str, Any]) -> syntax.Usage:
    """Bytecode does not tell what a function changes, so only what cannot change is followed."""
    found = [name for name in sorted(_all_names(code) | set(code.co_freevars)) if name in names]
    steady = [name for name in found if not isinstance(names[name], list | dict | set | bytearray)]
    return syntax.Usage([Use(name) for name in steady], [], [], {})


def follow(value: Any, step: str | Item | None) -> Any:
    if isinstance(step, Item):
        try:
            return value[step.key] if type(value) in (dict, list, tuple) else UNKNOWN
        except (LookupError, TypeError):
            return UNKNOWN
    if step is None or not has_attributes(value):
        return UNKNOWN
    defined = inspect.getattr_static(value if isinstance(value, type) else type(value), step, None)
    if isinstance(defined, property | functools.cached_property):
        getter = defined.fget if isinstance(defined, property) else defined.func
        return types.MethodType(getter, value) if getter and is_own(getter) else UNKNOWN
    found = inspect.getattr_static(value, step, UNKNOWN)
    if found is defined and isinstance(found, types.FunctionType | classmethod | staticmethod):
        return getattr(value, step)
    return getattr(value, step, UNKNOWN) if isinstance(found, types.MemberDescriptorType) else found


def has_attributes(value: Any) -> bool:
    """Whether it is the attributes that are read of this, and not the whole, that count."""
    if isinstance(value, types.ModuleType | type):
        return is_own(value)
    return (
        is_own(type(value)) or type(value).__name__ in ("SimpleNamespace", "Namespace") or _is_context(value)
    )


def _is_context(value: Any) -> bool:
    return type(value).__module__.startswith("harness.")


def wrapped(value: Any) -> Any:
    return inspect.getattr_static(value, "__wrapped__", None) if callable(value) else None
