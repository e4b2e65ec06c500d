"""The failed operation, as a cause sees it: its operands, and the code before it."""

import ast
import linecache
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, wraps
from types import FrameType
from typing import Any, TypeVar, TypeVarTuple

from tensorlab.diagnose.evidence.lineage import Link, Run
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.replay import Replay
from tensorlab.diagnose.evidence.stand_ins import UNKNOWN, is_a, is_tensor
from tensorlab.figures.graph_names import names_in_scope
from tensorlab.figures.text import shorten
from tensorlab.introspect.bindings import bindings_of, scope_of, within
from tensorlab.introspect.source import parent_of, written
from tensorlab.introspect.variables import locals_of

_Given = TypeVarTuple("_Given")
_Found = TypeVar("_Found")


@dataclass(frozen=True)
class UserLine:
    """The step that failed and the statement that it is in. Code with no source has neither."""

    step: ast.AST | None = None
    statement: ast.stmt | None = None
    reader: Replay | None = None
    run: Run | None = None

    @property
    def link(self) -> Link | None:
        return Link(self.step, self.run) if self.run else None

    def read(self, node: ast.AST) -> Operand:
        return Operand(written(node), self.reader.value(node) if self.reader else UNKNOWN, node)

    @cached_property
    def variables(self) -> list[Operand]:
        named = names_in_scope(self.reader.frame) if self.reader else ()
        return [Operand(name, value) for name, value in named if is_tensor(value)]

    @property
    def scope(self) -> Any:
        return scope_of(parent_of(self.statement))

    @cached_property
    def earlier(self) -> list[Any]:
        """The assignments and calls written above, in the same function or cell."""
        if self.statement is None:
            return []
        start = self.statement.lineno, self.statement.col_offset
        steps = (node for node in within(self.scope) if isinstance(node, ast.Assign | ast.AugAssign | ast.Call))
        return [node for node in steps if (node.end_lineno, node.end_col_offset) <= start]

    def definition(self, node: ast.AST | None) -> ast.AST | None:
        """Return the expression that a variable was last given, if no branch or loop can have given it another."""
        if not isinstance(node, ast.Name):
            return node
        targets, settled = bindings_of(node.id, node)
        assignment = parent_of(targets[0]) if settled and len(targets) == 1 else None
        return assignment.value if isinstance(assignment, ast.Assign) else node


