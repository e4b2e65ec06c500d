"""An object of the wrong kind where a tensor or a model is needed, whichever way Python or PyTorch words it."""

import ast
import math
import re

import numpy as np
from torch import Size, nn

from tensorlab.diagnose.causes.descriptions import describe
from tensorlab.diagnose.causes.origins import is_about_tensors, is_beside_tensors
from tensorlab.diagnose.causes.whence import whence
from tensorlab.diagnose.causes.wording import Reading
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.evidence.stand_ins import is_sequence, package_of
from tensorlab.diagnose.explanation import Finding
from tensorlab.diagnose.mending import mend
from tensorlab.figures.text import shorten
from tensorlab.introspect.source import parent_of

_SETTINGS = {
    "map_location": "give a `torch.device`, or its name, such as `'cpu'`.",
    "collate_fn": "give a function that takes a list of samples, and do not call it.",
}


def not_a_tensor(scene: Scene) -> Finding | None:
    said = "|".join(scene.find(r"(?:not |got |of |for |type |assign a |^(?='))('?\(?[\w.]+.*)"))
    odd = (x for x in (*scene.args, *scene.kwargs.values(), *scene.operands) if x.known and not x)
    if scene.name.endswith("Tensor") and scene.kwargs:
        fix = "use `torch.tensor`, with a small t, which takes `dtype` and `requires_grad`."
        return Finding("wrong-arguments", "creation", f"`{scene.name}` does not take those options.", (), fix)
    x = next((x for x in odd if re.search(rf"\b{type(x.value).__name__}\b", said) and _is_data(scene, x)), None)
    if x is None and scene.message.endswith("must be a Tensor"):
        x = next((x for x in scene.args[1:] if x.known and not x), None)
    if x is None and scene.tensors and isinstance(scene.line.step, ast.BinOp | ast.AugAssign):
        x = next((x for x in scene.args if x.known and not x and type(x.value) not in (int, float, bool)), None)
    named = scene.find(r"(?:must be Tensor, not|infer dtype of|element \d+ .* got|be a sequence \(got) ([\w.]+)")
    named = named or scene.find(r"- got \((\w+Output\w*)")  # as PyTorch 2.11 words it
    if (x is None and not named) or ("an integer" in scene.message and "ensor" not in scene.name):
        return None
    kind = named[0].rpartition(".")[2] if x is None else type(x.value).__name__
    x = scene.sole_unknown if x is None else x
    what, why, fix = describe(scene, x, kind)
    code = _converted(scene, x) if kind == "ndarray" and x.known else None
    needs = scene.layer if scene.layer is not None else scene.written
    headline = f"{needs} needs a tensor, and {f'{x} is' if x.label else 'it was given'} {what}."
    if re.search("^(as_)?tensor$|Tensor$", scene.name):
        headline, code = f"{scene.written} needs numbers, and it met {what}.", None
    return Finding("not-a-tensor", "creation", headline, (why,), fix, code)


def _converted(scene: Scene, x: Operand) -> str | None:
    """Pixels may need scaling too, and a later layer may refuse a float64 that this step takes."""
    before_the_layers = scene.layer is None and scene.model is not None
    if x.value.dtype == np.uint8 or (x.value.dtype == np.float64 and before_the_layers):
        return None
    if scene.origin(x, r"\.numpy\(") or (x.value.dtype.kind == "i" and scene.layer_is(nn.RNNBase)):
        return None  # it has lost its graph, or holds ids
    outer = parent_of(scene.line.step)
    if isinstance(outer, ast.Call) and step_name(outer) in ("fit", "predict", "array", "asarray", "transform"):
        return None  # the result would have to become an array again
    return mend(scene, x, "torch.as_tensor(_)") or mend(scene, x, "torch.as_tensor(_).float()")


def _is_data(scene: Scene, x: Operand) -> bool:
    """Sizes, dimensions and options are not tensors either, so a plain value counts only as the first argument."""
    plain = type(x.value) in (int, float, bool, str, type(None)) or is_sequence(x.value)
    takes_sizes = re.fullmatch(r"zeros|ones|rand(n|int|perm)?|full|empty|eye|arange|\w+space", scene.name)
    if any(x is scene.kwargs.get(option) for option in ("generator", "device", "dtype")):
        return False
    return not takes_sizes and (not plain or x is scene.arg(0) or "must be Tensor" in scene.message)


def misspelt_init(model: nn.Module) -> str:
    near = [name for name in vars(type(model)) if name != "__init__" and name.strip("_") in ("init", "int", "inti")]
    return f"Its constructor is spelt `{near[0]}`, not `__init__`, so it never ran." if near else ""


def not_for_arithmetic(scene: Scene) -> Finding | None:
    """Neither operand is a tensor, so the message does not mention one."""
    x = next((x for x in scene.args if x.value is None or type(x.value) is Size or any(x.items)), None)
    if x is None or any(scene.args) or not is_about_tensors(scene):
        return None
    what, why, fix = describe(scene, x, type(x.value).__name__)
    return Finding("not-a-tensor", "creation", f"{scene.written} needs numbers, and {x} is {what}.", (why,), fix)


