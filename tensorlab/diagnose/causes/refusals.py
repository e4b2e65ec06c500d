"""Arguments that PyTorch refuses: an empty tensor, a setting of 0, or whatever its own message names."""

import ast
import inspect
import re
from types import FunctionType, MethodType

import numpy as np
from torch import Tensor
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.kinds import of_that_type, setting_of_that_type
from tensorlab.diagnose.causes.origins import is_pytorchs_builtin
from tensorlab.diagnose.causes.whence import whence
from tensorlab.diagnose.causes.wording import Reading
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stand_ins import PLAIN, UNKNOWN, StandIn, is_a, is_sequence, package_of
from tensorlab.diagnose.evidence.trials import runs_swapped
from tensorlab.diagnose.explanation import Finding
from tensorlab.figures.text import listed, shorten
from tensorlab.introspect.nested import stored_in
from tensorlab.introspect.variables import locals_of

_ROUNDED = "`//` and `int(...)` round down, so a small number divided by a larger one gives 0."
_RANK = r"\d[- ]?(D\b|dim)"
_SETTINGS = {
    int: "kernel_size stride padding dilation groups output_size num_layers",
    bool: "batch_first bidirectional ceil_mode",
}
_ACCEPTS = {
    "int": int | np.integer,
    "float": int | float | np.number,
    "bool": int,
    "str": str,
    "tuple": tuple | list,
    "None": type(None),
    "Tensor": Tensor | StandIn,
}
_KINDS = {int: "an integer", bool: "`True` or `False`"}
_AT_LEAST_ONE = "look at the numbers that it is computed from, or keep it at 1 or more with `max(1, ...)`."


def no_size(scene: Scene) -> Finding:
    given = "".join(scene.find(r"(input \(.*?\) output \(.*?\))"))
    why = f"The sizes are {given}. {_ROUNDED} So does halving a picture too often."
    return Finding("layer-input", "views", "Resizing would leave a side with no pixels.", (why,), _AT_LEAST_ONE)


def divided_by_setting(scene: Scene) -> Finding | None:
    """A scheduler accepts a period of 0, and divides by it only at a later step."""
    if not scene.raised_in_torch:
        return None
    owner = scene.local(scene.frames[-1].f_code.co_name, "self")
    divisors = re.findall(r"[/%] \(?(?:\d+ \* )?self(\.\w+)", scene.raising_source)
    zeros = [name[1:] for name, value in stored_in(owner) if name in divisors and type(value) is int and value == 0]
    if not zeros and is_a(owner, OneCycleLR | CyclicLR) and "step" in scene.raising_source:
        headline = f"A phase of this `{type(owner).__name__}` has no steps, and it divides by that length."
        fix = "choose its settings so that the rise and the fall each have several steps."
        return Finding("wrong-arguments", "training", headline, (), fix)
    if not zeros:
        return None
    headline = f"`{type(owner).__name__}` was built with `{zeros[0]}=0`, and divides by it."
    return Finding("wrong-arguments", "training", headline, (_ROUNDED,), _AT_LEAST_ONE)


def wrong_setting(scene: Scene) -> Finding | None:
    """A layer stores its settings unchecked, and refuses one of the wrong type only when it runs."""
    held = vars(scene.layer.value) if scene.layer is not None else {}
    for kind, names in _SETTINGS.items():
        for name in (name for name in names.split() if name in held and type(held[name]) in (*PLAIN, tuple, list)):
            parts = held[name] if type(held[name]) in (tuple, list) else [held[name]]
            if odd := [
                part for part in parts if type(part) not in (kind, type(None)) and part not in ("same", "valid")
            ]:
                headline = f"{scene.layer} was built with `{name}={held[name]!r}`, which must be {_KINDS[kind]}."
                if kind is int and type(odd[0]) is float:
                    why, fix = "In Python `/` gives a float even when it divides exactly.", "divide with `//`"
                else:
                    why, fix = "", f"convert it with `{kind.__name__}(...)`, and pass the settings by name"
                return Finding("wrong-arguments", "views", headline, (why,), f"{fix} where the layer is built.")
    return None


def text_for_a_number(scene: Scene) -> Finding | None:
    if not (scene.raised_in_torch or scene.tensors):
        return None
    # Settings that were passed with `**` have a name only in the frame that received them.
    received = [Operand(name, value) for name, value in locals_of(scene.frames[-1]).items()]
    texts = (x for x in (*scene.operands, *received) if type(x.value) is str)
    if (x := next((x for x in texts if re.fullmatch(r"[(\[]?[-+\d.][-+\d.e, ]*[)\]]?", x.value)), None)) is None:
        return None
    why = "Settings from a command line are text until they are converted, and so is `1e-3` as PyYAML reads it."
    headline = (
        f"{x} is the text {x.value!r}, and {scene.written if scene.tensors else f'`{scene.name}`'} needs a number."
    )
    fix = "convert it with `float(...)` or `int(...)`." + " In YAML, write a pair as `[a, b]`." * ("," in x.value)
    return Finding("wrong-arguments", "creation", headline, (why,), fix)


