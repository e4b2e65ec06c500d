"""Masks and indices whose shapes do not fit what they index, with `gather` and `scatter`."""

import math
import re

import numpy as np

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.origins import FLATTENING
from tensorlab.diagnose.causes.provenance import by_their_sources, equalise
from tensorlab.diagnose.causes.wording import SAME_POSITIONS
from tensorlab.diagnose.evidence.operand import Operand, Size
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.explanation import Finding
from tensorlab.diagnose.mending import mend
from tensorlab.facts.broadcasting import broadcast_shape
from tensorlab.introspect.source import parent_of


def mask_shape(scene: Scene) -> Finding:
    mask_size, indexed = scene.shapes[:2]
    x = scene.arg(0)
    mask = next(
        (m for m in scene.arg(1).items if m and m.shape == mask_size and m.dtype in ("bool", "uint8")), Operand()
    )
    found = bool(x) and len(x.shape) >= len(indexed) - 1
    fix = "compute the mask from the tensor that it indexes, so that their sizes agree."
    in_mask, in_tensor = map(int, re.findall(r"at index (\d+)", scene.message))
    sizes = Size.first_unequal(x, mask, [in_mask], shift=in_tensor - in_mask) if found and x.shape == indexed else ()
    why, fix = (by_their_sources(scene, *sizes) or ("", f"{fix} Or {equalise(scene, *sizes)}")) if sizes else ("", fix)
    arrays = [m.value for m in scene.arg(1).items if type(m.value) is np.ndarray]
    if (mask and mask.dtype == "uint8") or any(array.dtype == np.uint8 for array in arrays):
        fix = f"uint8 is read as a mask. If it holds positions, convert it to int64. Otherwise {fix}"
    elif mask_size == indexed[-len(mask_size) :]:
        fix = f"to select along the last dimensions, put `:` or `...` first, as in `x[:, mask]`. Otherwise {fix}"
    elif len(mask_size) == len(indexed) and broadcast_shape(mask_size, indexed) == indexed:
        fix = (
            "`squeeze` the mask to select whole rows, or `expand` it to select elements. `masked_fill` does broadcast."
        )
    elif math.prod(mask_size) == math.prod(indexed[: len(mask_size)]) or math.prod(mask_size) == math.prod(indexed):
        fix = f"`transpose` or `reshape` the mask to those dimensions, or {fix}"
    return Finding(
        "index-mask-shape",
        "indexing",
        f"A mask of shape {mask_size} does not fit a tensor of shape {indexed}.",
        (
            why,
            (f"{x.shaped}. " if found else "") + (f"The mask {mask.shaped}." if mask else ""),
            "A boolean mask must match the dimensions that it indexes exactly, starting from the first, or from its "
            "place in the brackets. It does not broadcast, and an equal number of elements is not enough.",
        ),
        fix,
        figure=pictures.shapes([x if found else ("tensor", indexed), mask or ("mask", mask_size)]),
        specific=found,
        sizes=sizes,
    )


