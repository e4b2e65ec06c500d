"""Why two shapes may have come to clash. Shapes alone do not say which is wrong, so these get words and no line."""

import ast
import math
import re

from torch import nn

from tensorlab.diagnose.causes.habits import frames_against_samples, weights_of_two_models
from tensorlab.diagnose.causes.media import in_another_order, or_else, other_channels
from tensorlab.diagnose.causes.origins import FLATTENING, untransposed
from tensorlab.diagnose.causes.provenance import by_their_sources, could_be_rounded, equalise
from tensorlab.diagnose.causes.upstream import rows_changed, turned
from tensorlab.diagnose.causes.wording import COPY_ALIKE, EQUALISE, OTHER_BATCH, ROUNDED_BY_STRIDES, Reading
from tensorlab.diagnose.evidence.operand import Operand, Size
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.sources import source_of
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.evidence.stand_ins import is_a
from tensorlab.diagnose.evidence.trails import trail_to
from tensorlab.diagnose.mending import filled
from tensorlab.facts.broadcasting import broadcast_shape, clashes, mends
from tensorlab.figures.text import listed, plural
from tensorlab.introspect.source import parent_of, written


def misaligned(scene: Scene, a: Operand, b: Operand) -> Reading:
    """Each reading is of its first operand, so it is tried both ways round."""
    readings = (read(scene, x, other) for read in _READINGS for x, other in ((a, b), (b, a)))
    if found := next(filter(None, readings), None):
        return found
    axis = clashes(a.shape, b.shape)[-1].axis
    sizes = Size.of(a, axis), Size.of(b, axis)
    if found := by_their_sources(scene, *sizes):
        return found
    return "", _by_shape_alone(scene, a, b, equalise(scene, *sizes)) + _ways_to_line_up(a, b)


def _minus_for_equals(scene: Scene, x: Operand, other: Operand) -> Reading | None:
    dropped = isinstance(parent_of(scene.line.step), ast.Expr) and isinstance(scene.line.scope, ast.FunctionDef)
    if dropped and isinstance(scene.line.step, ast.BinOp) and scene.name == "sub":
        return "This line subtracts, and keeps no result.", "if `-` is a slip for `=`, write that."
    return None


def _as_class_weights(scene: Scene, x: Operand, other: Operand) -> Reading | None:
    if scene.in_loss and any(one is x for one in (*scene.weights, *map(scene.kwargs.get, ("weight", "pos_weight")))):
        fix = "give `pos_weight` one number for each output. For each sample, `weight` needs `unsqueeze(1)`."
        fix += " For channels, give them a shape such as (channels, 1, 1)." * (other.ndim > 2)
        return "The weights are broadcast against the target, from its last dimension.", fix
    return None


def _by_its_last_step(scene: Scene, x: Operand, other: Operand) -> Reading | None:
    if (before := untransposed(scene, x)) and broadcast_shape(before.shape, other.shape):
        why = f"The transpose turns {before.shape} into {x.shape}, which no longer matches {other}."
        return why, "leave the transpose out, or transpose both. For a matrix product use `@`."
    trail = trail_to(scene, x)[-2:]
    if len(trail) == 2 and step_name(trail[1].step) in ("permute", "transpose") and trail[0].shape == other.shape:
        why = f"{turned(scene, *trail)}, and before that it had the shape of {other}."
        return why, "leave that step out, or reorder both." + " For a matrix product use `@`." * (scene.name == "mul")
    if scene.origin(x, r"\.arg(max|min)\(") and x.shape == other.shape[:-1] and x.dtype == "int64":
        why = f"{x} holds one index for each row, and {other} a whole row."
        if other.readable and other.tensor.sum(-1).max() > 1 and ((other.tensor == 0) | (other.tensor == 1)).all():
            return f"{why} A row has several ones.", "for several labels at once, compare each score with a threshold."
        return why, f"if {other} holds scores or one-hot labels, take its `argmax` too."
    return None


