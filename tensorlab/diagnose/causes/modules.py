"""Models that are put together wrongly."""

import ast
from collections.abc import Mapping
from difflib import get_close_matches
from inspect import getattr_static, signature
from types import FunctionType, GeneratorType
from typing import Any

from torch import nn

from tensorlab.diagnose.causes.kinds import misspelt_init
from tensorlab.diagnose.causes.origins import is_beside_tensors
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.evidence.stand_ins import is_a, is_tensor
from tensorlab.diagnose.explanation import Finding
from tensorlab.introspect.nested import stored_in
from tensorlab.introspect.variables import locals_of

_LESSON = "gradient_control"
_NAMING = (ast.Name, ast.Attribute, ast.Subscript)


def no_parameters(scene: Scene) -> Finding:
    params = scene.arg(0, "params")
    given = scene.line.definition(params.node)
    named = (scene.line.read(node) for node in ast.walk(given or ast.Pass()) if isinstance(node, _NAMING))
    model = next((x for x in named if is_a(x.value, nn.Module)), None)
    why = "A module knows only the layers and `nn.Parameter`s that are assigned to `self` in `__init__`."
    fix = "make the layers there, not in `forward`, and wrap a tensor that is to be trained in `nn.Parameter`."
    if model is not None and list(model.value.parameters()):
        why = f"{model} has parameters, but they were all filtered out, or this generator has been used up already."
        fix = "call `parameters()` afresh, and see that some have `requires_grad=True`."
    elif isinstance(params.node, ast.Name) and is_a(params.value, filter | GeneratorType):
        why += f" And {params} is an iterator, which is empty once anything has gone through it."
        fix = "if an earlier line goes through it, keep it in a `list(...)`. Otherwise " + fix
    elif model is not None and (misspelt := misspelt_init(model.value)):
        why, fix = misspelt, "spell it with two underscores on each side."
    elif model is not None and (held := next(filter(_holds_layers, stored_in(model.value)), None)):
        why = f"`self{held[0]}` is a plain `{type(held[1]).__name__}`, and a module does not look inside one."
        fix = "keep layers in an `nn.ModuleList` or `nn.ModuleDict`, and tensors in an `nn.ParameterList`."
    elif model is not None:
        fix += " See that those lines run. With nothing to train, it needs no optimizer."
    return Finding("optimizer-setup", _LESSON, "The optimizer was given no parameters.", (why,), fix)


def _holds_layers(entry: tuple[str, Any]) -> bool:
    return type(entry[1]) in (list, tuple, dict) and any(
        is_a(one, nn.Module | nn.Parameter) for _, one in stored_in(entry[1])
    )


def no_forward(scene: Scene) -> Finding:
    model, name = scene.local("_forward_unimplemented", "self"), "".join(scene.find(r"Module \[(\w+)\]"))
    if not name:  # keyword arguments are refused before the stand-in for `forward` starts
        model = scene.local("_call_impl", "self")
        name = type(model).__name__
    near = get_close_matches("forward", list(vars(type(model))), 1)
    why = "Calling a module runs its `forward`." + (f" This one has `{near[0]}`." if near else "")
    fix = (
        "define `forward(self, x)` as a method of the class. Check its spelling, and that it is not inside `__init__`."
    )
    if is_a(model, nn.ModuleList | nn.ModuleDict):
        why, fix = "It only holds layers, and does not run them.", "loop over it, or use `nn.Sequential(*layers)`."
        listings = (link for link in scene.behind(kind=ast.Call) if step_name(link.node) in ("children", "modules"))
        is_built_here = any(link.callee in (nn.ModuleList, nn.ModuleDict) for link in scene.chain(scene.callee))
        if not is_built_here and (listing := next(listings, None)):
            fix = (
                "keep the model whole, with `nn.Identity()` for its last layer, or use a hook or a method of its own. "
            )
            fix += "To go through single layers, take only those that hold no others."
            why += f" {listing} gives such lists too, and none of the steps of a `forward`."
    return Finding("module-setup", _LESSON, f"`{name}` has no `forward`.", (why,), fix)


def wrong_arguments(scene: Scene) -> Finding | None:
    name, method = scene.find(r"(\w+)\.(forward|__init__)\(\)")
    if method == "__init__":
        if not (is_a(scene.callee.value, type) and issubclass(scene.callee.value, nn.Module)):
            return None
        if misspelt := misspelt_init(object.__new__(scene.callee.value)):
            return Finding(
                "module-setup",
                _LESSON,
                f"`{name}` has no `__init__` of its own.",
                (misspelt,),
                "spell it with two underscores on each side.",
            )
        takes_nothing = "takes 1 positional" in scene.message or "accepts no" in scene.message
        if not any(scene.args) or not (takes_nothing or all(scene.args)) or "keyword" in scene.message:
            return None
        why, fix = (
            "Calling a class builds a module.",
            f"if that is its input, build it first, as in `model = {name}(...)`, then call `model(x)`. "
            "Otherwise pass what its `__init__` takes.",
        )
        return Finding("module-setup", _LESSON, f"`{name}` is a class, and was given a tensor.", (why,), fix)
    if not scene.args and not scene.kwargs and is_a(scene.callee.value, nn.Module):
        why, fix = (
            "Calling a module runs it.",
            "pass it its input, or mend its `forward`. If you mean the module itself, leave out the brackets.",
        )
    elif name == "Sequential" or (is_a(scene.local("forward", "self"), nn.Sequential) and "missing" in scene.message):
        why, fix = (
            "`nn.Sequential` passes one value from layer to layer.",
            "for more inputs, write a module of your own. If it replaced one, replace only a layer of that.",
        )
    elif name == "MultiheadAttention" and "missing" in scene.message:
        why, fix = "It takes a query, a key and a value.", "for self-attention, pass the same tensor three times."
    elif scene.layer is None and scene.line.step is not None:
        return None  # `signatures.wrong_call` shows its parameters
    else:
        why = "The arguments of a call go to `forward`, after `self` or a function's `ctx`, which Python counts too."
        fix = "pass what `forward` takes, or change its parameters. The first must be that one."
    return Finding("module-setup", _LESSON, f"The call does not fit the `forward` of `{name}`.", (why,), fix)


