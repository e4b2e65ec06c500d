"""Reading a traceback into scenes: the user's own step, and what a library was doing on its behalf."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from types import FunctionType

from torch import nn

from tensorlab.diagnose.evidence.frames import StoppedFrame
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stand_ins import is_a
from tensorlab.introspect.nested import layers_in, walk
from tensorlab.introspect.source import written
from tensorlab.introspect.variables import locals_of, name_of

_MOST_CALLERS = 24


def scenes(error: BaseException, message: str) -> Iterator[Scene]:
    """Yield the operation that the user asked for, then the one inside a library that raised, if that is another."""
    frames: list[StoppedFrame] = []
    entry = error.__traceback__
    while entry:
        frames.append(StoppedFrame(entry, frames[-1] if frames else None))
        entry = entry.tb_next
    frames = [frame for frame in frames if not frame.is_plumbing]
    own = [place for place, frame in enumerate(frames) if frame.owner == "user"]
    if not frames:
        return
    if len(own) > _MOST_CALLERS:  # a runaway recursion has thousands
        frames[own[-_MOST_CALLERS]].above = None
    inside = frames[own[-1] + 1 :] if own else frames
    asked = frames[own[-1]].scene(message) if own else Scene(message)
    asked = replace(asked, error=error, frames=tuple(frame.frame for frame in frames))
    asked = _in_model(asked, frames)
    outer = _in_layer(asked, inside) or _with_received(asked, inside)
    yield outer
    if inside:
        inner = inside[-1].scene(message)
        named = [*outer.tensors, *outer.line.variables]
        if outer.sole_unknown.node:  # in an operator such as `__rsub__`, that operand is `self`
            named += [replace(outer.sole_unknown, value=x.value) for x in inner.tensors if x.label == "self"]
        yield replace(
            outer,
            name=inner.name,
            args=tuple(_as_known(operand, named) for operand in inner.args),
            kwargs={key: _as_known(operand, named) for key, operand in inner.kwargs.items()},
        )


def _module_of(frame: StoppedFrame) -> nn.Module | None:
    module = locals_of(frame.frame).get("self") if "self" in frame.code.co_varnames[:1] else None
    return module if is_a(module, nn.Module) and "training" in vars(module) else None  # type: ignore[return-value]


def _in_model(scene: Scene, frames: list[StoppedFrame]) -> Scene:
    """Add the outermost module that was running, under its caller's name for it."""
    for place, frame in enumerate(frames):
        if (module := _module_of(frame)) is not None:
            caller = next((one for one in reversed(frames[:place]) if one.owner == "user"), None)
            name = (caller and name_of(module, caller.frame)) or type(module).__name__
            return replace(scene, model=Operand(name, module), caller=caller.scene(scene.message) if caller else None)
    return scene


def _with_received(scene: Scene, inside: list[StoppedFrame]) -> Scene:
    """Take the real arguments from the frame of a library function or class written in Python."""
    callee = next((frame for frame in inside if frame.code.co_name == scene.name), None)
    if callee is None and inside and inside[0].code.co_name == "__init__" and is_a(scene.callee.value, type):
        return _filled(scene, inside[0].received()[1:], inside[0].received())
    return _filled(scene, callee.received(), callee.received()) if callee else scene


def _filled(scene: Scene, received: list[Operand], keywords: list[Operand]) -> Scene:
    def fill(operand: Operand, given: Operand | None) -> Operand:
        if given is None or not given.known:
            return operand
        return replace(operand, value=given.value, label=operand.label or given.label)

    by_place, by_name = dict(enumerate(received)), {operand.label: operand for operand in keywords}
    return replace(
        scene,
        args=tuple(fill(operand, by_place.get(place)) for place, operand in enumerate(scene.args)),
        kwargs={key: fill(operand, by_name.get(key)) for key, operand in scene.kwargs.items()},
    )


def _in_layer(asked: Scene, inside: list[StoppedFrame]) -> Scene | None:
    """Return the scene of the innermost library module that was running, with the inputs it was given."""
    if all(frame.code.co_name != "forward" for frame in inside):
        return None
    calls: dict[int, list[Operand]] = {}
    for frame in inside:
        if (module := _module_of(frame)) is not None and id(module) not in calls:
            calls[id(module)] = frame.received()
    if not calls:
        return None
    (root, *root_inputs), (layer, *inputs) = next(iter(calls.values())), list(calls.values())[-1]
    step, kind = asked.line.step, type(layer.value).__name__
    root = replace(root, label=type(root.value).__name__)
    if isinstance(step, ast.Call) and (asked.callee.value is root.value or not asked.callee.known):
        named_by = step.func
        if isinstance(named_by, ast.Attribute) and is_a(getattr(type(root.value), named_by.attr, None), FunctionType):
            named_by = named_by.value  # a method of a model that has no name
        root = replace(root, label=re.sub(r"^super\(.*\)$", "self", written(named_by)), node=named_by)
    elif asked.args and asked.args[0].value is root.value:  # a method such as `forward` or `generate`
        root = asked.args[0]
    if isinstance(step, ast.Call) and written(step.func).startswith("super()"):
        asked = replace(asked, args=())  # the base class may have given its parameter new values by now
    if asked.args and (
        asked.args[0].value is root.value or (len(asked.args) > len(root_inputs) and not asked.args[0])
    ):  # the receiver is no argument
        asked = replace(asked, args=asked.args[1:])
    by_name = next(locals_of(frame.frame) for frame in inside if _module_of(frame) is root.value).get("kwargs")
    keywords = [Operand(key, value) for key, value in by_name.items()] if type(by_name) is dict else []
    is_spread = isinstance(step, ast.Call) and any(one.arg is None for one in step.keywords)
    if is_spread or not any(asked.operands):  # a `**` that could not be read, or a pipeline that was given text
        asked = replace(asked, kwargs={one.label: one for one in keywords if one} | asked.kwargs)
    asked = replace(_filled(asked, root_inputs, keywords), callee=root)
    path = next((path for path, module in walk(root.value, inside=layers_in) if module is layer.value), None)
    named = [operand for operand in (*asked.args, *asked.operands) if operand.known]
    roles = ["the input", "the target" if kind.endswith("Loss") else "the second input", "the third input"]
    args = [_as_known(Operand(value=x.value, role=role), named) for role, x in zip(roles, inputs, strict=False)]
    return replace(
        asked,
        name=kind,
        args=tuple(args),
        kwargs=asked.kwargs if layer.value is root.value else {},
        layer=Operand(kind if path is None else root.label + path, layer.value),
        asked=asked,
    )


def _as_known(operand: Operand, named: list[Operand]) -> Operand:
    """Give a library's operand the user's name for it, where they have one."""
    same = (other for other in named if other.value is operand.value)
    return next(same, replace(operand, node=None))
