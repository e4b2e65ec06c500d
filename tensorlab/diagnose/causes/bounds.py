"""A position, a row of a table or a class that is out of range."""

import re

from torch import nn

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.positions import BY_INDICES, past_the_end
from tensorlab.diagnose.causes.wording import Reading
from tensorlab.diagnose.evidence.operand import Operand, Size
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.explanation import Finding
from tensorlab.introspect.source import written


def _size_indexed(scene: Scene) -> int | None:
    if size := scene.find(r"(?:with size |axis_dim=)(\d+)"):
        return int(size[0])
    if scene.layer is not None and scene.layer_is(nn.Embedding):
        return int(scene.layer.value.num_embeddings)
    x = scene.arg(0, "input")
    if scene.name == "embedding":  # `F.embedding` takes the table second, and `torch.embedding` first
        return next((one.shape[0] for one in scene.tensors if one.tensor.is_floating_point()), None)
    if scene.name == "one_hot":
        return scene.arg(1, "num_classes").integer
    if x and scene.message.startswith("Target") and scene.in_loss:
        return x.shape[min(1, x.ndim - 1)]
    dim = scene.arg(1, "dim").integer
    return x.shape[dim] if x and dim is not None and scene.name == "index_select" else None


def out_of_bounds(scene: Scene) -> Finding:
    size, asked = _size_indexed(scene), scene.find(r"(?:index |Target |id=)(-?\d+)(?: is| axis)")
    looks_up = scene.name in ("Embedding", "embedding", "one_hot")
    x = Operand() if looks_up else scene.arg(0, "input")
    indices = [i for i in scene.operands if i is not x and i.readable and i.dtype.startswith("int")]
    spans = [(i, int(i.tensor.min()), int(i.tensor.max())) for i in indices]
    ranges = [f"{i} holds values from {low} to {high}." for i, low, high in spans]
    kind = "class" if scene.message.startswith(("Target", "Class")) else "row" if looks_up else "position"
    if scene.name.startswith("scatter") and type(scene.arg(3, "value").value) in (int, float):
        kind = "class"  # that is how one-hot rows are written
    low, high = spans[0][1:] if spans else (int(asked[0]),) * 2 if asked else (0, 0)
    if spans and scene.in_loss:
        counted = spans[0][0].tensor[spans[0][0].tensor != _ignored_by(scene)]
        low, high = int(counted.min()), int(counted.max())
    if scene.name in ("getitem", "setitem"):
        why, fix = _in_brackets(scene, x, spans[0][0] if spans else Operand(), low, high)
    else:
        found = _marked_labels(kind, low, high, size) or _by_its_use(scene, x, kind, high, size)
        why, fix = found or _too_few(scene.name, kind, low, high, size)
    return Finding(
        "gather-scatter" if scene.name.startswith(("gather", "scatter")) else "index-out-of-range",
        "indexing",
        f"There is no {kind} {asked[0]}: the index is out of range."
        if asked
        else f"An index names a {kind} that is out of range.",
        (
            why,
            " ".join([f"{x.shaped}." if x else "", *ranges]),
            f"Counting starts at 0, so with size {size} the last valid index is {size - 1}." if size else "",
        ),
        fix,
        figure=pictures.shapes([x, *indices]),
        specific=bool(x or ranges),
        sizes=(_as_followed(x, size),) if size else (),
    )


def _as_followed(x: Operand, size: int) -> Size:
    return Size.of(x, x.shape.index(size)) if x and x.shape.count(size) == 1 < size else Size(size)


def _ignored_by(scene: Scene) -> int:
    return label if type(label := scene.options.get("ignore_index")) is int else -100


def _in_brackets(scene: Scene, x: Operand, index: Operand, low: int, high: int) -> Reading:
    if x and index and index.shape == x.shape and 0 <= low <= high <= 1 < x.ndim:
        return "Integers are read as positions, even when all are 0 or 1.", "if it is a mask, keep it `.bool()`."
    if x and index and scene.find("(with size 1)$") and x.shape[0] > high > 1:
        return (
            "They index a dimension of size 1, and would fit dimension 0.",
            "if they are meant for that one, put them first in the brackets.",
        )
    if not index.known or index.ndim == 0:
        return past_the_end(scene, x, int(scene.find(r"with size (\d+)")[0]))
    if _fit_exchanged(scene, x):
        why = "The two indices would fit the other way round."
        fix = "if they are coordinates, exchange them, or the height and the width where the tensor is made."
        return why, f"{fix} Otherwise {BY_INDICES}"
    made, fix = " ".join(written(link.node) for link in scene.behind(scene.arg(1))), BY_INDICES
    if scene.find("(index -100) "):
        fix = "-100 usually marks padding. Put a valid index in its place, and mask those results out."
    elif re.search(r"\*.*\.(long|int)\(", made):
        fix = f"if they are scaled coordinates, keep those between 0 and 1, and `clamp` the edge. Otherwise {fix}"
    if high == scene.numbers[-1] and low == 0:
        fix += " If the largest marks padding, pad with a valid index."
    return "", fix + " Labels need one score for each class." * bool(re.search("(?i)label|class|target", made))


