"""New shapes that hold another number of elements, or are not made of integers."""

import ast
import inspect
import math
import re
from itertools import pairwise

from torch import nn

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.media import or_else, other_channels
from tensorlab.diagnose.causes.wording import Advice, Reading, product
from tensorlab.diagnose.evidence.operand import Operand, Size
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.sources import source_of
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.evidence.stand_ins import is_a, package_of
from tensorlab.diagnose.explanation import Finding
from tensorlab.diagnose.mending import floor_divided, mend

_READ_SIZES = (
    "if the new shape is right, resize, cut or pad the input to fit it. If not, mend the settings that it is made "
    "from, or read the sizes from `.shape` and let one `-1` or `flatten(1)` work out the rest."
)


def reshape_size(scene: Scene) -> Finding:
    wanted, held = scene.shapes[0], scene.numbers[-1]
    x = scene.arg(0)
    if scene.name == "pad_packed_sequence":
        why = "Packing does not check them, and reads (time, batch, features) unless it is given `batch_first=True`."
        fix = "if the batch comes first, pass that to `pack_padded_sequence`. No length may exceed the padded one."
        return Finding("layer-input", "views", "The lengths do not fit the sequences that were packed.", (why,), fix)
    found = bool(x) and x.tensor.numel() == held
    named = found or (x.node is not None and not x.known and scene.name.startswith(("view", "reshape")))
    fixed = [size for size in wanted if size != -1]
    if -1 in wanted:
        asks = f"The `-1` in {wanted} is worked out by dividing, and {held} is not divisible by {product(fixed)}."
    else:
        asks = f"The shape {wanted} needs {product(wanted)} elements."
    if found and 1 < x.ndim == len(wanted) - 1 and x.shape[:-1] == wanted[:-2] and 0 < wanted[-2] < x.shape[-1]:
        heads, length = wanted[-2], x.shape[-1]
        asks += f" The last dimension, {length}, is not divisible by {heads}." if length % heads else ""
    why, fix, code = _misjudged_size(scene, x, wanted) if found else ("", _READ_SIZES, None)
    if -1 in wanted and _is_a_selection(scene, x):
        why = "A mask gives one flat list, which makes rows only if it picks equally many from each."
        fix = "see that it does, as with batches of equally many samples a class. Or keep the shape with `masked_fill`."
    elif any(step_name(link.node) == "bincount" for link in scene.chain(x)) and held > math.prod(wanted) > 0:
        why = "`bincount` grows past its `minlength` when a value is that large."
        fix = "see that every label is below the number of classes: raise that, or mask out a void label."
    return Finding(
        "reshape-size",
        "views",
        f"{x if named else 'The tensor'} holds {held} element{'s' * (held != 1)}, so cannot take the shape {wanted}.",
        (
            why,
            f"{x.shaped}: {product(x.shape)} elements." if found else "",
            f"{asks} `view` and `reshape` only regroup the elements: they cannot add or drop any.",
        ),
        fix,
        code,
        pictures.shapes([x, ("wanted", wanted)]) if found else None,
        specific=found,
        sizes=tuple(Size(size) for size in fixed if size not in (x.shape[:1] + x.shape[-1:] if found else ())),
    )


def _is_a_selection(scene: Scene, x: Operand) -> bool:
    nearest = [
        one for one in scene.behind(x, ast.Subscript)[:1] if one.run is scene.line.run and (not x or x.ndim == 1)
    ]
    masks = filter(None, (scene.line.read(one.node.slice) for one in nearest))
    return any(mask.dtype == "bool" and mask.ndim > 1 for mask in masks)


def _misjudged_size(scene: Scene, x: Operand, wanted: tuple[int, ...]) -> Advice:
    if 0 in wanted and x.ndim > 3 and 1 in x.shape[2:]:
        why = "One of the new sizes is 0, as when a side of 1 is halved."
        return (
            why,
            "if so, use a larger input, or fewer of the levels that halve it. Otherwise see what gives that 0.",
            None,
        )
    is_a_picture = len(wanted) > 2 and wanted[-1] == 3 and min(wanted) > 0 and min(wanted[-3:-1]) > 4
    if is_a_picture and x.tensor.numel() == 4 * math.prod(wanted[:-1]):
        return "That is enough for 4 channels, as with transparency.", "load pictures with `convert('RGB')`.", None
    if x.ndim > 1 and len(wanted) > 1 and min(wanted) > 0 and math.prod(wanted[1:]) == math.prod(x.shape[1:]):
        return _in_its_first_size(scene, x, wanted)
    if x.ndim == 3 and len(wanted) == 4 and x.shape[1] not in wanted and (grid := _grid_of(wanted, x.shape[1])):
        why = f"Its {x.shape[1]} positions are a grid of {product(grid)}, and {x.shape[1] - math.prod(grid)} more."
        return why, f"if that is a class token, leave it out first, with `[:, {x.shape[1] - math.prod(grid)}:]`.", None
    reading = (_in_each_sample(scene, x, wanted) if x.ndim > 1 else None) or _in_its_rows(scene, x, wanted)
    reading = reading or _in_one_dimension(x, wanted)
    return *(reading or ("", _READ_SIZES)), None


