"""Steps that the user wrote, and that an operand did not go through: skipped, overwritten or not assigned."""

import ast
import re

from tensorlab.diagnose.causes.whence import whence
from tensorlab.diagnose.causes.wording import Reading
from tensorlab.diagnose.evidence.lineage import Link
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import inputs_of, step_name
from tensorlab.diagnose.evidence.stand_ins import is_a, is_tensor
from tensorlab.introspect.bindings import bindings_of, scope_of, surely_ran, targets_in, within
from tensorlab.introspect.source import names_in, parent_of, written

_RESHAPES = "view|reshape|flatten|(un)?squeeze|permute|transpose"
_MOVES = "to|cuda|cpu"
_CASTS = r"float|long|double|type|to(?=\(.*(torch\.(float|double|long|int)|dtype))"
_PACKAGES = ("torch", "nn", "F", "np")


def result_dropped(scene: Scene) -> Reading | None:
    """A line such as `x.view(...)` or `x.float()` makes a new tensor, and does nothing by itself."""
    steps = _MOVES if "device" in scene.message else _RESHAPES
    steps = _CASTS if re.search("dtype|[sS]calar type|Input type", scene.message) and steps != _MOVES else steps
    for use in (one for one in scene.behind(kind=ast.Name) if is_tensor(one.value)):
        name, made = use.node.id, _last_set_at(use)
        for line in (one for one in within(scope_of(use.node)) if isinstance(one, ast.Expr)):
            between = made < line.lineno < use.node.lineno and surely_ran(line, use.node)
            if between and re.fullmatch(rf"{name}\.({steps})\([^()]*\)", written(line.value)):
                why = f"{use.at(line.value)} returns a new tensor, and that line does not keep it."
                return why, f"assign it: `{name} = {written(line.value)}`."
    return None


def result_overwritten(scene: Scene) -> Reading | None:
    """Two lines in a row give a variable its value, and the second starts again from the first one's input."""
    for use in scene.behind(kind=ast.Name):
        name, (targets, settled) = use.node.id, bindings_of(use.node.id, use.node)
        line = parent_of(targets[0]) if settled and len(targets) == 1 else None
        block = getattr(parent_of(line), "body", [])
        match block[: block.index(line) + 1][-2:] if line in block else ():
            case ast.Assign([ast.Name(first)], ast.Call() as lost), ast.Assign(_, ast.Call() as kept) if first == name:
                inputs = _data_in(use.at(lost)) & _data_in(use.at(kept))
                if inputs and name not in names_in(kept):
                    why = f"The result of {use.at(lost)} is lost: the next line starts again from `{min(inputs)}`."
                    is_again = written(lost.func) == written(kept.func) and is_a(use.at(kept).callee, type)
                    return (
                        why,
                        "keep only the line that you mean." if is_again else f"in {use.at(kept)}, go on from `{name}`.",
                    )
    return None


def result_unused(scene: Scene) -> Reading | None:
    """A variable is made from the one that was passed, and nothing reads it."""
    for use in (one for one in scene.behind(kind=ast.Name) if is_tensor(one.value)):
        scope, made = scope_of(use.node), _last_set_at(use)
        read = {one.id for one in ast.walk(scope) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Load)}
        for line in within(scope):
            match line:
                case ast.Assign([ast.Name(name)], ast.Call() as step) if made < line.lineno < use.node.lineno:
                    is_reshaped = re.fullmatch(f"pad|interpolate|{_RESHAPES}", step_name(step))
                    if is_reshaped and name not in read and use.node.id in _data_in(use.at(step)):
                        return f"`{name}` is made from {use}, by {use.at(step)}, and is not used.", f"pass `{name}`."
    return None


def _last_set_at(use: Link) -> int:
    return max((one.lineno for one in bindings_of(use.node.id, use.node).targets), default=0)


def _data_in(call: Link) -> set[str]:
    """Return the variables that a call is made on, or is given first."""
    scope = scope_of(call.node)
    own = {one.id for one in inputs_of(call.node) if isinstance(one, ast.Name)} - {"self"}
    return {name for name in own if targets_in(scope, name) or isinstance(scope, ast.FunctionDef)} - set(_PACKAGES)


def step_skipped(scene: Scene) -> Reading | None:
    """An `if` passes over a step of this very function, since what it needs is `None`."""
    uses = (one for one in scene.behind(kind=ast.Name) if one.run is scene.line.run)
    return next(filter(None, (_skipped_before(scene, use) for use in uses)), None)


def transform_skipped(scene: Scene) -> Reading | None:
    links = scene.behind_with_caller(ast.Name)
    uses = (one for one in links if getattr(scope_of(one.node), "name", "") == "__getitem__")
    return next(filter(None, (_skipped_before(scene, use) for use in uses)), None)


def _skipped_before(scene: Scene, use: Link) -> Reading | None:
    for line in map(parent_of, bindings_of(use.node.id, use.node).targets):
        match parent_of(line), line:
            case ast.If(ast.Compare(needed, [ast.IsNot()]) | needed, _, []), ast.Assign(_, ast.Call() as step):
                is_applied = written(step.func) == written(needed)
                is_joined = (
                    scene.layer is not None
                    and step_name(step) in ("cat", "stack")
                    and written(needed) in names_in(step)
                )
                if (is_applied or is_joined) and use.node.id in names_in(step) and use.at(needed).value is None:
                    origin = whence(scene, Operand(node=needed)) if use.run is scene.line.run else ""
                    why = f"{use.at(step)} has not run, since {use.at(needed)} is `None`. {origin}"
                    return why, f"if that step is needed, give {use.at(needed)} its value."
    return None
