"""Indices and class labels that are not int64."""

import ast
import re

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.wording import Advice, Reading
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.explanation import Finding
from tensorlab.diagnose.mending import floor_divided, mend
from tensorlab.introspect.bindings import within

_TAKE_IDS_FIRST = ("Embedding", "EmbeddingBag", "embedding", "one_hot", "bincount")
_NO_FLOATS = (
    "A float is refused even when it holds a whole number. `/` always gives a float, even between integers, "
    "and so do `torch.zeros`, `torch.Tensor` and numbers written with a point."
)
_LONG = "convert with `.long()`."


def index_dtype(scene: Scene) -> Finding | None:
    if "slice indices" in scene.message and not scene.arg(0):
        return None
    place = 0 if scene.name in _TAKE_IDS_FIRST else 1 + bool(re.match("gather|scatter|index_(?!put)", scene.name))
    given = scene.arg(place, "index", "indices", "target").items
    allowed = ("int64", "int32", "uint8", "bool") if scene.name in ("getitem", "setitem") else ("int64",)
    index = next((i for i in given if (i and i.dtype not in allowed) or type(i.value) is float), Operand())
    kind = index.dtype if index else "a Python float" if index.known else ""
    why, fix, code = (_of_integers if index and not index.tensor.is_floating_point() else _of_floats)(scene, index)
    role, lesson = ("Class labels", "dtypes") if _takes_labels(scene) else ("Indices", "indexing")
    return Finding(
        "dtype-mismatch",
        lesson,
        f"{role} must be integers (int64, or long)" + (f", and {index} is {kind}." if kind else "."),
        (why + scene.clue(index, r" / |zeros|ones|Tensor\(|float\(|linspace"),),
        fix,
        code,
        pictures.shapes([index], note="dtype"),
        specific=bool(kind) or "slice" in scene.message,
    )


def _takes_labels(scene: Scene) -> bool:
    return "target" in scene.message or scene.in_loss


def _of_integers(scene: Scene, index: Operand) -> Advice:
    if index.dtype == "bool" or _could_be_a_mask(scene, index):
        return "", "if it is a mask, index with it as `.bool()`, or take its `nonzero`. Otherwise use `.long()`.", None
    return (
        "Other integer dtypes are fine for storing them, but not for this step.",
        _LONG,
        mend(scene, index, "_.long()"),
    )


def _of_floats(scene: Scene, index: Operand) -> Advice:
    labels, ids = _takes_labels(scene), scene.name in _TAKE_IDS_FIRST
    divided = scene.origin(index, " / ") or any(
        isinstance(getattr(one.node, "op", 0), ast.Div) for one in scene.chain(index)
    )
    # Ids or labels that were scaled to below 1 would all become 0.
    code = None if index and (ids or labels) else floor_divided(scene, index)
    if (labels or ids) and not divided:
        fix = _LONG
    elif index:
        fix = "convert with `.long()`, or divide with `//`. A mask must be `.bool()`."
    else:
        fix = "divide with `//`, or convert a number with `int` and a tensor with `.long()`."
    if found := _not_meant_as_indices(scene, index):
        return *found, code
    if not index.readable or code:
        return _NO_FLOATS, fix, code
    if scene.origin(index, "linspace") and not labels:
        return _NO_FLOATS, "round the positions, with `.round().long()`.", None
    if divided and not labels and not (ids and index.tensor.max() <= 1):
        return _NO_FLOATS, "if it counts whole groups, divide with `//` where it is computed.", None
    if index.has_fractions:
        return "", _for_fractions(scene, index), None
    if scene.origin(index, r"\.(max|min|topk|sort)\(") and not labels:
        fix = f"`max`, `min`, `topk` and `sort` give the values first, and the positions second. Otherwise {fix}"
        return _NO_FLOATS, fix, None
    if _is_read_again(scene, index) and not labels:
        return _NO_FLOATS, f"{fix} Do that where it is made, since later lines use it too.", None
    return _NO_FLOATS, fix, None if _could_be_a_mask(scene, index) else mend(scene, index, "_.long()")


def _is_read_again(scene: Scene, index: Operand) -> bool:
    end = getattr(scene.line.statement, "end_lineno", None)
    later = (one for one in within(scene.line.scope) if getattr(one, "lineno", 0) > end) if end else ()
    return any(isinstance(one, ast.Name) and one.id == index.label for one in later)


def _could_be_a_mask(scene: Scene, index: Operand) -> bool:
    if not index.readable or _takes_labels(scene):
        return False
    covers_it = scene.name in ("getitem", "setitem") and scene.arg(0) and scene.arg(0).shape[:2] == index.shape[:2]
    return bool(index.tensor.double().max() <= 1 or (covers_it and index.ndim > 1))


def _not_meant_as_indices(scene: Scene, index: Operand) -> Reading | None:
    if index.readable and _takes_labels(scene) and scene.arg(0) and scene.arg(0).shape[1:2] == (1,):
        fix = "with one score for each sample there is only one class. For yes or no, use `BCEWithLogitsLoss`, or "
        return (
            _NO_FLOATS,
            fix + "`BCELoss` after a sigmoid. For a quantity use `MSELoss`. Each needs the scores `squeeze`d.",
        )
    if index.readable and step_name(index.node) == "float":
        return _NO_FLOATS, "leave out the `.float()` for this step, and write `.long()` if it is a float even so."
    if index and index.tensor.requires_grad and scene.name in _TAKE_IDS_FIRST:
        fix = "ids have no gradient. To ask for one, embed the ids first, and go on from the embeddings. If this is a "
        return "", fix + "layer's output, give it to a linear layer, or take its `argmax`."
    return None


def _for_fractions(scene: Scene, index: Operand) -> str:
    if scene.name == "one_hot" and index.ndim > 1 and (index.tensor.sum(-1) - 1).abs().max() < 1e-3:
        return f"each row of {index} adds up to 1, so they are soft labels already. Leave the `one_hot` out for those."
    instead = "a linear layer, and made-up ids need `torch.randint`"
    if _takes_labels(scene) or scene.name == "gather":
        instead = "a regression loss, and soft labels one that takes probabilities, such as `cross_entropy`"
    return (
        f"{index} holds fractions, which `.long()` would only cut off. See that it is the right tensor, and that "
        f"the arguments are in order. Quantities need {instead}."
    )


def labels_in_old_words(scene: Scene) -> Finding | None:
    """Older versions say only "expected scalar type Long" of a loss's labels."""
    labelled = re.search(r"(?i)cross_?entropy|nll", scene.name) and not re.search(r"(?i)binary", scene.name)
    return index_dtype(scene) if labelled else None


CAUSES = (
    (
        r"tensors used as indices must be|only integers, slices .*Variables|expected target dtype|^slice indices"
        r"|Expected dtype int\S* (or int64 )?for index|'indices' to have one of|one_hot is only applicable"
        r"|Expected a long tensor for index|dtype of indices should be Long"
        r"|\"(bincount|convert_indices)_\w+\" not implemented for '(Float|Double|Half|BFloat16|Bool)",
        index_dtype,
    ),
    (r"[Ee]xpected (object of )?scalar type Long", labels_in_old_words),
)
