"""An `assert`, a `raise` under an `if` or a division in the user's own code: its values, and where they came from."""

import ast
import re
from collections.abc import Iterator

import numpy as np
import torch

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.demands import to_pass, unmet
from tensorlab.diagnose.causes.descriptions import describe
from tensorlab.diagnose.causes.origins import is_beside_tensors
from tensorlab.diagnose.causes.whence import settings_in, spelt, whence
from tensorlab.diagnose.evidence.asking import measured_by
from tensorlab.diagnose.evidence.operand import Operand, Size
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stand_ins import PLAIN, is_sequence
from tensorlab.diagnose.explanation import Finding
from tensorlab.figures.text import listed, shorten
from tensorlab.introspect.bindings import parameters_of
from tensorlab.introspect.source import parent_of, written


def failed_check(scene: Scene) -> Finding | None:
    link, statement = scene.line.link, scene.line.statement
    if link is None or not scene.raised_on_the_line or not is_beside_tensors(scene):
        return None
    match statement, parent_of(statement):
        case ast.Assert(test), _ if isinstance(scene.error, AssertionError):
            headline = f"The check {link.at(test)} fails."
        case ast.Raise(), ast.If(test, body) if statement in body:
            headline = f"The code refuses to go on when {link.at(test)}."
        case _:
            return None
    demands = unmet(scene, test, isinstance(statement, ast.Assert))
    for demand in demands:
        match demand.left.node:
            case ast.Call(ast.Name("isinstance"), [given, kinds]) if (x := scene.line.read(given)).known:
                if len(demands) > 1 and x and "Tensor" in written(kinds):
                    continue  # it is another part that fails
                what = "a tensor" if x else describe(scene, x, type(x.value).__name__)[0]
                ways = " `.item()` gives a tensor's one number." if x and re.search("int|float", written(kinds)) else ""
                fix = f"pass the kind of value that this code was written for, or extend it to take this kind.{ways}"
                return Finding("failed-check", "creation", headline, (f"{x} is {what}. {whence(scene, x)}",), fix)
    if not (parts := _parts_shown(scene, test)):
        return None
    fix = to_pass(scene, demands)
    needed = (x for one in demands for x in (one.left, one.right) if x.value is None)
    if absent := [x for x in needed if x.label in parameters_of(scene.line.scope)]:
        fix = f"pass a value for {absent[0]} where `{scene.line.scope.name}` is called."
        fix += "".join(f" See too that the text in {x} is what it takes there." for x in _texts_given(scene)[:1])
    cause = _facts(parts), _sources(scene, parts)
    sizes = tuple(filter(None, (_measured(scene, x) for x in parts)))
    return Finding("failed-check", "creation", headline, cause, fix, figure=pictures.shapes(parts), sizes=sizes)


def _texts_given(scene: Scene) -> list[Operand]:
    """Text that is passed by position may have been meant for something else."""
    names = (node for node in ast.walk(scene.line.scope) if isinstance(node, ast.Name))
    call = scene.line.run.call if scene.line.run else None
    placed = [link.value for link in map(call.at, call.node.args)] if call else []
    return [x for x in map(scene.line.read, names) if type(x.value) is str and any(x.value is one for one in placed)]


def step_is_zero(scene: Scene) -> Finding | None:
    if not (step := scene.arg(2)).node or not is_beside_tensors(scene):
        return None
    why = _sources(scene, _parts_shown(scene, step.node))
    fix = "mend the setting or the data that makes it 0, such as a folder in which no files were found."
    return Finding("bad-values", "training", f"The step of this `range`, {step}, is 0.", (why,), fix)


def divisor_is_zero(scene: Scene) -> Finding | None:
    divisor = scene.arg(1)
    if not scene.raised_on_the_line or not divisor.node or "pow" in scene.name or not is_beside_tensors(scene):
        return None
    parts = _parts_shown(scene, divisor.node)
    why = _sources(scene, parts)
    if any(x.label != divisor.label for x in parts):
        why = f"{_facts(parts)} {why}"
    fix = "mend the setting or the data that makes it 0. If it can rightly be 0, handle that case first."
    return Finding("bad-values", "training", f"This line divides by {divisor}, which is 0.", (why,), fix)


def _parts_shown(scene: Scene, node: ast.AST) -> list[Operand]:
    return list({x.label: x for x in _parts(scene, node)}.values())[:5]


def _facts(parts: list[Operand]) -> str:
    return f"Here {listed(list(map(_stated, parts)))}."


def _sources(scene: Scene, parts: list[Operand]) -> str:
    return " ".join(dict.fromkeys(_source(scene, x) for x in parts))


def _measured(scene: Scene, number: Operand) -> Size | None:
    link, dim = measured_by(scene.chain(number)[0])
    x = scene.line.read(link.node) if link and link.run is scene.line.run and type(dim) is int else Operand()
    return Size.of(x, dim) if x and -x.ndim <= dim < x.ndim and x.shape[dim] == number.integer else None


def _parts(scene: Scene, node: ast.AST) -> Iterator[Operand]:
    """Yield the largest parts of a test that are neither logic nor arithmetic."""
    x = scene.line.read(node)
    plain = type(x.value) in PLAIN or (is_sequence(x.value) and all(type(one) in PLAIN for one in x.value))
    is_formula = isinstance(node, ast.Compare | ast.BoolOp | ast.UnaryOp | ast.BinOp | ast.Tuple | ast.Constant)
    if not is_formula and (plain or x.real or type(x.value) is np.ndarray):
        yield x
        return
    called = getattr(node, "func", None)
    for part in ast.iter_child_nodes(node):
        if isinstance(part := getattr(part, "value", part) if part is called else part, ast.expr):
            yield from _parts(scene, part)


def _stated(x: Operand) -> str:
    if x.readable and not x.tensor.is_complex() and x.dtype != "bool":
        return f"{x.shaped}, with values from {x.tensor.min():g} to {x.tensor.max():g}"
    if x or type(x.value) is np.ndarray:
        return f"{x} has shape {tuple(x.value.shape)}"
    return f"{x} is {shorten(repr(tuple(x.value) if type(x.value) is torch.Size else x.value), 60)}"


def _source(scene: Scene, x: Operand) -> str:
    """Say where a number was set, or where the thing that it measures was made."""
    settings = list(settings_in(scene.chain(x)[0]))
    if [one.node for one in settings] not in ([], [x.node]):
        return f"{x} comes from {spelt(settings)}."
    measured = next(
        (one for one in ast.walk(x.node or ast.Pass()) if isinstance(one, ast.Name) and one.id != "len"), None
    )
    thing = scene.line.read(measured) if measured and measured.id != "self" else x
    return whence(scene, thing, str(thing))


CAUSES = ((r"^range\(\) arg 3 must not be zero", step_is_zero),)
