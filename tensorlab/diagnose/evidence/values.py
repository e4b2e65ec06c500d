"""Finding the value of an expression without running any of the user's code.

Names, stored attributes and views are read for real. PyTorch's other operations and layers are run on stand-ins, so no
tensor changes and no random number is drawn. Everything else is `UNKNOWN`.
"""

import ast
import inspect
import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from itertools import islice
from types import FrameType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from tensorlab.diagnose.evidence.stand_ins import (
    PLAIN,
    UNKNOWN,
    StandIn,
    UnfamiliarError,
    is_a,
    is_basic,
    is_sequence,
    is_tensor,
    package_of,
    work_out,
)
from tensorlab.introspect.operations import parse
from tensorlab.introspect.source import parent_of
from tensorlab.introspect.variables import locals_of

_ATTRIBUTES = "shape size ndim dtype device T mT H mH data grad real imag requires_grad".split()  # noqa: SIM905
_VIEWS = """view view_as t transpose swapaxes swapdims permute movedim squeeze unsqueeze expand expand_as broadcast_to
narrow select diagonal unfold unflatten detach chunk split unbind size dim numel stride from_numpy""".split()  # noqa: SIM905
_FACTORIES = "zeros ones empty full eye arange linspace rand randn randint randperm tensor as_tensor".split()  # noqa: SIM905
_WRITES = ("add_", "sub_", "mul_", "div_", "clamp_")
_ARRAY_FUNCTIONS = (np.flip, np.flipud, np.fliplr, np.rot90, np.transpose, np.moveaxis)
_ARRAY_METHODS = ("transpose", "reshape", "squeeze", "copy")
_MOST_ITEMS = 64  # of a comprehension, or of a list that is read for real

# The names are PyTorch's for the operation; each is also a function of `operator`, bar the trailing underscore.
OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


