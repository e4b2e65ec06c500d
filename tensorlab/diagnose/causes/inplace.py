"""Writes that PyTorch refuses, or regrets: to a leaf, a saved tensor, shared memory or an inference tensor."""

import ast
import re
from collections.abc import Sequence

import torch

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.autograd import output_of
from tensorlab.diagnose.causes.origins import is_shared
from tensorlab.diagnose.causes.second_pass import kept_by_a_module
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stand_ins import is_a
from tensorlab.diagnose.explanation import Finding
from tensorlab.diagnose.mending import mend, preceded, without_recording, without_writing
from tensorlab.diagnose.watchers.overwritten import WARNING
from tensorlab.facts.graph import Node, Saved, read_graph
from tensorlab.figures.graph_words import in_words, label_of
from tensorlab.figures.text import listed, shorten
from tensorlab.introspect.source import parent_of, written


def on_leaf(scene: Scene) -> Finding:
    x = scene.arg(0)
    if not x.real and isinstance(x.node, ast.Subscript):  # `w[mask] += 1` fails as it writes back into `w`
        x = scene.line.read(x.node.value)
    found = x.real and x.tensor.requires_grad
    what = "a view of a leaf" if "a view of" in scene.message and not (found and x.tensor.is_leaf) else "a leaf"
    # An update reads a gradient, and an initialisation no other graph. Elsewhere `no_grad` would only hide the error.
    text = written(scene.line.step) if scene.line.step else ""
    updates = f"{x.label}.grad" in text or (".grad" in text and is_a(x.value, torch.nn.Parameter))
    weight = scene.line.read(x.node.value) if isinstance(x.node, ast.Subscript) else x
    in_a_pass = scene.model_call is not None or (
        weight.real and weight.tensor.is_leaf and weight.tensor.grad is not None
    )
    is_a_statement = isinstance(scene.line.step, ast.stmt) or isinstance(parent_of(scene.line.step), ast.Expr)
    fresh = (
        is_a_statement
        and not in_a_pass
        and all(one.known and not (one and one.tensor.requires_grad) for one in scene.args[1:])
    )
    code = without_recording(scene) if updates or (fresh and is_a(weight.value, torch.nn.Parameter)) else None
    if activation := scene.layer is not None or "inplace" in scene.kwargs:
        code = None
    return Finding(
        "inplace-on-leaf",
        "gradient_control",
        f"{x} is {what} that requires grad, and cannot be changed in-place while autograd is recording.",
        (
            f"{scene.written} would overwrite it." + (f" {x.shaped}." if found else ""),
            "A leaf, such as a parameter, is where gradients end up. Recording a write to it, or to a slice or view "
            "of it, would make it the result of an operation, and lose the value that the gradient refers to.",
        ),
        "leave out `inplace=True`, or pass a `clone()`. Only an update or an initialisation belongs under `no_grad`."
        if activation
        else "for an update or an initialisation, write under `torch.no_grad()`. If the change is part of the "
        "computation, use the out-of-place form or work on a `clone()`."
        + (" A tensor that only collects results needs no `requires_grad`." if scene.name == "setitem" else ""),
        code,
        pictures.graph(scene, x) if found else None,
        specific=found,
    )


def _writes_to(scene: Scene, name: str) -> list[ast.AST]:
    """Return the in-place steps above that are written on the variable `name`."""
    own = re.escape(name)
    write = (
        rf"{own}(\[.*\])? \S+= |{own}\[.*\] = |{own}(\[.*\])?\.\w*[a-z]_\(|[\w.]+(_\({own}\b|\({own}, .*inplace=True)"
    )
    steps = {written(step): step for step in scene.line.earlier}
    return [step for text, step in steps.items() if re.match(write, text)]


