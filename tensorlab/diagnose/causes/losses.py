"""Scores and labels that a loss refuses."""

import math
import re

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.media import in_another_order
from tensorlab.diagnose.causes.misalignments import by_role
from tensorlab.diagnose.causes.origins import FLATTENING, is_reduced, is_reordered
from tensorlab.diagnose.causes.provenance import by_their_sources
from tensorlab.diagnose.causes.refusals import named_in_message
from tensorlab.diagnose.causes.upstream import before_flattening, rows_changed
from tensorlab.diagnose.causes.wording import SAME_POSITIONS, Advice, Reading
from tensorlab.diagnose.evidence.operand import Operand, Size
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.explanation import Finding
from tensorlab.diagnose.mending import mend
from tensorlab.figures.text import plural

_RULE = (
    "Cross-entropy takes scores of shape (batch, classes, ...) and one class index for each sample, "
    "of shape (batch, ...). The classes are dimension 1, even when more dimensions follow."
)
_SPARE = "`squeeze` the size-1 dimension of the one, or `unsqueeze` the other."
_SPARE_LABELS = "The labels have a spare dimension of size 1."
_CHECK_BATCH = (
    "see that both come from the same batch, and look for a `view(-1, ...)`, a `flatten` or a time dimension "
    "that changed the number of rows."
)


def wrong_labels(scene: Scene) -> Finding | None:
    if re.search(r"(?i)embedding_?loss|margin", scene.name):  # they share the messages, and not the rule
        return named_in_message(scene)
    scores, labels = scene.arg(0, "input"), scene.arg(1, "target")
    found = bool(scores and labels) and scores.ndim > 0
    headline, facts, code = "The labels do not have the shape that this loss needs.", "", None
    why, fix = "", f"`squeeze` a column of labels, or take the `argmax` of one-hot ones. Otherwise {_CHECK_BATCH}"
    if found:
        facts = f"{scores.shaped} and {labels.shaped}."
        if scores.shape == labels.shape and scores.shape[1:2] in ((), (1,)) and not _is_one_hot(labels):
            headline = f"{scores} has one number for each label, and this loss needs a score for every class."
        elif scores.shape == labels.shape and "class probabilities" in scene.message:
            headline = f"Labels of the scores' own shape are read as probabilities, and {labels} is {labels.dtype}."
        elif scores.ndim == 1 == labels.ndim and scores.shape != labels.shape:
            headline = f"{scores} is one row of scores, and there are {labels.shape[0]} labels."
        elif scores.ndim == 2 and labels.ndim == 1 and scores.shape[0] != labels.shape[0]:
            counts = f"{plural(scores.shape[0], 'row')} of scores for {plural(labels.shape[0], 'label')}"
            headline = f"The loss is given {counts}."
        if scores.ndim > 1 and (scores.shape != labels.shape or scores.shape[1] > 1):
            needed = (scores.shape[0], *scores.shape[2:])
            facts += f" As the loss reads them, these scores need class indices of shape {needed}."
        why, fix, code = _reading(scene, scores, labels)
    figure = pictures.shapes([scores, labels]) if found else None
    lesson = "transformer" if found and scores.ndim == 3 else "training"
    rows = Size.first_unequal(scores, labels, [0])
    return Finding("layer-input", lesson, headline, (why, facts, _RULE), fix, code, figure, found, sizes=rows)


def _reading(scene: Scene, scores: Operand, labels: Operand) -> Advice:
    if "int" in scores.dtype and (chosen := _already_chosen(scene, scores)):
        return chosen
    if scores.shape == labels.shape:
        return _of_one_shape(scene, scores, labels)
    if scores.ndim > 1 and labels.shape == (scores.shape[0], 1, *scores.shape[2:]):
        return _SPARE_LABELS, "`squeeze` it.", mend(scene, labels, "_.squeeze(1)")
    if scores.ndim > 2 and (found := _at_each_position(scene, scores, labels)):
        return found
    if scores.ndim > 1 and labels.ndim and scores.shape[0] != labels.shape[0]:
        return *(rows_changed(scene, scores, labels.shape[0]) or _labels_regrouped(scene, scores, labels)), None
    if scores.ndim == 1 == labels.ndim:
        why = "With one dimension, the scores are read as those of a single sample."
        return why, "pass the whole batch's scores, with a row for each label and a column for each class.", None
    return "", "give the scores the shape (batch, classes) and the labels the shape (batch,).", None


