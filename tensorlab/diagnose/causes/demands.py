"""What a check of the user's own asks for, read from the form of the comparison that failed."""

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

import torch

from tensorlab.diagnose.causes.habits import weights_of_two_models
from tensorlab.diagnose.causes.media import as_loaded, or_else
from tensorlab.diagnose.evidence.asking import measured_by
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stand_ins import is_sequence
from tensorlab.figures.text import plural
from tensorlab.introspect.source import written

_ANY = "see which of these values is not what you meant, and mend the step or the setting that it comes from."
_A_RANK = r"\.(ndim|dim\(\))$"
_OPPOSITES = ((ast.Lt, ast.GtE), (ast.Gt, ast.LtE), (ast.Eq, ast.NotEq), (ast.In, ast.NotIn), (ast.Is, ast.IsNot))
_NEGATED: dict[type, type] = {**dict(_OPPOSITES), **{b: a for a, b in _OPPOSITES}}
_AT_MOST, _AT_LEAST = (ast.Lt, ast.LtE), (ast.Gt, ast.GtE)


class Demand(NamedTuple):
    """`left` must stand in `relation` to `right`. A part that compares nothing has neither of those."""

    left: Operand
    relation: type | None = None
    right: Operand = Operand()


def unmet(scene: Scene, test: ast.expr, must_be: bool) -> list[Demand]:
    """Return the parts of a test that fail. If none is known to, return those that may."""
    read = scene.line.read
    match test:
        case ast.UnaryOp(ast.Not(), inner):
            return unmet(scene, inner, not must_be)
        case ast.BoolOp(_, parts):
            failing = [one for one in parts if read(one).value is (not must_be)]
            open_ = [one for one in parts if read(one).value is not must_be]
            return [demand for one in failing or open_ for demand in unmet(scene, one, must_be)]
        case ast.Call(ast.Attribute(ast.Compare() as inner, how), []) if how == ("all" if must_be else "any"):
            return unmet(scene, inner, must_be)
        case ast.Compare(left, [relation], [right]):
            return [Demand(read(left), type(relation) if must_be else _NEGATED[type(relation)], read(right))]
        case ast.BinOp(op=ast.Mod()) if not must_be:
            return [Demand(read(test), ast.Eq, Operand(value=0))]
    return [Demand(read(test))]


def to_pass(scene: Scene, demands: list[Demand]) -> str:
    return next(filter(None, (read(scene, one) for one in demands for read in _READINGS)), _ANY)


def _measures_data(scene: Scene, x: Operand) -> bool:
    links = scene.behind(x)[:8]
    return any(measured_by(link)[0] or re.search(r"\.(shape\b|size\()", written(link.node)) for link in links)


def _a_multiple(scene: Scene, demand: Demand) -> str:
    part = demand.left.node
    if not isinstance(part, ast.BinOp) or not isinstance(part.op, ast.Mod) or not demand.left.integer:
        return ""
    if demand.relation is not ast.Eq or demand.right.integer != 0:
        return ""
    whole, divisor = map(scene.line.read, (part.left, part.right))
    if _measures_data(scene, divisor):
        return f"{divisor} must divide {whole}. If it is the size of a short last batch, use `drop_last=True`."
    if _measures_data(scene, whole):
        fix = f"resize, pad or crop the data so that {whole} is a multiple of {divisor.value}"
        return f"{fix}, or change the settings that it has to suit."
    return f"choose those settings so that {whole} is a multiple of {divisor}."


def _a_rank(scene: Scene, demand: Demand) -> str:
    match demand.left.node, demand.right.node:
        case ast.Attribute(x, "ndim") | ast.Call(ast.Attribute(x, "dim")), ast.Constant(int(rank)) if (
            demand.relation is ast.Eq
        ):
            given = scene.line.read(x)
            fix = (
                f"give {given} {plural(rank, 'dimension')}: add one with `unsqueeze`, "
                "or take one out by an index or a `mean`."
            )
            return or_else(as_loaded(given.shape), fix)[1] if given else ""
    return ""


