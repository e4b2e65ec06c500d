"""What it means that two sizes clash, judged by where each arose. Their lengths alone would not say."""

import ast
import re
from itertools import pairwise

from tensorlab.diagnose.causes.habits import short_batch
from tensorlab.diagnose.causes.media import or_else
from tensorlab.diagnose.causes.upstream import layer_not_used, named, turned
from tensorlab.diagnose.causes.wording import EQUALISE, ROUNDED_BY_STRIDES, Reading
from tensorlab.diagnose.evidence.operand import Size
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.sources import Source, source_of
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.figures.text import listed, plural
from tensorlab.introspect.source import written

_REDUCES = r"sum|mean|(arg|a)?(max|min)|norm|std|var"


def by_their_sources(scene: Scene, one: Size, other: Size) -> Reading | None:
    """Each reading is of its first source, so it is tried both ways round."""
    a, b = source_of(scene, one), source_of(scene, other)
    pairs = [(a, b), (b, a)] if a and b else []
    could_be_rows = not any(source and source.is_a_layers for source in (a, b))
    if could_be_rows and (short := short_batch(scene, {one.length, other.length})):
        return short
    return next(filter(None, (read(*pair) for read in _READINGS for pair in pairs)), None)


def equalise(scene: Scene, *sizes: Size) -> str:
    """With nothing to choose between them, at least name the two places."""
    places = {named(source): size for size in sizes if (source := source_of(scene, size)) and not source.shared}
    if len(places) < 2 or any(place == str(size.x) for place, size in places.items()):
        return EQUALISE
    ways = [f"the {size.length} at {place}" for place, size in places.items()]
    return f"see which size is not what you meant, and change it where it arises: {listed(ways, 'or')}."


def _both_set_by_layers(a: Source, b: Source) -> Reading | None:
    if not (a.is_a_layers and b.is_a_layers):
        return None
    return "", "build those two layers with the same output size, or pass one result through a layer that changes it."


def _output_against_a_target(a: Source, b: Source) -> Reading | None:
    is_like_for_like = len({x.ndim for x in a.scene.args[:2] if x}) == 1
    if not (a.scene.in_loss and is_like_for_like and a.dim and a.route) or b.is_a_layers or b.is_resampled:
        return None
    if a.is_a_layers:
        fix = f"use a last layer with {plural(b.length, 'output')} in place of {named(a)}. "
        fix += f"If {a.length} is right, mend the targets, at {named(b)} or the settings that it is made with."
        return or_else(layer_not_used(a, b.length), fix)
    if len(a.before) == len(b.before) == 1 and len(a.before[0]) == len(b.before[0]) > 2:
        return "", f"make the model's {a.before[0]} and the target's {b.before[0]} agree before they are reshaped."
    if step_name(a.step) in ("view", "reshape", "flatten") and any(len(shape) > 3 for shape in a.before):
        return "", "give the model input of the size that it was made for, or pool the map before it is flattened."
    return None


def _taken_away(a: Source, b: Source) -> Reading | None:
    """The size that `a` should have had was there until a reduction or an index removed it."""
    for before, stage in reversed(list(pairwise(a.route))):
        removes = isinstance(stage.step, ast.Subscript) or re.fullmatch(_REDUCES, step_name(stage.step))
        was_there = before.shape.count(b.length) == 1 and b.length not in stage.shape and b.length > 1
        if removes and was_there and len(stage.shape) < len(before.shape):
            why = f"On the way here, {turned(a.scene, before, stage)}, which removes the {b.length}."
            return why, "if that dimension should have stayed, reduce or index another one there, or none."
    return None


def _batch_against_a_whole(a: Source, b: Source) -> Reading | None:
    if not (a.is_a_batch and b.is_data and b.dim == 0 and b.loader is None and b.step is not None):
        return None
    why = f"{named(a)} is one batch, and {named(b)} does not come from the loader."
    return why, "use the part of it that belongs to this batch, as the loader gives it, or make it for each batch."


def _two_samples(a: Source, b: Source) -> Reading | None:
    if not (a.is_an_item and b.is_an_item and named(a) == named(b)):
        return None
    return f"Each size is that of {named(a)}.", "pad or cut the items to one size before they meet."


def _dealt_out(a: Source, b: Source) -> Reading | None:
    strides = [re.findall(r"::(\d+)\]$", written(one.step)) if isinstance(one.step, ast.AST) else [] for one in (a, b)]
    if not strides[0] or strides[0] != strides[1] or a.before != b.before:
        return None
    why = f"Slices with a step of {strides[0][0]} are equally long only if that divides the length."
    return why, f"make that length, or the batch size, a multiple of {strides[0][0]}."


def could_be_rounded(one: int, other: int) -> bool:
    return 0.8 < one / other < 1.25


def _rounded_by_strides(a: Source, b: Source) -> Reading | None:
    if not a.is_resampled or len(a.shape) != len(b.shape) or not could_be_rounded(a.length, b.length):
        return None
    return ROUNDED_BY_STRIDES


def _passed_in_another_order(a: Source, b: Source) -> Reading | None:
    if not a.is_data or b.is_data or a.is_a_batch or b.length == 1 or a.shape.count(b.length) != 1:
        return None
    if not isinstance(a.scene.line.scope, ast.FunctionDef) or (dim := a.shape.index(b.length)) == 0:
        return None
    why = f"{named(a)} does have the {b.length}, but in dimension {dim}."
    return why, f"see in which order this code takes the dimensions, and `transpose` or `permute` {named(a)} to that."


_READINGS = (
    _both_set_by_layers,
    _batch_against_a_whole,
    _two_samples,
    _dealt_out,
    _rounded_by_strides,
    _taken_away,
    _passed_in_another_order,
    _output_against_a_target,
)
