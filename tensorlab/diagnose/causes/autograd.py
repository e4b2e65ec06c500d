"""A `backward` that cannot run, and gradients that are not there."""

import ast
import re
from types import ModuleType
from typing import Any

import torch
from torch import nn

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.evidence.lineage import callers
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.evidence.stand_ins import PLAIN, is_a
from tensorlab.diagnose.explanation import Finding
from tensorlab.diagnose.mending import mend
from tensorlab.facts.graph import read_graph
from tensorlab.figures.text import shorten
from tensorlab.introspect.source import names_in, outwards, written

_LEAVES_THE_GRAPH = (
    r"argmax|argmin|argsort|detach|\.item\(|\.numpy\(|\.tolist\(|\.data\b|\.long\(|\.int\(|\.indices"
    r"|(==|!=|[<>]=?)"
)
_CUTS = _LEAVES_THE_GRAPH + r"|\b[tT]ensor\((?!.*requires_grad=True)[\[(]*[A-Za-z_]"
# With `requires_grad=True` a new tensor has a graph, but still not the old one.
_REBUILDS = _LEAVES_THE_GRAPH + r"|\b[tT]ensor\([\[(]*[A-Za-z_]"
_RAW_OUTPUTS = (
    "compute the loss from the raw outputs, with differentiable operations (`cross_entropy` on logits, `torch.stack` "
    "to collect tensors), outside `no_grad`."
)
_SET_ON_INPUTS = "set `requires_grad=True` on the inputs before they are used. On the loss, it only hides the error."
_WAYS_TO_LOSE_IT = (
    "Either no input had `requires_grad=True` at the time (parameters may be frozen), or it was computed under "
    "`torch.no_grad()`, or a step cut the graph. `argmax`, comparisons and casts to integers are not "
    "differentiable; `detach()`, `.data`, `.item()`, `.numpy()` and a new `torch.tensor(...)` leave the graph."
)
_EITHER = f"{_RAW_OUTPUTS} If nothing requires grad, {_SET_ON_INPUTS}"


def output_of(scene: Scene) -> Operand:
    """Return the tensor that `backward` or `autograd.grad` was asked to start from."""
    return next(iter(scene.arg(0, "outputs", "tensors").items), Operand())


def no_graph(scene: Scene) -> Finding:
    loss = output_of(scene)
    found = loss.real and not loss.tensor.requires_grad
    if block := _unrecorded_block(scene, loss):
        why = f"It comes from a step under `{block}`, where nothing is recorded."
        fix = "run that step without it, or inside `torch.enable_grad()`. `model.eval()` alone leaves gradients on."
        fix += " If that step updates a weight, write into it, as in `w -= step`."
        return Finding("no-grad-fn", "autograd", f"{loss} is not attached to any graph.", (why,), fix)
    if not torch.is_grad_enabled():
        why = "Gradients are switched off altogether, as `torch.set_grad_enabled(False)` does."
        fix = "compute it inside `with torch.enable_grad():`, or switch them on again first."
        return Finding("no-grad-fn", "autograd", f"{loss} is not attached to any graph.", (why,), fix)
    facts = f"{loss} is {loss.dtype}, with shape {loss.shape}, `requires_grad=False` and no `grad_fn`." if found else ""
    names = (node for step in scene.history(loss) for node in ast.walk(step) if isinstance(node, ast.Name))
    used = list(map(scene.line.read, names))
    attached = [x for x in used if x.real and x.tensor.requires_grad]
    why, fix = _why_detached(scene, loss, used) or ("", _EITHER)
    facts += f" {attached[0]} does require grad." if found and attached else ""
    return Finding(
        "no-grad-fn",
        "autograd",
        f"{loss} is not attached to any graph, so there is nothing to differentiate.",
        (
            f"{facts} {why.strip()}",
            "" if why and _RAW_OUTPUTS not in fix else _WAYS_TO_LOSE_IT,
        ),
        fix,
        figure=pictures.graph(scene, loss, *attached[:1]) if found else None,
        specific=found,
    )


