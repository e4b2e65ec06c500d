"""Tensors that `cat` and `stack` cannot join."""

import ast

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.descriptions import describe
from tensorlab.diagnose.causes.media import or_else, other_channels
from tensorlab.diagnose.causes.provenance import by_their_sources
from tensorlab.diagnose.causes.wording import EQUALISE, Reading
from tensorlab.diagnose.evidence.lineage import methods_of
from tensorlab.diagnose.evidence.operand import Operand, Size
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.explanation import Finding
from tensorlab.diagnose.mending import mend, renamed
from tensorlab.figures.text import listed
from tensorlab.introspect.source import definition_of

_RULE = (
    "`cat` joins along a dimension that exists, and all the other sizes must match. "
    "`stack` adds a new dimension, and needs the same shape throughout."
)
_ROUNDED = "Sizes that are one apart often come from pooling or a stride that rounded an odd size down."


def _part(scene: Scene, place: int) -> Operand:
    parts = scene.arg(0, "tensors").items
    return parts[place] if place < len(parts) and parts != [scene.arg(0, "tensors")] else Operand()


def sizes_differ(scene: Scene) -> Finding:
    if scene.name == "vstack" and all(x and x.ndim == 1 for x in scene.arg(0).items):
        headline = "`vstack` makes a row of each vector, and these have unequal lengths."
        return Finding(
            "cat-stack",
            "combining",
            headline,
            (),
            (
                "for a row each, pad them with `pad_sequence(..., batch_first=True)`. To join them end to end, "
                "use `torch.cat`."
            ),
        )
    along, expected, got, place = scene.numbers[:4]
    first, odd = _part(scene, 0), _part(scene, place)
    found = bool(first and odd) and first.ndim == odd.ndim and expected in first.shape and got in odd.shape
    unequal = [dim for dim in range(first.ndim) if first.shape[dim] != odd.shape[dim]] if found else []
    differing = [dim for dim in unequal if dim != along]
    where = listed([f"dimension {dim} ({first.shape[dim]} against {odd.shape[dim]})" for dim in differing])
    facts = f"One has size {expected} where another has {got}."
    facts = f"{first.shaped} and {odd.shaped}. They differ in {where}." if where else facts
    why, fix = _unequal_sizes(scene, first, odd, unequal)
    return Finding(
        "cat-stack",
        "combining",
        f"Tensors joined along dimension {along} must match in every other dimension.",
        (why, facts, _RULE),
        fix,
        figure=pictures.shapes([first, odd], differing) if found else None,
        specific=found,
        sizes=tuple(Size.of(x, dim) for dim in differing for x in (first, odd)),
    )


def _unequal_sizes(scene: Scene, first: Operand, odd: Operand, unequal: list[int]) -> Reading:
    along, expected, got = scene.numbers[:3]
    fix = "join along the `dim` in which they differ, if that is what you meant. Otherwise pad, crop or "
    fix += "`interpolate` them to one size, or `transpose` those that lie the other way."
    if unequal == [0] and not isinstance(scene.arg(0).node, ast.List | ast.Tuple):
        if first.shape[1:] == (2,) and first.dtype == "int64":
            return "", "if these are edges, transpose each to (2, edges). If they are batches, join them with `dim=0`."
        return "", f"if these are batches, of which the last is often smaller, join them with `dim=0`. Otherwise {fix}"
    if along and 0 in unequal and 1 in (first.shape[0], odd.shape[0]):
        fix = "if the one with a batch of 1 is for every sample, as a class token is, `expand` it first."
        return "", f"{fix} Otherwise lay both out with the same batch in dimension 0."
    if along == 0 and unequal == [1]:
        return "", _differing_in_width(first)
    if found := _lying_the_other_way(first, odd, along, unequal):
        return found
    if abs(expected - got) == 1 == along and 0 not in unequal and (not first or first.ndim > 2):
        fix = "pad, crop or `interpolate` them to one size, or use an input whose size the pooling divides exactly. "
        return _ROUNDED, fix + "If one is made with fixed sizes, read them from the other's `shape`."
    if along == 1 and unequal and first.ndim > 3 and 0 not in unequal:
        fix = "use an input of the size that the model was made for, which all its strides divide. If it is, see that "
        fix += "both come from one scale, and that each convolution's `padding` keeps the size. Or pad, "
        return "", fix + "crop or `interpolate` them to one size."
    if len(unequal) > 1 and first.shape != odd.shape[::-1]:  # no other `dim` would do either
        fix = "Sequences or maps that rightly differ can be padded or resized. Transpose one that lies the other way."
        return "", f"{EQUALISE} {fix}"
    clashing = Size.first_unequal(first, odd, (dim for dim in unequal if dim != along))
    return (by_their_sources(scene, *clashing) if clashing and along else None) or ("", fix)


