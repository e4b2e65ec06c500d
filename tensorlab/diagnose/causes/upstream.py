"""The earlier step that gave an operand the size which is refused. The line that fails is seldom the one to mend."""

import ast
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from torch import nn

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.habits import short_batch
from tensorlab.diagnose.evidence.fitting import modules_in_sight
from tensorlab.diagnose.evidence.operand import Operand, Size
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.sources import Source, source_of
from tensorlab.diagnose.evidence.stages import SET_A_SIZE, Stage, step_name
from tensorlab.diagnose.evidence.stand_ins import is_a
from tensorlab.diagnose.evidence.trails import trail_to
from tensorlab.diagnose.explanation import Finding
from tensorlab.figures.text import shorten
from tensorlab.introspect.bindings import name_given_to
from tensorlab.introspect.source import written
from tensorlab.introspect.variables import search, variables_of

ABOUT_SHAPES = {"broadcast-mismatch", "expand-size", "reshape-size", "dim-out-of-range", "layer-input"}
ABOUT_SHAPES |= {"matmul-shape", "cat-stack", "gather-scatter", "index-out-of-range", "index-mask-shape"}


def with_trail(finding: Finding, scene: Scene) -> Finding:
    """Draw the shapes that an operand went through, if it went through a layer."""
    if finding.family not in ABOUT_SHAPES or not finding.specific:
        return finding
    for x in [x for x in scene.operands if x][:2]:
        trail = trail_to(scene, x)
        if len(trail) > 1 and any(isinstance(stage.step, nn.Module) for stage in trail):
            names = [name_given_to(trail[0].step) or caption(scene, trail[0].step)]
            names += [caption(scene, stage.step) for stage in trail[1:]]
            rows = [(name, stage.shape) for name, stage in zip(names, trail, strict=True)][-pictures.MOST_ROWS :]
            lead = f"{'The last steps' if len(trail) > len(rows) else 'The steps'} that gave {x} its shape:"
            alone = finding.figure and len(finding.figure.data.get("tensors", ())) == 1  # the trail's last row again
            return replace(finding, trail=(lead, pictures.shapes(rows)), figure=None if alone else finding.figure)
    return finding


def resize_before(scene: Scene, size: Size, wanted: int) -> str:
    """Name what the user would change to give an operand another size, if that is plain."""
    source = source_of(scene, size)
    is_passed_on = source and source.is_data and named(source) != str(size.x)
    if source and not source.shared and (is_passed_on or source.is_a_layers or (source.before and source.numbers)):
        return f"change {named(source)}, where that size comes from, to {wanted}"
    if source and source.is_resampled:
        return "give the model input of the size that it was made for, by resizing, cutting or padding"
    return f"make the step before it give {wanted}"


def past_another_layer(scene: Scene, size: Size, wanted: int) -> tuple[str, str] | None:
    """Find a model's last layer that turned `wanted` into this size, or a layer that would turn it into `wanted`."""
    if (source := source_of(scene, size)) is None or scene.layer is None:
        return None
    if source.is_a_layers and _features_of(source.step) == (wanted, size.length):
        parts = (list(nn.Module.modules(one)) for one in modules_in_sight(scene))
        apart = (part for part in parts if len(part) > 3 and all(one is not scene.layer.value for one in part))
        if any([one for one in part if is_a(one, SET_A_SIZE)][-1:] == [source.step] for part in apart):
            why = f"{named(source)} ends its model, and the features that go into it are {wanted} wide."
            return why, "if you mean those, take them before that layer, or replace it with `nn.Identity()`."
    return layer_not_used(source, wanted)


def layer_not_used(source: Source, wanted: int) -> tuple[str, str] | None:
    layers = (one for one in modules_in_sight(source.scene) if _features_of(one) == (source.length, wanted))
    unused = (one for one in layers if source.route and all(one is not stage.step for stage in source.route))
    if (bridge := next(unused, None)) is None:
        return None
    why = f"`{caption(source.scene, bridge)}` turns {source.length} features into {wanted}, and is not on the way here."
    return why, "if it should be, apply it first."


def _features_of(layer: object) -> tuple[int, int] | None:
    return (layer.in_features, layer.out_features) if type(layer) is nn.Linear else None


def named(source: Source) -> str:
    """A tensor that was made from no other goes by its variable, and not by `torch.rand(...)`."""
    if source.step is None:
        return f"the input of {source.scene.model}"
    variable = "" if source.before else name_given_to(source.step)
    return "an item of " * source.is_an_item + f"`{variable or caption(source.scene, source.step)}`"


