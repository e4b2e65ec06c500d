"""Code that counts on a tensor having more, or fewer, dimensions than it has."""

import ast

import numpy as np
import torch

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.origins import is_a_picture, is_beside_tensors, is_from_a_hook
from tensorlab.diagnose.causes.whence import making_of, whence
from tensorlab.diagnose.causes.wording import HOOK_A_MAP
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.explanation import Finding
from tensorlab.diagnose.mending import instead
from tensorlab.figures.text import plural
from tensorlab.introspect.source import parent_of

_DROPS = r"squeeze\((?<!unsqueeze\()|\.(sum|mean|a?max|a?min|argmax|flatten)\(|\w\[-?\d+\]"
_USUAL = (
    "Dimensions go missing through a bare `squeeze()`, which also removes a batch of size 1, through a reduction "
    "without `keepdim=True`, through an integer index, or when one sample is passed in place of a batch."
)
_RESTORE = "keep the dimension (`squeeze(dim)`, `keepdim=True`), or put it back with `unsqueeze`."
_ADD_ONE = ("unsqueeze", "unsqueeze_", "stack")


def out_of_range(scene: Scene) -> Finding:
    bounds = scene.find(r"\[(-?\d+), (-?\d+)\], but got (-?\d+)")
    asked = int(bounds[2]) if bounds else scene.numbers[0]
    rank = -int(bounds[0]) - (scene.name in _ADD_ONE) if bounds else 0
    x = next((x for x in scene.tensors if x.ndim == rank or (rank == 1 and x.ndim == 0)), scene.sole_unknown)
    valid = f" Here `dim` can run from {bounds[0]} to {bounds[1]}." if bounds else ""
    joins = scene.name in ("cat", "concat", "concatenate")
    fix = _RESTORE + (
        " Vectors join end to end with `dim=-1`, and `stack` adds a dimension." * (rank == 1)
        if joins
        else " The last dimension is always `dim=-1`."
    )
    if x and asked > 1 and is_from_a_hook(scene):
        fix = f"{HOOK_A_MAP} Otherwise {fix}"
    if scene.name == "squeeze":
        fix = "keep that dimension in the step that removed it, or leave this `squeeze` out."
    if x and x.dtype == "int64" and step_name(getattr(making_of(scene, x), "node", None)) == "argmax":
        fix = f"if what that `argmax` was given held class indices already, leave it out. Otherwise {_RESTORE}"
    elif x and scene.name in ("argmax", "max", "softmax") and (x.dtype == "int64" or x.shape == (1,)):
        held = "integers, such as the classes that were chosen already" if x.dtype == "int64" else "a single number"
        fix = f"it holds {held}, so see whether this step is needed at all. If it is, {_RESTORE}"
    return Finding(
        "dim-out-of-range",
        "combining" if joins else "views",
        f"{x} has no dimension {asked}.",
        (
            (f"{x.shaped}: {plural(x.ndim, 'dimension')}, counted from 0." if x else "Dimensions are counted from 0.")
            + valid
            + (scene.clue(x, _DROPS) or f" {whence(scene, x)}"),
            _USUAL,
        ),
        fix,
        figure=pictures.shapes([x]),
        specific=bool(x),
    )


def too_many_indices(scene: Scene) -> Finding:
    x = scene.arg(0)
    rank = scene.numbers[0] if "too many" in scene.message else 0
    found = bool(x) and x.ndim == rank
    fix = f"{'drop an index' if rank else 'read the number with `.item()`'}, or {_RESTORE}"
    if found and 0 in x.shape:
        fix = "it is empty, so handle that case first, with `if x.numel() > 0`."
    elif found and rank and any(step_name(link.node) == "cat" for link in scene.chain(x)):
        fix = f"`cat` adds no dimension, so use `stack` if the parts should have one. Otherwise {fix}"
    elif masks := [one for one in scene.arg(1).items if one and one.dtype == "bool" and one.ndim > rank > 0]:
        fix = f"the mask {masks[0].shaped}, so take out its spare dimension, such as a picture's colours."
        if found and rank == 1 and masks[0].tensor.numel() == x.shape[0]:
            fix = f"the mask {masks[0].shaped}, so `flatten` it too."
    elif found and (squeeze := scene.origin(x, r"(?<!un)squeeze\([^()]*\)$")) and x.ndim == 0:
        fix = f"the `squeeze` in {squeeze[1]} leaves nothing of a batch of one, so leave it out. Otherwise {fix}"
    elif found and rank == 4:
        fix = f"if the code is written for clips or volumes, `stack` several frames along dimension 2. Otherwise {fix}"
    elif scene.name == "iter" and not isinstance(scene.line.step, ast.Tuple | ast.Assign):
        fix = f"to loop over one value, give it a dimension with `unsqueeze(0)`. Otherwise {_RESTORE}"
    elif scene.name == "iter":
        fix = "assign it to one name. `max` and `min` give values and indices only when they are given a `dim`."
    return Finding(
        "dim-out-of-range",
        "indexing",
        f"{scene.written} needs more dimensions than the {rank} that {x if found else 'the tensor'} has.",
        (
            f"{x.shaped}.{scene.clue(x, _DROPS) or ' ' + whence(scene, x)}" if found else "",
            "Each index uses up one dimension, and a mask as many as it has."
            if rank
            else "A scalar, or 0-dim tensor, is one number: it has no length, and nothing to index or loop over.",
            _USUAL,
        ),
        fix,
        figure=pictures.shapes([x]) if found else None,
        specific=found,
    )