def _why_detached(scene: Scene, loss: Operand, used: list[Operand]) -> tuple[str, str] | None:
    if loss.real and loss.tensor.is_inference():
        return "It was made under `torch.inference_mode()`.", "compute it outside that block."
    models = [x for x in used if is_a(x.value, nn.Module) and list(x.value.parameters())]
    if models and all(_is_frozen(x.value) for x in models):
        why = f"{models[0]} is frozen: all its parameters have `requires_grad=False`."
        return why, "call `requires_grad_()` on the part that is to be trained, or add a new layer after freezing."
    own = written(steps[1]) if len(steps := scene.history(loss)) > 1 else ""
    if re.search(r"(else |= )torch\.(tensor\(0|zeros\()", own):
        why = f"In `{shorten(own, 90)}`, a new constant has no graph."
        return why, f"skip `backward` when that is the whole loss. Otherwise {_RAW_OUTPUTS}"
    if (derivative := scene.origin(loss, r"\bgrad\(.*")) and not scene.origin(loss, _CUTS):
        why = f"It comes from the derivative in {derivative[1]}."
        if "create_graph=True" in derivative[0]:
            return why, "a derivative that is constant has no graph. Take its own derivative to be zero."
        return why, "pass `create_graph=True` there, so that it can be differentiated again."
    if cut := _cut_behind(scene, loss, _CUTS):
        return cut, _EITHER
    if used and all((x and not x.tensor.requires_grad) or type(x.value) in (*PLAIN, ModuleType) for x in used):
        return "", f"{_SET_ON_INPUTS} If they have it, see that no step leaves the graph."
    return None


def _cut_behind(scene: Scene, x: Operand, cuts: str) -> str:
    if not (cut := scene.origin(x, cuts)):
        return ""
    return f" On the way to it, `{cut[0].strip(' .').partition('(')[0]}` in {cut[1]} passes no gradient on."


def _unrecorded_block(scene: Scene, loss: Operand) -> str:
    """Return the `no_grad` block around the loss, the one tensor that it is made from, or every model behind it."""
    steps = scene.history(loss)
    names = names_in(steps[0]) if steps else set()
    computed = [step for step in steps[: 2 if len(names) == 1 else 1] if not isinstance(step, ast.Name)]
    calls = [call.node for call in callers(scene.line.run)] if scene.line.run else []
    if block := _block_around(*computed, *calls):
        return block
    around_models = [_block_around(link.node) for link in scene.behind(loss, ast.Call) if _has_weights(link.callee)]
    return around_models[0] if around_models and all(around_models) else ""


def _has_weights(callee: Any) -> bool:
    return is_a(callee, nn.Module) and next(nn.Module.parameters(callee), None) is not None


def _block_around(*steps: ast.AST) -> str:
    entered = (written(context) for step in steps for block in outwards(step) for context in _contexts_of(block))
    innermost = next((text for text in entered if text.endswith(("_grad()", "inference_mode()"))), "")
    return "" if "enable" in innermost else innermost


def _contexts_of(block: ast.AST) -> list[ast.expr]:
    if isinstance(block, ast.With):
        return [item.context_expr for item in block.items]
    return block.decorator_list if isinstance(block, ast.FunctionDef) else []


def _is_frozen(model: Any) -> bool:
    return is_a(model, nn.Module) and {weight.requires_grad for weight in nn.Module.parameters(model)} == {False}


def not_scalar(scene: Scene) -> Finding:
    loss = output_of(scene)
    found = bool(loss) and loss.tensor.numel() != 1
    # `autograd.grad` is asked for derivatives, which a mean would divide by the number of outputs.
    name, seed = ("autograd.grad", "grad_outputs") if scene.name == "grad" else ("backward", "gradient")
    return Finding(
        "non-scalar-backward",
        "autograd",
        f"`{name}` starts from one number, a scalar"
        + (f", and {loss} holds {loss.tensor.numel()} numbers." if found else "."),
        (
            f"{loss.shaped}.{scene.clue(loss, 'reduction=.none|dim=')}" if found else "",
            "A result with several values, such as a loss for each sample, has to be reduced first.",
        ),
        _to_one_number(scene, loss, seed),
        mend(scene, loss, "_.sum()") if scene.name == "grad" else None,
        pictures.shapes([loss]) if found else None,
        specific=found,
    )


def _to_one_number(scene: Scene, loss: Operand, seed: str) -> str:
    fix = f"reduce it with `.mean()` or `.sum()`, or pass a `{seed}` of the same shape, such as `torch.ones_like(...)`."
    if any("none" in written(link.node) for link in scene.behind(loss, ast.Constant)):
        return fix
    fix = f"if it holds a loss for each sample, {fix} If it holds scores, put them through a loss, or index the one "
    return f"{fix}whose gradient you want. If it should be one number already, look for a spare dimension before it."


def seed_differs(scene: Scene) -> Finding:
    given, wanted = scene.shapes[1], scene.shapes[-1]
    return Finding(
        "non-scalar-backward",
        "autograd",
        f"The gradient that is passed in has shape {given}, and {output_of(scene)} has shape {wanted}.",
        ("The backward pass starts from one number for each element of the output, and does not broadcast them.",),
        f"give that gradient the shape {wanted}, with `squeeze`, `reshape` or `torch.ones_like`."
        + " A scalar needs none." * (wanted == ()),
    )