def rows_changed(scene: Scene, x: Operand, rows: int) -> tuple[str, str] | None:
    """Find the step before which `x` still had `rows` in dimension 0, as whatever it meets here has."""
    if x.shape[:1] == (rows,):
        return None
    if x.ndim and (short := short_batch(scene, {rows, x.shape[0]})):
        return short
    trail = trail_to(scene, x)
    folds = (
        link
        for link in scene.behind(x, ast.Call)
        if x.node and re.search(r"(view|reshape)\(\(?-1\b", written(link.node))
    )
    if len(trail) < 2 and (folded := next(folds, None)):  # it could not be followed
        why = f"The `-1` in {folded} takes up whatever the other sizes leave."
        return why, "if it changed the number of rows, use `flatten(1)`. Otherwise see that both come from one batch."
    repeats = (link for link in scene.behind(x, ast.Call) if step_name(link.node) == "repeat_interleave")
    if x.shape[:1] == (rows * rows,) and (repeat := next(repeats, None)):
        why = f"{repeat} repeats each of the {rows} samples {rows} times."
        return why, "if this code is written for one sample, call it on each in turn. Otherwise leave the repeat out."
    if len(trail) < 2 and x.ndim and x.shape[0] > 2 * rows > 0 == x.shape[0] % rows:
        why = f"{x} has {x.shape[0] // rows} times as many rows."
        fix = "if there is a row for each node or token, pool them into one for each sample."
        return why, f"{fix} Otherwise look for a `view(-1, ...)` that changed their number."
    return _step_that_changed_rows(scene, x, rows, trail)


def _step_that_changed_rows(scene: Scene, x: Operand, rows: int, trail: Sequence[Stage]) -> tuple[str, str] | None:
    for one, then in pairwise(trail):
        time_first = isinstance(then.step, nn.Module) and vars(then.step).get("batch_first") is False
        if time_first and one.shape[:2] == (rows, *x.shape[:1]):
            why = f"`{caption(scene, then.step)}` reads {one.shape} as (sequence, batch, features)."
            return why, "if the batch comes first, build it with `batch_first=True`."
    steps = [(one, then) for one, then in pairwise(trail) if (one.shape[:1], then.shape[:1]) == ((rows,), x.shape[:1])]
    if not steps:
        return None
    before, stage = steps[-1]
    losses = [(one, then) for one, then in pairwise(trail) if rows in one.shape and rows not in then.shape]
    if stage.mixes and losses:  # putting the sequence first is no slip
        before, stage = losses[-1]
        why = f"{turned(scene, before, stage)}, which removes the {rows}."
        return why, "if that was the batch, index or reduce another dimension there."
    why = f"{turned(scene, before, stage)}, which changes the number of rows."
    if scene.in_loss and x is scene.arg(1) and len(before.shape) > 1:
        each = math.prod(before.shape[1:])
        return why, f"the target has {each} numbers a sample. Give the model as many outputs, or pick the one you mean."
    if not scene.in_loss and len(before.shape) == 3 and stage.shape == (rows * before.shape[1], before.shape[2]):
        return why, f"make the other with {before.shape[1]} rows for each sample too, or pool these into one."
    return why, _keep_the_rows(before.shape, stage)


def _keep_the_rows(before: tuple[int, ...], stage: Stage) -> str:
    each, regrouped = math.prod(before[1:]), len(before) > 1 and step_name(stage.step) in ("view", "reshape", "flatten")
    if regrouped and len(before) == 3 and stage.shape == (before[0] * before[1], before[2]):
        return "for a target at each position, flatten the targets too. Otherwise take the last position, or pool them."
    if regrouped and stage.shape[1:] in ((), (1,)):
        ways = {2: "give the last layer one output", 3: "end it with a layer that reduces them to one"}
        fewer = ways.get(len(before), "use inputs of the size that it was made for")
        return (
            f"the model gives {each} numbers a sample. If it should give one, {fewer}. If not, flatten the targets too."
        )
    if regrouped and len(stage.shape) == 2:
        return (
            f"keep one row for each sample with `flatten(1)`, and build the next layer for {each} features. "
            f"If {stage.shape[1]} is right, it is the input, or a layer before that step, that has the wrong size."
        )
    if isinstance(stage.step, ast.Subscript) and stage.shape == before[1:]:
        return "that index picks one sample. To pick one position of every sample, put `:` first, as in `[:, -1]`."
    return "if dimension 0 was the batch, mend that step, such as its `dim`, so that the batch stays there."


def before_flattening(scene: Scene, a: Operand, b: Operand) -> str:
    ends = [trail_to(scene, x)[-2:] for x in (a, b)]
    if not all(len(end) == 2 and step_name(end[1].step) in ("view", "reshape", "flatten") for end in ends):
        return ""
    return f"Before they are flattened, they are {ends[0][0].shape} and {ends[1][0].shape}."


def turned(scene: Scene, before: Stage, stage: Stage) -> str:
    return f"`{caption(scene, stage.step)}` turns {before.shape} into {stage.shape}"


def caption(scene: Scene, step: ast.AST | nn.Module | None) -> str:
    if isinstance(step, ast.AST):
        return shorten(written(step), 48)
    if step is None:
        return "the input"
    variables = variables_of(scene.line.reader.frame) if scene.line.reader else {}
    # A loop's variable names whichever layer it holds now, so a path from `self` comes first.
    names = (search(among, lambda held: held is step) for among in ({"self": variables.get("self")}, variables))
    return next(filter(None, names), type(step).__name__)