def named_in_message(scene: Scene) -> Finding | None:
    """When no other cause knows the message, say which of the user's values are the names and sizes in it."""
    function, in_layer = scene.callee.value, scene.layer is not None and package_of(scene.layer.value) == "torch"
    in_python = is_a(function, type | FunctionType | MethodType) and package_of(function) == "torch"
    if not (scene.raised_in_torch if in_python or in_layer else is_pytorchs_builtin(scene)):
        return None
    given = scene.args[is_a(function, MethodType) :]
    bound = inspect.signature(function).bind_partial(*given, **scene.kwargs).arguments if in_python else scene.kwargs
    bound = _received(scene, given) | bound
    # Some messages repeat the whole call, or list every parameter.
    demand = re.sub(r"(?s)^\w+\(.*=.*\) ?:|but expected one of.*", "", scene.message)
    words = re.findall(r"\w+", demand.replace("learning rate", "lr").replace("dropout probability", "p"))
    named = {name: x for name, x in bound.items() if name in words and isinstance(x, Operand)}
    others = [x for x in scene.operands if x not in named.values()]
    quoted = [x for x in others if x.integer in scene.numbers and x.node and not isinstance(x.node, ast.Constant)]
    about_shapes = scene.tensors and re.search(
        rf"{_RANK}|dimensions|shape|size|broadcast|integral|square", scene.message, re.I
    )
    if not (named or quoted or about_shapes) or (scene.name == "backward" and not named):
        return None
    facts = [_described(name, x) for name, x in named.items()] + [f"{x} is {x.integer}." for x in quoted]
    facts += [f"{x} is {x.dtype} with shape {x.shape}." for x in others if x][:4]
    why, fix = _come_to_nothing(scene, list(named.values())) or ("", _to_meet_the_demand(scene, named, quoted, given))
    return Finding(
        "wrong-arguments",
        "creation",
        f"`{scene.name}` refuses {listed([f'`{name}`' for name in named]) or 'these arguments'}.",
        (f"PyTorch says: {shorten(scene.message, 200).rstrip('.')}.", " ".join(facts), why),
        fix,
        figure=pictures.shapes([*named.values(), *others]),
        quotes_a_refusal=True,
    )


def _come_to_nothing(scene: Scene, refused: list[Operand]) -> Reading | None:
    if not re.search(r"[= ]0$", scene.message):
        return None
    if any(scene.origin(x, r"//|int\(") for x in refused):
        return _ROUNDED, _AT_LEAST_ONE
    if any(scene.origin(x, r"\blen\(") for x in refused):
        return "", "see whether what it takes the `len` of is empty, as a dataset is when its path matches nothing."
    return None


def _to_meet_the_demand(
    scene: Scene, named: dict[str, Operand], quoted: list[Operand], given: tuple[Operand, ...]
) -> str:
    if "must be integral" in scene.message:
        return "convert it with `.long()`."
    if "maximum size for tensor" in scene.message:
        return f"make {scene.arg(0)} at least as long as the window, or the window shorter."
    if scalar := next((x for x in scene.tensors if x.ndim == 0 and "0D" in scene.message), None):
        return f"{scalar} is a single number, so leave out the index or the `squeeze` that made it one."
    if "square" in scene.message and (second := scene.arg(1)) and second.ndim > 1 and len(set(second.shape[-2:])) == 1:
        return f"{second} is square, so see whether it should come first."
    if scene.name == "resize":
        return (
            "a tensor's `resize` only reshapes. To scale a picture, use `F.interpolate`, "
            "or resize it while it is PIL's."
        )
    if "same batch size" in scene.message:
        return "make both from the same batch, or `expand` one that is meant for every sample."
    changed = [f"`{name}`" for name in named] or list(map(str, quoted)) or ["the arguments"]
    fix = f"change {listed(changed, 'or')} to meet that demand."
    if scene.tensors and not quoted and re.search(rf"{_RANK}|_shape|at least \w+ dimensions", scene.message, re.I):
        fix = "change the tensors' shapes to meet that demand, with `unsqueeze`, `squeeze`, `flatten` or an index."
    if any(x in given[2:] for x in named.values()):
        return f"{fix} If it was meant for another parameter, pass it by name."
    a, b = scene.arg(0), scene.arg(1)
    if a and b and runs_swapped(scene, a, b):
        return f"{fix} It does run with {a} and {b} the other way round."
    return fix


