"""Calls that do not fit a function's parameters."""

import ast
import inspect
import re
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import nn

from tensorlab.diagnose.causes.descriptions import describe
from tensorlab.diagnose.causes.origins import is_beside_tensors, is_pytorchs_builtin
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stand_ins import UNKNOWN, is_a, is_sequence, package_of
from tensorlab.diagnose.explanation import Finding
from tensorlab.errors import did_you_mean
from tensorlab.figures.text import plural, shorten
from tensorlab.introspect.source import parent_of, written

_INSTEAD = {
    "tensor": "put the values in one list, as in `torch.tensor([1, 2, 3])`. For a shape, use `torch.zeros`.",
    "transpose": "give `transpose` exactly two dimensions. To reorder more, as NumPy's does, use `permute`.",
    "max": "to compare with a number, use `clamp(min=...)`; for several dimensions, `amax`.",
    "min": "to compare with a number, use `clamp(max=...)`; for several dimensions, `amin`.",
    "apply": "to run a module on data, call the module itself. Its `apply` takes a function, to call on each layer.",
    "randint": "give the shape as a tuple, as in `torch.randint(5, (3,))`.",
}
_IN_ORDER = "pass that too, and see that those before it are in their places."


def wrong_call(scene: Scene) -> Finding | None:
    """Show how the function is called: one of PyTorch's, a module's `forward`, or any that is given tensors."""
    function, name = _reached(scene)
    if not (usage := _usage(scene, function, name)):
        return None
    headline, hint, fix = (
        _by_its_values(scene, name)
        or _unknown_keyword(scene, function, name, usage)
        or _miscounted(scene, function, name)
        or _mistyped(scene, name)
    )
    others = [x for x in (*scene.args, *scene.kwargs.values()) if x.known and not x]
    others = [x for x in others if re.search(rf"not (\w+\.)*{type(x.value).__name__}$", scene.message)] or others
    others.sort(key=lambda x: isinstance(x.node, ast.Constant))  # a variable's type is not plain to see
    types = "" if re.search("positional|keyword", scene.message) else " ".join(map(_typed, others[:3]))
    why = f"It is called as `{shorten(usage, 160)}`.{hint}"
    return Finding("wrong-arguments", "creation", headline, (why, types), fix)


def _usage(scene: Scene, function: Any, name: str) -> str:
    if is_a(function, type | FunctionType | MethodType):
        return f"{name}({', '.join(map(_spelt, inspect.signature(function).parameters.values()))})"
    if scene.message.startswith(f"{name}()") and is_pytorchs_builtin(scene):
        return "".join(re.findall(rf"^{name}\(.*\)(?= ->)", (function.__doc__ or "").strip().replace("\\", "")))
    return ""


def _by_its_values(scene: Scene, name: str) -> tuple[str, str, str] | None:
    """PyTorch words these by whichever of a function's forms it tried, so its message is a poor guide."""
    if not is_pytorchs_builtin(scene):
        return None
    given = {key: x for key, x in scene.kwargs.items() if x.known}
    is_numpys = "generator" in given and package_of(given["generator"].value) == "numpy"
    if is_numpys or re.search("generator=numpy|must be torch.Generator, not numpy", scene.message):
        fix = "pass a `torch.Generator`, such as `torch.Generator().manual_seed(0)`."
        return f"`{name}` cannot use NumPy's generator.", "", fix
    if "dtype" in given and type(given["dtype"].value) is torch.device:
        return (
            f"`{name}` was given a device as its dtype.",
            "",
            "pass it as `device=`, and as `dtype=` one such as `torch.float32`.",
        )
    if name == "randint" and any(type(x.value) is float for x in scene.args):
        return "`randint` was given a float.", "", "its limits must be integers, so divide with `//` or use `int`."
    if "positional" in scene.message and (odd := [x for x in scene.args if type(x.value) is torch.dtype]):
        return f"`{name}` takes its dtype by name.", "", f"write `dtype={odd[0].label}`."
    return None


def _unknown_keyword(scene: Scene, function: Any, name: str, usage: str) -> tuple[str, str, str] | None:
    unknown = list(scene.find(r"unexpected keyword argument '(\w+)'"))
    if is_pytorchs_builtin(scene) and "missing" in scene.message:  # it speaks first of what is missing
        unknown = [key for key in scene.kwargs if key not in re.findall(r"\w+", usage)]
    if not unknown or (is_pytorchs_builtin(scene) and f" {unknown[0]}=" in usage):
        return None
    fix = "use one of those names, or leave the argument out."
    if package_of(function) == "__main__":
        fix += " Or add it to the definition."
        if re.fullmatch(r"[\w.]+\((opt|args|config|cfg|hp)\w*\)", usage):
            fix = "it takes one object that holds all the settings, so put them in one, such as a `SimpleNamespace`."
    if is_a(built := scene.callee.value, nn.Module) and unknown[0] in inspect.signature(type(built)).parameters:
        fix = f"pass `{unknown[0]}` when you build the `{type(built).__name__}`, and not when you call it."
    fix += " What has a `*` is passed without a name." * bool(re.search(r"[( ]\*\w", usage))
    hint = did_you_mean(unknown[0], re.findall(r"(?<![*\w])(\w+)[=,)]", usage))
    return f"`{name}` has no argument called `{unknown[0]}`.", hint, fix