def _of_one_shape(scene: Scene, scores: Operand, labels: Operand) -> Advice:
    is_one_hot = _is_one_hot(labels)
    if is_one_hot and scores.ndim == 1:
        fix = "if they are one-hot for one sample, pass their `argmax`. If each is a sample's, use `BCEWithLogitsLoss`."
        return "The labels hold a single 1.", fix, None
    if is_one_hot:
        return "The labels are one-hot.", "pass their `argmax`.", mend(scene, labels, "_.argmax(dim=1)")
    if scores.shape[1:2] not in ((), (1,)):
        fix = "if one class is true for a sample, pass its index. If several are, use `BCEWithLogitsLoss` on floats"
        fix += ", with no sigmoid or softmax before it."
        fix += " If the classes are last, `transpose(1, 2)` the scores too." * (scores.ndim == 3)
        return "The labels have an entry for every class, and not one index.", fix, None
    fix = (
        "pass the model's raw scores (logits), with no `argmax`. For one score a sample, or several labels that "
        "can be true at once, use `BCEWithLogitsLoss`; for a quantity, `MSELoss`."
    )
    return _already_chosen(scene, scores) or ("", fix, None)


def _at_each_position(scene: Scene, scores: Operand, labels: Operand) -> Advice | None:
    """The scores are for the tokens of a text, or the pixels of a picture."""
    if labels.shape == scores.shape[:-1]:
        is_plain = is_reduced(scene) and not (is_reordered(scene, scores) or scene.origin(scores, r"softmax(?!.*-1)"))
        code = mend(scene, scores, "_.movedim(-1, 1)") if is_plain else None
        return "The classes are in the last dimension.", "`transpose` them to dimension 1, or `flatten` both.", code
    if labels.shape == scores.shape[:1]:
        why = "There is one label for each sample, but scores for each position in it."
        if scores.ndim == 4 and scores.shape[1] in (1, 3):
            fix = (
                "if the model rebuilds its input, compare the two with `mse_loss`. To classify, "
                "end with a linear layer."
            )
            return why, fix, None
        return why, "pool the positions, take the last time step, or `flatten(1)` before the last layer.", None
    if scores.ndim == labels.ndim + 1 and len(scores.tensor) == len(labels.tensor):
        if scores.ndim == 3:
            why = f"If the classes are last, {scores.shape[1]} positions meet {labels.shape[1]} labels."
            return (
                why,
                (
                    "cut both to one length, as a shift by one token must, "
                    "and see that the classes are in dimension 1: `transpose(1, 2)` moves them there from the end."
                ),
                None,
            )
        why = "The model's output and the labels cover different sizes."
        return why, "resize or crop one to the other, or give the convolutions `padding`.", None
    if scores.ndim == labels.ndim and 1 in (labels.shape[1], labels.shape[-1]):
        return _SPARE_LABELS, "`squeeze` it. What is left must have the size of the model's output.", None
    if scores.ndim == labels.ndim == 4:
        channels = labels.shape[-1 if labels.shape[1:3] == scores.shape[2:] else 1]
        why = f"The labels have {channels} channels, as a colour picture or a one-hot mask has."
        return why, "turn each pixel into one class index.", None
    return None


def _already_chosen(scene: Scene, scores: Operand) -> Advice | None:
    if picked := scene.origin(
        scores, r"argmax|\.max\(" if "int" in scores.dtype else r"argmax|\.max\(.*(\[1\]|indices)"
    ):
        return f"{picked[1]} has already chosen a class.", "pass the model's raw scores (logits) to the loss.", None
    return None