def not_an_input(scene: Scene) -> Finding:
    outputs, inputs = _grad_operands(scene)
    unused = "not have been used" in scene.message
    if not unused:
        suspects = [x for x in inputs if x.real and not x.tensor.requires_grad]
    elif scene.numbers:
        suspects = inputs[scene.numbers[0] :]
    else:  # PyTorch 2.11 does not say which input it means
        suspects = _unreached(outputs, inputs)
    x = suspects[0] if suspects else inputs[0] if len(inputs) == 1 else Operand()
    if x and not x.tensor.is_floating_point() and not x.tensor.is_complex():
        fix = "ask for the gradient of what they pick, such as the tokens' embeddings. Quantities must be floats."
        return Finding("no-grad-fn", "autograd", f"{x} is {x.dtype}, and integers have no gradient.", (), fix)
    if x.node and (made := scene.origin(x, r"\bgrad\(")) and not unused and not scene.origin(x, "detach"):
        fix = "for a second derivative, pass `create_graph=True` there, and differentiate it with respect to the input."
        return Finding("no-grad-fn", "autograd", f"{x} is itself a derivative, from {made[1]}.", (), fix)
    cut = _cut_behind(scene, Operand(node=scene.line.step), _REBUILDS) if unused else ""
    earlier = (written(step) for step in scene.history(Operand(node=scene.line.step))[1:])
    first = next((text for text in earlier if re.search(r"\bgrad\(.*create_graph=True", text)), None)
    headline = f"{x} is not in the graph behind {outputs[0]}."
    if unused and first and not cut:
        why = f"The derivative in `{shorten(first, 90)}` does not depend on it."
        fix = (
            "see that it is the very tensor that the function was computed from. If so, the function is linear in it: "
        )
        fix += "add a non-linearity, or pass `materialize_grads=True` to get the zeros."
        return Finding("no-grad-fn", "autograd", headline, (why,), fix)
    return Finding(
        "no-grad-fn",
        "autograd",
        headline,
        (
            f"No differentiable steps lead from it to the output.{cut} A `deepcopy` is another tensor, and so is a "
            "slice, a view or a `.to(...)` taken afterwards."
            if unused
            else "It has `requires_grad=False`, so nothing about it was recorded.",
        ),
        "make it require grad before anything is computed from it, and "
        "compute the output from that very tensor, with differentiable operations (`torch.stack` to "
        "collect tensors; a token's embedding in place of its id). "
        "If it can rightly be unused, `allow_unused=True` gives `None` for it, and `materialize_grads=True` zeros."
        if unused
        else "set `requires_grad=True` before the forward pass. If it is frozen on purpose, leave it out.",
        figure=pictures.graph(scene, outputs[0]),
        specific=bool(x),
    )


def _grad_operands(scene: Scene) -> tuple[list[Operand], list[Operand]]:
    """Return the outputs and the inputs of `autograd.grad`, under the user's names for them."""
    if scene.name != "run_backward":
        return scene.arg(0, "outputs", "tensors").items, scene.arg(1, "inputs").items
    # The call of autograd's engine holds the real tensors, even those that the user's line computed in passing.
    names = {id(x.value): x.label for x in reversed(scene.line.variables)}
    outputs, inputs = (
        [Operand(names.get(id(x.value), ""), x.value) for x in scene.arg(place).items] for place in (1, 5)
    )
    match scene.line.step:
        case ast.Call(ast.Attribute(attr="grad") | ast.Name("grad"), [first, *_]) if len(outputs) == 1:
            outputs = [Operand(written(first), outputs[0].value)]
    return outputs, inputs


def _unreached(outputs: list[Operand], inputs: list[Operand]) -> list[Operand]:
    if not all(x.real for x in (*outputs, *inputs)):
        return []
    ends, known = ([(str(id(x.value)), x.tensor) for x in group] for group in (outputs, inputs))
    reached = {variable.name for node in read_graph(ends, known).nodes for variable in node.variables}
    return [x for x in inputs if str(id(x.value)) not in reached]