def _received(scene: Scene, given: tuple[Operand, ...]) -> dict[str, Operand]:
    """Find the names of arguments that went through a `*args`, in the frame that refused them."""
    code, held = scene.frames[-1].f_code, locals_of(scene.frames[-1])
    names = code.co_varnames[: code.co_argcount] if scene.raised_in_torch else ()
    found = {name: [x for x in given if x.known and x.value is held.get(name)] for name in names}
    return {name: same[0] for name, same in found.items() if len(same) == 1 and type(same[0].value) is not int}


def not_implemented(scene: Scene) -> Finding | None:
    """A base class leaves a method to those that are built on it."""
    name = scene.frames[-1].f_code.co_name if scene.frames else ""
    owner = scene.local(name, "self")
    if scene.message or not scene.raised_in_torch or owner is UNKNOWN:
        return None
    if package_of(owner) == "__main__" and name in vars(type(owner)):
        return Finding(
            "no-such-name",
            "creation",
            f"The base class has no `{name}` to build on.",
            (),
            "leave out the call through `super()`, and do its work in yours.",
        )
    fix = (
        f"define `{name}` in that class."
        if package_of(owner) == "__main__"
        else "use another method, or another class."
    )
    return Finding("no-such-name", "creation", f"`{type(owner).__name__}` has no `{name}` of its own.", (), fix)


def against_annotation(scene: Scene) -> Finding | None:
    """When a constructor fails deep inside PyTorch, look for the one argument that is not of its declared type."""
    function = scene.callee.value
    if not (scene.raised_in_torch and is_a(function, type) and package_of(function) == "torch"):
        return None  # a function's annotations are too often narrower than what it takes
    signature = inspect.signature(function)
    given = signature.bind_partial(*scene.args, **scene.kwargs).arguments.items()
    declared = {name: inspect.formatannotation(one.annotation) for name, one in signature.parameters.items()}
    odd = [(name, x) for name, x in given if isinstance(x, Operand) and _is_undeclared(x, declared[name])]
    if len(odd) != 1:
        return None
    name, x = odd[0]
    kind = "Tensor" if x else type(x.value).__name__
    wanted = re.sub(r"['\"]|\b(\w+\.)+", "", declared[name])
    headline = f"`{scene.name}` takes `{wanted}` for `{name}`, and {x} has type `{kind}`."
    fix = f"convert it, or see that it is meant for `{name}`."
    if wanted == "int" and type(x.value) is float and not x.value.is_integer():
        fix = f"give a whole number, dividing with `//` if need be. Or see that it is meant for `{name}`."
    if wanted == "int" and (x or is_sequence(x.value)):
        fix = "pass one size, such as `x.shape[-1]`. If each sample is a matrix, `flatten` it and multiply its sizes."
    if any(link.name and link.run is not scene.line.run for link in scene.chain(x)):
        fix += " If it has landed in the wrong parameter on the way, pass the arguments by name."
    return Finding("wrong-arguments", "creation", headline, (whence(scene, x),), fix)


def _is_undeclared(x: Operand, annotation: str) -> bool:
    outer = set(re.findall(r"(\w+)(?![\w.])", re.sub(r"(?<!Optional)(?<!Union)\[.*\]", "", annotation)))
    if not x.known or not outer <= {*_ACCEPTS, "Optional", "Union"}:
        return False
    return not any(is_a(x.value, _ACCEPTS[one]) for one in outer if one in _ACCEPTS)


def _described(name: str, x: Operand) -> str:
    plain = type(x.value) in PLAIN and x.label != repr(x.value)
    held = f", {x.dtype} with shape {x.shape}" if x else f", which is {shorten(repr(x.value))}" if plain else ""
    return (
        f"{x} is{held.removeprefix(',').removeprefix(' which is')}."
        if x.label == name and held
        else f"Here `{name}` is {x}{held}."
    )


LAST_RESORT = (
    ((TypeError, ValueError), against_annotation),
    ((ValueError, AssertionError, RuntimeError, IndexError), named_in_message),
    (NotImplementedError, not_implemented),
    (TypeError, setting_of_that_type),
    (TypeError, of_that_type),
    (TypeError, named_in_message),
)
CAUSES = (
    (r"Input and output sizes should be greater than 0", no_size),
    (r"invalid combination of arguments|must be (tuple of ints|int|bool)\b", wrong_setting),
    (r"(division|modulo) by zero", divided_by_setting),
    (
        r"not supported between instances of .*'str'|unsupported operand type.*'str'|only integer tensors",
        text_for_a_number,
    ),
)
