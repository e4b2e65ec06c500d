"""What a check of the user's own asks for, read from the form of the comparison that failed."""

import ast
import re
from collections.abc import Sequence

from tensorlab.diagnose.causes.habits import weights_of_two_models
from tensorlab.diagnose.causes.media import as_loaded, or_else
from tensorlab.diagnose.evidence.asking import measured_by
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stand_ins import is_sequence
from tensorlab.introspect.source import written

_ANY = "see which of these values is not what you meant, and mend the step or the setting that it comes from."
_ORDERS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def to_pass(scene: Scene, test: ast.expr) -> str:
    """`test` is that of an `assert`, or of the `if` around a `raise`."""
    passes = isinstance(scene.line.statement, ast.Assert)
    parts = [one for one in ast.walk(test) if isinstance(one, ast.Compare | ast.BinOp)]
    failing = [one for one in parts if isinstance(one, ast.BinOp) or scene.line.read(one).value is not passes]
    return next(filter(None, (read(scene, part) for part in failing for read in _READINGS)), _ANY)


def _measures_data(scene: Scene, x: Operand) -> bool:
    links = scene.behind(x)[:8]
    return any(measured_by(link)[0] or re.search(r"\.(shape\b|size\()", written(link.node)) for link in links)


def _a_multiple(scene: Scene, part: ast.AST) -> str:
    if not isinstance(part, ast.BinOp) or not isinstance(part.op, ast.Mod) or not scene.line.read(part).integer:
        return ""
    whole, divisor = map(scene.line.read, (part.left, part.right))
    if _measures_data(scene, divisor):
        return f"{divisor} must divide {whole}. If it is the size of a short last batch, use `drop_last=True`."
    if _measures_data(scene, whole):
        fix = f"resize, pad or crop the data so that {whole} is a multiple of {divisor.value}"
        return f"{fix}, or change the settings that it has to suit."
    return f"choose those settings so that {whole} is a multiple of {divisor}."


def _a_rank(scene: Scene, part: ast.AST) -> str:
    match part:
        case ast.Compare(ast.Attribute(x, "ndim") | ast.Call(ast.Attribute(x, "dim")), _, [ast.Constant(int(rank))]):
            given = scene.line.read(x)
            fix = f"give {given} {rank} dimensions: add one with `unsqueeze`, or take one out by an index or a `mean`."
            return or_else(as_loaded(given.shape), fix)[1] if given else ""
    return ""


def _a_limit(scene: Scene, part: ast.AST) -> str:
    if not isinstance(part, ast.Compare) or not isinstance(part.ops[0], _ORDERS):
        return ""
    sides = list(map(scene.line.read, (part.left, part.comparators[0])))
    for side, limit in (sides, sides[::-1]):
        values = (
            scene.owner_of(Operand(node=getattr(side.node, "func", None))) if side.label.endswith("max()") else side
        )
        if values.readable and type(limit.value) in (int, float) and not values.tensor.is_complex():
            return _within(values, limit)
        if side.integer is not None and _measures_data(scene, side) and not _measures_data(scene, limit):
            if limit.integer == 0:
                return (
                    "see why there is so little data: there may be less than one window or batch, "
                    "or an earlier step may have used it up. If a sample can rightly be empty, leave it out."
                )
            fix = "leave out, pad, cut or resize the data that is too small or too large for that"
            return f"{fix}. Or change the setting behind {limit}."
    return ""


def _within(values: Operand, limit: Operand) -> str:
    if values.has_fractions or limit.value <= 1:
        return f"bring {values} into that range where it is made: scale the data, or mend the settings behind it."
    fix = f"number the classes or ids from 0 with no gaps, and set {limit} to how many there are."
    return "they seem to count from 1, so subtract 1. In any case " * bool(values.tensor.min() == 1) + fix


def _a_choice(scene: Scene, part: ast.AST) -> str:
    if not isinstance(part, ast.Compare) or not isinstance(part.ops[0], ast.In | ast.NotIn):
        return ""
    return f"give {scene.line.read(part.left)} one of those values. If you passed it by position, pass it by name."


def _equal_counts(scene: Scene, part: ast.AST) -> str:
    if not isinstance(part, ast.Compare) or not isinstance(part.ops[0], ast.Eq | ast.NotEq):
        return ""
    one, other = map(scene.line.read, (part.left, part.comparators[0]))
    if (
        is_sequence(one.value)
        and is_sequence(other.value)
        and sorted(map(str, one.value)) == sorted(map(str, other.value))
    ):
        return "the sizes are the same, in another order, so `permute` or `transpose` the one that lies the other way."
    if is_sequence(one.value) and is_sequence(other.value) and (fix := _of_two_shapes(scene, one.value, other.value)):
        return fix
    if all(re.search(r"\.(ndim|dim\(\))$", x.label) for x in (one, other)):
        return "give the one with fewer the dimension that it lacks, with `unsqueeze` or `keepdim=True`."
    if "missing_keys" in one.label:
        return (
            "the other names were not found in what was loaded, so compare its keys, and any prefix, with the model's."
        )
    if all(x.label.startswith("len(") for x in (one, other)):
        if any(scene.line.read(node) for x in (one, other) for node in getattr(x.node, "args", ())[:1]):
            return f"the `len` of a tensor is its first size. If a list of tensors is meant, pass one. Otherwise {_ANY}"
        return "make both from the same items. Where a step splits or drops an item of one, do the same to the other."
    return ""


def _of_two_shapes(scene: Scene, one: Sequence[int], other: Sequence[int]) -> str:
    steps = [written(link.node) for link in scene.behind()]
    if len(one) != len(other) and any(step.endswith(".squeeze()") for step in steps):
        return "a bare `squeeze()` removes a batch of one too, so name the dimension, as in `squeeze(-1)`."
    if any("one_hot(" in step for step in steps):
        return f"if the labels were one-hot already, take their `argmax` first. Otherwise {_ANY}"
    if reading := weights_of_two_models(scene):
        return reading[1]
    if len(one) == len(other) > 3 and one[:2] == other[:2]:
        return "they differ in height or width, so resize one to the other, or mend the strides or the scale."
    return ""


_READINGS = (_a_multiple, _a_rank, _a_limit, _a_choice, _equal_counts)
