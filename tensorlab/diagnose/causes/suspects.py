"""Slips that make a later step fail, whatever its message. These are tried out, and `slips` reads the rest."""

import ast
import inspect
import math
import re
from dataclasses import replace
from itertools import combinations, pairwise

from torch import nn

from tensorlab.diagnose.causes import detours, habits, slips
from tensorlab.diagnose.causes.sizes import left_at_its_default
from tensorlab.diagnose.causes.upstream import ABOUT_SHAPES, caption, turned
from tensorlab.diagnose.causes.wording import Reading
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.replay import Replay
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import Stage, step_name
from tensorlab.diagnose.evidence.stand_ins import UNKNOWN, is_a, is_tensor, package_of
from tensorlab.diagnose.evidence.trails import trail_to
from tensorlab.diagnose.evidence.trials import reshaped, runs_swapped, runs_with
from tensorlab.diagnose.explanation import Finding
from tensorlab.introspect.source import definition_of, names_in, written

_MOST_ARGUMENTS = 4
# That a shape fits is weak evidence, and none where sizes broadcast or only the last one counts.
_REFUSE_A_WHOLE_SHAPE = ABOUT_SHAPES - {"broadcast-mismatch", "matmul-shape", "index-out-of-range"}
_OF_A_RAW_SAMPLE = {"layer-input", "dtype-mismatch", "data-loading", "not-a-tensor", "cat-stack"}
_REARRANGING = {"T", "mT", "t", "transpose", "permute", "view", "reshape", "flatten", "squeeze", "unsqueeze"}


def with_suspect(finding: Finding, scene: Scene) -> Finding:
    """Put first the one earlier step that there is evidence against."""
    about_shapes = (
        finding.family in (*ABOUT_SHAPES, "einsum-einops", "inplace-broadcast", "non-scalar-backward")
        or finding.quotes_a_refusal
    )
    about_a_cast = finding.family in ("dtype-mismatch", "device-mismatch")
    if found := _loss_swapped(scene) or slips.arguments_exchanged(scene):
        return replace(finding, cause=(found[0], *finding.cause), fix=found[1], code=None)
    likely = _SUSPECTS if about_shapes else [detours.result_dropped] * about_a_cast
    readings = (suspect(scene) for suspect in likely)
    if found := next(filter(None, readings), None) or left_at_its_default(finding, scene):
        said = any(code in finding.fix for code in re.findall(r"`\w+\(-?\d\)`", found[1]))
        fix = finding.fix if said else f"{found[1]} If that is not it: {finding.fix}"
        return replace(finding, cause=(found[0], *finding.cause), fix=fix, code=None)
    if finding.family in _OF_A_RAW_SAMPLE and (found := detours.transform_skipped(scene)):
        return replace(finding, cause=(*finding.cause, found[0]), fix=f"{found[1]} Otherwise {finding.fix}", code=None)
    if finding.code or finding.family not in _REFUSE_A_WHOLE_SHAPE:
        return finding
    return replace(finding, fix=finding.fix + _spare_step(scene))


def _loss_swapped(scene: Scene) -> Reading | None:
    first, second = scene.arg(0), scene.arg(1)
    fix = "pass the model's output first, then the target."
    if not (scene.in_loss and first and second):
        return None
    if runs_swapped(scene, first, second):
        return f"It runs with {first} and {second} the other way round.", fix
    is_backwards = first.real and second.real and second.tensor.requires_grad and not first.tensor.requires_grad
    if is_backwards and re.search("BCE|binary_", scene.name):  # a distance is the same either way
        return f"The target, {second}, requires grad, and {first} does not.", f"{fix} Give both one shape, as floats."
    return None


def _batch_squeezed(scene: Scene) -> Reading | None:
    measured = [scene.owner_of(x) for x in scene.args[:1] if x.label.endswith(".shape")]
    for x in filter(None, (*scene.tensors[:2], *measured)):
        trail = trail_to(scene, x)
        squeezes = [(one, then) for one, then in pairwise(trail) if _drops_the_first(one, then)]
        if not squeezes or trail[0].shape[:1] != (1,):
            continue
        cannot_be_tried = measured or (x.node is None and not scene.layer_is(nn.Linear) and scene.name != "stack")
        if cannot_be_tried or runs_with(scene, {x: reshaped(x.value, (1, *x.shape))}):
            before, stage = squeezes[0]
            why = f"{turned(scene, before, stage)}: it removes a batch of one"
            if len(before.shape) - len(stage.shape) > 1:
                return f"{why} too.", "name the dimension, as in `squeeze(1)`, or use `flatten(1)`."
            return f"{why}.", "leave that step out."
    return None


def _drops_the_first(before: Stage, stage: Stage) -> bool:
    is_squeezed = isinstance(stage.step, ast.AST) and re.search(slips.SQUEEZES_THE_BATCH, written(stage.step))
    return bool(is_squeezed) and before.shape[:1] == (1,)