def _differing_in_width(first: Operand) -> str:
    if first.ndim > 2 and first.shape[0] == 1:
        return (
            "to join them along the dimension in which they differ, pass `dim=1`. To batch them, pad them to one size."
        )
    fix = "to put them side by side, use `cat` with `dim=1`. If each has its samples as columns, transpose them."
    return f"{fix} If they are two batches, {EQUALISE}"


def _lying_the_other_way(first: Operand, odd: Operand, along: int, unequal: list[int]) -> Reading | None:
    if len(unequal) != 2:
        return None
    if first.ndim > 3 and first.shape[-2:] == odd.shape[:-3:-1] and first.shape[-1] != first.shape[-2]:
        fix = "see that each size is given as (height, width), or transpose one."
        return "Their last two sizes are exchanged.", fix
    for x, other in ((first, odd), (odd, first)) if first.ndim == 2 else ():
        if x.shape[along] == other.shape[1 - along] != 1 and x.shape[0] > x.shape[1]:
            fix = f"if it lies the other way, transpose it. Otherwise {EQUALISE}"
            return f"{x} would fit if it were transposed.", fix
    return None


def unequal_for_stack(scene: Scene) -> Finding:
    one, other = scene.shapes[:2]
    place = scene.numbers[-1]
    first, odd = _part(scene, 0), _part(scene, place)
    found = bool(first and odd) and (first.shape, odd.shape) == (one, other)
    differing = [dim for dim, (a, b) in enumerate(zip(one, other, strict=False)) if a != b]
    where = (
        listed([f"dimension {dim}" for dim in differing]) if len(one) == len(other) else "their number of dimensions"
    )
    headline = f"`stack` needs tensors of one shape, and it was given {one} and {other}."
    if batching := scene.from_loader:
        headline = f"The `DataLoader` cannot stack samples of shapes {one} and {other} into one batch."
    why, fix = _unequal_samples(scene, one, other, differing)
    return Finding(
        "cat-stack",
        "combining",
        headline,
        (
            why,
            (f"{first.shaped} and {odd.shaped}. " if found else "") + f"Entries 0 and {place} differ in {where}.",
            "" if batching else _RULE,
        ),
        fix,
        figure=pictures.shapes([first, odd] if found else [("entry 0", one), (f"entry {place}", other)], differing),
        specific=found or batching,
    )


def _unequal_samples(scene: Scene, one: tuple[int, ...], other: tuple[int, ...], differing: list[int]) -> Reading:
    if scene.from_loader and type(scene.dataset) is tuple:
        return "It was given a tuple, and takes each item for one sample.", "pair the tensors with `TensorDataset`."
    flat, deep = sorted((one, other), key=len)
    if len(flat) == 2 and deep in ((3, *flat), (*flat, 3)):
        why = "One has three channels, and the other no axis for them."
        return why, "load all alike, with `convert('L')` or `convert('RGB')`."
    if scene.from_loader and len(differing) == 1 and _infers_its_classes(scene):
        return "Unless it is told, `one_hot` makes as many classes as each sample needs.", "pass it `num_classes`."
    if 0 in (*one, *other):
        why = "One is empty, as a slice is that starts past the end, or below 0 and so near the end."
        return why, "see that each slice stays inside the data. Pad only a sample that is rightly empty."
    if [size for size in one if size != 1] == [size for size in other if size != 1]:
        return "", "`squeeze` or `reshape` them to one shape, or start from one that has the shape of the rest."
    fix = "if they should be alike, mend the step that makes the odd one. Otherwise pad them to one length "
    fix += "(`torch.nn.utils.rnn.pad_sequence`), crop or resize them, or join them with `cat`."
    if scene.from_loader:
        fix = "cut, resize or pad each sample to one size, or give the loader a `collate_fn` that pads"
        fix += " (`pad_sequence`)." if one[1:] == other[1:] else "."
        fix += " Samples that are used one by one can stay in a list." * (len(differing) > 1)
        fix += " `Resize` needs both sides: `(height, width)`." * (len(one) == 3 and one[1:] != other[1:])
        fix += " For boxes or a graph's edges, have it keep them in a list." * (
            len(one) == 2 and (one[0] == 2 or one[1] in (4, 5))
        )
    is_in_one = len(one) == len(other) and len(differing) == 1
    return or_else(other_channels(one, differing[0], other[differing[0]]) if is_in_one else None, fix)


def _infers_its_classes(scene: Scene) -> bool:
    methods = filter(None, map(definition_of, methods_of(scene.dataset)))
    for_one_sample = (one for one in methods if one.name != "__init__")
    calls = (one for method in for_one_sample for one in ast.walk(method) if isinstance(one, ast.Call))
    return any(step_name(one) == "one_hot" and len(one.args) + len(one.keywords) == 1 for one in calls)


