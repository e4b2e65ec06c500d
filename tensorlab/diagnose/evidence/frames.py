"""One frame of a traceback: the operation that it was running, and that operation's operands."""

import ast
import inspect
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, TracebackType
from typing import Any

from torch import nn

from tensorlab.diagnose.evidence.lineage import Link, Run
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.replay import Replay
from tensorlab.diagnose.evidence.scene import Scene, UserLine
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.evidence.stand_ins import UNKNOWN, is_a, is_sequence
from tensorlab.diagnose.evidence.values import OPERATORS
from tensorlab.introspect.bindings import scope_of
from tensorlab.introspect.internals import attributes_of
from tensorlab.introspect.ownership import is_mode_hook, owner_of
from tensorlab.introspect.source import instructions_from, names_in, outwards, parent_of, spot_of, written
from tensorlab.introspect.variables import locals_of

_TESTS = ("TO_BOOL", "_IF_TRUE", "_IF_FALSE", "_OR_POP", "UNARY_NOT")
# Not `inner`, which runs hooks that may change the arguments.
_PASS_ON = ("_wrapped_call_impl", "_call_impl", "decorate_autocast")
_DECORATORS = "torch.utils._contextlib"  # newer releases name that frame after its context, such as `no_grad`
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)
_WITHOUT_SOURCE = {"STORE_SUBSCR": "setitem", "STORE_SLICE": "setitem", "BINARY_SUBSCR": "getitem", "[]": "getitem"}
_WITHOUT_SOURCE |= {"@": "matmul"}


class StoppedFrame:
    """A frame, stopped at the instruction that failed."""

    def __init__(self, entry: TracebackType, above: "StoppedFrame | None") -> None:
        self.above = above
        self._entry, self.frame, self.code = entry, entry.tb_frame, entry.tb_frame.f_code
        self.owner = owner_of(self.code.co_filename)

    @property
    def is_plumbing(self) -> bool:
        """Whether this is the grader, a trace or the practice device, which only pass calls on."""
        return self.owner == "tensorlab" or is_mode_hook(self.code)

    @cached_property
    def line(self) -> UserLine:
        if (spot := spot_of(self._entry)) is None:
            return UserLine(reader=Replay(self.frame))
        node, outer = spot.node, parent_of(spot.node)
        stored = isinstance(getattr(node, "ctx", None), ast.Store) and isinstance(outer, ast.Assign | ast.AugAssign)
        # In `a.b += c`, the target is read first.
        if stored and not instructions_from(self.code, self._entry.tb_lasti)[0].opname.startswith("LOAD_ATTR"):
            node = outer
        # From Python 3.12 a comprehension has no frame, and takes its variables back when an error leaves it.
        inlined = [
            one for one in outwards(node) if isinstance(one, _COMPREHENSIONS) and "comp>" not in self.code.co_name
        ]
        hidden = {name for one in inlined for loop in one.generators for name in names_in(loop.target)}
        run = self._run(node) if self.owner == "user" else None
        return UserLine(node, spot.statement, Replay(self.frame, hidden), run)

    def _run(self, step: ast.AST) -> Run:
        caller, direct = self.above, True
        while caller is not None and caller.owner != "user":
            is_a_decorator = caller.frame.f_globals.get("__name__") == _DECORATORS
            direct = direct and (caller.is_plumbing or is_a_decorator or caller.code.co_name in _PASS_ON)
            caller = caller.above
        above = caller.line.link if caller else None
        if above and self.code.co_name.endswith(("comp>", "genexpr>")) and scope_of(step) is scope_of(above.node):
            return replace(above.run, step=step)
        owner = locals_of(self.frame).get("self", UNKNOWN) if self.code.co_varnames[:1] == ("self",) else UNKNOWN
        top = above and (above if isinstance(scope_of(above.node), ast.Module) else above.run.top)
        call = above if above and direct and self._is_called_by(above) else None
        return Run(self.frame, self.frame.f_globals, step, owner, call, top)

    def _is_called_by(self, call: Link) -> bool:
        """It may instead have been called by `map`, `len` or a hook, or with `self` written out."""
        if not isinstance(call.node, ast.Call) or [written(one) for one in call.node.args[:1]] == ["self"]:
            return False
        function = call.callee.__func__ if is_a(call.callee, MethodType) else call.callee
        if is_a(function, FunctionType):
            return function.__name__ == self.code.co_name
        special = ("__init__",) if is_a(function, type) else ("forward", "__call__", step_name(call.node))
        return self.code.co_name in special and not is_a(function, BuiltinFunctionType)

    def received(self) -> list[Operand]:
        """Return the positional arguments of this frame. One that has been assigned to since is unknown."""
        names, spread, _, variables = inspect.getargvalues(self.frame)
        earlier = instructions_from(self.code, 0)[: -len(instructions_from(self.code, self._entry.tb_lasti))]
        stored = (step.argval for step in earlier if step.opname.startswith(("STORE_FAST", "STORE_DEREF")))
        changed = {name for given in stored for name in (given if type(given) is tuple else (given,))}
        held = {name: UNKNOWN if name in changed else value for name, value in variables.items()}
        named = [Operand(name, held.get(name, UNKNOWN)) for name in names[: self.code.co_argcount]]
        rest = held.get(spread) if spread else ()
        return named + [Operand(value=value) for value in (rest if type(rest) is tuple else ())]

    def scene(self, message: str) -> Scene:
        step, read = self.line.step, self.line.read
        instruction = instructions_from(self.code, self._entry.tb_lasti)[0]
        if step is None:
            return Scene(message, self._name_without_source(instruction), line=self.line)
        if instruction.opname.endswith(_TESTS):
            name, parts = "bool", list(_tested(step))
        elif instruction.opname in ("GET_ITER", "FOR_ITER", "UNPACK_SEQUENCE", "UNPACK_EX"):
            name, parts = "iter", _iterated(step)
        elif isinstance(step, ast.Call) and instruction.opname.startswith("CALL"):
            return self._call(message, step)
        else:
            name, parts = _operation(step)
        result = read(step) if isinstance(step, ast.Compare) else Operand()
        return Scene(message, name, tuple(map(read, parts)), line=self.line, result=result)

    def _name_without_source(self, failed: Any) -> str:
        """The operation's name tells some families apart. A callee is loaded from where its call starts."""
        if not failed.opname.startswith("CALL"):
            return _WITHOUT_SOURCE.get(failed.opname) or _WITHOUT_SOURCE.get(failed.argrepr, "")
        loads = (one for one in instructions_from(self.code, 0) if one.offset < failed.offset and "LOAD" in one.opname)
        names = [one.argval for one in loads if one.positions and one.positions[::2] == failed.positions[::2]]
        return str(names[-1]) if names else ""

    def _call(self, message: str, call: ast.Call) -> Scene:
        read, arguments = self.line.read, []
        for node in call.args:
            if isinstance(node, ast.Starred):
                spread = read(node.value)
                arguments += spread.items if is_sequence(spread.value) else [Operand()]
            else:
                arguments.append(read(node))
        name, callee = getattr(call.func, "attr", getattr(call.func, "id", "")), read(call.func)
        owner = read(call.func.value) if isinstance(call.func, ast.Attribute) else None
        if is_a(callee.value, FunctionType | BuiltinFunctionType) and not owner:
            name = callee.value.__name__
        elif owner is not None and not is_a(callee.value, nn.Module | type) and not is_a(owner.value, ModuleType):
            arguments.insert(0, owner)
        keywords = {keyword.arg: read(keyword.value) for keyword in call.keywords if keyword.arg}
        for spread in (read(keyword.value) for keyword in call.keywords if not keyword.arg):
            held: Any = attributes_of(spread.value).get("data", spread.value)  # a tokenizer gives a UserDict
            items = dict.items(held) if is_a(held, dict) else ()
            keywords |= {key: Operand(f"{spread.label}[{key!r}]", value) for key, value in items}
        return Scene(message, name, tuple(arguments), keywords, line=self.line, callee=callee)


