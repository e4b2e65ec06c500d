"""Walking through arguments and results, which may be tensors, containers or modules, nested to any depth."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from tensorlab.introspect.internals import attributes_of

Members = Callable[[Any], Iterable[tuple[str, Any]]]

_SIMPLE = frozenset({int, float, bool, str, slice, type(None), type(...), torch.dtype, torch.device, torch.Size})


def members(value: Any) -> Iterable[tuple[str, Any]]:
    """Return what a container, dataclass or module holds, each with the step that reaches it: `[0]`, `.weight`."""
    kind = type(value)  # unlike isinstance, this wakes no lazy proxy
    if issubclass(kind, list | tuple | deque):
        return ((f"[{number}]", item) for number, item in enumerate(value))
    if issubclass(kind, Mapping):
        return ((f"[{key!r}]", item) for key, item in value.items())
    if issubclass(kind, torch.nn.Module) and "training" in vars(value):  # one whose __init__ failed holds nothing
        return ((f".{name}", item) for name, item in (*value.named_parameters(), *value.named_buffers()))
    return stored_in(value) if dataclasses.is_dataclass(kind) else ()


def stored_in(value: Any) -> Iterable[tuple[str, Any]]:
    """As `members`, but through the attributes of any object, and running none of its code."""
    kind = type(value)
    if issubclass(kind, Tensor | ModuleType | FunctionType | type):
        return ()
    if kind in (list, tuple, deque):
        return members(value)
    if issubclass(kind, dict):
        return ((f"[{key!r}]" if type(key) in (str, int) else "[...]", item) for key, item in dict.items(value))
    return ((_step_into(value, name), item) for name, item in attributes_of(value).items())


def layers_in(module: torch.nn.Module) -> Iterable[tuple[str, torch.nn.Module]]:
    return ((_step_into(module, name), layer) for name, layer in torch.nn.Module.named_children(module))


def _step_into(holder: Any, name: str) -> str:
    """Return what reaches an object's attribute, or a layer that it holds by a number or a key."""
    if name.isidentifier():
        return f".{name}"
    is_keyed = issubclass(type(holder), torch.nn.ModuleDict | torch.nn.ParameterDict)
    return f"[{name}]" if name.isdigit() and not is_keyed else f"[{name!r}]"


def walk(value: Any, path: str = "", inside: Members = members) -> Iterator[tuple[str, Any]]:
    """Yield `value` and everything in it, in order, each with the expression that reaches it.

    A container that holds itself is entered once. `inside` says what a thing holds.
    """
    yield path, value
    entered = {id(value)}
    pending = [(path, value, iter(inside(value)))]
    while pending:
        above, holder, rest = pending[-1]
        for step, part in rest:
            if id(part) not in entered:
                yield above + step, part
                entered.add(id(part))
                pending.append((above + step, part, iter(inside(part))))
                break
        else:
            entered.remove(id(holder))
            pending.pop()


def named_tensors(value: Any, path: str = "") -> dict[str, Tensor]:
    """Return the tensors in `value`, by the expression that reaches each.

    >>> list(named_tensors({"batch": [torch.ones(1), 2], "layer": torch.nn.Linear(1, 1)}, "x"))
    ["x['batch'][0]", "x['layer'].weight", "x['layer'].bias"]
    """
    return {where: part for where, part in walk(value, path) if issubclass(type(part), Tensor)}


def tensors_in(value: Any) -> list[Tensor]:
    """Return the tensors in `value`. It is quick on flat arguments, since modes call it at every operation."""
    found = []
    for item in value if type(value) in (tuple, list) else (value,):
        if isinstance(item, Tensor):
            found.append(item)
        elif type(item) not in _SIMPLE:
            found += [part for _, part in walk(item) if issubclass(type(part), Tensor)]
    return found
