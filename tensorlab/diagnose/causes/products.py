"""Matrix products whose sizes or ranks do not fit."""

import ast

from torch import nn

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.features import wrong_features
from tensorlab.diagnose.causes.origins import is_reordered, untransposed
from tensorlab.diagnose.causes.wording import OTHER_BATCH, Advice
from tensorlab.diagnose.evidence.operand import Operand, Size
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stand_ins import is_a
from tensorlab.diagnose.explanation import Finding
from tensorlab.diagnose.mending import edited, filled, mend, renamed
from tensorlab.facts.broadcasting import atom
from tensorlab.facts.matmul import Product
from tensorlab.figures.clash_words import why_no_product
from tensorlab.figures.text import listed
from tensorlab.introspect.source import parent_of, written

_RANKS = {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1), "dot": (1, 1), "vdot": (1, 1), "outer": (1, 1)}
_WITH_BIAS = {"addmm": "mm", "baddbmm": "bmm", "addmv": "mv"}
_RULE = (
    "A matrix product takes (n, k) and (k, m): the last dimension of the first must equal the second-last of the "
    "second. These are the inner sizes, and any dimensions before the last two are a batch."
)


def _factors(scene: Scene) -> tuple[str, Operand, Operand]:
    if scene.name in _WITH_BIAS:
        return _WITH_BIAS[scene.name], scene.arg(1), scene.arg(2)
    return scene.name, scene.arg(0, "input"), scene.arg(1, "other", "mat2", "vec")


def wrong_product(scene: Scene) -> Finding | None:
    if scene.name in ("linear", "Linear"):
        return wrong_features(scene)
    name, a, b = _factors(scene)
    if a and b and name in (*_RANKS, "matmul", "matmul_"):
        if (a.ndim, b.ndim) != _RANKS.get(name, (a.ndim, b.ndim)):
            return _wrong_ranks(scene, name, a, b)
        product = Product(a.shape, b.shape)
        if name == "bmm" and a.shape[0] != b.shape[0] and product.clash != "inner":
            return _unequal_batches(scene, a, b)
        if product.clash and (product.clash != "inner" or scene.says(*product.inner) or "tensor a" in scene.message):
            return _clash(scene, product, a, b)
    if ranks := scene.find(r"1D tensors expected, but got (\d)D and (\d)D"):
        headline = "`dot` takes only two vectors, and was given {}-D and {}-D tensors.".format(*ranks)
        fix = "`flatten` both. For one product a row use `(a * b).sum(-1)`, and for a matrix product `@`."
        return Finding("matmul-shape", "matmul", headline, (), fix, specific=False)
    sizes = scene.find(r"\((\d+)x(\d+) and (\d+)x(\d+)\)")
    return Finding(
        "matmul-shape",
        "matmul",
        f"The shapes in {scene.written} do not fit a matrix product.",
        (f"The inner sizes are {sizes[1]} and {sizes[2]}." if sizes else "", _RULE),
        "`transpose` one operand or swap the two; `flatten` the input of a linear layer. `@` takes any ranks, "
        "where `mm`, `bmm`, `mv` and `dot` each take only one pairing.",
        specific=False,
    )


def _clash(scene: Scene, product: Product, a: Operand, b: Operand) -> Finding:
    why, fix, code = "", "use `*` to scale by a number.", None
    if reversed_all := _reversed_all(scene, a, b):
        why, fix, code = reversed_all
    elif product.clash == "batch":
        fix = "make the batch dimensions line up, with `unsqueeze`, `permute` or `transpose`."
        if a.ndim == b.ndim and a.shape[1:-2] == b.shape[1:-2]:
            why, fix = "The last batch is often smaller.", f"{OTHER_BATCH[1]} Otherwise {fix}"
    elif product.clash == "inner":
        fix, code = _inner_sizes(scene, a, b)
    return Finding(
        "matmul-shape",
        "matmul",
        f"{a} {a.shape} and {b} {b.shape} cannot be multiplied as matrices.",
        (why, *why_no_product(product, [str(a), str(b)]), _RULE * (product.clash != "inner")),
        fix,
        code,
        pictures.matmul(a, b),
        sizes=(Size.of(a, -1), Size.of(b, max(b.ndim - 2, 0))) if product.clash == "inner" else (),
    )


def _reversed_all(scene: Scene, a: Operand, b: Operand) -> Advice | None:
    for x in (b, a):
        if getattr(scene.line.definition(x.node), "attr", "") == "T" and x.ndim > 2:
            why = f"`.T` reverses all the dimensions, the batch too, so it turns {x.shape[::-1]} into {x.shape}."
            before = untransposed(scene, x)
            without = Product(*(before.shape if one is x else one.shape for one in (a, b))).shape if before else None
            code = edited(scene, x.node, filled("_.mT", before)) if before and without is None else None
            return why, "use `.mT`, which transposes only the last two.", code
    return None