def _with_other_channels(scene: Scene, x: Operand, other: Operand) -> Reading | None:
    clash, *more = clashes(x.shape, other.shape)
    sizes = Size.of(x, clash.axis), Size.of(other, clash.axis)
    lines_up = x.ndim == other.ndim or other.shape[-2:] == (1, 1)
    if more or not lines_up or not (reading := other_channels(x.shape, clash.axis, sizes[1].length)):
        return None
    is_made = any(size.length != 3 and (one := source_of(scene, size)) and one.is_a_layers for size in sizes)
    return None if is_made else or_else(reading, equalise(scene, *sizes))


def _with_heads_folded(scene: Scene, x: Operand, other: Operand) -> Reading | None:
    if not x.ndim == other.ndim > 2 or [clash.axis for clash in clashes(x.shape, other.shape)] != [-x.ndim]:
        return None
    counts = (link for link in scene.behind(x) if "head" in written(link.node) and type(link.value) is int)
    if (heads := next((one for one in counts if one.value * other.shape[0] == x.shape[0]), None)) is None:
        return None
    why = f"Dimension 0 of {x} is {heads} times that of {other}, as when the heads are folded into the batch."
    return why, f"repeat {other} for each head, with `repeat_interleave({written(heads.node)}, dim=0)`."


def _unsqueezed_elsewhere(scene: Scene, x: Operand, other: Operand) -> Reading | None:
    match scene.line.definition(x.node):
        case ast.Call(ast.Attribute(owner, "unsqueeze")) if before := scene.line.read(owner):
            shapes = [(*before.shape[:dim], 1, *before.shape[dim:]) for dim in range(before.ndim + 1)]
            fitting = [dim for dim, shape in enumerate(shapes) if broadcast_shape(shape, other.shape) == other.shape]
            if len(fitting) == 1 and before.ndim + 1 == x.ndim == other.ndim:
                return (
                    f"{before.shaped}, and its new dimension is in another place.",
                    f"`unsqueeze({fitting[0]})` it instead.",
                )
    return None


def _as_a_table(scene: Scene, x: Operand, other: Operand) -> Reading | None:
    """Read `x` as a table of positions: one for the whole batch, that differs from `other` only in its length."""
    along = [clash.axis for clash in clashes(x.shape, other.shape)]
    if sorted(along) == [-2, -1] and x.ndim < other.ndim and all(one.shape[-1] == one.shape[-2] for one in (x, other)):
        why = f"If {x} is an attention mask, it is for {x.shape[-1]} positions, and {other} for {other.shape[-1]}."
        return why, "slice a longer mask to this length in both dimensions, or make it from the input's length."
    if not x.ndim == other.ndim == 3 or len(along) != 1 or 1 not in x.shape[:2]:
        return None
    has, needs = x.shape[along[0]], other.shape[along[0]]
    stored = isinstance(x.node, ast.Attribute) or is_a(x.value, nn.Parameter) or "pos" in x.label
    stored = stored and not isinstance(x.node, ast.Subscript)
    has_its_length = x.shape[0] == other.shape[1] or isinstance(x.node, ast.Subscript)
    if (
        along == [-3]
        and x.shape[1] == 1 < min(other.shape[1], x.shape[2])
        and has_its_length
        and (not stored or x.shape[0] == other.shape[1])
    ):
        why = f"{x} is laid out as (positions, 1, features), as a table is for input with the sequence first."
        return why, "for input with the batch first, make it (1, positions, features) and slice dimension 1."
    batch_first = x.shape[0] == 1 < min(x.shape[1:]) and (is_a(x.value, nn.Parameter) or along == [-2])
    if stored and (batch_first or (along == [-3] and x.shape[1] == 1 < x.shape[2])):
        why = f"If {x} is a table of positions, it has {has} positions where {other} has {needs} tokens or patches."
        fix = f"build the table for {needs}. To keep a trained one, resize the picture or shorten the text to fit it."
        fix = f"for a shorter text, slice the table to its length. Otherwise {fix}" if needs < has else fix
        return why, fix + " A class token needs a position too." * (needs == has + 1)
    return None


