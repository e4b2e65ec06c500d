"""Why an index lies past the end of a tensor, an array or a list, judged by how the index was made."""

import ast
import re
from typing import NamedTuple

import numpy as np
from torch import nn

from tensorlab.diagnose.causes.habits import short_batches
from tensorlab.diagnose.causes.whence import making_of, settings_in, spelt, whence
from tensorlab.diagnose.causes.wording import Reading
from tensorlab.diagnose.evidence.lineage import Link, Place
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import inputs_of, step_name
from tensorlab.diagnose.evidence.stand_ins import is_a, is_sequence
from tensorlab.figures.text import plural
from tensorlab.introspect.source import written

BY_INDICES = (
    "see that the indices count from 0, and were made for this very tensor: raw ids must be mapped to positions. "
    "If they are right, check which dimension they index, and make it long enough for the largest."
)
_CHOOSING = re.compile(r"(arg)?(max|min)|topk|(arg)?sort|multinomial")


class _Overrun(NamedTuple):
    """The index `position`, with values from `low` to `high`, runs past the `length` of `whole`."""

    scene: Scene
    whole: Operand
    length: int
    position: Operand
    low: int
    high: int

    @property
    def enlarge(self) -> str:
        return f"make {self.whole} long enough, at the setting or the data that its size comes from"


def past_the_end(scene: Scene, whole: Operand, length: int) -> Reading:
    parts = [one for one in scene.arg(1).items if type(one.value) is not slice]
    parts = [scene.arg(1)] if type(scene.arg(1).value) is list else parts
    if (axis := scene.find(r"for axis (\d+)")) and len(given := scene.arg(1).items) > max(1, int(axis[0])):
        is_plain = all(type(one.value) in (int, slice) for one in given)
        parts = [given[int(axis[0])]] if is_plain else parts
    asked = [int(number) for number in scene.find(r"index (\d+) is")]
    spans = [(one, span) for one in parts if (span := _span(one)) and all(span[0] <= n <= span[1] for n in asked)]
    unknown = [(one, (max(asked, default=length),) * 2) for one in parts if not one.known or (one and not one.real)]
    for index, (low, high) in [*(one for one in spans if one[1][1] >= length), *unknown][:1]:
        overrun = _Overrun(scene, whole, length, index, low, high)
        return next(filter(None, (read(overrun) for read in _READINGS)), None) or _from_data(overrun)
    return "", "check which dimension is indexed, and take the limit from its own length, or make it longer."


def _span(index: Operand) -> tuple[int, int] | None:
    if index.readable and index.dtype.startswith("int"):
        return int(index.tensor.min()), int(index.tensor.max())
    is_listed = type(index.value) is list and all(type(one) is int for one in index.value)
    values = np.asarray(index.value if is_listed or is_a(index.value, int | np.integer | np.ndarray) else ())
    return (int(values.min()), int(values.max())) if values.size and values.dtype.kind in "iu" else None


def _written_out(overrun: _Overrun) -> Reading | None:
    if not isinstance(overrun.position.node, ast.Constant):
        return None
    whole = overrun.whole
    shape = whole.value.shape if type(whole.value) is np.ndarray else whole.shape if whole else ()
    fix = "take a position that it has, or see why it holds so few."
    if shape[2:] == (1,) == (overrun.length,) and overrun.position.node is overrun.scene.arg(1).items[-1].node:
        return "", f"{fix} If it is a grey picture, handle that case, or load it with three channels."
    return "", fix + " A batch may hold one sample, as the last often does." * (shape[:1] == (1,) == (overrun.length,))


def _counted_by_a_loop(overrun: _Overrun) -> Reading | None:
    for link in overrun.scene.chain(overrun.position):
        match link.node, link.picks:
            case ast.Call(ast.Name("range"), limits), [Place()]:
                return _over_a_range(overrun, link, link.at(limits[min(1, len(limits) - 1)]))
            case ast.Call(ast.Name("enumerate"), [items], []), [Place(), Place(0)]:
                return _over_items(overrun, link.at(items))
    return None


