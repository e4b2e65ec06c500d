"""A variable that has no value, in a cell or function that uses PyTorch."""

import ast
from difflib import get_close_matches
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from tensorlab.diagnose.causes.loading import COUNT_THEM, WHY_EMPTY
from tensorlab.diagnose.causes.origins import is_beside_tensors
from tensorlab.diagnose.causes.wording import Reading
from tensorlab.diagnose.evidence.lineage import Link
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stand_ins import PLAIN, is_a
from tensorlab.diagnose.explanation import Finding
from tensorlab.figures.text import listed, shorten
from tensorlab.introspect.bindings import bindings_of, parameters_of, scope_of, targets_in
from tensorlab.introspect.internals import attributes_of
from tensorlab.introspect.source import module_of, names_in, outwards, parent_of, statement_of, written
from tensorlab.introspect.variables import variables_of

_IMPORTS = {
    "torch": "import torch",
    "nn": "from torch import nn",
    "F": "import torch.nn.functional as F",
    "optim": "from torch import optim",
    "np": "import numpy as np",
    "plt": "import matplotlib.pyplot as plt",
    "tl": "import tensorlab as tl",
} | {name: f"from torch.utils.data import {name}" for name in ("DataLoader", "Dataset", "TensorDataset")}


def no_value(scene: Scene) -> Finding | None:
    use, name = scene.line.link, scene.find(r"'(\w+)'")[0]
    if use is None or not scene.raised_on_the_line or not is_beside_tensors(scene):
        return None
    if use.may_change(name) and name not in _IMPORTS:
        return None  # it was deleted, or is set out of sight
    why, fix = _skipped(use, name) or _unknown(use, name)
    return Finding("no-such-name", "training", f"`{name}` has no value here.", (why,), fix)


def _skipped(use: Link, name: str) -> tuple[str, str] | None:
    """The variable is set above, but in a branch or a loop."""
    around = list(outwards(use.node))
    tests: list[Link] = []
    for target in bindings_of(name, use.node).targets:
        blocks = [one for one in outwards(target) if isinstance(one, ast.If | ast.For) and one not in around]
        if blocks and isinstance(blocks[0], ast.For):
            source = use.at(blocks[0].iter)
            if any(is_a(use.at(part).value, DataLoader) for part in ast.walk(source.node)):
                why = f"It is set in the loop over {source}, so that line has not run, as when a loader gives no batch."
                outer = (
                    f" See too that {use.at(one.iter)} is not empty." for one in blocks[1:] if isinstance(one, ast.For)
                )
                return f"{why} {WHY_EMPTY}", COUNT_THEM + "".join(outer)
            return f"It is set in the loop over {source}.", "see that the loop has something to go through."
        if blocks and isinstance(blocks[0], ast.If) and any(part in blocks[0].body for part in outwards(target)):
            tests.insert(0, use.at(blocks[0].test))
    if not tests:
        return None
    parts = (use.at(part) for test in tests for part in ast.walk(test.node) if isinstance(part, ast.expr))
    known = (one for one in parts if isinstance(one.node, ast.Name | ast.Attribute | ast.Subscript))
    facts = dict.fromkeys(f"{one} is {shorten(repr(one.value))}" for one in known if type(one.value) in PLAIN)
    why = f"It is set only when {listed(list(map(str, tests)), 'or', most=3)}, which has not happened."
    fix = "if that should have happened, mend the setting or the data that it tests. If not, set it in every case."
    return why + f" Now {listed(list(facts), most=3)}." * bool(facts), fix


def _unknown(use: Link, name: str) -> Reading:
    scope, line = scope_of(use.node), statement_of(use.node).lineno
    if name in _IMPORTS:
        return "That is the usual name for an import.", f"write `{_IMPORTS[name]}`."
    if isinstance(call := parent_of(use.node), ast.Call) and written(call.func) == "super" and name != "self":
        return "`super` names a class that is not this one.", "write `super()`, with no class named."
    if name == "self" and (first := next(iter(parameters_of(scope)), "")):
        return f"This function's first parameter is `{first}`.", f"use `{first}`, or put `self` before it in a method."
    below: list[Any] = [one for one in ast.walk(scope) if getattr(one, "name", "") == name] + targets_in(scope, name)
    if any(one.lineno >= line for one in below):
        fix = "give it its value before this line."
        if name in use.run.variables:
            fix = "pass it in as an argument. A function that assigns to a name does not see the global one."
        is_updated = isinstance(statement_of(use.node), ast.AugAssign) and name in names_in(
            statement_of(use.node).target
        )
        return "This line changes it, so it needs a value first." if is_updated else "It is set only further on.", fix
    held = variables_of(use.run.frame)
    wanted = getattr(parent_of(use.node), "attr", "")
    kind = Optimizer if wanted in ("step", "zero_grad") and "opt" in name else nn.Module
    models = [one for one, value in held.items() if is_a(value, kind) and hasattr(kind, wanted)]
    near = [one for one in models if not type(held[one]).__name__.endswith("Loss")]
    near = get_close_matches(name, near or list(held), 2) or near
    near = [f"self.{name}"] if name in attributes_of(use.run.owner) or name in vars(type(use.run.owner)) else near
    functions = (one for one in ast.walk(module_of(use.node)) if isinstance(one, ast.FunctionDef))
    if (
        not models
        and near != [f"self.{name}"]
        and (owner := next((one.name for one in functions if targets_in(one, name)), None))
    ):
        fix = "if that is the one you mean, return it or pass it on. Otherwise define this one first."
        return f"`{owner}` has a variable of that name, which no other code can see.", fix
    if near:
        why = f"You have {listed([f'`{one}`' for one in near], most=3)}."
        return why, "use the name that you meant, or define this one first."
    if below:
        return (
            "The line that sets it has not run to its end.",
            "see why not. If it is in another branch, use the variable that this branch sets, or set this one in both.",
        )
    return "", "define or import it first. After a restart, the cells above must be run again."


CAUSES = ((r"^cannot access local variable '|^name '\w+' is not defined", no_value),)