def _idle_squeeze(scene: Scene) -> Reading | None:
    for node in ast.walk(scene.line.step or ast.Pass()):
        match node:
            case ast.Call(ast.Attribute(owner, "squeeze"), [ast.Constant(int(dim))]):
                if (x := scene.line.read(owner)) and dim < x.ndim and x.shape[dim] > 1:
                    why = f"{scene.line.read(node)} removes nothing, since that size is {x.shape[dim]} and not 1."
                    return why, "take that dimension out by an index, or merge it with `flatten` or `cat`."
    return None


def _rows_refolded(scene: Scene) -> Reading | None:
    x = scene.arg(0)
    if scene.layer_is(nn.Embedding):
        return None  # it takes any shape
    if scene.in_loss or len(trail := trail_to(scene, x)) < 2 or step_name(trail[-1].step) not in ("view", "reshape"):
        return None
    before = trail[-2].shape
    flat = (*before[:1], math.prod(before[1:]))
    if before[:1] == x.shape[:1] or not runs_with(scene, {x: reshaped(x.value, flat)}):
        return None
    why = f"{turned(scene, trail[-2], trail[-1])}, which changes the number of rows."
    return why, "keep one row for each sample with `flatten(1)`."


def _without_a_batch(scene: Scene) -> Reading | None:
    """A convolution takes one picture as it is, so the missing batch dimension shows only some layers later."""
    if scene.model is None or not (call := scene.model_call) or not call[0] or "config" in vars(scene.model.value):
        return None
    first = next((one for one in scene.model.value.modules() if is_a(one, nn.Conv2d | nn.Linear | nn.Embedding)), None)
    x = Operand() if scene.layer_is(nn.Conv2d) else Operand(value=call[0][0])
    if not (is_a(first, nn.Conv2d) and x and x.ndim == 3 and x.shape[0] == vars(first)["in_channels"]):
        return None
    if any(re.search(r"unsqueeze\(|\[(:, )?None", written(link.node)) for link in scene.behind()):
        return None  # the model adds a dimension itself
    why = f"{scene.model} was given shape {x.shape}: one picture, with no batch dimension."
    fix, flat = "give the model's input a batch dimension with `unsqueeze(0)`.", scene.arg(0)
    if scene.layer_is(nn.Linear) and flat and flat.ndim == 2 and flat.tensor.numel() != scene.options["in_features"]:
        fix += f" Then build {scene.layer} for the {flat.tensor.numel()} features that one picture gives."
    return why, fix


def _forward_swapped(scene: Scene) -> Reading | None:
    if scene.model is None or not (call := scene.model_call) or package_of(type(scene.model.value).forward) == "torch":
        return None
    model, (given, options) = scene.model.value, call
    if not 1 < len(given) <= _MOST_ARGUMENTS or Replay(scene.frames[0]).attempt(model, given, options) is not UNKNOWN:
        return None
    names = list(inspect.signature(type(model).forward).parameters)[1:]
    read = names_in(definition_of(type(model).forward) or ast.Pass())
    for one, other in combinations([place for place, name in enumerate(names[: len(given)]) if name in read], 2):
        pair = [given[place] for place in (one, other)]
        if all(map(is_tensor, pair)) and pair[0].is_floating_point() != pair[1].is_floating_point():
            continue  # `meta` takes floats for ids
        swapped = [given[{one: other, other: one}.get(place, place)] for place in range(len(given))]
        if Replay(scene.frames[0]).attempt(model, swapped, options) is not UNKNOWN:
            why = f"The shapes fit all through {scene.model} if its `{names[one]}` and `{names[other]}` change places."
            return why, "pass the arguments in the order of its `forward`, or by name."
    return None


def _spare_step(scene: Scene) -> str:
    if "out of bounds" in scene.message:
        return ""  # a trial has the shapes, and not the values
    for x in scene.tensors[:2]:
        trail = trail_to(scene, x)
        if len(trail) > 1 and _only_rearranges(trail[-1]) and runs_with(scene, {x: reshaped(x.value, trail[-2].shape)}):
            return f" This step also runs on {trail[-2].shape}, the shape before `{caption(scene, trail[-1].step)}`."
    return ""


def _only_rearranges(stage: Stage) -> bool:
    return isinstance(stage.step, ast.Subscript) or step_name(stage.step) in _REARRANGING


_SUSPECTS = (
    detours.result_dropped,
    detours.result_overwritten,
    detours.step_skipped,
    detours.result_unused,
    habits.batch_given_twice,
    habits.run_on_its_own_output,
    slips.left_from_before,
    slips.layers_chained,
    _batch_squeezed,
    slips.squeezed_on_the_way,
    slips.short_slice,
    slips.paired_with_every,
    slips.indexed_as_a_tuple,
    slips.unpacked_short,
    _without_a_batch,
    _rows_refolded,
    habits.batch_size_fixed,
    _idle_squeeze,
    _forward_swapped,
    habits.state_of_several_layers,
    habits.items_filtered,
    habits.in_stereo,
    slips.rounded_down,
)