def _labels_regrouped(scene: Scene, scores: Operand, labels: Operand) -> Reading:
    if found := by_their_sources(scene, Size.of(scores, 0), Size.of(labels, 0)):
        return found
    has_one_each = labels.shape == (scores.tensor.numel(),)
    if has_one_each and (not labels.readable or _is_one_hot(Operand(value=labels.tensor.reshape(scores.shape)))):
        return "There is one label for each score, as when one-hot rows are flattened.", "pass each row's `argmax`."
    if all(scene.origin(x, FLATTENING) for x in (scores, labels)):
        return before_flattening(scene, scores, labels), SAME_POSITIONS
    if abs(scores.shape[0] - labels.shape[0]) == 1:
        return "", f"see that the data has one label for each sample or token. Otherwise {_CHECK_BATCH}"
    return "", f"{_CHECK_BATCH} Pool nodes or tokens exactly when there is one label for each graph or text."


def _is_one_hot(labels: Operand) -> bool:
    if not labels.readable or not labels.ndim:
        return False
    rows = labels.tensor if labels.ndim > 1 else labels.tensor[None]
    return rows.shape[1] > 1 and bool(rows.min() == 0 and (rows.sum(1) == 1).all() and (rows.amax(1) == 1).all())


def target_differs(scene: Scene) -> Finding:
    wanted, given = scene.shapes[:2]
    output, target = scene.arg(0, "input"), scene.arg(1, "target")
    found = bool(output and target) and (output.shape, target.shape) == (given, wanted)
    why, fix, code = "", _unlike(given, wanted), None
    is_a_map = wanted[1:] == (1,) and len(given) == 2 and given[1] > 1 and math.isqrt(given[1]) ** 2 == given[1]
    sizes = Size.first_unequal(output, target, range(output.ndim)) if found and output.ndim == target.ndim else ()
    if found and (not fix or in_another_order(given, wanted)) and fix != _SPARE:
        reading = by_role(scene, output, target) or by_role(scene, target, output)
        why, fix = reading or (by_their_sources(scene, *sizes) if sizes else None) or ("", "")
    elif found and is_reduced(scene) and fix == _SPARE and abs(output.ndim - target.ndim) == 1:
        longer = max(output, target, key=lambda x: x.ndim)
        if dim := longer.ndim - 1 - longer.shape[::-1].index(1):  # a spare dimension 0 may be a batch of one
            code = mend(scene, target, f"_.{'squeeze' if longer is target else 'unsqueeze'}({dim})")
    return Finding(
        "broadcast-mismatch",
        "broadcasting",
        f"This loss needs a prediction and a target of the same shape, and they are {given} and {wanted}.",
        (
            why,
            f"{output.shaped} and {target.shaped}." if found else "",
            "It compares them element by element and refuses to broadcast"
            + (", which would pair every prediction with every target." if (*wanted, 1) == given else "."),
        ),
        fix
        or "make the model's last layer give one output for each target, or mend the targets."
        + " If a flattened map should be one score, use inputs of the size that the model was made for." * is_a_map,
        code,
        pictures.shapes([output, target]) if found else None,
        specific=found,
        sizes=sizes,
    )


def _unlike(given: tuple[int, ...], wanted: tuple[int, ...]) -> str:
    """Return the fix that the two shapes alone suggest, if there is one."""
    if given and given[:-1] == wanted and given[-1] > 1:
        return (
            f"the model gives {given[-1]} scores for each target. If the targets are class indices, use "
            "`cross_entropy`. For a yes-or-no answer, give the last layer one output, and `squeeze` it."
        )
    if len(given) > 2 and given[:1] == wanted and math.prod(given[1:]) > 1:
        return "the model gives a map for each target. Use inputs of the size that it was made for, or pool the map."
    if len(given) == len(wanted) > 2 and given[:2] == wanted[:2]:
        fix = f"if the last dimension counts outputs, give the last layer {wanted[-1]}. Otherwise " * (len(given) == 3)
        return f"{fix}resize or crop one to the other. Unpadded convolutions, and pooling an odd size, change sizes."
    if wanted == (1, *given) and given[:1] != (1,):
        return "keep the prediction's batch of one. A bare `squeeze()` removes it, so name the dimension: `squeeze(1)`."
    return _SPARE if [size for size in given if size != 1] == [size for size in wanted if size != 1] else ""


CAUSES = (
    (r"[Tt]arget size \(torch.Size.*input size", target_differs),
    (
        r"Expected input batch_size|multi-target not supported|Expected target size|size mismatch \(got input"
        r"|For 1D input, 1D target must have size 1|only batches of spatial targets|target with class probabilities",
        wrong_labels,
    ),
)