def _operation(step: ast.AST) -> tuple[str, list[ast.expr]]:
    match step:
        case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol, *_], [right, *_]):
            return OPERATORS.get(type(symbol), "in"), [left, right]
        case ast.AugAssign(target, symbol, value):
            return f"{OPERATORS.get(type(symbol), 'shift')}_", [target, value]
        case ast.UnaryOp(sign, operand):
            return OPERATORS.get(type(sign), "bool"), [operand]
        case ast.Subscript(owner, index):
            return "getitem", [owner, index]
        case ast.Assign([ast.Subscript(owner, index)], value):
            return "setitem", [owner, index, value]
        case ast.Assign([ast.Attribute(owner)], value):
            return "setattr", [owner, value]
        case ast.Attribute(owner, name):
            return name, [owner]
        case ast.FormattedValue(value):
            return "format", [value]
        case ast.JoinedStr(parts):
            return "format", [part.value for part in parts if isinstance(part, ast.FormattedValue) and part.format_spec]
    return "", []


def _tested(node: ast.AST) -> Iterator[ast.expr]:
    """Yield what may have been asked for its truth. Versions of Python point at different parts of a test."""
    match node:
        case ast.If(test) | ast.While(test) | ast.Assert(test) | ast.IfExp(test) | ast.UnaryOp(ast.Not(), test):
            yield from _tested(test)
        case ast.BoolOp(_, parts):
            yield from (tested for part in parts for tested in _tested(part))
        case ast.ListComp(_, loops) | ast.GeneratorExp(_, loops):
            yield from (tested for loop in loops for part in loop.ifs for tested in _tested(part))
        case ast.Compare(left, [symbol, _, *_], [right, *_]):
            yield ast.Compare(left, [symbol], [right])
        case ast.expr():
            yield node


def _iterated(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.For(_, value) | ast.Assign(_, value) | ast.ListComp(_, [ast.comprehension(_, value)]):
            return [value]
        case ast.Tuple(_, ast.Store()):
            return []
    return [node] if isinstance(node, ast.expr) else []
