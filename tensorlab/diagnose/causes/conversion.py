"""Crossing between tensors and Python or NumPy: numbers, lists and arrays."""

import ast
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.descriptions import GYMNASIUM
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.evidence.stand_ins import is_sequence, package_of
from tensorlab.diagnose.explanation import Finding
from tensorlab.diagnose.mending import floor_divided, instead, mend
from tensorlab.introspect.bindings import name_given_to
from tensorlab.introspect.source import outwards, parent_of, written

_BUILDERS = ("tensor", "as_tensor", "Tensor", "FloatTensor", "LongTensor", "array", "asarray")
_ALSO_IN_TORCH = ("exp", "log", "log2", "log10", "sqrt", "square", "abs", "sin", "cos", "tanh", "where", "dot")


def _within(scene: Scene) -> Iterator[Operand]:
    """Yield the operands, and what their lists hold."""
    for operand in scene.operands:
        yield from operand.items


def _mixes_kinds(scene: Scene) -> bool:
    """In arithmetic between a tensor and a list or an array, it is the other operand that should be converted."""
    step = scene.line.step
    sides = [step.left, step.right] if isinstance(step, ast.BinOp) else []
    return any(type(scene.line.read(side).value) in (list, np.ndarray) for side in sides)


def many_for_one(scene: Scene) -> Finding | None:
    if _mixes_kinds(scene):
        return None
    count = scene.find(r"with (\d+) elements")
    many = (x for x in _within(scene) if x and x.tensor.numel() != 1 and (not count or scene.says(x.tensor.numel())))
    x = next(many, scene.sole_unknown)
    if scene.name in _BUILDERS:
        return _list_of_tensors(scene, x)
    if not x and "to an index" in scene.message and (scalar := next(iter(scene.tensors), None)):
        return Finding(
            "dtype-mismatch",
            "dtypes",
            f"Python needs an integer here, and {scalar} is {scalar.dtype}.",
            ("`/` always gives a float, even between integers.",),
            "for the place of the largest, use `argmax`."
            if step_name(scalar.node) == "max"
            else "divide with `//`, or convert with `.long()` or `int(...)`.",
            floor_divided(scene, scalar),
        )
    if not x and "to an index" in scene.message:
        headline = f"Python needs one integer here, and {x} is a float or holds several numbers."
        fix = "take an index, such as an `argmax`, for one sample. For several, loop over their `.tolist()`."
        return Finding("item-on-many", "creation", headline, (), fix, specific=False)
    if not x and "format string" in scene.message:
        headline = "A format such as `:.2f` takes a number, or a tensor of shape ()."
        single = next((f"{one.shaped}." for one in scene.tensors if one.ndim and one.label != "self"), "")
        fix = "take the number out with `.item()`. If there are several, reduce them first, as with `.mean()`."
        return Finding("item-on-many", "creation", headline, (single,), fix, specific=bool(single))
    held = x.tensor.numel() if x else count[0] if count else "more"
    fix = "reduce it first with `.mean()` or `.sum()`, index one element, or get them all with `.tolist()`."
    if isinstance(parent_of(scene.line.step), ast.Compare):
        fix = f"to compare a whole batch, leave out `.item()`, and go on with `.sum()` or `.nonzero()`. Otherwise {fix}"
    elif scene.name == "getitem":
        fix = "a list takes one index at a time: write `[items[i] for i in indices]`, or pick one element."
    elif scene.name in _ALSO_IN_TORCH and len(scene.args) == 1:
        fix = f"to apply it to every element, use `torch.{scene.name}`. If one number is meant, {fix}"
    return Finding(
        "item-on-many",
        "creation",
        f"A Python number holds one element, and {x} holds {held}.",
        (
            f"{x.shaped}." if x else "",
            "`.item()`, `float(...)`, `int(...)`, `math` functions and formats such as `:.2f` need a scalar: "
            "a tensor with a single element.",
        ),
        fix,
        figure=pictures.shapes([x]),
        specific=bool(x),
    )


