"""Einsum equations and einops patterns that do not describe their tensors."""

import re

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.provenance import equalise
from tensorlab.diagnose.evidence.operand import Operand, Size
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.explanation import Finding
from tensorlab.figures.text import listed, plural

_LOST_AXIS = (
    "An axis is often lost to a bare `squeeze()`, which also removes a batch of size 1, or gained with a batch."
)
_MATCH_RANK = (
    "name one axis for each dimension, write `...` for any leading ones, or `unsqueeze` or `squeeze(dim)` the tensor."
)


def _text(scene: Scene) -> str:
    given = [x.value for x in scene.operands] + (
        [] if scene.layer is None else [vars(scene.layer.value).get("pattern")]
    )
    return next((text for text in given if type(text) is str), "")


def _terms(text: str, *, words: bool) -> list[list[str]]:
    """Return the axes of each input. A group in brackets is one axis."""
    axis = r"\([^)]*\)|\.\.\.|\w+" if words else r"\.\.\.|\w"
    return [re.findall(axis, term) for term in text.partition("->")[0].split(",")]


def _lengths(term: list[str], x: Operand) -> list[tuple[str, int]]:
    """Pair each named axis with its length, counting from the right after an ellipsis."""
    cut = term.index("...") if "..." in term else len(term)
    return [*zip(term[:cut], x.shape, strict=False), *zip(term[:cut:-1], x.shape[::-1], strict=False)]


def einsum(scene: Scene) -> Finding:
    sizes: tuple[Size, ...] = ()
    text = _text(scene)
    inputs = [x for x in scene.operands if type(x.value) is not str]
    terms = _terms(text, words=bool(text) and type(scene.arg(0).value) is not str)
    known = bool(text) and all(inputs)
    facts = [listed([x.shaped for x in inputs]) + "."] if known and inputs else []
    headline = "The einsum equation does not describe its operands."
    rule = "An equation has one term for each operand, one subscript for each dimension, and no new name after `->`."
    fix = "mend the equation. In `torch.einsum` each letter is one axis; for whole words use `einops.einsum`."
    if counts := scene.find(r"equation \((\d+)\).*dimensions \((\d+)\) for operand (\d+)"):
        named, rank, place = map(int, counts)
        x = inputs[place] if known else Operand()
        headline = (
            f"The equation names {plural(named, 'dimension')} for {x if x else f'operand {place}'}, which has {rank}."
        )
        if x:
            facts = [f"{x.shaped}, and its subscripts are `{' '.join(terms[place])}`.{scene.clue(x, 'squeeze')}"]
        rule, fix = f"{rule} {_LOST_AXIS}", _MATCH_RANK
    elif re.search(r"does not broadcast|sizes don't match", scene.message):
        headline = "One einsum subscript stands for two different sizes."
        seen: dict[str, tuple[int, Operand]] = {}
        for term, x in zip(terms, inputs, strict=True) if known else ():
            for axis, length in _lengths(term, x):
                before, owner = seen.setdefault(axis, (length, x)) if length != 1 else (length, x)
                if before != length:
                    headline = f"The subscript `{axis}` is {before} long in {owner} and {length} long in {x}."
                    pairs = ((owner, before), (x, length))
                    sizes = tuple(Size.of(one, one.shape.index(n)) for one, n in pairs if one.shape.count(n) == 1)
        rule = "A subscript that appears twice is one axis, so its sizes must match wherever it appears."
        fix = f"put the subscripts in the order of each tensor's dimensions. If they are, {equalise(scene, *sizes)}"
    elif missing := scene.find(r"output subscript (\w) does not appear"):
        headline = f"The output has an axis that no input has{'' if ' ' in text else f': `{missing[0]}`'}."
    elif "operands were provided" in scene.message and text:
        headline = f"The equation has {plural(len(terms), 'term')} for {plural(len(inputs), 'operand')}."
    figure = pictures.pattern(text, inputs, {}) if known else None
    return Finding("einsum-einops", "einops", headline, (*facts, rule), fix, figure=figure, specific=known, sizes=sizes)