def _weight_behind(nodes: Sequence[Node], node: Node, saved: Saved) -> str | None:
    """Name the weight that was saved. A linear layer saves it transposed, as a view that has no name of its own."""
    if saved.name and saved.name.endswith("weight"):
        return f"The weight `{saved.name}`"
    source = nodes[node.inputs[-1].node] if saved.slot == "mat2" and node.inputs else None
    if source is None or source.op != "TBackward0" or saved.value is None or source.shapes != (saved.value.shape,):
        return None
    leaf = nodes[source.inputs[0].node]
    name = leaf.variables[0].name if leaf.is_leaf else None
    return None if name is None else f"The weight `{name}`" if name.endswith("weight") else "A linear layer's weight"


def on_saved(scene: Scene) -> Finding:
    loss = output_of(scene)
    made_by = scene.find(r"output \d+ of (\w+?)(?:Backward\d*)?,")
    shape = scene.shapes[0] if scene.shapes else None
    facts = f"It has shape {shape}" if shape is not None else "It was needed for a gradient"
    facts += f", and was last made by `{in_words(made_by[0] + 'Backward')}`." if made_by else "."
    culprit, writes, better = "A tensor", [], None
    changed, why, fix = [], "", ""
    if loss.real:
        nodes = read_graph([(loss.label, loss.tensor)], scene.named_tensors).nodes
        changed = [(node, saved) for node in reversed(nodes) for saved in node.saved if saved.state == "changed"]
    if changed:
        node, saved = changed[0]
        role = "output" if saved.slot.startswith("result") else "input"
        facts = f"`{label_of(node)}` saved its {role}, of shape {shape}, to compute its gradient from."
        if saved.versions:
            facts += " It was saved at version {} and is now at version {}.".format(*saved.versions)
        if weight := _weight_behind(nodes, node, saved):
            culprit, facts = weight, facts.replace("its input", "it")
            why = "A weight is usually overwritten by an `optimizer.step()` between a forward pass and its `backward`."
            fix = "run the forward pass again after that `step`, or call every `backward` before `step`. "
            fix += "If this loss should train nothing through that pass, `detach()` its output."
            if carried := kept_by_a_module(scene, loss):
                why, fix = f"{carried[0]} So an old pass meets new weights.", carried[1]
        elif saved.name:
            culprit, steps = f"`{saved.name}`", _writes_to(scene, saved.name)
            writes = [f"`{shorten(written(step), 70)}`" for step in steps]
            better = without_writing(steps[0]) if len(steps) == 1 and role == "output" else None
    fix = fix or (
        f"use the out-of-place form (`{better or 'x = x + y'}`), or `clone()` the tensor before writing to it."
        + " Build activations with `inplace=False`." * (not better)
        + " Collect a loop's results in a list and `stack` them." * bool(re.search("AsStrided|Select", scene.message))
    )
    if seen := vars(scene.error).get(WARNING) if scene.error else None:  # a trace saw the write
        where = f"The write is on {seen.line}" + (f": `{seen.line.source}`." if seen.line.source else ".")
        headline = f"{culprit} was saved for the backward pass, and then overwritten in-place."
        figure = pictures.graph(scene, loss) if changed else None
        return Finding(
            "inplace-on-saved", "gradient_control", headline, (f"{where} {seen.cause}",), seen.fix, None, figure
        )
    return Finding(
        "inplace-on-saved",
        "gradient_control",
        f"{culprit} was saved for the backward pass, and then overwritten in-place.",
        (
            why,
            facts
            + (
                f" The code above writes to it with {listed(writes)}."
                if writes
                else " To find the line that wrote, run the forward and backward passes inside `tl.trace()`."
            ),
            "In-place writes are `+=` and its kin, `x[i] = ...`, methods that end in `_`, `inplace=True`, "
            "and an `optimizer.step()` between a forward pass and its `backward`.",
        ),
        fix,
        figure=pictures.graph(scene, loss) if changed else None,
        specific=bool(changed),
    )


def on_special_view(scene: Scene) -> Finding:
    x = scene.arg(0)
    if "BackwardHookFunction" in scene.message:
        headline = "The output of a layer with a full backward hook cannot be changed in-place."
        fix = (
            "give the next layer `inplace=False`, and write `out = out + x` for `+=`. "
            "Or hook the output itself with its `register_hook`."
        )
        return Finding("inplace-on-saved", "gradient_control", headline, ("The hook hands it on as a view.",), fix)
    return Finding(
        "inplace-on-saved",
        "gradient_control",
        f"{x} is a view whose in-place changes autograd cannot follow.",
        (
            "That is so for the pieces from `split`, `chunk`, `unbind` or a `for` loop, and for a "
            "view made under `no_grad`.",
        ),
        "use the out-of-place form, or `clone()` the piece first.",
        specific=bool(x),
    )