def _list_of_tensors(scene: Scene, x: Operand) -> Finding:
    return Finding(
        "item-on-many",
        "combining",
        f"{scene.written} reads each tensor in the list as one number.",
        (f"{x.shaped}: {x.tensor.numel()} elements, where a scalar has one." if x else "",),
        "join samples with `torch.stack`, and batches with `torch.cat`. Pad unequal lengths first (`pad_sequence`).",
        figure=pictures.shapes(scene.tensors),
        specific=bool(x),
    )


def _length(row: Operand) -> int | None:
    if row:
        return row.shape[0] if row.ndim else None
    return len(row.value) if is_sequence(row.value) or (type(row.value) is np.ndarray and row.value.ndim) else None


def ragged(scene: Scene) -> Finding | None:
    data = scene.arg(0, "data")
    rows, odd = data.items if is_sequence(data.value) else [], None
    while (
        rows
        and all(row.known for row in rows)
        and (odd := next((row for row in rows if _length(row) != _length(rows[0])), None)) is None
    ):
        rows = [item for row in rows if is_sequence(row.value) for item in row.items]
    lengths = scene.find(r"length (\d+) at dim (\d+) \(got (\d+)")
    told = lengths or "object_" in scene.message or (scene.name in _BUILDERS and scene.line.step is None)
    if not told and (odd is None or scene.name not in _BUILDERS):
        return None
    statement = written(scene.line.statement) if scene.line.statement else scene.name
    if "inhomogeneous" in scene.message and not re.search("torch|[tT]ensor", statement):
        return None  # NumPy's own error, which `neighbours.toml` has
    facts = ""
    if odd is not None:
        says = [f"has length {n}" if (n := _length(row)) is not None else "is not a list" for row in (rows[0], odd)]
        facts = f"{rows[0]} {says[0]}, and {odd} {says[1]}."
    elif lengths:
        facts = (
            f"Along dimension {lengths[1]}, the first has length {lengths[0]} and a later one has length {lengths[2]}."
        )
    name = data if data.node and len(data.label) < 30 else "the data"
    pairs = (x for x in (data, *data.items) if type(x.value) is tuple and len(x.value) == 2)
    if (pair := next((x for x in pairs if type(x.value[1]) is dict), None)) is not None:
        headline = f"{pair} is a pair, of some data and a dict."
        return Finding(
            "ragged-list", "creation", headline, (GYMNASIUM,), "unpack it, and convert the first part alone."
        )
    if "object_" in scene.message and (view := scene.origin(data, r"array\([\w.]+\.(values|keys)\(\)")):
        why = f"In {view[1]}, NumPy takes the dict's view for one object."
        return Finding("ragged-list", "creation", f"{name} holds no numbers.", (why,), "put `list(...)` around it.")
    if any(step_name(link.node) == "reset" and not link.picks for link in scene.behind(data)[:6]):
        fix = "if yours does, unpack it, and convert the observation alone."
        return Finding("ragged-list", "creation", f"{name} is not a block of numbers.", (facts, GYMNASIUM), fix)
    if scene.raised_in.startswith("transformers.tokenization"):
        fix = (
            "pass the tokenizer `padding=True`, and `truncation=True` with a `max_length`. "
            "Labels for each token must be padded too, as a data collator does."
        )
        return Finding(
            "ragged-list", "transformer", "The rows that the tokenizer is to join have unequal lengths.", (), fix
        )
    if "object_" in scene.message and odd is None:
        why = "Text, missing values, unequal rows, an array for a number, or booleans beside numbers give that dtype."
        fix = (
            "encode text, fill what is missing, pad unequal rows and make each entry one number. "
            "`np.stack` cells that are arrays. "
        )
        fix += "Then use `astype(np.float32)`."
        headline = f"A tensor holds numbers of one dtype, and {name} is an array of Python objects."
        return Finding("ragged-list", "creation", headline, (why,), fix, specific=type(data.value) is np.ndarray)
    return Finding(
        "ragged-list",
        "creation",
        f"A tensor is a rectangular block of numbers, and {name} is not.",
        (facts, "Every list at the same depth must have the same length. Ragged data has no shape."),
        (
            "make a separate tensor of each field, such as the features and the labels. If all are one series, "
            "make the list flat."
        )
        if odd is not None and None in (_length(rows[0]), _length(odd))
        else "pad the short rows with a value such as 0, truncate the long ones, or keep a list of tensors, "
        "which `pad_sequence(tensors, batch_first=True)` can pad."
        + " If they are padded already, mend that step."
        * any("pad" in written(link.node) for link in scene.behind(data)),
        figure=pictures.shapes([(row.caption, (_length(row) or 0,)) for row in (rows[0], odd)], [0], header="length")
        if odd is not None
        else None,
        specific=odd is not None or type(data.value) is np.ndarray,
    )