def einops(scene: Scene) -> Finding:
    text = (scene.find(r'pattern "(.*)"') or (_text(scene),))[0]
    x, stated = scene.arg(0, "tensor"), scene.find(r"Input tensor shape: \D*([\d, ]*)")
    shape = tuple(map(int, re.findall(r"\d+", stated[0]))) if stated else x.shape if x else None
    found = bool(x) and x.shape == shape
    given = "".join(scene.find(r"Additional info: (\{.*?\})"))
    sizes = {name: int(size) for name, size in re.findall(r"'(\w+)': (\d+)", given)}
    reason = scene.message.strip().splitlines()[-1].strip()
    # einops prints a set, whose order changes from run to run.
    names = listed([f"`{name}`" for name in sorted(re.findall(r"'(\w+)'", reason))])
    term = _terms(text, words=True)[0]
    name = x if found else "the tensor"
    headline = f"The pattern `{text}` does not fit {name}."
    rule = "A pattern names every axis on the left, and says on the right where each one goes."
    fix = "mend the pattern, or the sizes given with it."
    figure = pictures.pattern(text, [x], sizes) if found else None
    if division := re.search(r"divide axis of length (\d+) in chunks of (\d+)", reason):
        length, chunk = map(int, division.groups())
        headline = f"An axis of length {length} cannot be split into groups of {chunk}."
        rule = f"Brackets on the left split an axis exactly, and {length} is not divisible by {chunk}."
        below = length // chunk * chunk
        crop = f", crop it to {below}" if below else ""
        fix = f"pad the axis to {below + chunk}{crop}, or choose a size that divides {length}."
        fix += " Do the same for any other axis that does not divide." * ("".join(term).count("(") > 1)
    elif ("Wrong shape" in reason or reason.isdigit()) and shape is not None:
        named = len([axis for axis in term if axis != "..."])
        headline = f"The pattern `{text}` names {plural(named, 'dimension')}, and {name} has {len(shape)}."
        rule, fix = _LOST_AXIS, _MATCH_RANK
    elif unequal := re.search(r"Shape mismatch, (\d+) != (\d+)", reason):
        rule = f"An axis has length {unequal[1]}, and the sizes given for it come to {unequal[2]}."
        fix = "make those sizes fit the data, or leave one out for einops to work out, or check the order of the axes."
    elif re.search(r"Could not infer|Specify sizes", reason):
        rule = (
            f"The length of {names} is not known. einops can infer only one length in a group, and none for a new axis."
        )
        fix = "pass the missing size as a keyword argument."
    elif re.search(r"only on one side|Unexpected identifiers", reason):
        rule = f"Only one side of the pattern has {names}. `rearrange` keeps every axis."
        fix = "use the same names on both sides; `reduce` removes an axis, and `repeat` adds one."
        figure = pictures.shapes([x]) if found else None  # drawn as a pattern, it would be a `reduce` that works
    elif not names:
        rule += f" einops says: {reason}"
    return Finding(
        "einsum-einops",
        "einops",
        headline,
        (f"{name} has shape {shape}, and the pattern reads it as `{' '.join(term)}`." if shape and term else "", rule),
        fix,
        figure=figure,
        specific=shape is not None or bool(scene.tensors),
    )


def einops_layer(scene: Scene) -> Finding | None:
    """A layer looks up its recipe by the input's rank, so the wrong rank is a bare `KeyError`."""
    x, is_einops = scene.arg(0), scene.layer is not None and type(scene.layer.value).__module__.startswith("einops.")
    return einops(scene) if is_einops and x and scene.says(x.ndim) else None


CAUSES = ((r"^einsum\(\)", einsum), (r"^EinopsError", einops), (r"^\d$", einops_layer))