def shape_misread(scene: Scene) -> Finding | None:
    size = scene.arg(0)
    if type(owner := scene.owner_of(size).value) is np.ndarray and scene.name == "iter" and is_beside_tensors(scene):
        headline = f"{size} is {owner.shape}, and this line has names for {plural(scene.numbers[0], 'size')}."
        return _of_an_array(scene, scene.owner_of(size), headline, scene.numbers[0])
    if (
        type(owner) is np.ndarray
        and scene.name == "getitem"
        and size.label.endswith("shape")
        and is_beside_tensors(scene)
    ):
        headline = f"{scene.owner_of(size)} is a NumPy array of shape {owner.shape}, and this line expects more axes."
        fix = "if the code is written for a batch, make it a tensor with its channels first, and `unsqueeze(0)` it."
        return Finding("dim-out-of-range", "views", headline, (), f"{fix} Otherwise read a size that it has.")
    if type(size.value) is not torch.Size or scene.name not in ("getitem", "iter"):
        return None
    headline = f"{size} is {tuple(size.value)}: the tensor has {plural(len(size.value), 'dimension')}."
    figure = pictures.shapes([(size.label, tuple(size.value))])
    if "too many" in scene.message:
        why = f"This line has names for only {scene.numbers[0]}. {whence(scene, _measured(scene, size))}"
        fix = "fold the first two into one batch with `flatten(0, 1)`, or write a name for each."
        if 1 in size.value:
            fix = f"leave out the step that adds the spare dimension of size 1, or `squeeze(dim)` it. Otherwise {fix}"
        return Finding("dim-out-of-range", "views", headline, (why,), fix, figure=figure)
    return Finding(
        "dim-out-of-range",
        "views",
        headline,
        (f"This line expects {scene.numbers[0] if scene.numbers else 'more'}.{scene.clue(size, _DROPS)}", _USUAL),
        f"{_RESTORE} To allow any number of leading dimensions, count from the end: `shape[-1]`, `shape[-2:]`.",
        figure=figure,
    )


def array_misindexed(scene: Scene) -> Finding | None:
    x, (rank, expected) = scene.arg(0), scene.numbers[:2]
    if not is_beside_tensors(scene):
        return None
    x = x if type(x.value) is np.ndarray and x.value.ndim == rank else Operand(role="the array")
    return _of_an_array(scene, x, f"{x} is {rank}-D, and the index is written for {expected}-D.", expected)


def _of_an_array(scene: Scene, x: Operand, headline: str, expected: int) -> Finding:
    rank = x.value.ndim if x.known else scene.numbers[0]
    why, fix = whence(scene, x), "write this line for the axes that it has, or mend the step that makes it."
    if {rank, expected} == {2, 3} and is_a_picture(scene, x):
        why = "A grey picture has no axis for its channels, and a colour one has."
        fix = (
            f"if all are meant to be alike, load them with `convert('{'RGB' if rank == 2 else 'L'}')`. Otherwise {fix}"
        )
    elif rank == 0:
        fix = f"`.item()` reads its one number. Otherwise {fix}"
    return Finding("dim-out-of-range", "indexing", headline, (why,), fix)


def _measured(scene: Scene, size: Operand) -> Operand:
    """Return the `x` of `x.shape` or `x.size()`."""
    return scene.owner_of(Operand(node=getattr(size.node, "func", size.node)))


def wrong_order(scene: Scene) -> Finding:
    x, order = scene.arg(0, "input"), scene.sizes("dims")
    facts = f"{x.shaped}, and the order is {order or 'not a full one'}. {whence(scene, x)}" if x else ""
    why, fix = "", "list each of its dimensions once, or move just one with `movedim` or `transpose`."
    if counts := scene.find(r"dim\(\) = (\d+) is not equal to len\(dims\) = (\d+)"):
        rank, named = map(int, counts)
        why = f"The order is written for {plural(named, 'dimension')}, and the tensor has {rank}."
        fewer = "`squeeze` or index out the spare one, or fold it into the batch with `flatten(0, 1)`"
        more = "add what it lacks, such as a batch or a grey picture's channel, with `unsqueeze`"
        fix = f"if the data is right, write an order for {rank}. If the order is, "
        fix += f"give it data of that kind: {fewer if rank > named else more}."
    headline = "`permute` needs each dimension of the tensor exactly once."
    return Finding("dim-out-of-range", "views", headline, (why, facts), fix, None, pictures.shapes([x]), bool(x))


def not_a_matrix(scene: Scene) -> Finding:
    x = next((x for x in scene.tensors if x.ndim != 2), scene.sole_unknown)
    # In a product that fits only with a transpose, one was surely meant.
    in_product = isinstance(getattr(parent_of(scene.line.step), "op", None), ast.MatMult) and not instead(scene, "_")
    return Finding(
        "dim-out-of-range",
        "views",
        f"{scene.written} transposes a matrix, and {x} is not one.",
        (f"{x.shaped}." if x else "",),
        "name the two dimensions with `transpose`, or use `permute`. Make a vector a column with `unsqueeze(1)`.",
        instead(scene, "_.mT") if x and x.ndim > 2 and in_product else None,
        pictures.shapes([x]),
        specific=bool(x),
    )


CAUSES = (
    (r"^too many indices for array: array is", array_misindexed),
    (r"Dimension out of range|[Dd]imension specified as -?\d+ but tensor has no", out_of_range),
    (
        r"too many indices for tensor|invalid index of a 0-dim|(len\(\) of|iteration over) a 0-d tensor"
        r"|applied to a 0-dim",
        too_many_indices,
    ),
    (r"^tuple index out of range|values to unpack", shape_misread),
    (r"permute.*(number of dimensions|duplicate dims)|dims don't match in permute", wrong_order),
    (r"t\(\) expects a tensor with <= 2|only supported on matrices", not_a_matrix),
)