def _as_a_total(scene: Scene, x: Operand, other: Operand) -> Reading | None:
    if scene.name != "add_" or x is not scene.arg(0) or x.shape[1:] != other.shape[1:]:
        return None
    if not any(link.name == x.label for link in scene.behind(x, ast.Constant)):
        return None
    why = f"{x} is a running total, and has taken the shape of its first term."
    return why, "add one number each time: a `sum`, or the count of a batch's `argmax` matches."


def _nearly_equal(scene: Scene, x: Operand, other: Operand) -> Reading | None:
    found = clashes(x.shape, other.shape)
    if not x.ndim == other.ndim > 2 or any(abs(one.lengths[0] - one.lengths[1]) > 2 for one in found):
        return None
    sources = (source_of(scene, Size.of(one, found[-1].axis)) for one in (x, other))
    if any(source and source.is_a_layers for source in sources) or (x.ndim > 3 and found[-1].axis == 1 - x.ndim):
        return None  # no stride changes the number of channels or features
    why = "Sizes this close often come from a layer's `padding` or `output_padding`, or from pooling an odd size."
    if found[-1].axis > 1 - x.ndim:
        return why, "use inputs of a size that every stride divides, mend the padding, or resize or crop one."
    if any(re.search(r"(?i)pool|::\w", written(link.node)) for link in scene.behind()):
        return why, "use a length that the stride divides, an odd window for equal padding, or crop the longer."
    return None if found[-1].axis == -x.ndim else ("", EQUALISE)


def by_role(scene: Scene, x: Operand, other: Operand) -> Reading | None:
    """Read the clash by what the dimensions usually hold: the batch first, then channels or classes."""
    if x.ndim < other.ndim:
        return _with_fewer_dimensions(scene, x, other)
    if x.ndim > other.ndim:
        return None
    if x.ndim > 2 and (found := in_another_order(x.shape, other.shape)):
        return found
    differing = [dim for dim in range(x.ndim) if x.shape[dim] != other.shape[dim]]
    if differing == [x.ndim - 1] and x.ndim <= 2 and _are_flattened(scene, x, other):
        fix = "compare their shapes before they are flattened, and resize or crop one to the other."
        fix += " Class indices need `cross_entropy` or `F.one_hot`, and a mask needs one channel."
        return "Both have been flattened, which hides the dimension in which they differ.", fix
    if differing == [0]:
        return _in_rows(scene, x, other)
    is_a_multiple = x.ndim > 2 and x.shape[0] > other.shape[0] > 0 == x.shape[0] % other.shape[0]
    if scene.in_loss and x is scene.arg(0) and is_a_multiple and sorted(x.shape) != sorted(other.shape):
        fix = "give the model input of the size that it was made for. A `view(-1, ...)` turns any surplus into samples."
        return f"{x} has {x.shape[0] // other.shape[0]} times as many samples as {other}.", fix
    return _as_maps(scene, x, other, differing) if x.ndim > 3 else None


def _with_fewer_dimensions(scene: Scene, x: Operand, other: Operand) -> Reading | None:
    is_a_step = x.ndim == 2 and (x.shape[1] == 1 or (other is scene.arg(0) and re.search("(?i)mse|l1", scene.name)))
    if scene.in_loss and other.ndim == 3 and x.shape == other.shape[::2] and is_a_step:
        why = f"{other} has {other.shape[1]} results for each sample, and {x} has one."
        return why, "if they are time steps, take the last with `[:, -1]`, or pool them."
    if other.ndim > (2 if scene.in_loss else 3) and x.shape == (other.shape[0], *other.shape[2:]):
        why = f"{x} has no dimension for the {other.shape[1]} channels or classes of {other}."
        if re.search("BCE|binary_", scene.name) and other.shape[1] > 1 and other is scene.arg(0):
            return why, "use `cross_entropy` for classes. For yes or no, use one channel and `unsqueeze(1)` the mask."
        return why, "if it holds class indices, use `F.one_hot` and `movedim(-1, 1)`. If it is a mask, `unsqueeze(1)`."
    if x.shape in ((other.tensor.numel(),), (other.shape[0], math.prod(other.shape[1:]))):
        return f"{x} has as many elements as {other}, flattened.", "give it that shape with `view_as`."
    if x.shape == other.shape[:1] and other.ndim == 2 and (fix := _one_against_a_row(scene, x, other)):
        return f"{other} has {other.shape[1]} numbers for each sample, and {x} has one.", fix
    return None


