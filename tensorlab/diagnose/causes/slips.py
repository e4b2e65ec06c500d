"""Earlier steps that there is evidence against in the source itself, in whatever function or cell they stand."""

import ast
import re
from typing import Any

import numpy as np
from torch import nn
from torch.nn.utils.rnn import pad_packed_sequence

from tensorlab.diagnose.causes.wording import Reading
from tensorlab.diagnose.evidence.lineage import Link
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.retrace import Retrace
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import shapes_of, step_name
from tensorlab.diagnose.evidence.stand_ins import is_a, is_basic, is_tensor
from tensorlab.diagnose.evidence.trails import trail_to
from tensorlab.introspect.bindings import loops_around, parameters_of, surely_ran, within
from tensorlab.introspect.source import parent_of, statement_of, written
from tensorlab.introspect.variables import locals_of

_TOO_FEW = (
    r"Dimension out of range|too many indices|0-d|\b[01]D(?! tensors expected)|not enough values"
    r"|same number of dim|expanded size"
    r"|size mismatch|batch_size"
)
SQUEEZES_THE_BATCH = r"\.squeeze\(((dim=)?0)?\)$|^torch\.squeeze\(((?!, (dim=)?-?[1-9]\)).)*$"


def arguments_exchanged(scene: Scene) -> Reading | None:
    """Two variables are each passed for the parameter that has the other's name."""
    run = scene.line.run
    used = {link.node.id for link in scene.behind(kind=ast.Name) if link.run is run}
    if run is None or run.call is None:
        return None
    passed = {name: written(one.node) for name in parameters_of(scene.line.scope) if (one := run.passed(name))}
    held = locals_of(run.frame)
    for name, given in passed.items():
        is_exchanged = name in used and given != name == passed.get(given)
        if is_exchanged and type(held.get(name)) is not type(held.get(given)):  # two tensors may be meant to swap
            why = f"{run.call} passes `{given}` for the parameter `{name}`, and `{name}` for `{given}`."
            return why, "put those two in the order of the parameters, or pass them by name."
    return None


def left_from_before(scene: Scene) -> Reading | None:
    """The running method reads an attribute that it also writes, and so meets what its last call left."""
    scope, failed = scene.line.scope, scene.line.statement
    if failed is None or not isinstance(scope, ast.FunctionDef) or scope.name == "__init__":
        return None
    stores = [one for one in within(scope) if isinstance(one, ast.Attribute) and isinstance(one.ctx, ast.Store)]
    fresh = (one for one in stores if one.lineno < failed.lineno and surely_ran(statement_of(one), failed))
    carried = set(map(written, stores)) - set(map(written, fresh))
    for state in (one for one in scene.behind(kind=ast.Attribute) if written(one.node) in carried):
        if (
            state.run is scene.line.run and Operand(value=state.value).readable and state.value.any()
        ):  # zeros are a fresh start
            why = f"`{scope.name}` sets {state} itself, so it may hold what an earlier call left there."
            return why, "reset it between batches, or keep the result in a local variable."
    return None


def layers_chained(scene: Scene) -> Reading | None:
    """A model's layers are run one after another, without its `forward`."""
    for call in filter(None, (scene.asked, scene.caller)):
        called = call.callee.value
        parts = list(nn.Module.children(called)) if is_a(called, nn.Sequential) else [called]
        first = nn.Module.modules(parts[0]) if parts and parts[0] is not called else ()
        if scene.layer is not None and any(scene.layer.value is one for one in first):
            continue  # then it is the input that is wrong
        for listing in call.behind(call.callee, ast.Call):
            model: Any = (
                listing.at(listing.node.func.value).value if step_name(listing.node).endswith("children") else None
            )
            own = nn.Module.children(model) if is_a(model, nn.Module) and not is_a(model, nn.Sequential) else ()
            if any(part is child for child in own for part in (called, *parts)):
                why = f"{listing} gives every layer, side branches too, and none of the steps between them."
                fix = "add those steps, such as a `flatten`, and leave out the branches. Or keep the model whole, with "
                return why, f"{fix}`nn.Identity()` for its last layer, or a hook on the one that you want."
    return None


def squeezed_on_the_way(scene: Scene) -> Reading | None:
    """Where the steps cannot be followed, a missing dimension, a `squeeze` and a batch of one are evidence enough."""
    links = scene.behind() if re.search(_TOO_FEW, scene.message) else []
    squeeze = next((one for one in links if re.search(SQUEEZES_THE_BATCH, written(one.node))), None)
    inputs = scene.model_call[0] if scene.model_call else ()
    if squeeze is None or not any(map(_is_a_batch_of_one, (*inputs, *(link.value for link in links)))):
        return None
    why = f"On the way here, {squeeze} can remove a batch of one, and a tensor behind this step has such a dimension."
    return why, "keep the batch there: name another dimension, as in `squeeze(1)`, use `flatten(1)`, or leave it out."


def _is_a_batch_of_one(value: Any) -> bool:
    """Ids often have the sequence first."""
    x = Operand(value=value)
    is_data = x.real and not is_a(value, nn.Parameter)
    return is_data and (x.shape[:1] == (1,) or (x.dtype == "int64" and x.shape[1:] == (1,)))


