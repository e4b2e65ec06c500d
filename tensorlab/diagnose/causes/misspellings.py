"""What was meant by a name that a tensor, a model or one of PyTorch's packages does not have."""

import ast
import inspect
import re
from collections.abc import Iterable
from difflib import get_close_matches
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.utils.data import Subset

from tensorlab.diagnose.causes.kinds import misspelt_init
from tensorlab.diagnose.causes.whence import whence
from tensorlab.diagnose.causes.wording import Reading
from tensorlab.diagnose.evidence.lineage import Link
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stand_ins import is_a, package_of
from tensorlab.diagnose.explanation import Finding
from tensorlab.errors import did_you_mean
from tensorlab.figures.text import listed
from tensorlab.introspect.internals import attributes_of
from tensorlab.introspect.nested import layers_in, stored_in, walk
from tensorlab.introspect.source import outwards, statement_of

_HOMES = {"torch": torch, "torch.nn": nn, "torch.nn.functional": nn.functional, "torch.optim": torch.optim}
_OWNERS = {"a tensor": torch.Tensor, "a model": nn.Module, "an optimizer": torch.optim.Optimizer}
_OF_A_TENSOR = {
    "astype": "`.to(dtype)`, or `.float()` and `.long()`. If the code goes on with NumPy, call `.numpy()` first",
    "copy": "`.clone()`, or pass `.numpy()` to code that was written for arrays",
    "append": "a Python list, and `torch.stack` or `torch.cat` once it is full",
    "iloc": "square brackets on the tensor itself",
    "save": "`torch.save`. To save a picture with PIL, make an image of it first",
    "logits": "the tensor itself: this model returns its scores directly",
}
_OF_A_MODEL = {
    "copy": "`copy.deepcopy`",
    "fit": "a loop of your own: forward pass, loss, `backward()` and `step()`",
    "predict": "a call of the model itself, after `eval()` and under `torch.no_grad()`",
    "predict_proba": "a call of the model itself, after `eval()`, and a `softmax` of its scores",
    "evaluate": "a loop of your own, after `eval()` and under `torch.no_grad()`",
    "load_weights": "`load_state_dict(torch.load(path))`",
    "load": "`load_state_dict(torch.load(path))`",
    "summary": "`print(model)`",
    "save": "`torch.save`",
    "device": "`next(model.parameters()).device`",
    "module": "the model itself: only a wrapper such as `DataParallel` has `.module`",
}


def misnamed(scene: Scene, x: Operand, name: str) -> Finding:
    """`x` is a tensor or a module."""
    if not is_a(x.value, nn.Module):
        if name not in _OF_A_TENSOR:
            return not_in_pytorch(x, name)
        return Finding(
            "not-a-tensor", "creation", f"{x} is a tensor, and has no `.{name}`.", (), f"use {_OF_A_TENSOR[name]}."
        )
    if is_a(inspect.getattr_static(type(x.value), name, None), property):
        why = "It is a property, and a module reports any `AttributeError` inside one as the property's own."
        fix = f"look for a missing name inside it: `type({x.label}).{name}.fget({x.label})` shows the real error."
        return Finding("module-setup", "creation", f"Reading `.{name}` of {x} failed.", (why,), fix)
    why, fix = _meant_of_a_module(scene, x, name) or _what_it_has(scene, x, name)
    return Finding("module-setup", "creation", f"{x} is a module, and has no `.{name}`.", (why,), fix)


def _meant_of_a_module(scene: Scene, x: Operand, name: str) -> Reading | None:
    if scene.name == "getattr" and any(link.callee is torch.load for link in scene.behind(scene.arg(1))):
        why = "The name comes from a saved file, which may be for another model."
        return why, "build the model as it was when that was saved, or load the right file."
    if test := _set_only_if(scene):
        fix = "mend that test or the settings that it reads, or use it only under the same test."
        return f"It is set only when {test}.", fix
    if name == "generate" and package_of(x.value) == "transformers":
        return (
            "This class is not made for writing text.",
            "load it with `AutoModelForCausalLM` or `AutoModelForSeq2SeqLM`.",
        )
    instead = _OF_A_MODEL.get(name) if x.label != "self" or name == "device" else None
    wrapped = vars(x.value).get("_modules", {}).get("module")
    if not instead and wrapped is None and (inner := holders(x, name)):
        return f"Its parts have one: {listed(inner)}.", "read it from the part that you mean."
    if not instead and hasattr(torch.Tensor, name) and x.label != "self":
        why = "That belongs to a tensor. A layer is first built, and then called."
        return why, "build it with its settings, call it on the tensors, and use that result."
    if wrapped is None:
        return ("", f"use {instead}.") if instead else None
    why = f"It only wraps a `{type(wrapped).__name__}`."
    if name in (*attributes_of(wrapped), *dir(type(wrapped))):
        return why, f"go through the wrapper, with `.module.{name}`."
    return f"{why} That has none either.", "use a name that it has, after `.module`."


def _what_it_has(scene: Scene, x: Operand, name: str) -> Reading:
    layers = list(vars(x.value).get("_modules", ()))
    why = f"Its layers are {listed([f'`{one}`' for one in layers], most=8)}." if layers else misspelt_init(x.value)
    stored = [one for one in attributes_of(x.value) if not one.startswith("_")]
    if settings := [f"`{one}`" for one in stored if one not in ("training", *layers) and x.label == "self"]:
        why += f" It also holds {listed(settings, most=6)}."
    methods = _near(name, dir(type(x.value)))
    why += did_you_mean(name, stored) or did_you_mean(name, [*(layers if len(layers) > 8 else ()), *methods])
    fix = "see that it is the model or layer that this code was written for, and use a name that it has."
    fix += f" Or assign `self.{name}` in `__init__`." if x.label == "self" else " Or define this one."
    last = [(step, one) for step, one in walk(x.value, inside=layers_in) if type(one) is nn.Linear][-1:]
    if (
        last
        and last[0][0]
        and re.search("_(features|ftrs|dim)$|^_?(fc|classifier|head|last_linear)$", name)
        and x.label != "self"
    ):
        why += f" Its last linear layer is `{x.label}{last[0][0]}`, whose `in_features` is {last[0][1].in_features}."
    return f"Its class is `{type(x.value).__name__}`. {whence(scene, x)} {why}", fix