def _one_against_a_row(scene: Scene, x: Operand, rows: Operand) -> str:
    if scene.name in ("eq", "ne"):
        held = "scores for the classes" if "float" in rows.dtype else "one-hot rows"
        return f"if those are {held}, compare their `argmax(dim=1)`."
    if scene.in_loss and rows is scene.arg(1):
        return "if the target's rows are one-hot, take their `argmax`. Otherwise give the model an output for each."
    if scene.in_loss:
        fix = "for class indices use `cross_entropy`. "
        return fix + "For a quantity, use one output and `squeeze` it. An autoencoder's target is its input."
    could_be_classes = x.readable and x.dtype == "int64" and 0 <= x.tensor.min() < x.tensor.max() < rows.shape[1]
    if could_be_classes and x.tensor.max() > 1 and "float" in rows.dtype:
        return f"if {x} holds class indices, use `F.one_hot`. To apply one number to each row, `unsqueeze(1)` it."
    return ""


def _in_rows(scene: Scene, x: Operand, other: Operand) -> Reading | None:
    if any(is_a(one.value, nn.Parameter) for one in (x, other)):
        return None  # a weight has no batch
    if re.search("similarity|distance", scene.name):
        why = "It compares each row with the row beside it."
        return why, "to compare every row with every other, pass `a[:, None]` and `b[None]`, with `dim=-1`."
    if changed := rows_changed(scene, x, other.shape[0]) or rows_changed(scene, other, x.shape[0]):
        return changed
    sizes = Size.of(x, 0), Size.of(other, 0)
    if found := by_their_sources(scene, *sizes):
        return found
    is_made = any((source := source_of(scene, size)) and (source.before or source.dim) for size in sizes)
    why, fix = ("", equalise(scene, *sizes)) if is_made else OTHER_BATCH
    is_stored = any(isinstance(one.node, ast.Attribute) for one in (x, other))
    if any(is_a(one.step, nn.Embedding) for one in trail_to(scene, x)) and x.ndim == 2:
        fix += " If each row is a token of one text, pool each text into one vector."
    if scene.name == "sub" and x.ndim == 2 and x.shape[1] > 1 and not is_stored:
        fix += f" For the distances between two sets of points, write `{filled('_[:, None]', x)}`."
    return why, fix


def _as_maps(scene: Scene, x: Operand, other: Operand, differing: list[int]) -> Reading | None:
    wider = x.shape[1] > other.shape[1]
    if wider and scene.name == "add" and any(written(link.node) == other.label for link in scene.behind(x)):
        why = f"{x} is made from {other}, by layers that change its channels."
        return why, "pass the shortcut through a 1 × 1 convolution with the same stride and output channels."
    (height, width), (other_height, other_width) = x.shape[-2:], other.shape[-2:]
    if differing == [2, 3] and x.ndim == 4 and height > other_height and height * other_width == width * other_height:
        fix = "make the layers' strides and upsampling agree with the scale between the data, or resize one of them."
        return f"{x} is {height / other_height:.3g} times as high and as wide as {other}.", fix
    if (
        scene.in_loss
        and min(differing, default=0) > 1
        and all(could_be_rounded(x.shape[d], other.shape[d]) for d in differing)
    ):
        return ROUNDED_BY_STRIDES
    if differing != [1] or not wider:
        return None
    why = "They differ only in dimension 1, which usually counts channels or classes."
    if (encoded := scene.origin(x, "one_hot")) and "num_classes" not in encoded[1]:
        why += f" Unless it is told, {encoded[1]} makes one more class than the largest label."
        return why, "number the classes from 0, turning a mask's 255 into 1, and give the model an output for each."
    ways = {1: " Load a mask with one channel.", 3: " A colour mask must become one channel, or one for each class."}
    other_way = ways.get(other.shape[1], " Their settings must agree, in the model and in the data.")
    other_way = " A shortcut may need a 1 × 1 convolution." if "add" in scene.name else other_way
    if scene.in_loss and x is scene.arg(0) and other.shape[1] == 1:
        return why, "for yes or no, give the model one output channel. For class indices, use `cross_entropy`."
    return why, f"make the steps that give the two agree on that number.{other_way}"