def not_all_numbers(scene: Scene) -> Finding | None:
    if (
        scene.name not in _BUILDERS
        or package_of(scene.callee.value) not in ("torch", "builtins")
        or not scene.arg(0).node
    ):
        return None
    if "None" in scene.message:
        what, fix = "`None`", "leave out the samples that have no value, or give them a number in its place."
    else:
        what, fix = "text", "convert it with `int` or `float`, or give each name an index through a dict."
    return Finding("not-a-tensor", "creation", f"{scene.arg(0)} holds {what}, and a tensor only numbers.", (), fix)


def to_numpy(scene: Scene) -> Finding | None:
    if _mixes_kinds(scene):
        return None
    recorded = "requires grad" in scene.message
    place = scene.find(r"convert (\S+) device")
    suspects = (x for x in _within(scene) if x)
    x = next(
        (x for x in suspects if (x.tensor.requires_grad if recorded else x.device != "cpu" or x.dtype == "bfloat16")),
        scene.sole_unknown if scene.name == "numpy" else Operand(),
    )
    if recorded:
        state, steps = "requires grad", ".detach()"
        why = "It is part of an autograd graph, and an array that shared its memory could change it unseen."
    elif place:
        state, why, steps = f"is on {place[0]}", "NumPy reads only the cpu's memory.", ".cpu()"
    else:
        state, why, steps = "has a dtype that NumPy lacks", "NumPy has no bfloat16 or float8.", ".float()"
    if x:
        steps = (
            ".detach()" * x.tensor.requires_grad + ".cpu()" * (x.device != "cpu") + ".float()" * (x.dtype == "bfloat16")
        )
    is_kept = any(step_name(one) == "append" for one in outwards(scene.line.step))
    if is_kept and x.real and x.tensor.is_leaf and steps == ".detach()":
        steps += ".clone()"  # or the array would follow every later update
    holder = next((operand for operand in scene.args if type(operand.value) is list), None)
    every = holder is not None and x and all(holder.items)
    # NumPy's arithmetic may have been meant as part of the loss, where detaching would hide the mistake.
    computes = recorded and scene.name not in ("numpy", "array", "asarray") and _is_numpys(scene.callee)
    trains_on_it = recorded and _is_differentiated(scene)
    in_a_pass = scene.model is not None or re.search("(?i)loss|criterion", getattr(scene.line.scope, "name", ""))
    if recorded and in_a_pass and not computes:
        why += " Detaching it here would stop the gradient, so stay with tensors if this step is to be trained through."
    twin = computes and hasattr(torch, scene.name) and not scene.name.startswith("arg")
    code = (
        mend(scene, holder, f"[t{steps} for t in _]") if holder is not None and every else mend(scene, x, f"_{steps}")
    )
    return Finding(
        "numpy-on-grad" if recorded else "device-mismatch" if place else "dtype-mismatch",
        "gradient_control" if recorded else "devices" if place else "dtypes",
        f"{x} {state}, so it cannot become a NumPy array.",
        (
            (f"{x.shaped}. " if x else "") + why,
            "" if scene.name == "numpy" else "NumPy and matplotlib call `.numpy()` on each tensor that they are given.",
        ),
        "stay with tensors, since `backward` needs their graph: `torch.stack` joins a list."
        if trains_on_it
        else f"use `{steps}.numpy()`. For a single number, such as a loss kept in a list, store `.item()`."
        + (f" Detaching stops the gradient: to keep it, compute with `torch.{scene.name}`." if twin else ""),
        None if computes or trains_on_it or (recorded and in_a_pass) else code,
        pictures.graph(scene, x) if recorded else None,
        specific=bool(x),
    )