def of_that_type(scene: Scene) -> Finding | None:
    """When Python refuses a type, here or deep inside PyTorch, say which of the user's values has it."""
    kinds = re.findall(r"'(?:\w+\.)*(\w+)'|(?:got|not|non-iterable) (\w+)(?: object)?$", scene.message)
    given = [x for x in (*scene.args, *scene.kwargs.values()) if x.node and x.known and not x]
    suspects = [x for x in given if any(type(x.value).__name__ in pair for pair in kinds)]
    suspects = [x for x in suspects if type(x.value) not in (int, float)] or suspects
    if scene.name == "getitem" and not scene.arg(0).known:
        return None  # it may be the container that is wrong, and not the index
    if len(suspects) != 1 or not (scene.raised_in_torch or is_beside_tensors(scene)):
        return None
    x, needs = suspects[0], f"`{scene.name}`" if scene.raised_in_torch else scene.written
    what, why, fix = describe(scene, x, type(x.value).__name__)
    if type(x.value) in (int, float):
        if not re.search("not iterable|non-iterable|has no len|not subscriptable", scene.message):
            return None  # arithmetic may mean any other number
        what, (why, fix) = "one number", _one_for_several(scene, x)
    elif type(x.value) is str and "integer" in scene.message:
        what, why = f"the text {shorten(x.value)!r}", whence(scene, x)
        fix = (
            "convert it with `int`."
            if re.fullmatch(r"\s*[-+]?\d+\s*", x.value)
            else "see how it is read or passed, since it is no whole number."
        )
    return Finding("wrong-arguments", "creation", f"{x} is {what}, which {needs} cannot use.", (why,), fix)


def setting_of_that_type(scene: Scene) -> Finding | None:
    """A library keeps what it is given under the same name, and meets a wrong type only where it uses it."""
    if not scene.frames or scene.raised_on_the_line:
        return None
    used = re.findall(r"\w+", scene.raising_source)
    calls = (call for call in scene.behind(kind=ast.Call) if package_of(call.callee) == "torch")
    for call, keyword in ((link, one) for link in calls for one in link.node.keywords if one.arg in used):
        given = call.at(keyword.value)
        if f"'{(kind := type(given.value).__name__)}'" in scene.message:
            headline = f"{call.at(call.node.func)} cannot use the `{kind}` that it was given as `{keyword.arg}`."
            made = given.chain[-1]
            why = f"That is {made}. Python says: {scene.message}."
            fix = _SETTINGS.get(keyword.arg, "give a whole number." if kind == "float" else "see what it takes there.")
            if isinstance(made.node, ast.Tuple) and len(made.node.elts) == 1:
                fix = "take out the comma after it, which makes a tuple."
            return Finding("wrong-arguments", "creation", headline, (why,), fix)
    return None


def _one_for_several(scene: Scene, x: Operand) -> Reading:
    if scene.from_loader and scene.local("__getitem__", x.label) is x.value:
        return "A loader asks its dataset for one index at a time.", "return that one sample."
    if math.isnan(x.value):
        return (
            "It is NaN.",
            "if it is an empty cell of a table, drop such rows, or fill them with text. Otherwise pass a list.",
        )
    if scene.raised_in_torch:
        fix = "give every part's length or share." if "split" in scene.name else f"put it in a tuple: `({x.label},)`."
        return whence(scene, x), fix
    if type(owner := scene.owner_of(x).value) is np.ndarray:
        why = f"An array's `size` counts its elements, and a PIL image's is a pair. Its shape is {owner.shape}."
        return why, "read its `shape`. For code that was written for a picture, convert it with `Image.fromarray`."
    return whence(scene, x), "pass a list or a tuple, with one entry for each thing that it describes."


def not_an_array(scene: Scene) -> Finding:
    x, kind = scene.arg(0), scene.find(r"\(got (?:\w+\.)*(\w+)")[0]
    headline = f"`from_numpy` takes only a NumPy array, and {x if x.label else 'its argument'} has type `{kind}`."
    fix = (
        "it has been converted already, so leave out the second conversion."
        if kind == "Tensor"
        else "if it holds numbers, use `torch.tensor`, or convert with `np.asarray` first."
    )
    why, fix = (
        describe(scene, x, kind)[1:] if re.search("None|tuple|ict$|Image|[bB]ytes", kind) else (whence(scene, x), fix)
    )
    return Finding("not-a-tensor", "creation", headline, (why,), fix)


CAUSES = (
    (
        r"must be Tensor, not|invalid combination of arguments|Could not infer dtype of|unsupported operand.*Tensor"
        r"|could not determine the shape of object|can't assign a [\w.]+ to a torch|torch.return_types"
        r"|concatenate tuple|only integer tensors of a single|numpy\(\) on Tensor|device type tensor to numpy"
        r"|Concatenation operation is not implemented for NumPy|object cannot be interpreted as an integer"
        r"|data must be a sequence|argument to \w+ must be a Tensor",
        not_a_tensor,
    ),
    (r"unsupported operand type|can't multiply sequence", not_for_arithmetic),
    (r"expected np.ndarray \(got", not_an_array),
)