def _are_flattened(scene: Scene, *operands: Operand) -> bool:
    """Say whether each was flattened from more than a table. A table's sizes can still be told apart."""
    flat = all(scene.origin(x, FLATTENING) for x in operands)
    trails = [trail_to(scene, x) for x in operands]
    return flat and not any(trail and len(trail[-2:][0].shape) < 3 for trail in trails)


def _by_shape_alone(scene: Scene, a: Operand, b: Operand, otherwise: str) -> str:
    small, large = (a, b) if a.tensor.numel() < b.tensor.numel() else (b, a)
    if scene.in_loss:
        fix = "this loss compares element by element, so make the model's output and the target the same kind and shape"
        return f"{fix}: {otherwise}" if a.ndim == b.ndim and otherwise != EQUALISE else f"{fix}."
    if scene.name == "mul" and a.ndim == b.ndim == 2 and a.shape[1] == b.shape[0]:
        return f"`*` multiplies element by element. For a matrix product use `@`. Otherwise {otherwise}"
    if a.ndim == 2 and a.shape == b.shape[::-1]:
        return f"if one holds the same things with rows and columns exchanged, transpose it. Otherwise {otherwise}"
    if scene.name == "copy_":
        return COPY_ALIKE
    if small.ndim == 1 < large.ndim:
        return f"to go with the last dimension, {small} must have {plural(large.shape[-1], 'element')}."
    return otherwise


def _ways_to_line_up(a: Operand, b: Operand) -> str:
    ways = [way for way in mends(a.shape, b.shape) if len(way.edits) == 1 and way.effect != "every_pair"]
    edits = [edit for way in ways for edit in way.edits if math.prod(edit.shape) == (a, b)[edit.operand].tensor.numel()]
    edits = [edit for edit in edits if broadcast_shape(edit.shape, other := (b, a)[edit.operand].shape) == other]
    if a.shape[:1] == b.shape[:1]:  # moving a shared batch out of dimension 0 fits only by chance
        edits = [edit for edit in edits if not re.match(r"\.(permute\([1-9]|transpose\(0)", edit.suffix)]
    if not edits or not (x := (a, b)[edits[0].operand]).node:
        return ""
    how = "add dimensions with `None` or `unsqueeze`" if len(edits[0].shape) > x.ndim else "`permute` or `transpose`"
    edits.sort(key=lambda edit: edit.shape[-1] == 1)  # an attention mask hides keys, which are last
    spelt = [f"`{filled('_' + edit.suffix, x)}`" for edit in edits if (a, b)[edit.operand] is x]
    return f" If instead the equal sizes belong together, {how} to line them up: {listed(spelt[:2], 'or')}."


_READINGS = (
    _minus_for_equals,
    _as_class_weights,
    _by_its_last_step,
    _with_other_channels,
    _as_a_table,
    _with_heads_folded,
    _unsqueezed_elsewhere,
    _as_a_total,
    weights_of_two_models,
    frames_against_samples,
    _nearly_equal,
    by_role,
)