def gather_shape(scene: Scene) -> Finding:
    name = scene.name.rstrip("_") if scene.name.startswith(("gather", "scatter", "take_along")) else "gather"
    x, source = scene.arg(0, "input"), scene.arg(3, "src")
    dim, index = scene.arg(1, "dim").integer, scene.arg(2, "index")
    if name == "take_along_dim":
        dim, index = scene.arg(2, "dim").integer, scene.arg(1, "indices")
    found = bool(x and index) and (x.ndim != index.ndim or bool(source) or index.shape in scene.shapes)
    facts, code, larger = "", None, []
    if found and source and source.ndim == 0:
        headline = f"`{name}` takes a source with as many dimensions as the index, and {source} is a scalar."
        return Finding(
            "gather-scatter", "indexing", headline, (), "to write one value everywhere, pass a Python number."
        )
    if found:
        facts = f"{x.shaped} and the index {index.shaped}." + (f" The source {source.shaped}." if source else "")
        if index.ndim == x.ndim - 1 and dim is not None:
            if index.shape == x.shape[:-1] and dim % x.ndim == x.ndim - 1:
                # The result is then a column, which a later line may silently broadcast.
                is_flattened = step_name(parent_of(scene.line.step)) in ("squeeze", "view", "flatten", "sum", "mean")
                code = mend(scene, index, f"_.unsqueeze({dim})") if is_flattened or name == "scatter" else None
        elif index.ndim == x.ndim and dim is not None:
            larger = [axis for axis in range(x.ndim) if axis != dim % x.ndim and index.shape[axis] > x.shape[axis]]
            facts += "".join(f" In dimension {axis}, {index.shape[axis]} exceeds {x.shape[axis]}." for axis in larger)
    return Finding(
        "gather-scatter",
        "indexing",
        f"The index has the wrong shape for `{name}`.",
        (
            facts,
            "The index needs as many dimensions as the input, and can be larger than it only along `dim`. "
            "It does not broadcast: there is one element read or written for each of its own."
            + (" The source needs as many dimensions too, and at least the index's sizes." if source else ""),
        ),
        SAME_POSITIONS
        if larger == [0] and all(scene.origin(one, FLATTENING) for one in (x, index))
        else "check `dim`, and that the index and the input come from one batch; or slice, `transpose` or `expand` "
        "one to fit the other."
        if larger
        else "take the spare dimension out of the index with `squeeze(dim)`, or leave out an `unsqueeze`."
        if found and index.ndim > x.ndim
        else "add the missing dimension with `unsqueeze`, `expand` the index over the others, and check `dim`."
        + " The result has the index's shape, so `squeeze` it again." * (name != "scatter")
        if found
        else "give the index as many dimensions as the input, with `unsqueeze` or `squeeze`.",
        code,
        pictures.shapes([x, index, source], larger),
        specific=found,
    )


def indices_clash(scene: Scene) -> Finding:
    indices = [index for index in scene.arg(1).items if index]
    return Finding(
        "index-mask-shape",
        "indexing",
        f"The indices in {scene.written} cannot be broadcast together.",
        (
            f"Their shapes are {' and '.join(map(str, scene.shapes))}."
            + " A mask counts as the list of its `True` places." * any(index.dtype == "bool" for index in indices),
            "Lists and tensors in one pair of brackets are paired element by element. They do not pick a grid.",
        ),
        "if they are meant in pairs, make them equally long, as with `arange(len(labels))`. "
        "For every row with every column, make the first a column (`rows[:, None]`, `unsqueeze`), or "
        "index in two steps: `x[rows][:, columns]`.",
        figure=pictures.shapes(indices, from_right=True),
    )


def index_not_a_vector(scene: Scene) -> Finding:
    x, index = scene.arg(0, "input"), scene.arg(2, "index")
    is_a_vector = index and index.tensor.numel() in index.shape
    is_one_a_row = x and index and scene.arg(1, "dim").integer != 0 and x.shape[:1] == index.shape[:1]
    return Finding(
        "gather-scatter",
        "indexing",
        "The index must be a vector here, with one dimension.",
        (f"{index.shaped}." if index else "", "Each of its entries picks a whole slice along `dim`."),
        "`flatten` or `squeeze` the index. To pick one element for each entry, use `gather`.",
        mend(scene, index, "_.flatten()") if is_a_vector and not is_one_a_row else None,
        pictures.shapes([index]),
        specific=bool(index),
    )


CAUSES = (
    (r"The shape of the mask", mask_shape),
    (
        r"Index tensor must have the same number of dim|[Ee]xpected index \[.*\] to be (no larger|smaller)"
        r"|input and indices should have the same number",
        gather_shape,
    ),
    (r"indexing tensors could not be broadcast", indices_clash),
    (r"Index is supposed to be a vector", index_not_a_vector),
)
