"""A tensor, an array or a list with nothing in it. It fails in many ways, and always for what came before."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tensorlab.diagnose.causes.origins import is_beside_tensors
from tensorlab.diagnose.causes.slips import sliced
from tensorlab.diagnose.causes.upstream import named
from tensorlab.diagnose.causes.whence import whence
from tensorlab.diagnose.causes.wording import Reading
from tensorlab.diagnose.evidence.batches import too_few_for_a_batch
from tensorlab.diagnose.evidence.lineage import Link
from tensorlab.diagnose.evidence.operand import Operand, Size
from tensorlab.diagnose.evidence.retrace import Retrace
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.sources import source_of
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.evidence.stand_ins import UNKNOWN, held, is_a
from tensorlab.diagnose.explanation import Finding
from tensorlab.introspect.bindings import loops_around, scope_of, targets_in
from tensorlab.introspect.source import names_in, outwards, parent_of, written

_MAY_BE_EMPTY = "If it can rightly be empty, leave such samples out, or handle that case first."
_FILTER = f"if something should have passed, mend that test or the data that it is applied to. {_MAY_BE_EMPTY}"
_NO_FILES = "see that this is the folder with the files, that the pattern fits them, and that no later step drops all."
_UNKNOWN = f"see why it holds nothing. {_MAY_BE_EMPTY}"


def _is_empty(x: Operand) -> bool:
    shape = x.shape if x else x.value.shape if type(x.value) is np.ndarray else None
    return 0 in shape if shape is not None else type(x.value) is list and not x.value


def holds_nothing(scene: Scene) -> Finding | None:
    if scene.passed_through("torch.serialization"):
        return None  # it is the unpickler's own list
    given = scene.args[:1] if scene.name in ("getitem", "setitem") else (*scene.args, *scene.operands)
    if isinstance(target := getattr(scene.line.step, "target", None), ast.Subscript):  # as in `x[:, 0] /= width`
        given = (scene.line.read(target.value),)
    if (x := next(filter(_is_empty, given), None)) is None or not is_beside_tensors(scene):
        return None
    if scene.name == "setitem" and type(x.value) is list:
        return Finding(
            "index-out-of-range",
            "indexing",
            f"{x} is empty, and an index adds no place to a list.",
            (),
            "`append` to it.",
        )
    x = replace(x, role="the list" if type(x.value) is list else x.role)
    shape = x.shape if x else getattr(x.value, "shape", None)
    why, fix = _emptied(scene, x) or _without_outputs(scene, x) or (whence(scene, x), _UNKNOWN)
    is_converted = any(re.fullmatch(r"\w*[tT]ensor|array", step_name(one.node)) for one in scene.behind(x))
    if shape == (0,) and (is_converted or re.search("Dimension out|too many indices", scene.message)):
        why += " Made from an empty list, a tensor or an array has shape (0,); `reshape(-1, width)` keeps its columns."
    headline = f"{x} is empty" + (f": its shape is {shape}." if shape else ".")
    family, lesson = ("cat-stack", "combining") if "non-empty" in scene.message else ("index-out-of-range", "indexing")
    return Finding(family, lesson, headline, (why,), fix)


def _without_outputs(scene: Scene, x: Operand) -> Reading | None:
    source = source_of(scene, Size.of(x, x.shape.index(0))) if x else None
    if source is None or not source.is_a_layers:
        return None
    counts = (link for number in source.numbers for link in number.chain if written(link.node).startswith("len("))
    why, fix = next((_counted_nothing(one, one.at(one.node.args[0])) for one in counts), ("", "mend that size."))
    return f"{named(source)} was built with no outputs. {why}", fix


def _emptied(scene: Scene, x: Operand) -> Reading | None:
    """Find the nearest step that lets only some things through."""
    starts = scene.chain(x)[:1] or filter(None, [scene.line.link])
    for link in (one for start in starts for one in start.behind(until=_holds_something)):
        match link.node:
            case ast.ListComp(_, [*_, ast.comprehension(ifs=[test, *_])]):
                return f"On the way to it, only what passes {link.at(test)} is kept.", _FILTER
            case ast.List([]) if link.name and (found := _never_filled(link)):
                return found
            case ast.Subscript() if found := _sliced_past_the_end(link):
                return found
            case ast.Call(ast.Attribute(ast.Compare() as test, "nonzero")) if not isinstance(
                parent_of(link.node), ast.Subscript
            ) or "[0]" in written(parent_of(link.node)):
                return (
                    f"{link.at(test)} is true nowhere.",
                    "see that the values that it looks for are among those there.",
                )
            case ast.Subscript(_, index) if any(map(_is_a_test, link.at(index).behind())):
                return f"On the way to it, {link} keeps only what a mask selects.", _FILTER
            case ast.Call(ast.Attribute(attr="glob" | "rglob") | ast.Name("glob")):
                return f"It is made from what {link} finds.", _NO_FILES
            case ast.BinOp(op=ast.FloorDiv()) if link.value == 0 and not isinstance(parent_of(link.node), ast.BinOp):
                return f"{link} rounds down to 0.", "start from a larger size, or keep it at 1 or more."
    return None


def _is_a_test(link: Link) -> bool:
    return isinstance(link.node, ast.Compare) or step_name(link.node) in ("eq", "ne", "gt", "lt")


def _sliced_past_the_end(link: Link) -> Reading | None:
    whole, index = link.at(link.node.value), link.at(link.node.slice).value
    is_cut = any(isinstance(one, ast.Slice) for one in ast.walk(link.node.slice))
    held_then = Retrace(link.run).follow(whole) if is_cut and whole.value is UNKNOWN else whole.value
    for part, size in sliced(held(held_then), index if type(index) is tuple else (index,)):
        if size and part.stop == 0:
            return f"{link} stops at 0.", "mend the number or the setting that gives that 0."
        if 0 < size <= (part.start or 0):
            why = f"{link} starts at {part.start}, and {whole} ends at {size} there."
            counters = {name for loop in loops_around(link.node) for name in names_in(getattr(loop, "target", loop))}
            if any(counters & set(names_in(one.node)) for one in link.at(link.node.slice).behind()):
                return why, "stop the loop before that, as `range(0, len(data), size)` does."
            return why, f"give {whole} the columns, channels or positions that this slice is written for."
    return None


def _counted_nothing(count: Link, counted: Link) -> Reading:
    for link in counted.behind():
        if isinstance(link.node, ast.Name) and is_a(link.value, Iterator):
            return (
                f"{count} is 0. {link} is an iterator, which an earlier pass uses up.",
                "make it anew, or keep a list.",
            )
    return f"{count} is 0.", "see why nothing was put there, as when a folder or a pattern matches no files."


def _holds_something(link: Link) -> bool:
    """What came before a tensor or a list that is not empty is not to blame."""
    x = Operand(value=link.value)
    return (x.real or type(x.value) in (list, np.ndarray)) and not _is_empty(x)


def _never_filled(start: Link) -> Reading | None:
    scope = next(one for one in outwards(start.node) if isinstance(one, ast.ClassDef | ast.Module))
    adds = rf"(\w+\.)?{start.name}(\.(append|extend)\(| \+= )"
    steps = [
        one for one in ast.walk(scope) if isinstance(one, ast.Call | ast.AugAssign) and re.match(adds, written(one))
    ]
    steps = [one for one in steps if scope_of(one) is scope_of(start.node) or not targets_in(scope_of(one), start.name)]
    if len(steps) != 1 or start.may_change(f"{start.name}[]", f"self.{start.name}[]"):
        return None
    step, around = start.at(steps[0]), list(outwards(steps[0]))
    test = next((f", under {start.at(one.test)}" for one in around if isinstance(one, ast.If)), "")
    names = [getattr(one, "name", "lambda") for one in around if isinstance(one, ast.FunctionDef | ast.Lambda)]
    if names and re.search(rf"register_\w*hook\((self\.)?{names[0]}\b", ast.unparse(scope)):
        why = f"It is filled by a hook, with {step}{test}. That has not run."
        fix = "see that the hook is registered before the pass, on a layer that the pass goes through."
        return why, fix + " A backward hook also needs a gradient there, which a frozen layer lacks." * (not test)
    looped_over = (one for loop in around if isinstance(loop, ast.For) for one in start.at(loop.iter).behind())
    if few := too_few_for_a_batch(looped_over):
        why = f"The loader gives no batch: it has {few}."
        return f"It is filled only by {step}. {why}", "use more samples or a smaller batch, or keep the last one."
    return f"It is filled only by {step}{test}. That has added nothing.", f"see why nothing was added. {_MAY_BE_EMPTY}"


def nothing_to_take(scene: Scene) -> Finding:
    """PyTorch's message says that a tensor is empty, whether or not it can be found."""
    if found := holds_nothing(scene):
        return found
    x = scene.arg(0) if scene.name == "getitem" else scene.sole_unknown
    why, fix = _emptied(scene, x) or ("A mask, a slice or a `nonzero` may select nothing.", _UNKNOWN)
    headline = f"{x} is empty, so there is no element to take."
    return Finding("index-out-of-range", "indexing", headline, (why,), fix)


CAUSES = (
    (
        r"Expected reduction dim.* (input.numel\(\) == 0|non-zero size)|for dimension (\d+ )?with size 0"
        r"|Tensor with 0 elements",
        nothing_to_take,
    ),
    (
        (
            r"(?<![\d.])0\b|index out of range|^Target \d|too many indices|empty|zero-size array|at least one"
            r"|k out of range"
        ),
        holds_nothing,
    ),
)