def grad_is_none(scene: Scene) -> Finding | None:
    for operand in scene.args:
        if operand.value is None and isinstance(operand.node, ast.Attribute) and operand.node.attr == "grad":
            x = scene.line.read(operand.node.value)
            if x.real:
                break
    else:
        return None
    if not x.tensor.requires_grad:
        why, fix = (
            "does not require grad",
            "call `requires_grad_()` on it before the forward pass. Update it in place, under `torch.no_grad()`.",
        )
        if any(step_name(link.node) in ("state_dict", "detach") for link in scene.behind(x)[:6]):
            fix = "it is a detached tensor. Read the original's `.grad`, as `named_parameters()` gives them."
        elif is_a(x.value, nn.Parameter):
            fix = (
                "if it is frozen on purpose, skip it with `if p.grad is not None`. If not, call its `requires_grad_()`."
            )
    elif not x.tensor.is_leaf:
        why = (
            "is not a leaf: an operation made it, as `.to(...)` or `w = w - step` does, and only leaves keep a gradient"
        )
        fix = "call `retain_grad()` on it before `backward`, or keep it a leaf: update it in place under `no_grad`."
    else:
        why = "is a leaf that no `backward` has reached since it was made, or since its gradient was cleared"
        fix = (
            "call `backward` first, on a loss computed from it with no `argmax` or `detach` on the way. "
            "It must require grad before the forward pass. Where it may have no gradient, test `grad is not None`."
        )
    if is_a(x.value, nn.Parameter) and x.tensor.requires_grad and (name := _left_out_of_the_pass(scene, x)):
        why = f"is {name}. It has no gradient, though other parameters of that model have"
        fix = (
            "see that `forward` uses that layer, with no `detach` or `argmax` after it, and that no `zero_grad` "
            "has cleared it. If it is rightly unused, take it out, or test `grad is not None`."
        )
    if x.tensor.requires_grad and x.tensor.is_leaf and scene.origin(Operand(node=scene.line.statement), r"\.zero_\("):
        fix = "zero it after the update, or test `grad is not None` first."
    return Finding(
        "grad-is-none", "autograd", f"{operand} is `None`.", (f"{x} {why}.",), fix, figure=pictures.graph(scene, x)
    )


def _left_out_of_the_pass(scene: Scene, x: Operand) -> str:
    models = (link for link in scene.behind(x) if is_a(link.value, nn.Module))
    for model in models:
        weights = dict(nn.Module.named_parameters(model.value))
        if any(one.grad is not None for one in weights.values()):
            return next((f"`{name}` in {model}" for name, one in weights.items() if one is x.value), "")
    return ""


def backward_on_number(scene: Scene) -> Finding:
    x = scene.arg(0)
    if x.integer == 0 and not scene.origin(x, r"\.item\("):
        why = "A total that starts at 0 stays a number if no tensor is added, as when a loop has nothing to go through."
        fix = "see why nothing was added, or skip `backward` for such a batch."
        return Finding("no-grad-fn", "autograd", f"{x} is still the plain number 0.", (why,), fix)
    return Finding(
        "no-grad-fn",
        "autograd",
        f"{x if x.node else 'The loss'} is a plain number, which has no graph.",
        (
            "`.item()`, `int(...)`, `float(...)` and `.numpy()` keep the value and drop the graph. A total that starts "
            "at 0 stays a number unless a tensor is added to it." + scene.clue(x, _CUTS),
        ),
        "compute the loss with tensor operations throughout, and see that this is the loss itself. "
        "Use `.item()` only for what you log.",
    )


def not_a_leaf(scene: Scene) -> Finding:
    x = next((x for x in scene.tensors if x.real and not x.tensor.is_leaf), Operand())
    made_by = re.sub(r"Backward\d*$", "", type(x.tensor.grad_fn).__name__) if x else ""
    return Finding(
        "not-a-leaf",
        "gradient_control",
        f"{scene.written} needs a leaf, and {x if x else 'it was given one that'} is the result of an operation.",
        (
            f"{x} was made by `{made_by}`." if x else "",
            "Any operation on a tensor that requires grad, even `.to(...)` or scaling, gives a non-leaf in its graph.",
        ),
        "if it is computed from the tensor that is to be trained, pass that one. Otherwise `detach()` it, and add "
        "`.requires_grad_()` or wrap it in `nn.Parameter`.",
        figure=pictures.graph(scene, x),
        specific=bool(x),
    )


CAUSES = (
    (r"does not require grad and does not have a grad_fn", no_graph),
    (r"implicitly created only for scalar outputs", not_scalar),
    (r"Mismatch in shape: grad_output", seed_differs),
    (r"differentiated Tensor.* (does not require grad|not have been used)", not_an_input),
    (r"NoneType", grad_is_none),
    (r"'(float|int|numpy\.\w+)' object has no attribute 'backward'", backward_on_number),
    (r"can't optimize a non-leaf|requires_grad flags of leaf|\(graph leaves\) support the deepcopy", not_a_leaf),
)