def _over_a_range(overrun: _Overrun, loop: Link, stop: Link) -> Reading:
    if len(loop.node.args) == 3 and loop.at(loop.node.args[0]).value == overrun.high == overrun.length:
        return (
            f"{overrun.position} starts at {overrun.high}, in {loop}.",
            "to count down from the last item, start one lower.",
        )
    settings = spelt([one for one in settings_in(stop) if one.node is not stop.node or one.name])
    why = f"{overrun.position} comes from {loop}" + (f", and so from {settings}." if settings else ".")
    if len(loop.node.args) == 2 and loop.at(loop.node.args[0]).value == 1 and stop.value == overrun.length + 1:
        return why, "start the loop at 0, or subtract 1 from the index."
    fix = (
        f"if the loop is meant to cover {overrun.whole}, read its limit from that, since a last batch is often short. "
    )
    return why, f"{fix}If {stop} is right, {overrun.enlarge}."


def _over_items(overrun: _Overrun, items: Link) -> Reading:
    count = f", which holds {len(items.value)}" if is_sequence(items.value) or type(items.value) is np.ndarray else ""
    origin = whence(overrun.scene, Operand(node=items.node), str(items)) if items.run is overrun.scene.line.run else ""
    why = f"{overrun.position} counts the items of {items}{count}. {origin}"
    fix = f"make the two agree: give {items} at most {plural(overrun.length, 'item')}, or {overrun.enlarge}."
    if overrun.whole and is_a(items.value, nn.ModuleList):
        fix = f"{overrun.whole} is one tensor. If each layer takes its own input, pass a list of them. Otherwise {fix}"
    return why, fix


def _chosen_by_scores(overrun: _Overrun) -> Reading | None:
    steps = (link for link in overrun.scene.behind(overrun.position, ast.Call)[:4])
    if (choice := next((one for one in steps if _CHOOSING.fullmatch(step_name(one.node))), None)) is None:
        return None
    scores = next(filter(None, (Operand(value=choice.at(one).value) for one in inputs_of(choice.node))), Operand())
    why = f"The index comes from {choice}."
    if scores and overrun.length in scores.shape:
        fix = "see that it gives positions and not values, and that its `dim` is the one of size "
        return (
            f"{why} That is given shape {scores.shape}.",
            f"{fix}{overrun.length}. With no `dim`, it counts through every element.",
        )
    fix = f"if it picks among a model's scores, that needs one output for each item of {overrun.whole}. "
    return (
        why,
        (
            f"{fix}Give its last layer that many, or use the list that it was trained with. "
            f"Otherwise choose among the first {overrun.length} only."
        ),
    )


def _shifted(overrun: _Overrun) -> Reading | None:
    links = overrun.scene.behind(overrun.position)[:12] if overrun.high == overrun.length else []
    for link in sorted(links, key=lambda one: not isinstance(one.node, ast.AugAssign)):
        match link.node:
            case ast.AugAssign(op=ast.Add()):
                why = f"{overrun.position} is a counter, which {link} raises."
                return why, f"see that it is raised once for each item, and reset in time. Otherwise {overrun.enlarge}."
            case ast.BinOp(_, ast.Add(), step) if type(link.at(step).value) is int:
                why = f"{link} adds {link.at(step).value}, which takes the last one past the end."
                return why, f"stop one step earlier, or `clamp` the index to {overrun.length - 1}."
    return None


def _from_data(overrun: _Overrun) -> Reading:
    scene, whole, length, index, low, high = overrun
    made = making_of(scene, index)
    why = whence(scene, index, str(index)) if made and not re.match(r"(range|enumerate)\(", written(made.node)) else ""
    if low < high and not index:
        why = f"{index} holds values from {low} to {high}. {why}"
    if any(batch.value is whole.value for batch, *_ in short_batches(scene)):
        return f"{why} {whole} is a short batch.", "make the indices from its own length, or use `drop_last=True`."
    if high > 2 * length and 100 < high < 256 and low < high:
        fix = "if they are raw ids or a mask's grey levels, map the values that occur to numbers from 0."
        return why, f"{fix} Otherwise see that they were made for {whole}, and not for something longer."
    fix = (
        f"see that the index is the one you meant, and is not left from other data. If it is right, {overrun.enlarge}."
    )
    if 0 < low < high == length:
        return why, f"if it counts from 1, subtract 1. Otherwise {fix}"
    return why, fix + " If it counts from 1, subtract 1." * (0 < high == length)


_READINGS = (_written_out, _counted_by_a_loop, _chosen_by_scores, _shifted)