def _on_a_clone(scene: Scene, x: Operand) -> str | None:
    reader = scene.line.reader
    if not isinstance(x.node, ast.Name) or reader is None:
        return None
    # Assigning to a global inside a function would make a new local variable.
    own = isinstance(scene.line.scope, ast.Module) or x.label in reader.frame.f_code.co_varnames
    own = own and not is_shared(scene, x)
    return preceded(scene, f"{x.label} = {x.label}.clone()") if own else None


def to_expanded(scene: Scene) -> Finding:
    x = scene.arg(0) if "out" not in scene.kwargs else scene.kwargs["out"]
    shared = [dim for dim in range(x.ndim) if x.tensor.stride(dim) == 0 and x.shape[dim] > 1] if x.real else []
    facts = ""
    if shared:
        facts = f"{x.shaped} and stride {x.tensor.stride()}. With stride 0, the {x.shape[shared[0]]} entries along "
        facts += f"dimension {shared[0]} are the same memory.{scene.clue(x, 'expand|broadcast_|meshgrid|repeat')}"
    return Finding(
        "write-to-expanded",
        "broadcasting",
        f"Several elements of {x} share one place in memory, so they cannot be written in-place.",
        (
            facts,
            "`expand`, `broadcast_to` and `meshgrid` return views that repeat elements with stride "
            "0, and copy nothing.",
        ),
        "`clone()` the expanded tensor, or build it with `repeat`, or use the out-of-place form.",
        _on_a_clone(scene, x),
        pictures.storage(x) if shared else None,
        specific=bool(shared),
    )


def overlapping(scene: Scene) -> Finding:
    x, source = scene.arg(0), scene.arg(2 if scene.name == "setitem" else 1)
    return Finding(
        "write-to-expanded",
        "views",
        f"{scene.written} reads the memory that it is writing in-place.",
        (
            f"{x} and {source} are views that overlap in one storage." if x and source else "",
            "Some elements would be overwritten before they were read.",
        ),
        "`clone()` the tensor that is read, or use the out-of-place form.",
        mend(scene, source, "_.clone()"),
        pictures.storage(x, source),
        specific=bool(x and source),
    )


def inference_tensor(scene: Scene) -> Finding:
    made_there = [x for x in scene.tensors if x.real and x.tensor.is_inference()]
    x = made_there[0] if made_there else scene.sole_unknown
    writing = "Inplace" in scene.message
    refused = "change it in-place" if writing else "make autograd record it, or save it for backward"
    # A loss that is merely marked as requiring grad would train nothing.
    is_marked = scene.name in ("requires_grad_", "setattr")
    code = None if is_marked else _on_a_clone(scene, x) if writing else mend(scene, x, "_.clone()")
    return Finding(
        "inference-mode",
        "gradient_control",
        f"{x} was made under `torch.inference_mode()`, and stays an inference tensor afterwards.",
        (
            f"{scene.written} would {refused}." + (f" {x.shaped}." if x else ""),
            f"An inference tensor has no version counter, so outside the block nothing may {refused}.",
        ),
        ("use the out-of-place form, " if writing else "")
        + "`clone()` it outside the block, or make it under `torch.no_grad()` instead.",
        code,
        specific=bool(x),
    )


CAUSES = (
    (r"leaf Variable that requires grad is being used", on_leaf),
    (r"modified by an inplace operation", on_saved),
    (r"is a view and .*modified inplace|A view was created in .*modified inplace", on_special_view),
    (r"more than one element of the written-to tensor", to_expanded),
    (r"elements of the input tensor and the written-to tensor", overlapping),
    (r"[Ii]nference tensor", inference_tensor),
)
