"""What a function's names and their attributes stand for, found without running anything.

A property counts as code, and is not called.
"""

import ast
import dis
import enum
import functools
import inspect
import itertools
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

from datalayer.revisions.drift.hosts import HostContext
from datalayer.revisions.drift.own_code import is_own
from datalayer.revisions.drift.syntax import find_definition
from datalayer.revisions.drift.usage import Item, Mention, Usage, Use

UNKNOWN = object()

# Their objects hold settings, and give them through `__getattr__`.
_CONFIG_PACKAGES = {"absl", "omegaconf", "ml_collections", "easydict", "munch", "box", "yacs"}


def visible_names(function: types.FunctionType, with_defaults: bool) -> dict[str, Any]:
    code = function.__code__
    names = {name: value for name, value in function.__globals__.items() if not name.startswith("__")}
    # From Python 3.12 on, a comprehension's variable is listed as a local, but hides no global outside it.
    names |= dict.fromkeys(set(code.co_varnames + code.co_cellvars) - _globals_read(code), UNKNOWN)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            names[name] = cell.cell_contents
        except ValueError:  # Not assigned yet.
            names[name] = UNKNOWN
    # Names that only nested functions and comprehensions bind are no globals.
    for name in names.keys() - all_names(code) - set(code.co_freevars):
        names[name] = UNKNOWN
    if with_defaults:
        positional = code.co_varnames[: code.co_argcount]
        names |= dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
        names |= function.__kwdefaults__ or {}
    return names


def parameter_names(code: types.CodeType) -> tuple[str, ...]:
    """Without `*args` and `**kwargs`."""
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def all_names(code: types.CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*map(all_names, inner))


def texts_in(code: types.CodeType) -> Iterator[str]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from texts_in(constant)
        for item in constant if isinstance(constant, tuple | frozenset) else [constant]:
            if isinstance(item, str):
                yield item


def _globals_read(code: types.CodeType) -> set[str]:
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return own.union(*(_globals_read(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))


def usage_without_source(code: types.CodeType, names: Mapping[str, Any]) -> Usage:
    """Bytecode does not tell what is done with a name, so each counts whole. A list or dict that the
    code may only be adding to, such as a count of calls, does not.
    """
    parameters = parameter_names(code)
    found = [name for name in sorted({*all_names(code), *code.co_freevars, *parameters}) if name in names]
    written = set(_only_added_to(code))
    return Usage([Mention(Use(name), ast.Name(name), name not in written) for name in found])


def _only_added_to(code: types.CodeType) -> Iterator[str]:
    following: dict[str, set[Any]] = {}
    steps = list(dis.get_instructions(code))
    for step, after in itertools.pairwise(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            following.setdefault(step.argval, set()).add(after.argval if "LOAD" in after.opname else None)
    inner = set().union(*(all_names(each) for each in code.co_consts if isinstance(each, types.CodeType)))
    return (name for name, found in following.items() if found == {"append"} and name not in inner)


def is_data(value: Any) -> bool:
    """Whether a value counts as it is, as opposed to code, which is followed."""
    if isinstance(value, type | types.ModuleType) or inspect.isroutine(value) or wrapped(value) is not None:
        return False
    return not isinstance(value, functools.partial) and type(value).__name__ != "ufunc"


def follow(value: Any, step: str | Item | None) -> Any:
    if isinstance(step, Item) and step.by_get and not isinstance(value, dict):
        return follow(value, "get")
    if isinstance(step, Item):
        try:
            return value[step.key] if type(value) in (dict, list, tuple) else UNKNOWN
        except (LookupError, TypeError):
            return UNKNOWN
    if value is sys and step == "argv":
        return sys.argv
    if step is not None and type(value).__module__.partition(".")[0] in _CONFIG_PACKAGES:
        return getattr(value, step, UNKNOWN) if not hasattr(type(value), step) else UNKNOWN
    if step is None or not has_attributes(value):
        return UNKNOWN
    cls = value if isinstance(value, type) else type(value)
    if step.startswith("__") and not step.endswith("__"):
        private = (f"_{base.__name__.lstrip('_')}{step}" for base in cls.__mro__)
        step = next(
            (name for name in private if inspect.getattr_static(value, name, UNKNOWN) is not UNKNOWN), step
        )
    defined = inspect.getattr_static(cls, step, None)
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
    if isinstance(value, enum.Enum):
        return False
    is_namespace = type(value).__name__ in ("SimpleNamespace", "Namespace")
    return is_own(type(value)) or is_namespace or isinstance(value, HostContext)


def lacks(value: Any, name: str) -> bool:
    """Whether it is certain that a value has no such attribute."""
    if not has_attributes(value) or inspect.getattr_static(value, name, UNKNOWN) is not UNKNOWN:
        return False
    hooks = vars(value) if isinstance(value, types.ModuleType) else dir(type(value))
    return "__getattr__" not in hooks


def wrapped(value: Any) -> Any:
    """The function behind a decorator's result, or None."""
    found = (
        inspect.getattr_static(value, name, None) for name in ("__wrapped__", "pyfunc") if callable(value)
    )
    return next(filter(callable, found), None)


def layers(function: Any) -> list[types.FunctionType]:
    """The user's own functions in a stack of decorators, the decorated one first."""
    found: list[Any] = []
    while function is not None and not any(function is other for other in found):
        found.append(function)
        function = wrapped(function)
    return [each for each in reversed(found) if isinstance(each, types.FunctionType) and is_own(each)]


def members(cls: type) -> Iterator[tuple[str, Any]]:
    """What the user wrote in a class and its bases: methods, constants and defaults."""
    for base in filter(is_own, cls.__mro__):
        for name, member in vars(base).items():
            if isinstance(member, property | functools.cached_property | staticmethod | classmethod):
                member = next(
                    getattr(member, key) for key in ("fget", "func", "__func__") if hasattr(member, key)
                )
            if isinstance(member, types.FunctionType):
                # A dataclass's generated methods differ between versions of Python.
                is_written = member.__code__.co_filename != "<string>" or find_definition(member) is not None
                is_written &= name != "__replace__" or is_own(member)  # Python 3.13 adds it.
            else:
                is_generated = name.endswith("_") or name == "_abc_impl" or inspect.isdatadescriptor(member)
                is_written = not is_generated
            if is_written:
                yield f"{base.__name__}.{name}", member
        for field in vars(base).get("__dataclass_fields__", {}).values():
            if callable(field.default_factory):
                yield f"{base.__name__}.{field.name}", field.default_factory