def _a_limit(scene: Scene, demand: Demand) -> str:
    left, relation, right = demand
    if relation not in (*_AT_MOST, *_AT_LEAST):
        return ""
    for side, limit, is_a_ceiling in ((left, right, relation in _AT_MOST), (right, left, relation in _AT_LEAST)):
        largest_of = scene.receiver_of(side)
        if side.label.endswith("max()") and largest_of.readable and is_a_ceiling and limit.integer is not None:
            return _below(largest_of, limit, is_a_count=relation in (ast.Lt, ast.Gt))
        if side.readable and side.ndim and is_a_ceiling and limit.integer == 1:
            return _below(side, limit, is_a_count=False)
        if side.integer is not None and _measures_data(scene, side) and not _measures_data(scene, limit):
            return _in_size(side, limit, is_a_ceiling)
    return ""


def _in_size(size: Operand, limit: Operand, is_a_ceiling: bool) -> str:
    if limit.integer == 0 and not is_a_ceiling:
        fix = "see why there is so little data: there may be less than one window or batch, "
        return f"{fix}or an earlier step may have used it up. If a sample can rightly be empty, leave it out."
    if limit.integer == 0 or re.search(_A_RANK, size.label) or (size.label.startswith("len(self") and not is_a_ceiling):
        return ""
    ways = "cut or resize the data that is too large" if is_a_ceiling else "pad or resize the data that is too small"
    return f"leave out, {ways} for that. Or change the setting behind {limit}."


def _below(values: Operand, limit: Operand, is_a_count: bool) -> str:
    if values.has_fractions or not is_a_count or limit.value <= 1:
        return f"mend the step or the settings that make {values}. If it is only on another scale, scale it."
    fix = f"if they are classes or ids, number them from 0 with no gaps, and see that {limit} is how many there are."
    return fix + " If they count from 1, subtract 1." * bool(
        values.tensor.min() > 0 and values.tensor.max() == limit.value
    )


def _a_choice(_: Scene, demand: Demand) -> str:
    if demand.relation is not ast.In:
        return ""
    return f"give {demand.left} one of those values. If you passed it by position, pass it by name."


def _equal_counts(scene: Scene, demand: Demand) -> str:
    one, relation, other = demand
    if relation is not ast.Eq:
        return ""
    if all(is_sequence(x.value) and all(type(size) is int for size in x.value) for x in (one, other)):
        return (
            _of_two_shapes(scene, one.value, other.value) if torch.Size in (type(one.value), type(other.value)) else ""
        )
    if all(re.search(_A_RANK, x.label) for x in (one, other)):
        return "give the one with fewer the dimension that it lacks, with `unsqueeze` or `keepdim=True`."
    if "missing_keys" in one.label:
        return (
            "those are the names that the model has and what was loaded lacks, so compare its keys, "
            "and any prefix, with the model's."
        )
    if all(x.label.startswith("len(") for x in (one, other)):
        if any(scene.line.read(node) for x in (one, other) for node in getattr(x.node, "args", ())[:1]):
            return f"the `len` of a tensor is its first size. If a list of tensors is meant, pass one. Otherwise {_ANY}"
        return "make both from the same items. Where a step splits or drops an item of one, do the same to the other."
    return ""


def _of_two_shapes(scene: Scene, one: Sequence[int], other: Sequence[int]) -> str:
    if sorted(one) == sorted(other):
        return "the sizes are the same, in another order, so `permute` or `transpose` the one that lies the other way."
    steps = [written(link.node) for link in scene.behind()]
    if len(one) != len(other) and any(step.endswith(".squeeze()") for step in steps):
        return (
            "a bare `squeeze()` removes every dimension of size 1, a batch of one too. Name the one to remove, "
            "or leave it out."
        )
    if any("one_hot(" in step for step in steps):
        return f"if the labels were one-hot already, take their `argmax` first. Otherwise {_ANY}"
    if reading := weights_of_two_models(scene):
        return reading[1]
    if len(one) == len(other) > 3 and one[:2] == other[:2]:
        return "they differ in height or width, so resize one to the other, or mend the strides or the scale."
    return ""


_READINGS = (_a_multiple, _a_rank, _a_limit, _a_choice, _equal_counts)