def ranks_differ(scene: Scene) -> Finding:
    first = _part(scene, 0)
    odd = next((x for x in scene.arg(0, "tensors").items if first and x and x.ndim != first.ndim), Operand())
    code, why = None, ""
    if (
        odd
        and odd.shape in (first.shape[1:], first.shape[:-1])
        and not isinstance(scene.arg(0).node, ast.List | ast.Tuple)
    ):
        why = (
            "if the odd one is a last batch of one, a bare `squeeze()` has flattened it, so name its dimension. "
            "Otherwise "
        )
    if odd:
        low, high = sorted((first, odd), key=lambda x: x.ndim)
        along = (scene.arg(1, "dim", "axis").integer or 0) % high.ndim
        is_plain = low.dtype == high.dtype and high.shape[0] > 1 and 0 not in high.shape
        if is_plain and low.shape == (*high.shape[:along], *high.shape[along + 1 :]):
            code = mend(scene, low, f"_.unsqueeze({along})")
    return Finding(
        "cat-stack",
        "combining",
        "`cat` needs tensors with the same number of dimensions.",
        (f"{first.shaped} and {odd.shaped}." if odd else "", f"{_RULE} Neither broadcasts."),
        f"{why}give the smaller one the missing dimension with `unsqueeze` or `None`, and `expand` it if need be. "
        "Or take the extra one out of the other, by an index, a `mean` or `flatten(1)`.",
        code,
        pictures.shapes([first, odd]),
        specific=bool(odd),
    )


def scalars(scene: Scene) -> Finding:
    part = _part(scene, scene.numbers[0] if scene.numbers else 0)
    every = bool(part) and all(x and x.ndim == 0 for x in scene.arg(0, "tensors").items)
    return Finding(
        "cat-stack",
        "combining",
        f"`cat` cannot join scalars, and {part if part else 'one of these tensors'} is a scalar, of shape ().",
        (_RULE, "A zero-dimensional tensor, such as a loss, a `sum()` or one indexed element, has none to join along."),
        "use `torch.stack`, or give each scalar a dimension with `unsqueeze(0)`.",
        renamed(scene, "stack") if every else None,
        specific=bool(part),
    )


def not_a_list_of_tensors(scene: Scene) -> Finding | None:
    given = scene.arg(0, "tensors")
    if "non-empty" in scene.message:
        headline = f"There is nothing to join: {given if given.node else 'the list'} is empty."
        why = "The loop that fills it may have had nothing to go through, or its condition may never have held."
        return Finding("cat-stack", "combining", headline, (why,), "see why nothing was added, or handle that case.")
    if scene.name in ("pad_sequence", "pack_sequence"):
        headline, fix = f"`{scene.name}` takes a list of tensors.", "make each sequence one with `torch.tensor`."
        return Finding("not-a-tensor", "combining", headline, (), fix)
    if "must be tuple of Tensors" in scene.message and "argument 'tensors'" not in scene.message:
        return None
    if kind := scene.find(r"expected Tensor as element (\d+) .* got (\S+)"):
        if kind[1] not in ("list", "tuple", "int", "float"):
            x = _part(scene, int(kind[0]))
            what, why, fix = describe(scene, x, kind[1].rpartition(".")[2])
            headline = f"`{scene.name or 'cat'}` joins only tensors, and {x if x.label else 'one item'} is {what}."
            return Finding("not-a-tensor", "combining", headline, (why,), fix)
        headline = (
            f"Item {kind[0]} of {given if given.node else 'the list'} has type `{kind[1]}`, and must be a tensor."
        )
    else:
        headline = f"{scene.written} needs its tensors in one list, as the first argument."
    return Finding(
        "cat-stack",
        "combining",
        headline,
        ("`cat` and `stack` take a list or tuple of one or more tensors, and then `dim`.",),
        "join each inner list first, or take out the one tensor that you need. For Python numbers use `torch.tensor`."
        if kind and kind[1] in ("list", "tuple")
        else "write `torch.cat([a, b], dim)`, or pass `list(...)` of a collection. For numbers use `torch.tensor`.",
    )


CAUSES = (
    (r"Sizes of tensors must match except in dimension", sizes_differ),
    (r"stack expects each tensor to be equal size", unequal_for_stack),
    (r"Tensors must have same number of dimensions", ranks_differ),
    (r"zero-dimensional tensor .*cannot be concatenated", scalars),
    (
        r"non-empty (list of Tensors|TensorList)|expected Tensor as element|must be tuple of Tensors"
        r"|^(cat|stack)\(\) (received an invalid|takes from)",
        not_a_list_of_tensors,
    ),
)