def _set_only_if(scene: Scene) -> Link | None:
    stores = scene.chain(Operand(node=scene.line.step))[1:2]
    forks = ((link, one) for link in stores for one in outwards(link.node) if isinstance(one, ast.If))
    return next((link.at(fork.test) for link, fork in forks if statement_of(link.node) in fork.body), None)


def is_pytorchs(value: object) -> bool:
    return (value.__name__.partition(".")[0] if isinstance(value, ModuleType) else package_of(value)) == "torch"


def not_in_pytorch(x: Operand, name: str) -> Finding:
    is_package = is_a(x.value, ModuleType | type)
    owner: Any = x.value if is_package else type(x.value)
    held = {} if is_package else attributes_of(x.value)
    public = {one.lower(): one for one in (*dir(owner), *held) if not one.startswith("_") and not one.endswith("_")}
    why, fix = (
        "",
        "look the name up in the documentation of this version of PyTorch. Older code may use one that has gone.",
    )
    if found := _elsewhere(x, name, public):
        why, fix = found
    elif own := [f"`{key}`" for key in held if key in public]:
        why = f"It holds {listed(own, most=6)}."
        fix = "reach it through one of those, or through what this was made from."
    elif not is_package:
        fix = f"see that this is the object that you meant, and not one made from it. If so, {fix}"
    what = x if is_package else f"{x} is a `{owner.__name__}`, which"
    return Finding("no-such-name", "creation", f"{what} has no `.{name}`.", (why,), fix)


def _elsewhere(x: Operand, name: str, public: dict[str, str]) -> Reading | None:
    """`public` holds the names that `x` does have, by their spelling in small letters."""
    if is_a(x.value, torch.Tensor) and hasattr(torch.Tensor, f"{name}_") and name not in ("apply", "map"):
        return f"There is `{name}_`, which works in place.", "add the underscore."
    homes = _homes_of(x, name, public)
    owners = [
        what for what, kind in _OWNERS.items() if is_a(x.value, ModuleType | torch.Tensor) and hasattr(kind, name)
    ]
    if (
        owners
        and not homes
        and is_a(x.value, ModuleType)
        and not x.value.__name__.endswith(x.label)
        and x.label not in ("F", "np", "T")
    ):
        return f"It is the package `{x.value.__name__}`.", f"pass or assign {listed(owners, 'or')} in its place."
    if owners and not homes:
        return f"It belongs to {listed(owners, 'or')}.", f"write `.{name}` after the name of yours."
    if homes and is_a(x.value, Subset):
        fix = f"that is the whole dataset's. If it has an entry for each sample, pick those at `{x.label}.indices`."
        return f"There is {listed(homes)}.", fix
    if not (meant := homes or [f"`{one}`" for one in _spelt_nearly_as(name.lower(), public)]):
        return None
    fix = "use the one that you meant." if len(meant) > 1 else "use that name, if it is what you meant."
    return f"There is {listed(meant)}.", fix


def _homes_of(x: Operand, name: str, public: dict[str, str]) -> list[str]:
    first, _, rest = name.partition("_")
    if is_a(x.value, torch.Tensor) and first in ("grad", "data") and hasattr(torch.Tensor, rest):
        return [f"`{x.label}.{first}.{rest}`"]
    is_package = is_a(x.value, ModuleType | type)
    homes = [f"`{home}.{name}`" for home, module in _HOMES.items() if is_package and name in vars(module)]
    if homes and name.lower() in public:
        return [f"`{x.label}.{public[name.lower()]}`", *homes]
    return homes + holders(x, name)


def _spelt_nearly_as(spelt: str, public: dict[str, str]) -> list[str]:
    spellings = (spelt, "_".join(reversed(spelt.split("_"))), spelt.replace("criterion", "loss"))
    near = [one for one in dict.fromkeys(spellings) if one in public] or _near(spelt, public)
    return [public[one] for one in near or [one for one in public if one.endswith(f"_{spelt}")][:2]]


def _near(spelt: str, names: Iterable[str]) -> list[str]:
    """A slip of the keyboard seldom changes the first letter, and often exchanges two others."""
    alike = [one for one in names if one[0] == spelt[0]]
    shuffled = [one for one in alike if sorted(one) == sorted(spelt)]
    return shuffled or get_close_matches(spelt, alike, 2, 0.8)


def holders(x: Operand, name: str) -> list[str]:
    """Find the attribute on what `x` holds: a wrapper's dataset, a layer's weight, or a container's layers."""
    parts = () if is_a(x.value, ModuleType | type) else stored_in(x.value)
    found = (step for step, part in parts if step[:2] != "._" and (name in attributes_of(part) or _has(part, name)))
    return [f"`{x.label}{step}.{name}`" for step in found][:3]


def _has(weight: Any, name: str) -> bool:
    if name in ("step", "zero_grad"):
        return is_pytorchs(weight) and hasattr(type(weight), name)
    return is_a(weight, nn.Parameter) and name in ("grad", "data", "shape", "dtype", "requires_grad")