def short_slice(scene: Scene) -> Reading | None:
    for link in scene.behind(kind=ast.Subscript):
        whole, index = link.at(link.node.value), link.at(link.node.slice).value
        for part, size in sliced(whole.value, index if type(index) is tuple else (index,)):
            start, stop = part.start or 0, part.stop or 0
            asked, left = stop - start, len(range(size)[part])
            # The lengths are in the message only if this is the dimension that clashes.
            past_the_end = 0 <= start < size < stop and scene.says(left) and (start or scene.says(asked))
            if past_the_end or (
                start < 0 == stop and left < asked and (scene.says(left) or scene.says(asked) or scene.in_loss)
            ):
                why = f"{link} asks for {asked} and gets {left}, since {whole} ends at {size}."
                fix = f"ask for less, by a shorter input or a lower setting, or make {whole} long enough."
                if any(step_name(one.node) in ("fromfile", "frombuffer") for one in whole.behind()):
                    fix = "see that the file is whole, is for this very model, and has the header that is read first."
                elif stop == size + 1 and any(written(one.node).startswith("random.randint(") for one in link.behind()):
                    fix = "`random.randint` includes its upper limit, so lower that by 1."
                elif start > 0 and loops_around(link.node):
                    fix = f"if a last slice is rightly short, read its size from it, or pad or skip it. Otherwise {fix}"
                return f"{why} A slice stops at the end.", fix
    return None


def sliced(whole: Any, index: tuple[Any, ...]) -> list[tuple[slice, int]]:
    """Return each plain slice of an index, with the length that it cuts from."""
    if not is_basic(index) or not index or None in index or ... in index[1:]:
        return []
    shape = (len(whole),) if type(whole) in (list, str) else ()
    shape = whole.shape if is_tensor(whole) or type(whole) is np.ndarray else shape
    pairs = zip(index[:0:-1], shape[::-1], strict=False) if index[0] is ... else zip(index, shape, strict=False)
    return [(part, size) for part, size in pairs if type(part) is slice and part.step is None]


def paired_with_every(scene: Scene) -> Reading | None:
    """A column met a vector of its length on the way, and made a square of it."""
    sides = {x.shape[-1] for x in scene.tensors if x.ndim == 2 and x.shape[0] == x.shape[1] > 1}
    for link in scene.behind(kind=ast.BinOp) if sides else ():
        if isinstance(link.node.op, ast.MatMult) or re.search(r"None|unsqueeze", written(link.node)):
            continue
        parts = [link.at(link.node.left), link.at(link.node.right)]
        shapes = [next(iter(shapes_of(Retrace(link.run).follow(one))), ()) for one in parts]
        for side in (one for one in sides if sorted(shapes) == [(one,), (one, 1)]):
            column = parts[shapes.index((side, 1))]
            why = f"On the way here, {link} broadcasts {shapes[0]} with {shapes[1]}, which gives ({side}, {side})."
            return why, f"give those two one shape: `squeeze(1)` {column}, or `unsqueeze(1)` the other."
    return None


def indexed_as_a_tuple(scene: Scene) -> Reading | None:
    """Some models return their scores first in a tuple, and the same index into bare scores picks one sample."""
    for link in scene.behind(scene.arg(0), ast.Subscript) if scene.in_loss else ():
        whole = link.at(link.node.value)
        x, is_first = Operand(value=whole.value), written(link.node.slice) == "0"
        if is_first and x.real and x.ndim > 1 and x.shape[0] > 1 and x.tensor.grad_fn and x.shape[0] == _rows(scene):
            why = f"{whole} is one tensor, of shape {x.shape}, so {link} takes its first sample."
            return why, "leave the index out, or have the model return a tuple."
    return None


def _rows(scene: Scene) -> int | None:
    """Return how many samples a loss has labels for, before they were flattened."""
    shapes = [stage.shape for stage in trail_to(scene, scene.arg(1))[-2:]]
    return next((shape[0] for shape in shapes if shape), None)


def unpacked_short(scene: Scene) -> Reading | None:
    calls = scene.behind(kind=ast.Call) if scene.in_loss and "batch_size" in scene.message else []
    call = next(
        (one for one in calls if one.callee is pad_packed_sequence and not one.argument(3, "total_length")), None
    )
    if call is None or not (scene.arg(0) and scene.arg(1)) or scene.arg(0).shape[:1] >= scene.arg(1).shape[:1]:
        return None
    why = f"{call} pads only as far as the batch's longest sequence."
    return why, "if the labels are padded further, pass their length as `total_length`, or cut them to the output's."


def rounded_down(scene: Scene) -> Reading | None:
    """Halving is left out, since `kernel // 2` is meant to round. Rounding down cannot take an index too far."""
    for link in (one for one in scene.behind(kind=ast.BinOp) if isinstance(one.node.op, ast.FloorDiv)):
        whole, part = link.at(link.node.left), link.at(link.node.right)
        is_rounded = type(whole.value) is type(part.value) is int and part.value > 2 and whole.value % part.value
        counts_rows = scene.layer is not None and scene.arg(0) and scene.arg(0).shape[:1] == (link.value,)
        if (
            is_rounded
            and not counts_rows
            and not re.search("index|value per channel", scene.message)
            and not _counts_windows(link)
        ):
            why = f"On the way here, {link} rounds down: {whole.value} is not a multiple of {part.value}."
            return why, f"make {whole} a multiple of {part.value}, by resizing, padding or another setting."
    return None


def _counts_windows(division: Link) -> bool:
    """`(size - kernel) // stride + 1` rounds as a convolution does."""
    return bool(re.fullmatch(r"\(.* - .*\) // \S+ \+ 1", written(parent_of(division.node))))
