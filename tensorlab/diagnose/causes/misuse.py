"""Slips of Python around tensors: calling or indexing something that does not allow it."""

import ast
import builtins
import re
from types import MethodType

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from tensorlab.diagnose.causes.descriptions import CALL_IT, describe, is_weights
from tensorlab.diagnose.causes.origins import is_about_tensors, is_beside_tensors
from tensorlab.diagnose.causes.whence import whence
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.evidence.stand_ins import is_a, package_of
from tensorlab.diagnose.explanation import Finding
from tensorlab.figures.text import shorten

_IN_TURN = " To use them all, call each in a function of your own."
_NO_BRACKETS = "leave out the round brackets, or index with `[]`."
_ELSEWHERE = {
    "size": (
        "On a PIL image and a NumPy array it is an attribute.",
        f"{CALL_IT} If the width and height are meant, as on a PIL image, "
        "take `shape[-1]` and `shape[-2]`, or run this before `ToTensor`.",
    ),
    "values": ("On a pandas table, and on what `max` returns, it is an attribute.", "on a plain tensor, leave it out."),
}
_NO_CONTAINER = r"object is not (subscriptable|iterable)|argument of type .* is not (a container or )?iterable"


def not_callable(scene: Scene) -> Finding | None:
    x, owner = scene.callee, scene.owner_of(scene.callee)
    arrays = [one for one in (owner, *scene.operands) if type(one.value) is np.ndarray]
    if arrays and (scene.raised_in_torch or x.label.endswith(".size")) and scene.message.startswith("'int'"):
        headline = f"{arrays[0]} is a NumPy array, whose `size` is a number and not a method as a tensor's is."
        return _slip(headline, *describe(scene, arrays[0], "ndarray")[1:])
    if x.known and not x and f"{type(x.value).__name__}' object" not in scene.message:
        return None  # it is some other call, further in, that failed
    if owner:
        setter = hasattr(torch.Tensor, f"{scene.name}_") and scene.args[1:]
        fix = f"to set it, call `{scene.name}_`, with an underscore." if setter else _NO_BRACKETS
        return _slip(f"{x} is an attribute, not a method.", "", fix)
    told = _called_by_mistake(scene, x)
    return told and _slip(f"{x} is {told[0]}, and cannot be called.", *told[1:])


def method_hidden(scene: Scene) -> Finding | None:
    model = scene.owner_of(scene.callee).value
    own = vars(model).items() if is_a(model, nn.Module) else ()
    hidden = [name for name, value in own if not callable(value) and callable(getattr(nn.Module, name, None))]
    hidden = [name for name in hidden if name == scene.name or scene.raised_in_torch]
    if not hidden:
        return None
    headline = f"`self.{hidden[0]}` hides the method of that name, which every module has."
    return Finding("module-setup", "training", headline, (), "give the attribute another name.")


def _called_by_mistake(scene: Scene, x: Operand) -> tuple[str, str, str] | None:
    """Say what `x` is, how it may have come to be called, and what to do."""
    kind = type(x.value).__name__
    if (
        callable(vars(builtins).get(x.label))
        and x.known
        and x.label not in ("input", "filter")
        and is_beside_tensors(scene)
    ):
        return (
            f"a `{kind}` of yours",
            "It hides Python's own function.",
            "give yours another name. A notebook keeps the old one until it is restarted.",
        )
    if x and isinstance(x.node, ast.Call):
        return "already a tensor", "", "leave out the second call."
    if x:
        fix = (
            "if it was a function until a line such as `loss = loss(...)`, give the two different names, and make the "
        )
        return "a tensor", "", f"{fix}function again. Otherwise write `*` to multiply, or square brackets to index."
    return _another_value_called(scene, x, kind)


def _another_value_called(scene: Scene, x: Operand, kind: str) -> tuple[str, str, str] | None:
    if type(x.value) in (list, tuple) and x.value and all(is_a(one, nn.Module) for one in x.value):
        why = "A comma after a layer makes a tuple of it." * (len(x.value) == 1)
        return f"a {kind} of layers", why, "assign the layer alone, or put several in an `nn.Sequential`."
    if type(x.value) is torch.dtype:
        return "a dtype", "", f"write `torch.tensor(data, dtype={x.label})`."
    if type(x.value) is dict and (models := [key for key, one in x.value.items() if is_a(one, nn.Module)]):
        return (
            "a dict",
            "",
            f"take out the one to call: `{x.label}[{models[0]!r}]`." + _IN_TURN * (len(models) > 1),
        )
    if is_weights(x.value) or kind == "_IncompatibleKeys":
        return describe(scene, x, kind)
    if type(x.value) is list and x.value and all(map(callable, x.value)) and is_beside_tensors(scene):
        return "a list of functions", whence(scene, x), "join them into one that calls each in turn, as `Compose` does."
    if type(x.value) in (str, int, float, type(None)) and x.node and is_beside_tensors(scene):
        fix = "give it a function or a built layer, or skip the call when there is none."
        if type(x.value) in (int, float):
            fix = "to multiply, write `*`. If it should be a function, see where the name was given this number."
        return f"`{shorten(repr(x.value))}`", whence(scene, x), fix
    if package_of(x.value) != "torch":
        return None
    use = "loop over it for its batches" if is_a(x.value, DataLoader) else "call one of its methods"
    use = "call its `step()`" if hasattr(type(x.value), "step") else use
    return f"a `{kind}` that has been built", "", f"{use}. Where this code means to build one, give it the class."