def _fit_exchanged(scene: Scene, x: Operand) -> bool:
    pair = scene.arg(1).items[:2]
    if not x or x.ndim < 2 or len(pair) < 2 or not all(one.readable and one.dtype == "int64" for one in pair):
        return False
    is_a_grid = min(x.shape[:2]) > 4
    return is_a_grid and all(
        0 <= one.tensor.min() <= one.tensor.max() < size for one, size in zip(pair, x.shape[1::-1], strict=True)
    )


def _by_its_use(scene: Scene, x: Operand, kind: str, high: int, size: int | None) -> Reading | None:
    if kind == "row" and any(step_name(link.node) in ("arange", "cumsum") for link in scene.behind(scene.arg(0))[:12]):
        fix = (
            f"build the table with at least {high + 1} rows. If these ids are positions, "
            "you can shorten or split the input instead."
        )
        return "", fix
    if kind == "position" and x and x.ndim > 2 and size != x.shape[0] == high + 1:
        fix = (
            "if they are meant for that one, index dimension 0, or take out the spare dimension in between. "
            "If they are lengths, subtract 1."
        )
        return f"They would fit dimension 0 of {x}.", fix
    if kind == "position" and x and x.ndim == 1 and scene.name == "gather":
        return "", f"if the index holds labels, give {x} one entry for each class. Otherwise {BY_INDICES}"
    return None


def _marked_labels(kind: str, low: int, high: int, size: int | None) -> Reading | None:
    """The values are no plain count: they mark padding, or are a picture's grey levels."""
    if low < 0:
        why = "A negative index does not count from the end here. Values such as -1 and -100 usually mark padding."
        if kind == "class":
            return (
                why,
                (
                    "if they mark padding, use the loss's `ignore_index`. Real classes must count from 0, "
                    "so mend or drop a sample that has none."
                ),
            )
        return why, "for padding, `clamp(min=0)` the index, and mask those results out. Shift offsets to start at 0."
    if kind == "class" and size and 20 * size < high < 255:
        why = "Either there are many more classes than scores, or the labels are a mask's grey values or raw ids."
        return (
            why,
            "number the values that occur from 0, with an output for each. Make a void one `ignore_index`.",
        )
    if kind == "class" and high == 255:
        why = "A mask often uses 255 for pixels with no label, and a black-and-white picture uses it for white."
        return (
            why,
            "if those pixels have no label, use `ignore_index=255` or a mask. If they are a class, renumber them.",
        )
    return None


def _too_few(name: str, kind: str, low: int, high: int, size: int | None) -> Reading:
    if name == "one_hot" and size:
        enough = f"at least {high + 1}" if high >= size else "the largest label plus 1"
        return "", f"make `num_classes` {enough}, or number the classes from 0."
    if kind == "class" and size == 1:
        return (
            "There is one score for each sample, so only class 0 exists.",
            "for yes or no, use `BCEWithLogitsLoss`. Otherwise pass one output for each class.",
        )
    grow = {
        "class": "give the last layer one output for each class",
        "row": "make `num_embeddings` the largest index plus 1",
    }
    if name.startswith("scatter") and size and kind == "class":
        fix = "make the destination longer along `dim` than the largest index, or renumber the classes, or check `dim`."
        if 2 * size < high and 200 < high < 256:
            fix = f"if these are a picture's grey levels and no classes, leave this encoding out. Otherwise {fix}"
        return "", fix
    if 0 < low < high == size and kind == "row":
        return (
            "The table is one row short.",
            f"{grow[kind]}. Keep an id for unseen words. If all ids count from 1, subtract 1.",
        )
    if 0 < low < high == size and kind == "position" and not name.startswith("gather"):
        return (
            "The largest is one too high, as when they count from 1.",
            f"if they do, subtract 1. Otherwise {BY_INDICES}",
        )
    if low == 1 < high == size:
        return "These seem to count from 1.", f"subtract 1 from them. Otherwise {grow.get(kind, 'check `dim`')}."
    if kind == "position" and name.startswith("gather") and size:
        lengths = " If it holds lengths, subtract 1." * (low > 0 and high == size)
        return (
            "",
            f"if the index holds labels or actions, the scores need {high + 1} along `dim`.{lengths} Or check `dim`.",
        )
    if kind == "row":
        why = "The table has fewer rows than these ids need."
        fix = "see that the ids are meant for this table, and are numbered as in training, from 0 with no gaps. "
        return why, f"{fix}If they are, {grow[kind]}. If they are positions, shorten the input."
    if kind == "class":
        why = "The labels go higher than the number of scores for each sample."
        why += " All of these do, as raw ids would." * bool(size and low >= size)
        return why, f"{grow[kind]}. If there are enough, map the labels' values to those classes, counting from 0."
    return "", BY_INDICES


CAUSES = (
    (
        r"index -?\d+ is out of bounds for dimension|index out of range in self|^Target -?\d+ is out of bounds"
        r"|^Class values must be|^INDICES element is out of DATA",
        out_of_bounds,
    ),
)