def built_from_input(scene: Scene) -> Finding | None:
    """What builds a module has been given a tensor for a setting whose default is a plain number."""
    for frame in reversed(scene.frames):
        held: Mapping[str, Any] = locals_of(frame)
        code = frame.f_code
        is_constructor = code.co_name == "__init__" and is_a(held.get("self"), nn.Module)
        builder: Any = type(held["self"]) if is_constructor else frame.f_globals.get(code.co_name)
        if not is_constructor and not (is_a(builder, FunctionType) and builder.__code__ is code):
            continue
        plain = (int, float, bool) if is_constructor else (bool,)  # a function may well take a tensor for a number
        settings = [one.name for one in signature(builder).parameters.values() if type(one.default) in plain]
        if taken := [name for name in settings if is_tensor(held.get(name)) and held[name].ndim > 1]:
            name, what = builder.__name__, "a class" if is_constructor else "a function"
            why = f"It takes the tensor for its setting `{taken[0]}`."
            fix = f"if it builds a model, do that first, as in `model = {name}()`, and call `model` on the tensors."
            return Finding("module-setup", _LESSON, f"`{name}` is {what}, and was given the input.", (why,), fix)
    return None


def class_for_an_object(scene: Scene) -> Finding | None:
    """On a class, a method takes the first argument for `self`, and so seems to be one short, or of the wrong type."""
    name = scene.find(r"(\w+)(?:\(\) missing|' for ')")[0]
    methods = (link for link in scene.behind(kind=ast.Attribute) if link.node.attr == name != "__init__")
    x = next((one for link in methods if is_a((one := link.at(link.node.value)).value, type)), None)
    passes_self = [one.label for one in scene.args[1:2]] == ["self"]
    if x is None or passes_self or isinstance(getattr_static(x.value, name, None), classmethod | staticmethod):
        return None
    kind = x.value.__name__
    if issubclass(x.value, nn.Module):
        fix = f"build one where it is assigned or passed, with brackets and its settings: `{kind}(...)`."
        return Finding(
            "module-setup", _LESSON, f"{x} is the class `{kind}`, and not a model that has been built.", (), fix
        )
    if not is_beside_tensors(scene):
        return None
    why = "Taken from the class, a method gets its first argument for `self`."
    headline = f"{x} is a class, and `{name}` is a method of its objects."
    return Finding(
        "wrong-arguments", "creation", headline, (why,), f"take `.{name}` from a `{kind}` that has been built."
    )


def another_super(scene: Scene) -> Finding | None:
    if not is_a(model := scene.local("__init__", "self"), nn.Module):
        return None
    headline = f"`super` names a class that this `{type(model).__name__}` is not built on."
    why = "That happens when a class is copied and renamed, or defined again after it was imported."
    return Finding("module-setup", _LESSON, headline, (why,), "write `super().__init__()`, with no class named.")


def not_a_module(scene: Scene) -> Finding:
    kind = scene.find(r"(\S+) is not an? (?:Module|Optimizer)")[0]
    if "Optimizer" in scene.message:
        headline, fix = f"A scheduler takes the optimizer first, and was given a `{kind}`.", "pass the optimizer."
        fix += " One of your own must be built on `torch.optim.Optimizer`."
        return Finding("optimizer-setup", "training", headline, (), fix)
    fix = "use a layer that has been built, such as `nn.ReLU()` with its brackets, in place of a class or a function."
    if kind in ("list", "tuple", "generator"):
        fix = "spread the layers with a star, as in `nn.Sequential(*layers)`."
    return Finding("module-setup", _LESSON, f"Each item must be a module, and one is `{kind}`.", (), fix)


CAUSES = (
    (r"only (integer tensors of a single|one) element|Boolean value of Tensor|converted to Scalar", built_from_input),
    (r"\(\) missing \d required positional|^descriptor '\w+' for '", class_for_an_object),
    (r"optimizer got an empty parameter list", no_parameters),
    (r'Module \[\w+\] is missing the required "forward"|^_forward_unimplemented\(\)', no_forward),
    (r"\w\.(forward|__init__)\(\) (takes|missing|got an unexpected|got multiple|accepts no)", wrong_arguments),
    (r"^super\(type, obj\): obj", another_super),
    (r"is not a Module subclass|is not an Optimizer", not_a_module),
)
