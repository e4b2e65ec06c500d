"""Shapes that do not broadcast: in arithmetic, in place, in an assignment, and between a prediction and its target."""

import re
from itertools import combinations

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.media import in_another_order, or_else, other_channels
from tensorlab.diagnose.causes.misalignments import misaligned
from tensorlab.diagnose.causes.origins import Reduction, is_a_picture, is_beside_tensors, reduction_behind
from tensorlab.diagnose.causes.products import wrong_product
from tensorlab.diagnose.causes.upstream import named
from tensorlab.diagnose.causes.wording import COPY_ALIKE, EQUALISE, Advice, Reading
from tensorlab.diagnose.evidence.operand import Operand, Size
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.sources import source_of
from tensorlab.diagnose.explanation import Finding
from tensorlab.diagnose.mending import edited, mend, with_keyword
from tensorlab.facts.broadcasting import broadcast_shape, clashes
from tensorlab.figures.text import listed
from tensorlab.introspect.operations import parse
from tensorlab.introspect.source import outwards, written

# In these it is a product that is broadcast, so a clash between two arguments means nothing.
_MULTIPLY_FIRST = r"mm$|mv$|[lL]inear|[aA]ttention|Transformer"
_RULE = "Broadcasting lines shapes up from the last dimension. Each pair of sizes must be equal, or one of them 1."
_REMEDIES = (
    "make the dimensions that belong together line up. Add a missing one with `unsqueeze` or `None`, keep a reduced "
    "one with `keepdim=True`, or reorder them with `permute` or `transpose` (channels first against channels last)."
)
_AGAINST_OWN_REDUCTION = {"sub", "div", "eq", "ne", "gt", "ge", "lt", "le"}


def mismatch(scene: Scene) -> Finding | None:
    if scene.name in ("matmul", "matmul_"):
        return wrong_product(scene)
    if scene.name == "pad_sequence":
        headline = "`pad_sequence` pads only dimension 0, and these sequences differ in another."
        return Finding("cat-stack", "combining", headline, (), "put the length first, with `transpose` or `squeeze`.")
    sizes = [int(size) for size in scene.find(r"\((\d+)\) must match the \D+\((\d+)\)")]
    pairs = (
        (a, b, clash)
        for a, b in combinations(() if re.search(_MULTIPLY_FIRST, scene.name) else scene.tensors, 2)
        for clash in clashes(a.shape, b.shape)
        if not sizes or set(clash.lengths) == set(sizes)
    )
    if (found := next(pairs, None)) is None:
        return _half_known(scene, sizes)
    a, b, clash = found
    why, fix, code = _lost_dimension(scene, a, b) or (*misaligned(scene, a, b), None)
    meets = (
        f"Here the {clash.lengths[0]} in dimension {a.ndim + clash.axis} of {a} meets "
        f"the {clash.lengths[1]} in dimension {b.ndim + clash.axis} of {b}. From the end, that is {clash.axis}."
    )
    headline = f"{a} {a.shape} and {b} {b.shape} cannot be broadcast together."
    cause, figure = (why, f"{_RULE} {meets}"), pictures.broadcast(a, b)
    clashing = Size.of(a, clash.axis), Size.of(b, clash.axis)
    return Finding("broadcast-mismatch", "broadcasting", headline, cause, fix, code, figure, sizes=clashing)


def _half_known(scene: Scene, lengths: list[int]) -> Finding:
    """An operand cannot be had, but the other's size can still be followed."""
    met = f"In {scene.written}, a size of {lengths[0]} meets a size of {lengths[1]}." if lengths else ""
    known = [x for x in scene.tensors[:1] if sum(size in lengths for size in x.shape) == 1]
    sizes = tuple(Size.of(x, dim) for x in known for dim, size in enumerate(x.shape) if size in lengths)
    fix = COPY_ALIKE if scene.name == "copy_" else f"{_REMEDIES} Otherwise {EQUALISE}"
    headline = "Two shapes cannot be broadcast together."
    return Finding("broadcast-mismatch", "broadcasting", headline, (met, _RULE), fix, specific=False, sizes=sizes)