class Reader:
    """Reads expressions as `frame` would. `bound` overrides its variables."""

    on_copies = False

    def __init__(self, frame: FrameType, hidden: Collection[str] = ()) -> None:
        self.frame, self.hidden = frame, hidden
        self.bound: dict[str, Any] = dict.fromkeys(hidden, UNKNOWN)

    def value(self, node: ast.AST | None) -> Any:
        """Return the value of `node`, a `StandIn` for it, or `UNKNOWN`."""
        try:
            with torch.enable_grad():
                return self._read(node)
        except Exception:  # the failed step itself, or a variable that has changed since
            return UNKNOWN

    def compute(self, function: Any, arguments: list[Any], options: dict[str, Any], device: Any = None) -> Any:
        writes = parse(getattr(function, "__name__", "")).in_place and function not in (operator.and_, operator.or_)
        if "out" in options or "inplace" in options or writes:
            return UNKNOWN  # it has had its effect already
        return work_out(function, arguments, options, device, on_copies=self.on_copies)

    def call_other(self, function: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        """Stand in for a function that is not PyTorch's."""
        return UNKNOWN

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.bound[name] = value
            case ast.Tuple(parts) if is_sequence(value) and len(value) == len(parts):
                for part, item in zip(parts, value, strict=True):
                    self.assign(part, item)
            case _:
                raise UnfamiliarError

    def _scopes(self) -> tuple[Mapping[str, Any], ...]:
        return locals_of(self.frame), self.frame.f_globals

    def _read(self, node: ast.AST | None) -> Any:
        value = self.value
        match node:
            case None:
                return None
            case ast.Constant():
                return node.value
            case ast.Name(name):
                scopes = (self.bound, *self._scopes(), self.frame.f_builtins)
                return next(scope[name] for scope in scopes if name in scope)
            case ast.Tuple(parts):
                return tuple(self._values(parts))
            case ast.List(parts):
                return self._values(parts)
            case ast.Dict(keys, parts) if _is_a_lookup_table(node):
                return dict(zip(map(value, keys), map(value, parts), strict=True))
            case ast.ListComp(element, [loop]) if not loop.ifs:
                return self._each(element, loop)
            case ast.BoolOp(symbol, parts):
                return self._decide(parts, by=isinstance(symbol, ast.Or))
            case ast.IfExp(test, one, other) if type(chosen := value(test)) in PLAIN:
                return value(one if chosen else other)
            case ast.Slice(lower, upper, step):
                return slice(value(lower), value(upper), value(step))
            case ast.Attribute(owner, name):
                return _attribute(value(owner), name)
            case ast.Subscript(owner, index):
                return self._item(value(owner), value(index))
            case ast.Compare(left, [ast.Is() | ast.IsNot() as symbol], [ast.Constant(None)]):
                return UNKNOWN if (one := value(left)) is UNKNOWN else (one is None) == isinstance(symbol, ast.Is)
            case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]):
                return self._operate(symbol, value(left), value(right))
            case ast.UnaryOp(ast.Not(), operand) if type(held := value(operand)) in PLAIN:
                return not held
            case ast.UnaryOp(sign, operand):
                return self._operate(sign, value(operand))
            case ast.Call(callee, arguments, keywords) if all(keyword.arg for keyword in keywords):
                options = {str(keyword.arg): value(keyword.value) for keyword in keywords}
                return self._call(callee, self._values(arguments), options)
        return UNKNOWN

    def _values(self, parts: list[ast.expr]) -> list[Any]:
        groups = [self.value(part.value) if isinstance(part, ast.Starred) else [self.value(part)] for part in parts]
        if not all(map(is_sequence, groups)):
            raise UnfamiliarError
        return [item for group in groups for item in group]

    def _each(self, element: ast.expr, loop: ast.comprehension) -> Any:
        if len(items := list(islice(self._items(loop.iter), _MOST_ITEMS + 1))) > _MOST_ITEMS:
            return UNKNOWN
        outer, values = self.bound, []
        try:
            for item in items:
                self.bound = dict(outer)
                self.assign(loop.target, item)
                values.append(self.value(element))
        finally:
            self.bound = outer
        return values

    def _items(self, source: ast.expr) -> Iterable[Any]:
        match source:
            case ast.Call(ast.Name("range"), limits, []) if all(type(one) is int for one in self._values(limits)):
                return range(*self._values(limits))
            case ast.Call(ast.Name("enumerate"), [inner], []):
                return enumerate(self._items(inner))
            case ast.Call(ast.Name("reversed"), [inner], []) if is_sequence(items := self.value(inner)):
                return items[::-1]
            case ast.Call(ast.Name("zip"), parts, []):
                return zip(*map(self._items, parts), strict=False)
        if is_sequence(items := self.value(source)) or type(items) in (nn.ModuleList, nn.Sequential):
            return items
        raise UnfamiliarError

    def _decide(self, parts: list[ast.expr], *, by: bool) -> Any:
        """Read `and` or `or`, which the first part that is `by` settles."""
        for part in parts[:-1]:
            if type(value := self.value(part)) not in PLAIN:
                return UNKNOWN
            if bool(value) is by:
                return value
        return self.value(parts[-1])

    def _item(self, owner: Any, index: Any) -> Any:
        if is_a(owner, StandIn) or (is_tensor(owner) and not is_basic(index)):
            return self.compute(operator.getitem, [owner, index], {})
        if is_a(owner, dict) and type(index) in PLAIN:
            return dict.get(owner, index, UNKNOWN)
        layers = type(owner) in (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList)
        safe = layers or is_sequence(owner) or is_tensor(owner) or type(owner) is np.ndarray
        return owner[index] if safe and is_basic(index) else UNKNOWN

    def _operate(self, symbol: ast.AST, *operands: Any) -> Any:
        if type(symbol) not in OPERATORS:
            return UNKNOWN
        function = getattr(operator, f"__{OPERATORS[type(symbol)]}__")
        numbers = all(type(operand) in (int, float, bool) for operand in operands)
        compared = isinstance(symbol, ast.Eq | ast.NotEq) and all(type(operand) in PLAIN for operand in operands)
        if numbers or compared or (isinstance(symbol, ast.Add) and all(map(is_sequence, operands))):
            return function(*operands)
        return self.compute(function, list(operands), {})

    def _call(self, callee: ast.expr, arguments: list[Any], options: dict[str, Any]) -> Any:
        real = _is_real([*arguments, *options.values()])
        if isinstance(callee, ast.Attribute):
            owner, name = self.value(callee.value), callee.attr
            if is_tensor(owner) and name in _WRITES:  # it has had its effect, and gave its own tensor
                return owner
            if is_tensor(owner) or is_a(owner, StandIn):
                return self._call_torch(getattr(torch.Tensor, name), name, [owner, *arguments], options)
            if type(owner) is np.ndarray and name in _ARRAY_METHODS and real:
                return getattr(owner, name)(*arguments, **options)
        function = self.value(callee)
        name = _name_of(function)
        if function is len and (is_sequence(arguments[0]) or is_tensor(arguments[0])):
            return len(arguments[0])
        if _is_arithmetic(function) and not options and all(type(one) in (int, float) for one in arguments):
            return function(*arguments)
        if any(function is view for view in _ARRAY_FUNCTIONS) and real and type(arguments[0]) is np.ndarray:
            return function(*arguments, **options)
        if is_a(function, nn.Module):
            return self.compute(operator.call, [function, *arguments], options)
        if is_a(function, type) and function.__module__ == "torch.nn.modules.loss" and not arguments and real:
            return function(**options)
        if name:
            return self._call_torch(function, name, arguments, options)
        return self.call_other(function, arguments, options)

    def _call_torch(self, function: Callable[..., Any], name: str, given: list[Any], options: dict[str, Any]) -> Any:
        if name in _VIEWS and _is_real([*given, *options.values()]):
            return function(*given, **options)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._moved(name, given[0], [*given[1:], *options.values()])
        if type(device := options.pop("device", None)) not in PLAIN:
            return UNKNOWN
        if name in _FACTORIES:
            held = getattr(given[0], "device", None) if given and is_a(given[0], StandIn | torch.Tensor) else None
            device = device or held or torch.get_default_device()
        return self.compute(function, given, options, device and torch.device(device))

    def _moved(self, name: str, tensor: Any, targets: list[Any]) -> Any:
        dtype, device = None, torch.device(name) if name in ("cpu", "cuda") else tensor.device
        for target in targets:
            if type(target) is torch.dtype:
                dtype = target
            elif type(target) in (str, torch.device):
                device = torch.device(target)
            elif type(target) is not bool:
                dtype, device = _attribute(target, "dtype"), _attribute(target, "device")
        moved = self.compute(torch.Tensor.to, [tensor], {"dtype": dtype})
        return StandIn(moved.tensor, device) if is_a(moved, StandIn) else UNKNOWN