def _is_differentiated(scene: Scene) -> bool:
    """Say whether `backward` is called on the variable that this statement sets."""
    statement: Any = scene.line.statement
    name = name_given_to(getattr(statement, "value", None))
    later = (one for one in ast.walk(scene.line.scope) if isinstance(one, ast.Attribute)) if name else ()
    return any(written(one) == f"{name}.backward" and one.lineno > statement.lineno for one in later)


def _is_numpys(function: Operand) -> bool:
    return package_of(function.value) == "numpy"


def negative_stride(scene: Scene) -> Finding:
    arrays = (x for x in _within(scene) if type(x.value) is np.ndarray and min(x.value.strides, default=0) < 0)
    x = next(arrays, None)
    facts = ""
    if x is not None:
        stride = tuple(step // x.value.itemsize for step in x.value.strides)
        facts = f"{x} has shape {x.value.shape} and stride {stride}, counted in elements."
    return Finding(
        "negative-strides",
        "storage",
        f"{'The array' if x is None else x} walks backwards through its memory, and a tensor cannot.",
        (facts, "In NumPy, `[::-1]`, `np.flip` and `np.rot90` reverse an array as a view with a negative stride."),
        "make a `.copy()` first (or use `np.ascontiguousarray`), or convert first and reverse with `torch.flip`.",
        mend(scene, scene.arg(0) if x is None else x, "_.copy()"),
        None if x is None else pictures.storage(x),
        specific=x is not None,
    )


def negative_step(scene: Scene) -> Finding:
    x, index = scene.arg(0), scene.arg(1).items
    steps = [part.value.step if type(part.value) is slice else None for part in index]
    whole = all(part.value in (slice(None), slice(None, None, -1)) for part in index if type(part.value) is slice)
    simple = scene.name == "getitem" and whole and all(type(part.value) is slice for part in index)
    return Finding(
        "negative-strides",
        "storage",
        f"{scene.written} steps backwards, and a tensor cannot have a negative stride.",
        (
            f"{x.shaped}." if x else "",
            "`[::-1]` reverses a list or a NumPy array, but no view of a tensor runs in reverse.",
        ),
        "use `torch.flip`, which makes a reversed copy.",
        instead(scene, f"_.flip({', '.join(str(dim) for dim, step in enumerate(steps) if step == -1)})")
        if simple
        else None,
    )


CAUSES = (
    (r"^must be real number, not (NoneType|str)|^'(str|NoneType)' object cannot be interpreted as", not_all_numbers),
    (
        r"cannot be converted to Scalar|only one element tensors can be|only integer tensors of a single element"
        r"|format string passed to Tensor",
        many_for_one,
    ),
    (
        r"expected sequence of length|^not a sequence|inhomogeneous shape|type numpy.object_"
        r"|not list$|^'list' object cannot",
        ragged,
    ),
    (r"numpy\(\) on Tensor that requires grad|device type tensor to numpy|unsupported ScalarType", to_numpy),
    (r"stride in the given numpy array is negative", negative_stride),
    (r"^step must be greater than zero", negative_step),
)