@dataclass(frozen=True)
class Scene:
    """`name` is the operation: `view`, `add`, `add_` for `+=`, `getitem`, `bool`, or a layer's class.

    A method's tensor is the first of `args`. `result` is what a comparison gives when it is worked out apart.
    If a library's module was running, `layer` is the innermost and `asked` the user's own call.
    `model` is the outermost running module, whoever wrote it, and `caller` the user's line that called it.
    """

    message: str
    name: str = ""
    args: tuple[Operand, ...] = ()
    kwargs: dict[str, Operand] = field(default_factory=dict)
    line: UserLine = UserLine()
    callee: Operand = field(default_factory=Operand)
    result: Operand = field(default_factory=Operand)
    layer: Operand | None = None
    asked: "Scene | None" = None
    model: Operand | None = None
    caller: "Scene | None" = None
    error: BaseException | None = None
    frames: tuple[FrameType, ...] = ()

    def arg(self, position: int, *keywords: str) -> Operand:
        """Return the argument given by one of `keywords` or at `position`; an unknown one if there is none."""
        named = (self.kwargs[keyword] for keyword in keywords if keyword in self.kwargs)
        return next(named, self.args[position] if position < len(self.args) else Operand())

    def owner_of(self, x: Operand) -> Operand:
        """Return `a`, if the operand is written `a.b`."""
        return self.line.read(x.node.value) if isinstance(x.node, ast.Attribute) else Operand()

    def receiver_of(self, x: Operand) -> Operand:
        """Return `a`, if the operand is written `a.b(...)`."""
        return self.owner_of(Operand(node=x.node.func)) if isinstance(x.node, ast.Call) else Operand()

    def sizes(self, *keywords: str) -> tuple[int, ...] | None:
        """Return the integers after the first argument, whether given one by one or as a sequence."""
        given = [self.arg(1, *keywords), *self.args[2:]]
        numbers = [item.integer for operand in given for item in operand.items]
        return None if None in numbers else tuple(number for number in numbers if number is not None)

    @cached_property
    def operands(self) -> list[Operand]:
        return [item for operand in (*self.args, *self.kwargs.values()) for item in operand.items]

    @cached_property
    def weights(self) -> list[Operand]:
        """The running layer's own parameters and buffers, without counters such as batch norm's."""
        if self.layer is None:
            return []
        module = self.layer.value
        held = (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
        return [Operand(f"{self.layer.label}.{name}", tensor) for name, tensor in held if tensor.is_floating_point()]

    @property
    def options(self) -> dict[str, Any]:
        """The running layer's settings, or else the call's keywords."""
        return vars(self.layer.value) if self.layer is not None else {k: x.value for k, x in self.kwargs.items()}

    @cached_property
    def known(self) -> dict[Hashable, Any]:
        """What `once_a_scene` keeps."""
        return {}

    @cached_property
    def tensors(self) -> list[Operand]:
        return [operand for operand in (*self.operands, *self.weights) if operand]

    @property
    def named_tensors(self) -> list[tuple[str, Any]]:
        """The tensors that the user's code can see, each with its name."""
        return [(x.label, x.value) for x in self.line.variables]

    @property
    def sole_unknown(self) -> Operand:
        """The one operand whose value was not found. If no other fits the message, it can be named at least."""
        unknown = [x for x in self.operands if not x.known]
        return unknown[0] if len(unknown) == 1 else Operand()

    def local(self, function: str, name: str, *, module: str = "") -> Any:
        """Return a variable of the innermost running `function`, which may have to be that of a `module`."""
        frames = (frame for frame in reversed(self.frames) if frame.f_code.co_name == function)
        frames = (frame for frame in frames if module in ("", frame.f_globals.get("__name__")))
        return next((locals_of(frame).get(name, UNKNOWN) for frame in frames), UNKNOWN)

    @property
    def model_call(self) -> tuple[Any, Any] | None:
        """The arguments and keywords of the outermost running module, which `Module.__call__` holds unchanged."""
        calls = (locals_of(frame) for frame in self.frames if frame.f_code.co_name == "_wrapped_call_impl")
        model = self.model.value if self.model is not None else None
        return next(((held["args"], held["kwargs"]) for held in calls if held["self"] is model), None)

    @property
    def in_loss(self) -> bool:
        return bool(re.search(r"Loss$|_loss$|cross_entropy", self.name))

    @property
    def from_loader(self) -> bool:
        return any(frame.f_code.co_name in ("_next_data", "collate") for frame in self.frames)

    @property
    def dataset(self) -> Any:
        """What the running loader was given to take its samples from."""
        return getattr(self.local("fetch", "self"), "dataset", None)

    @property
    def raised_in(self) -> str:
        """The name of the module whose code raised."""
        return self.frames[-1].f_globals.get("__name__", "") if self.frames else ""

    @property
    def raised_on_the_line(self) -> bool:
        """Whether the user's own line raised, and no Python function that it called."""
        return self.line.run is not None and self.line.run.frame in self.frames[-1:]

    @property
    def raising_source(self) -> str:
        """The line of code that raised, whoever wrote it."""
        return linecache.getline(self.frames[-1].f_code.co_filename, self.frames[-1].f_lineno)

    @property
    def raised_in_torch(self) -> bool:
        return self.raised_in.startswith("torch.")

    def passed_through(self, module: str) -> bool:
        return any(frame.f_globals.get("__name__") == module for frame in self.frames)

    def layer_is(self, kind: Any) -> bool:
        return self.layer is not None and is_a(self.layer.value, kind)

    @property
    def written(self) -> str:
        """The failed step as the user wrote it."""
        if self.line.step is None:
            return f"`{self.name}`" if self.name and self.layer is not None else "the operation"
        return f"`{shorten(written(self.line.step), 70)}`"

    def find(self, pattern: str) -> tuple[str, ...]:
        """Return the groups of `pattern` in the message, or nothing."""
        found = re.search(pattern, self.message)
        return found.groups() if found else ()

    @cached_property
    def numbers(self) -> list[int]:
        return [int(number) for number in re.findall(r"(?:(?<!\w)|(?<=\dx))-?\d+", self.message)]

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shapes that the message writes in square brackets."""
        lists = re.findall(r"\[((?:-?\d+(?:, )?)*)\]", self.message)
        return [tuple(int(size) for size in sizes.split(", ") if size) for sizes in lists]

    def says(self, *numbers: int) -> bool:
        """Check sizes against the message, since a variable may have been given a new value after the error."""
        return all(number in self.numbers for number in numbers)

    def history(self, operand: Operand) -> list[ast.AST]:
        """Return the operand's expression, then the assignments that feed it in the same function or cell."""
        if operand.node is None:
            return []
        chain, wanted = [operand.node], _names(operand.node)
        for statement in reversed(self.line.earlier):
            targets = _targets(statement) & wanted if isinstance(statement, ast.Assign) else None
            if targets and not (self.line.link and self.line.link.has_run(statement) is False):
                chain.append(statement)
                wanted = (wanted - targets) | _names(statement.value)
        return chain

    def chain(self, x: Operand) -> list[Link]:
        """Return the expressions through which the operand's value was handed on, ending with the one that made it."""
        return Link(x.node, self.line.run).chain if self.line.run and scope_of(x.node) else []

    def behind(self, x: Operand | None = None, kind: Any = ast.AST) -> list[Link]:
        """Return what may have gone into the operand, or the whole step, from any function or cell, nearest first."""
        node = x.node if x is not None and scope_of(x.node) else None
        return [link for link in _links_behind(self, node) if isinstance(link.node, kind)]

    def behind_with_caller(self, kind: Any = ast.AST) -> list[Link]:
        """Return what may have gone into the step, and then into the user's call that led to it."""
        return [*self.behind(kind=kind), *(self.caller.behind(kind=kind) if self.caller else ())]

    def origin(self, operand: Operand, pattern: str) -> tuple[str, str] | None:
        """Return the first match of `pattern` in the operand's history, and the code it was found in."""
        for node in self.history(operand):
            if found := re.search(pattern, text := written(node)):
                return found.group(), f"`{shorten(text, 90)}`"
        return None

    def clue(self, operand: Operand, pattern: str) -> str:
        """Return a sentence that points at the match of `pattern` in the operand's history, if there is one."""
        found = self.origin(operand, pattern)
        return f" Look at {found[1]}." if found and found[1] != str(operand) else ""


def once_a_scene(find: Callable[[Scene, *_Given], _Found]) -> Callable[[Scene, *_Given], _Found]:
    """Keep what `find` returns for as long as the scene lives. Working a tensor out again may take a second."""

    @wraps(find)
    def recall(scene: Scene, *given: *_Given) -> _Found:
        if (key := (find, *given)) not in scene.known:
            scene.known[key] = find(scene, *given)
        return scene.known[key]

    return recall


@once_a_scene
def _links_behind(scene: Scene, node: ast.AST | None) -> list[Link]:
    if (run := scene.line.run) is None:
        return []
    by_a_container = node is None and not run.call  # one of PyTorch's made the call
    callers = scene.caller.behind() if scene.caller and by_a_container else []
    return [*Link(node or scene.line.step, run).behind(), *callers]


def _names(node: ast.AST) -> set[str]:
    return {ast.unparse(part) for part in ast.walk(node) if isinstance(part, ast.Name | ast.Attribute)}


def _targets(assignment: ast.Assign) -> set[str]:
    target, value = assignment.targets[0], assignment.value
    if isinstance(target, ast.Tuple):  # of `a, b = f(), g()`, only a part made either
        parts = (one for part in target.elts for one in getattr(part, "elts", [part]))
        return set() if isinstance(value, ast.Tuple) else set(map(ast.unparse, parts))
    return {ast.unparse(target)}