def _inner_sizes(scene: Scene, a: Operand, b: Operand) -> tuple[str, str | None]:
    """List the readings that fit. Only a transpose of the second operand, when nothing else fits, gets a line."""

    def fits(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
        return Product(one, other).shape is not None

    def turned(x: Operand) -> tuple[int, ...]:
        return (*x.shape[:-2], *x.shape[:-3:-1])

    def turn(x: Operand) -> str:
        return f"leave out the transpose in {x}" if untransposed(scene, x) else f"transpose {x} with `.mT`"

    readings = {
        turn(b): (second := fits(a.shape, turned(b))),
        f"{turn(a)} (the first operand)": fits(turned(a), b.shape),
        "swap the operands": fits(b.shape, a.shape),
        "use `*` for an elementwise product": a.shape == b.shape,
    }
    fitting = [reading for reading, works in readings.items() if works]
    made_with_it = (
        written(link.node) == b.label
        for link in scene.behind(a, ast.Name)
        if isinstance(parent_of(link.node), ast.BinOp)
    )
    if a.shape != b.shape and any(made_with_it):
        fix = f"{b} has been applied already, so see whether another matrix is meant."
        return fix + f" If not, {listed(fitting, 'or')}." * bool(fitting), None
    # A weight of the user's own may as well have been built with the wrong sizes.
    if second and len(fitting) == 1 and (untransposed(scene, b) or not is_a(b.value, nn.Parameter)):
        before = untransposed(scene, b)
        # Of two unlike matrices, the second may as well be the wrong one, or the wrong slice.
        transposed = mend(scene, b, "_.mT") if a.shape == b.shape and not is_reordered(scene, b) else None
        other_way = " Or see that it is the matrix, or the slice, that you meant." * (a.shape != b.shape and not before)
        return f"{fitting[0]}.{other_way}", edited(scene, b.node, atom(before.label)) if before else transposed
    if is_a(b.value, nn.Parameter):
        fitting.insert(0, f"build {b} with {a.shape[-1]} rows")
        return f"{listed(fitting, 'or')}.", None
    fitting.append("mend the step that makes one of them, so that the inner sizes agree")
    return f"{listed(fitting, 'or')}.", None


def _wrong_ranks(scene: Scene, name: str, a: Operand, b: Operand) -> Finding:
    fits = Product(a.shape, b.shape).shape is not None
    works = fits and name == scene.name != "outer"
    has_a_row_each = any(
        x.ndim == 2 and x.shape[0] == other.shape[0] for x, other in ((a, b), (b, a)) if other.ndim > 2
    )
    return Finding(
        "matmul-shape",
        "matmul",
        "`{}` takes only a {}-D and a {}-D tensor.".format(name, *_RANKS[name]),
        (f"{a.shaped} and {b.shaped}.", _RULE),
        "if the matrix has a row for each sample, `unsqueeze` it. If it is shared by the batch, use `@` (`matmul`)."
        if has_a_row_each
        else "use `@` (`matmul`), which takes vectors, matrices and batches, or `unsqueeze` or `flatten` them."
        if fits
        else "`unsqueeze`, `squeeze` or `flatten` them to those ranks, with inner sizes that agree.",
        renamed(scene, "matmul")
        if works and name.endswith("mm") and a.ndim > 2 <= b.ndim and not has_a_row_each
        else None,
        pictures.matmul(a, b) if works else pictures.shapes([a, b]),
    )


def _unequal_batches(scene: Scene, a: Operand, b: Operand) -> Finding:
    fix, is_shared = (
        "use `@` (`matmul`), which broadcasts the batch, or `expand` the smaller one.",
        1 in (a.shape[0], b.shape[0]),
    )
    if a.shape[0] in b.shape[1:] or b.shape[0] in a.shape[1:]:
        fix = f"if the batch is in another dimension, as in a recurrent state, move it to the front. Otherwise {fix}"
        is_shared = is_shared and max(a.shape[0], b.shape[0]) not in min(a.shape, b.shape)
    return Finding(
        "matmul-shape",
        "matmul",
        f"`bmm` needs equal batch sizes, and they are {a.shape[0]} and {b.shape[0]}.",
        (f"{a.shaped} and {b.shaped}. `bmm` does not broadcast, not even a batch of 1.",),
        fix,
        renamed(scene, "matmul") if scene.name == "bmm" and is_shared else None,
        pictures.shapes([a, b], [0]),
    )


CAUSES = (
    (
        r"shapes cannot be multiplied|first two dimensions of batch2|size mismatch, got (input )?\(?\d"
        r"|inconsistent tensor size, expected|arguments to matmul need|(self|mat1|mat2) must be a matrix"
        r"|batch[12] must be a 3D|1D tensors expected|matrix @ vector expected|outer: Expected 1-D"
        r"|must have same reduction dim",
        wrong_product,
    ),
)