def _lost_dimension(scene: Scene, a: Operand, b: Operand) -> Advice | None:
    whole, part = (a, b) if a.ndim > b.ndim else (b, a)
    lost = reduction_behind(scene, part)
    if lost is None or len(lost.kept) != whole.ndim or broadcast_shape(lost.kept, whole.shape) != whole.shape:
        return None
    if part.dtype == "int64" and lost.source.tensor.is_floating_point():
        return None  # they are positions, and not the values that were reduced
    dims = listed([str(dim) for dim in lost.dims])
    why = f"`{written(lost.call)}` removes dimension {dims}, so the sizes that are left no longer line up."
    fix = f"pass `keepdim=True` there, which leaves shape {lost.kept}."
    verb = parse(f"__{scene.name.strip('_')}__").verb
    if part is b and verb in _AGAINST_OWN_REDUCTION and (verb == "div" or lost.source.shape == whole.shape):
        other_way = " For a figure for each column, reduce dimension 0." * (lost.dims == (1,) and whole.ndim == 2)
        return why, fix + other_way, _kept(scene, part, lost)
    return why, f"{fix} Or reduce {whole} in the same way, if it should have shape {part.shape} too.", None


def _kept(scene: Scene, part: Operand, lost: Reduction) -> str | None:
    if part.node in outwards(lost.call):
        return edited(scene, lost.call, with_keyword(lost.call, "keepdim=True"))
    return mend(scene, part, "_" + "".join(f".unsqueeze({dim})" for dim in lost.dims))


def arrays_differ(scene: Scene) -> Finding | None:
    """NumPy broadcasts by the same rule, and its arrays are often pictures that were tensors a step ago."""
    if not is_beside_tensors(scene):
        return None
    shapes = [tuple(map(int, re.findall(r"\d+", shape))) for shape in re.findall(r"\([\d,]*\)", scene.message)]
    a, b = next((pair for pair in combinations(shapes, 2) if clashes(*pair)), shapes[:2])
    why, fix = "", EQUALISE
    if scene.name in ("transform", "inverse_transform") and len(b) == 1:
        why = f"A scaler keeps its own statistics for each column, and this one was fitted on {b[0]}."
        fix = f"give it rows of those columns, with `reshape(-1, {b[0]})`. Or fit a scaler on the ones that you have."
    elif len(a) > 1 and a[:2] == b[1::-1] and a[2:] == b[2:]:
        why = "Their first two sizes are exchanged. PIL and OpenCV take a size as (width, height)."
        fix = "if one was resized, pass its width first. Otherwise transpose it."
    elif sorted((len(a), len(b))) == [1, 2] and (3,) in (a, b) and is_a_picture(scene, Operand(node=scene.line.step)):
        why, fix = "A grey picture has no axis for its channels.", "load every picture with `convert('RGB')`."
    elif (*a, 1) == b or (*b, 1) == a:
        why, fix = "One has a spare last axis.", "take it out, with `[..., 0]`."
    elif reading := in_another_order(a, b) or _of_other_channels(a, b):
        why, fix = reading
    elif len(a) == len(b) > 1 and a[2:] == b[2:]:
        fix = "if they are pictures, resize or crop one to the other, or mend the step that resized or padded it."
    headline = f"NumPy cannot broadcast arrays of shapes {a} and {b} together."
    return Finding("broadcast-mismatch", "broadcasting", headline, (why, _RULE), fix)


def _of_other_channels(a: tuple[int, ...], b: tuple[int, ...]) -> Reading | None:
    found = clashes(a, b)
    large, small = sorted((a, b), key=len, reverse=True)
    return other_channels(large, found[0].axis, small[found[0].axis]) if len(found) == 1 else None


