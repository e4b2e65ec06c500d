"""A `backward` through a graph that an earlier one has freed."""

import ast
import re
from types import FunctionType

from torch import nn

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.autograd import output_of
from tensorlab.diagnose.causes.wording import Reading
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.evidence.stand_ins import function_behind, is_a, is_tensor, package_of
from tensorlab.diagnose.explanation import Finding
from tensorlab.facts.graph import read_graph
from tensorlab.figures.graph_words import label_of
from tensorlab.figures.text import listed
from tensorlab.introspect.bindings import bindings_of, parameters_of, scope_of, surely_ran
from tensorlab.introspect.source import definition_of, outwards, statement_of, written

_ANY_SECOND_PASS = (
    "`detach()` what is carried between steps, recompute stored outputs inside the loop, or sum the losses and "
    "call `backward` once. Detach a shared tensor in the loss that should not train it, as a GAN's discriminator "
    "does its fakes. If you do need two passes, give the first `retain_graph=True`."
)


def twice(scene: Scene) -> Finding:
    loss = output_of(scene)
    facts = ""
    if loss.real and loss.tensor.grad_fn is not None:
        nodes = read_graph([(loss.label, loss.tensor)], scene.named_tensors).nodes
        freed = [node for node in nodes if any(saved.state == "freed" for saved in node.saved)]
        steps = list(dict.fromkeys(f"`{label_of(node)}`" for node in freed))
        if steps:
            facts = f"In the graph behind {loss}, the tensors saved by {listed(steps)} have been freed."
            facts += " This very call may have freed some of them before it failed." * (len(steps) > 1)
    why, fix = (
        _kept_between_passes(scene, loss)
        or kept_by_a_module(scene, loss)
        or _called_twice(scene)
        or ("", _ANY_SECOND_PASS)
    )
    return Finding(
        "backward-twice",
        "gradient_control",
        f"{loss} leads back into a graph that an earlier `backward` has already used and freed.",
        (
            f"{why} {facts}",
            "`backward` frees the saved tensors as it goes, so a second pass has nothing to work with. This happens "
            "when two losses share a forward pass, when a tensor is computed once outside the loop, or when a hidden "
            "state or a running total is carried from one step to the next.",
        ),
        fix,
        figure=pictures.graph(scene, loss) if facts else None,
        specific=bool(facts),
    )


def _kept_between_passes(scene: Scene, loss: Operand) -> Reading | None:
    """Find a variable with a graph that the repeated block uses, and that it does not make afresh."""
    blocks = (one for one in outwards(scene.line.step) if isinstance(one, ast.For | ast.While | ast.FunctionDef))
    repeated = next(blocks, ast.Pass())
    calls = [one for one in ast.walk(repeated) if isinstance(one, ast.Call) and step_name(one) in ("backward", "grad")]
    if len(calls) != 1:
        return None
    for link in scene.behind(loss, ast.Name):
        if repeated not in outwards(link.node):
            continue
        x, (targets, settled) = scene.line.read(link.node), bindings_of(link.node.id, link.node)
        if not x.real or x.tensor.grad_fn is None or link.node.id in parameters_of(scope_of(link.node)):
            continue
        inside = [one for one in targets if repeated in outwards(one)]
        if not inside:
            where = f"`{repeated.name}`" if isinstance(repeated, ast.FunctionDef) else "the loop"
            fix = (
                "if this loss should treat it as fixed, as a target or an advantage, `detach()` it. "
                f"Otherwise compute it inside {where}."
            )
            if "requires_grad=True" in written(scene.chain(x)[-1].node):
                fix = f"to train it, make it a leaf: work it out first, and then call `requires_grad_()`. Or {fix}"
            return f"{x} is computed once, outside {where}, so every pass shares its graph.", fix
        if isinstance(repeated, ast.For | ast.While) and (len(inside) < len(targets) or not settled):
            fix = "`detach()` it before each pass, or start it afresh. For a running total, add `loss.item()`."
            return (
                f"{x} is carried from one pass of the loop to the next.",
                f"{fix} Or call `backward` once, after the loop.",
            )
    return None


def _called_twice(scene: Scene) -> Reading | None:
    first = next((one for one in reversed(scene.line.earlier) if step_name(one) == "backward"), None)
    if first is None or any("retain_graph" in written(one) for one in first.keywords):
        return None
    if not surely_ran(statement_of(first), scene.line.statement):
        return None
    why = f"`{written(first)}` comes before it."
    fix = "if one loss should not train what the two share, as a GAN's discriminator does not train its generator, "
    fix += "`detach()` that in it. If both train it in one step, sum them and call `backward` once, or give the first "
    return (
        why,
        (
            f"{fix}`retain_graph=True`. If the weights change in between, run the forward pass again. "
            "If they share nothing, look for a list or a state that is kept from an earlier step."
        ),
    )


def kept_by_a_module(scene: Scene, loss: Operand) -> Reading | None:
    """Find an attribute with a graph that a `forward` behind the loss computes from its own last value."""
    models = [link.value for link in scene.behind(loss) or scene.behind() if is_a(link.value, nn.Module)]
    for layer in (part for model in models for part in nn.Module.modules(model)):
        function, _ = function_behind(layer)
        forward = definition_of(function) if is_a(function, FunctionType) else None
        code = ast.unparse(forward) if forward and package_of(layer) != "torch" else ""
        for name, held in vars(layer).items():
            if is_tensor(held) and held.grad_fn and re.search(rf"self\.{name}\b(.* = .*self\.{name}\b| \S= )", code):
                why = f"`{type(layer).__name__}` carries `self.{name}`, and its graph, from one call to the next."
                return why, "reset it for each batch. If it should carry over, `detach()` it after each `backward`."
    return None


CAUSES = ((r"backward through the graph a second time", twice),)