def _grid_of(wanted: tuple[int, ...], tokens: int) -> tuple[int, ...] | None:
    return next((pair for pair in pairwise(wanted[1:]) if min(pair) > 1 and tokens - math.prod(pair) in (1, 2)), None)


def _in_its_first_size(scene: Scene, x: Operand, wanted: tuple[int, ...]) -> Advice:
    first, source = scene.arg(1, "shape").items[0], source_of(scene, Size.of(x, 0))
    is_named_so = re.search(r"(?i)batch|^bs$", first.label) and x.ndim != 3  # a state, or one picture, has three
    if x.shape[0] < wanted[0] and ((source and source.is_a_batch) or is_named_so):
        why = f"The first size is {wanted[0]}, but this batch holds {x.shape[0]}. The last batch is often smaller."
        return why, "let `-1` work out the size of the batch.", mend(scene, first, "-1")
    why = f"The first size is {wanted[0]}, and dimension 0 of {x} holds {x.shape[0]}."
    fix = "if that is the batch, whose last is often smaller, write `-1` for it. Otherwise make the two agree."
    if x.shape[0] > wanted[0] and x.shape[0] % wanted[0] == 0 and 1 in wanted[1:]:
        fix += f" If it is {wanted[0]} samples of {x.shape[0] // wanted[0]} each, the 1 must be that number."
    return why, fix + " If they are channels, pick one or take their `mean`." * (x.shape[0] > wanted[0]), None


def _in_each_sample(scene: Scene, x: Operand, wanted: tuple[int, ...]) -> Reading | None:
    each = math.prod(x.shape[1:])
    if len(wanted) == 2 and x.ndim > 2 and wanted[0] in (-1, x.shape[0]):
        why = f"Each of the {x.shape[0]} in dimension 0 has {product(x.shape[1:])} elements, not {wanted[1]}."
        fix = (
            f"to keep one row for each, use `flatten(1)`, and build the next layer for {each} features. "
            f"If {wanted[1]} is right, it is the size of the input, or a layer before this line, that is wrong."
        )
        if x.ndim == 3 and wanted[0] == -1:
            fix = f"for a row at each position, the last size must be {x.shape[-1]}. Or, {fix}"
        if x.ndim == 3 and x.shape[1] == x.shape[2]:
            fix += " If those are one picture's channels, the input lacks a batch dimension."
        return why, fix
    if groups := _groups_of_rows(x.shape, wanted):
        why = f"The last sizes fit, which leaves the {x.shape[0]} in dimension 0 to be split by {groups}."
        return why, f"give it a multiple of {groups} samples or frames there, or split it by a number that divides it."
    left = x.tensor.numel() / math.prod(wanted) if min(wanted, default=0) > 0 else 0
    if left and x.shape.count(left) > wanted.count(left):
        why = f"That shape leaves out a factor of {left:g}, the size of dimension {x.shape.index(int(left))}."
        channels = other_channels(x.shape, x.shape.index(int(left)), 1)
        also, fix = or_else(
            channels, "keep that dimension in the new shape, or first remove it by an index or a `mean`."
        )
        return f"{why} {also}", fix
    splits_the_last = len(wanted) > x.ndim and wanted[: x.ndim - 1] == x.shape[:-1]
    if splits_the_last and scene.origin(scene.arg(len(scene.args) - 1), "//"):
        why = f"The last dimension, {x.shape[-1]}, is split into parts, and `//` rounds their size down."
        return why, "choose a width that the number of heads or groups divides."
    if wanted[:1] == x.shape[:1] != (1,) and min(wanted) > 0:
        why = f"Each of the {x.shape[0]} in dimension 0 has {each} elements, not {math.prod(wanted[1:])}."
        source = source_of(scene, Size.of(x, -1))
        if source and not source.is_a_layers and not any(is_a(one.step, nn.Module) for one in source.route):
            return why, "set these sizes to those of the data, or cut or resample the data to them."
        return why, "make the layer before this line, the size of its input and these sizes agree."
    return None