def _is_a_lookup_table(table: ast.Dict) -> bool:
    """One that has a name may have changed since it was written."""
    return isinstance(parent_of(table), ast.Subscript) and all(isinstance(key, ast.Constant) for key in table.keys)


def _is_arithmetic(function: Any) -> bool:
    return any(function is one for one in (int, float, min, max, abs, round, math.sqrt, math.ceil, math.floor))


def _name_of(function: Any) -> str:
    """Return the name of a function that only computes with tensors, or else nothing."""
    if is_a(function, FunctionType) and package_of(function) == "einops":
        return function.__name__
    return _torch_functions().get(id(function), "")


@cache
def _torch_functions() -> dict[int, str]:
    listed = torch.overrides.get_overridable_functions()
    more = ("rand_like", "randn_like", "hann_window", "hamming_window")
    functions = [
        *listed[torch],
        *listed[torch.functional],
        *listed[nn.functional],
        torch.from_numpy,
    ]
    return {id(one): one.__name__ for one in (*functions, *(getattr(torch, name) for name in (*_FACTORIES, *more)))}


def _attribute(owner: Any, name: str) -> Any:
    if owner is UNKNOWN:
        return UNKNOWN
    if is_a(owner, StandIn):
        if name in ("device", "grad", "requires_grad"):
            return owner.device if name == "device" else UNKNOWN
        found = _attribute(owner.tensor, name)
        return StandIn(found, owner.device) if is_tensor(found) else found
    if is_tensor(owner) or type(owner) is np.ndarray or type(owner).__module__ == "torch.return_types":
        method = inspect.isroutine(getattr(type(owner), name, None))
        return getattr(owner, name) if name in _ATTRIBUTES or method or is_sequence(owner) else UNKNOWN
    if is_a(owner, ModuleType):
        return vars(owner).get(name, UNKNOWN)
    found = inspect.getattr_static(owner, name, UNKNOWN)
    if found is UNKNOWN and is_a(owner, nn.Module):
        return nn.Module.__getattr__(owner, name)
    if is_a(found, MemberDescriptorType) or type(found).__name__ == "_tuplegetter":  # a slot, or a named tuple's field
        return found.__get__(owner)
    if is_a(found, FunctionType) and not is_a(owner, type) and inspect.getattr_static(type(owner), name, None) is found:
        return found.__get__(owner)
    return UNKNOWN if hasattr(type(found), "__get__") else found


def _is_real(value: Any) -> bool:
    if is_sequence(value):
        return len(value) <= _MOST_ITEMS and all(map(_is_real, value))
    return is_tensor(value) or type(value) in PLAIN or type(value) is np.ndarray