def method_not_called(scene: Scene) -> Finding | None:
    x = scene.arg(scene.name == "in")
    if not (owner := scene.owner_of(x)) and not is_a(owner.value, nn.Module):
        x = next((one for one in scene.operands if is_a(one.value, MethodType)), Operand())
    why, fix = _ELSEWHERE.get(x.label.rpartition(".")[2] if owner else "", ("", CALL_IT))
    return _slip(f"{x} is a method that has not been called.", why, fix) if x.node else None


def module_as_container(scene: Scene) -> Finding | None:
    x = scene.arg(scene.name == "in")
    if not is_a(x.value, nn.Module):
        return None
    if scene.origin(x, r"torch\.load\("):
        what, why, fix = describe(scene, x, type(x.value).__name__)
        return _slip(f"{x} is {what}, and not a dict.", why, fix)
    fix = "reach its layers by name, and its weights with `parameters()` or `state_dict()`."
    if scene.name == "iter":
        fix = f"if a list of layers is wanted, put it in one. To go through its own, use `{x.label}.children()`."
    return _slip(f"{x} is one module, a `{type(x.value).__name__}`, and not a list or a dict.", "", fix)


def not_a_container(scene: Scene) -> Finding | None:
    x = scene.arg(scene.name == "in")
    if "'generator'" in scene.message and scene.origin(x, r"parameters\(|modules\(|children\("):
        return _slip(f"{x} is a generator, and cannot be indexed.", "", "collect its items with `list(...)` first.")
    if not is_about_tensors(scene):
        return None
    made = scene.line.definition(x.node)
    if re.match(r"'(int|float)'", scene.message) and step_name(made) == "tolist":
        why = "`tolist` does that for a scalar, which a bare `squeeze()` makes of a batch of one."
        fix = "name the dimension, as in `squeeze(1)`, or use `flatten()`."
        return _slip(f"{x} is one number, and not a list.", why, fix)
    kind = "".join(scene.find(r"'(bool|NoneType)'"))
    if (kind == "NoneType" and x.value is None) or (kind == "bool" and isinstance(made, ast.Compare)):
        what, why, fix = describe(scene, x, kind)
        return _slip(f"{x} is {what}.", why, fix)
    return None


def not_spread(scene: Scene) -> Finding | None:
    stars = [one.value for one in getattr(scene.line.step, "args", ()) if isinstance(one, ast.Starred)]
    stars += [one.value for one in getattr(scene.line.step, "keywords", ()) if one.arg is None]
    if len(stars) != 1 or not is_beside_tensors(scene):
        return None
    x, kind = scene.line.read(stars[0]), scene.message.rpartition(" ")[2]
    if "**" in scene.message:
        fix = "pass it without the stars, or under its name. Or make it one dict of arguments."
        return _slip(f"`**` spreads a dict, and {x} is a `{kind}`.", whence(scene, x), fix)
    fix = "pass a tuple. One of a single number needs its comma: `(n,)`."
    fix = "see that the step that makes it returns one." if x.value is None else fix
    return _slip(f"`*` spreads a tuple or a list, and {x} is a `{kind}`.", whence(scene, x), fix)


def _slip(headline: str, why: str, fix: str) -> Finding:
    return Finding("not-a-tensor", "creation", headline, (why,), fix)


def numpys_method(scene: Scene) -> Finding | None:
    x = scene.owner_of(scene.callee)
    if type(x.value) is not np.ndarray or scene.name not in ("view", "transpose") or not is_beside_tensors(scene):
        return None
    if scene.name == "transpose" and len(scene.operands) != 2:
        return None  # a tensor's takes exactly two
    headline = f"{x} is a NumPy array, of shape {x.value.shape}, and its `{scene.name}` is not a tensor's."
    why, fix = "NumPy's takes a dtype.", "use `reshape`, or convert it with `torch.as_tensor` first."
    if scene.name == "transpose":
        why, fix = "NumPy's takes every axis, as `permute` does.", f"list all {x.value.ndim} axes, or use `swapaxes`."
    return Finding("not-a-tensor", "views", headline, (why,), fix)


CAUSES = (
    (r"after \*\*? must be an? (iterable|mapping), not \w+$", not_spread),
    (
        (
            r"^axes don't match array|^Type must be a sub-type of ndarray|^view\(\) takes from 0"
            r"|^Cannot interpret .* as a data type"
        ),
        numpys_method,
    ),
    (r"object is not callable", method_hidden),
    (r"object is not callable", not_callable),
    (r"method' (object )?is not (subscriptable|iterable|a container)|non-iterable \w*method", method_not_called),
    (_NO_CONTAINER, module_as_container),
    (_NO_CONTAINER, not_a_container),
)