def _in_its_rows(scene: Scene, x: Operand, wanted: tuple[int, ...]) -> Reading | None:
    in_rows = len(wanted) == 2 and wanted[0] == -1
    if in_rows and x.ndim == 1 and scene.origin(Operand(node=scene.line.statement), "BCE|binary_"):
        why = f"If these are class indices, one for each sample, this loss wants a row of {wanted[1]} for each."
        return why, f"make the rows with `F.one_hot(labels, {wanted[1]})`, or use `cross_entropy` on the indices."
    if in_rows and x.ndim == 2:
        why = f"Its rows have {x.shape[1]} elements, and this line expects {wanted[1]}."
        return why, "make those two sizes agree, where the tensor is made or where the number is set."
    if len(wanted) > 1 and min(wanted) > 0 and (rows := x.tensor.numel() / math.prod(wanted[1:])) in range(wanted[0]):
        why = f"There are enough for {rows:g} in dimension 0, not {wanted[0]}. The last batch is often smaller."
        return why, "if that is the batch, write `-1` for it. Otherwise make these sizes and the input's agree."
    return None


def _in_one_dimension(x: Operand, wanted: tuple[int, ...]) -> Reading | None:
    """All sizes stay but one, which is split."""
    for dim, size in enumerate(x.shape if x.ndim > 1 and len(wanted) > x.ndim and min(wanted) > 0 else ()):
        parts = wanted[dim : dim + len(wanted) - x.ndim + 1]
        if (*x.shape[:dim], *parts, *x.shape[dim + 1 :]) == wanted and min(size, *parts) > 1:
            why = f"Dimension {dim} has size {size}, and is to be split into {product(parts)}."
            return why, f"work those parts out from its real size, or have the step before it give {math.prod(parts)}."
    return None


def _groups_of_rows(shape: tuple[int, ...], wanted: tuple[int, ...]) -> int | None:
    """Return `n`, if `wanted` is `(n, -1)` or `(-1, n)` and then the sizes of one sample."""
    splits = len(wanted) > 3 and -1 in wanted[:2] and math.prod(wanted[2:]) == math.prod(shape[1:])
    return max(wanted[:2]) if splits else None


def cannot_infer(scene: Scene) -> Finding:
    x = scene.arg(0)
    return Finding(
        "reshape-size",
        "views",
        f"PyTorch cannot work out what `-1` stands for in {scene.written}.",
        (
            f"{x.shaped}: {product(x.shape)} elements." if x else "",
            "A `-1` is the number of elements divided by the other sizes. So only one size can be `-1`, "
            "and none of the others can be 0, as one may be in an empty tensor.",
        ),
        "write the other sizes out, reading them from `.shape`, or use `flatten`.",
        specific=bool(x),
    )


def parts_do_not_fit(scene: Scene) -> Finding:
    x, parts = scene.arg(0), scene.shapes[0]
    splitting = "split" in scene.message
    total = f"{' + '.join(map(str, parts))} = {sum(parts)}" if splitting else product(parts)
    length = scene.find(r"exactly to (\d+)" if splitting else r"dim \d+ \((\d+)\)")[0]
    return Finding(
        "reshape-size",
        "combining" if splitting else "views",
        f"The sizes {parts} do not make up a dimension of length {length}.",
        (f"{x.shaped}." if x else "", f"The sizes come to {total}, and must account for every element along it."),
        f"check `dim`, and choose sizes that {'add' if splitting else 'divide it and multiply'} up to {length}.",
        figure=pictures.shapes([x]),
        specific=bool(x),
    )


def float_size(scene: Scene) -> Finding | None:
    floats = [operand for operand in scene.operands if type(operand.value) is float]
    if floats and is_a(scene.callee.value, type):  # a layer's own code made the tensor
        floats = [Operand(value=floats[0].value, role="one of the layer's sizes")] if not floats[0].node else floats
    sized = "view reshape expand repeat zeros ones empty rand randn split chunk narrow unflatten"
    divided = [x for x in floats if scene.origin(x, " / ")]
    if divided and (package_of(scene.callee.value) == "torch" or inspect.isbuiltin(scene.callee.value)):
        floats, sized = divided, scene.name
    if not floats and scene.line.step is None and scene.name in sized.split():
        floats = [Operand(role="one of these")]
    if not floats or scene.name not in sized.split():
        return None
    held = f"the float {floats[0].value}" if floats[0].known else "a float"
    return Finding(
        "reshape-size",
        "views",
        f"A size must be an integer, and {floats[0]} is {held}.",
        (f"In Python `/` gives a float even when it divides exactly.{scene.clue(floats[0], ' / ')}",),
        "divide with `//`, or convert with `int(...)`.",
        floor_divided(scene, floats[0]) if floats[0].known and floats[0].value.is_integer() else None,
    )


CAUSES = (
    (r"shape '\[.*\]' is invalid for input of size", reshape_size),
    (r"only one dimension can be inferred|cannot reshape tensor of 0 elements", cannot_infer),
    (r"don't multiply up to the size|expects split_sizes to sum", parts_do_not_fit),
    (r"argument .*float|invalid combination of arguments.*float", float_size),
)