def cannot_grow(scene: Scene) -> Finding:
    held, needed = scene.shapes[0], scene.shapes[-1]
    target = next((x for x in scene.tensors if x.shape == held), scene.sole_unknown)
    other = next((x for x in scene.tensors if broadcast_shape(held, x.shape) == needed), Operand())
    fix = (
        f"if you want a result of shape {needed}, use the out-of-place form, which makes a new tensor. If not, "
        f"`squeeze`, `reshape` or reduce the other operand to fit {held}" + ("." if held else ", with `sum` or `mean`.")
    )
    if other and other.shape[-2:] == held[:-3:-1] != held[-2:]:
        fix = f"{other} has its rows and columns the other way round, so transpose it, or exchange its slices."
    if len(held) > 2 and (held[-3], needed[-3]) == (1, 3) and held[-2:] == needed[-2:]:
        fix = f"one channel meets three. Give {target} three, as by loading a picture in colour, or the other operand "
        fix += "one: normalise a grey picture with one mean and one deviation. A mask of labels is not normalised."
    return Finding(
        "inplace-broadcast",
        "broadcasting",
        f"An in-place operation cannot grow {target} from {held} to {needed}.",
        (
            f"{other.shaped}, so the two broadcast to {needed}." if other else f"The operands broadcast to {needed}.",
            f"{scene.written} writes its result into {target}, which keeps its shape {held}. "
            "In place, only the other operand can be stretched.",
        ),
        fix,
        figure=pictures.broadcast(target, other) if target and other else None,
        specific=bool(target and other),
    )


def value_does_not_fit(scene: Scene) -> Finding | None:
    if len(scene.shapes) != 2:
        return mismatch(scene)
    room, given = scene.shapes if "Target sizes" in scene.message else scene.shapes[::-1]
    if scene.name not in ("setitem", "index_put", "index_put_"):
        return mismatch(scene)
    target, value = scene.arg(0), scene.arg(2)
    found = bool(target and value)
    why, fix = _room_for(scene, room, given)
    unfit = [Size.of(value, clash.axis) for clash in clashes(given, room)][-1:] if found else []
    return Finding(
        "inplace-broadcast",
        "indexing",
        f"A value of shape {given} cannot be written into a selection of shape {room}.",
        (
            f"{target.shaped}, the index selects {room} of it, and {value.shaped}." if found else "",
            why,
            f"Assignment works in-place: the value is broadcast to the selection, which cannot grow. {_RULE}",
        ),
        fix,
        figure=pictures.shapes([("selection", room), (value.label if value else "value", given)], from_right=True),
        specific=found,
        sizes=(*(Size(size) for size in room if size not in given), *unfit),
    )


def _room_for(scene: Scene, room: tuple[int, ...], given: tuple[int, ...]) -> Reading:
    target, index = scene.arg(0), scene.arg(1).items
    halved = any(type(part.value) is slice and part.value.step == 2 for part in index)
    if halved and len(room) == len(given) and sum(given) - sum(room) == 1 and target and target.shape[-1] % 2:
        why = "An odd length has one more even position than odd ones, so an even length avoids this."
        return why, f"use an even length, or slice the value to {room}."
    fix = f"`reshape`, `unsqueeze`, slice or pad the value to fit {room}, or make the tensor with its sizes."
    if any(part.dtype == "bool" if part else not part.known for part in index):
        why = "A mask selects one element for each `True`."
        return why, f"with a mask, index the value with the same mask, or use `torch.where`. Otherwise {fix}"
    if spare := [dim for dim, size in enumerate(given) if size > 1 and (*given[:dim], *given[dim + 1 :]) == room]:
        why = f"The value has a dimension more, of size {given[spare[0]]}."
        return why, "take that out, by an index or a `mean`, or make the tensor with room for it."
    if value := scene.arg(2):
        source = source_of(scene, Size.of(value, -1)) if len(room) == len(given) and room[-1:] != given[-1:] else None
        if source and source.is_a_layers and room:
            return "", f"build {named(source)} to give {room[-1]}, or make the tensor with its sizes."
    differing = [dim for dim in range(len(room)) if len(room) == len(given) and room[dim] != given[dim]]
    if len(differing) == 1 and (room[differing[0]], given[differing[0]]) == (1, 3):
        return "", f"if the 3 are colours, make {target} with three channels. Otherwise {fix}"
    return or_else(other_channels(given, differing[0], room[differing[0]]) if len(differing) == 1 else None, fix)


CAUSES = (
    (r"^operands could not be broadcast together with shapes", arrays_differ),
    (r"must match the size of tensor|Attempting to broadcast a dimension|cannot be broadcast to a single", mismatch),
    (r"doesn't match the broadcast shape \[", cannot_grow),
    (r"expanded size of the tensor|number of sizes provided|broadcast to indexing result", value_does_not_fit),
)