def _miscounted(scene: Scene, function: Any, name: str) -> tuple[str, str, str] | None:
    if missing := scene.find(r"missing \d+ required positional arguments?: (.*)"):
        fix = "pass `model.parameters()` first." if missing[0] == "'params'" else _INSTEAD.get(name, _IN_ORDER)
        return re.sub("['\"]", "`", f"`{name}` was not given {missing[0]}."), "", fix
    if not (counts := scene.find(r"takes (?:from \d+ to )?(\d+) positional arguments? but (\d+)")):
        return None
    if any(isinstance(node, ast.Starred) for node in getattr(scene.line.step, "args", ())):
        return (
            f"The `*` spreads a list into more arguments than `{name}` takes.",
            "",
            "if it takes the list, leave out the `*`. Otherwise make the list and its parameters agree.",
        )
    if isinstance(outer := parent_of(scene.line.step), ast.Call) and _lacks_arguments(scene, outer):
        fix = f"close its bracket earlier, so that the rest go to `{written(outer.func)}`."
        return f"`{name}` was given too many arguments, and `{written(outer.func)}` around it too few.", "", fix
    own = " Or add them to its definition; a method's first parameter must be `self`."
    if is_pytorchs_builtin(scene) and re.search(r"\(\*size", function.__doc__ or ""):
        return (
            f"The sizes that `{name}` is given must all be integers.",
            "",
            "convert them with `int`, or divide with `//`.",
        )
    fix = _INSTEAD.get(name, "pass only those." + own * (package_of(function) == "__main__"))
    fix = f"make it with `{name}.from_pretrained(...)`." if name.startswith("Auto") and is_a(function, type) else fix
    return f"`{name}` was given {plural(int(counts[1]) - int(counts[0]), 'argument')} more than it takes.", "", fix


def _lacks_arguments(scene: Scene, call: ast.Call) -> bool:
    function = scene.line.read(call.func).value
    if not is_a(function, type | FunctionType) or package_of(function) == "builtins" or call.keywords:
        return False
    placed = (one for one in inspect.signature(function).parameters.values() if one.kind is one.POSITIONAL_OR_KEYWORD)
    return sum(one.default is one.empty for one in placed) > len(call.args)


def _mistyped(scene: Scene, name: str) -> tuple[str, str, str]:
    fix = "pass the arguments in that order and of those types, or by name."
    if odd := [key for key in scene.kwargs if "expected one of" in scene.message and not _is_offered(scene, key)]:
        names = re.findall(r"\w+(?=[,)]| =)", scene.message.partition("expected one of")[2])
        return f"`{name}` has no argument called `{odd[0]}`.", did_you_mean(odd[0], names), "use one of its own names."
    if name != "randint" or not any(is_sequence(x.value) for x in scene.args):
        fix = _INSTEAD.get(name, fix)
    if twice := scene.find(r"multiple values for (?:keyword )?argument '(\w+)'"):
        return (
            f"`{name}` was given `{twice[0]}` twice.",
            "",
            "pass it once, and see that the arguments before it are in order.",
        )
    if name in ("zeros", "ones", "empty", "rand", "randn") and (scene.arg(0) or type(scene.arg(0).value) is np.ndarray):
        fix = (
            f"it takes a shape, so pass the data's `.shape`, or use `{name}_like`. For the values, use `torch.tensor`."
        )
    elif none := [x for x in scene.kwargs.values() if x.value is None and "NoneType" in scene.message]:
        fix = describe(scene, none[0], "NoneType")[2]
    elif wanted := scene.find(r"argument '(\w+)' .*?must be tuple of ints, not int"):
        fix = f"give `{wanted[0]}` as a tuple, even for one dimension: `(n,)`."
    return f"The arguments do not fit `{name}`.", "", fix


def _is_offered(scene: Scene, keyword: str) -> bool:
    """PyTorch takes NumPy's names too, and does not list them."""
    offers = scene.message.partition("expected one of")[2]
    return keyword in ("axis", "keepdims", "x", "a") or bool(re.search(rf" {keyword}( =|[,)])", offers))


def _spelt(parameter: inspect.Parameter) -> str:
    bare = parameter.replace(annotation=parameter.empty, default=parameter.empty)
    return str(bare) + "=…" * (parameter.default is not parameter.empty)


def _reached(scene: Scene) -> tuple[Any, str]:
    """Return the function that refused its arguments, and its name. `None` if it is not the one that was called."""
    function, name = scene.callee.value, scene.name
    name = function.__name__ if is_a(function, type) else name
    if not scene.callee.known:  # the call of a module still holds it
        function = scene.local("_call_impl", "self")
    if function is UNKNOWN and scene.frames and (built := scene.find(r"^(\w+)\.__init__\(\)")):  # chosen by its name
        homes = (scene.frames[-1].f_globals, vars(torch.optim), vars(torch.optim.lr_scheduler), vars(nn))
        function, name = next((home[built[0]] for home in homes if built[0] in home), UNKNOWN), built[0]
    if inspect.isbuiltin(function):
        return function, name
    ours = package_of(function) == "torch" or is_a(function, nn.Module) or is_beside_tensors(scene)
    if not is_a(function, type | FunctionType | MethodType):
        special = "forward" if is_a(function, nn.Module) else "__call__"
        name, method = f"{type(function).__name__}.{special}", inspect.getattr_static(type(function), special, None)
        function = MethodType(method, function) if is_a(method, FunctionType) else None
    refused = function.__init__ if is_a(function, type) else function
    is_it = scene.message.startswith(f"{getattr(refused, '__qualname__', '')}()")
    return function if ours and is_it else None, name


def _typed(x: Operand) -> str:
    return f"{x} has type `{'numpy.' * (package_of(x.value) == 'numpy')}{type(x.value).__name__}`."


CAUSES = (
    (r"\(\) (takes|missing|received an invalid|got an unexpected|got multiple)|\(\): argument .* must be", wrong_call),
)
