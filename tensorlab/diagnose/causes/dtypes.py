"""Dtypes that an operation refuses: two that differ, or one of the wrong kind."""

import ast
import math
import re

import torch
from torch import nn

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.origins import is_shared
from tensorlab.diagnose.causes.truth import unbracketed
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.explanation import Finding
from tensorlab.diagnose.mending import mend, out_of_place
from tensorlab.figures.text import listed
from tensorlab.introspect.bindings import parameters_of
from tensorlab.introspect.source import names_in, parent_of

# PyTorch's messages use the names of C++ types, and of the methods that convert to them.
_METHODS = {
    "float32": "float",
    "float64": "double",
    "float16": "half",
    "bfloat16": "bfloat16",
    "int64": "long",
    "int32": "int",
    "int16": "short",
    "int8": "char",
    "uint8": "byte",
    "bool": "bool",
}
_SOURCES = {
    "float64": "NumPy makes float64 (double) by default and `from_numpy` keeps it, while PyTorch's default is float32.",
    "int64": "Whole numbers in `torch.tensor` or `arange` give int64 (long).",
    "uint8": "Images are usually stored as uint8, from 0 to 255.",
    "bool": "Comparisons give bool.",
}


def _named(scene: Scene) -> list[str]:
    """Return the dtypes in the message, by their usual names."""
    text = re.sub("long int|long long|__int64", "long", scene.message.lower()).replace("unsigned char", "byte")
    usual = {method: dtype for dtype, method in _METHODS.items()} | {dtype: dtype for dtype in _METHODS}
    return list(dict.fromkeys(usual[word] for word in re.findall(r"([a-z\d]+?)(?:tensor)?\b", text) if word in usual))


def _cast(dtype: str) -> str:
    return f".{_METHODS[dtype]}()" if dtype in _METHODS else f".to(torch.{dtype})"


def mismatch(scene: Scene) -> Finding:
    named = _named(scene)
    tensors = [x for x in scene.tensors if len(named) < 2 or x.dtype in named or "complex" in x.dtype]
    if scene.name == "setitem" or scene.name.startswith(("scatter", "index_")):
        tensors = [x for x in (scene.arg(0), scene.arg(2 if scene.name == "setitem" else 3, "src", "source")) if x]
    if re.search(r"(?i)^(cross_?entropy|nll)", scene.name):  # class indices are meant to differ
        tensors = [x for x in tensors if x is not scene.arg(1, "target") or x.tensor.is_floating_point()]
    kinds = {x.dtype: x for x in reversed(tensors)}
    found = len(kinds) > 1
    dtypes = list(dict.fromkeys(x.dtype for x in tensors)) if found else named
    # A layer keeps its weights' dtype, and a destination its own; otherwise the default is the likeliest aim.
    keeps = [
        *(() if scene.in_loss else scene.weights),
        *(tensors[:1] if scene.name.endswith("_") or scene.name == "setitem" else ()),
    ]
    floats = sorted(dtype for dtype in dtypes if "float" in dtype)
    aim = next((x.dtype for x in keeps), "float32" if "float32" in dtypes or not floats else floats[-1])
    # A cast must not lose the imaginary part, or the fractions.
    aim = next((one for one in dtypes if "complex" in one), floats[-1] if floats and "float" not in aim else aim)
    odd = next((x for x in tensors if x.dtype != aim), Operand())
    facts = listed([f"{kinds[dtype]} is {dtype}" for dtype in dtypes]) if found else ""
    fix = f"convert {odd if odd else 'one operand'} with `{_cast(aim)}`, or give all one dtype with `.to(dtype)`."
    if pixels := bool(odd) and odd.dtype == "uint8":
        fix = f"convert {odd} with `{_cast(aim)}`. If it holds pixels, divide by 255 too."
    # Which of two float dtypes was meant is plain only from a layer's weights, or for NumPy's float64.
    plain = bool(odd) and "float" in aim and not pixels and (bool(keeps) or "16" not in odd.dtype + aim)
    # An argument or a weight takes its dtype on to other steps, which one cast would leave as they are.
    passed = odd.node is not None and not names_in(odd.node).isdisjoint(parameters_of(scene.line.scope))
    is_written_to = odd is scene.arg(0) and (scene.name.endswith("_") or scene.name == "setitem")
    in_passing = passed and scene.layer is None and not scene.in_loss
    if doubt := odd and _against_a_cast(scene, odd):
        plain, fix = False, doubt
    elif odd and odd.dtype == "float32" and aim == "float16" and scene.weights and odd.device == "cpu":
        plain, fix = (
            False,
            f"convert {odd} with `{_cast(aim)}`, or the whole model with `.float()`, which suits a CPU better.",
        )
    elif odd and odd.dtype == "int64" and scene.layer_is(nn.Linear | nn.RNNBase):
        plain = plain and not passed and scene.layer_is(nn.Linear)
        fix += " If they are ids and not quantities, use an `nn.Embedding`."
    elif odd.node and (in_passing or is_written_to or (odd.real and odd.tensor.is_leaf and odd.tensor.requires_grad)):
        plain, fix = False, f"{fix} Do that where the data or the weights are made, so that every step gets it."
        if is_written_to and odd.dtype == "int64":
            fix = f"if the values are whole numbers, such as classes, `.long()` them. Otherwise {fix}"
    return Finding(
        "dtype-mismatch",
        "dtypes",
        f"The dtypes differ: {facts}."
        if found
        else f"The dtypes in {scene.written} differ: {listed(dtypes) or 'they must match'}.",
        (
            " ".join(_SOURCES[dtype] for dtype in dtypes if dtype in _SOURCES and dtype != aim)
            + scene.clue(odd, r"numpy|np\.|double|float64|half|arange"),
            "Elementwise arithmetic promotes mixed dtypes. Matrix products, layers, some losses, and "
            "writes through a mask or a list of indices do not.",
        ),
        fix,
        mend(scene, odd, f"_{_cast(aim)}") if found and plain else None,
        pictures.shapes([kinds[dtype] for dtype in dtypes], note="dtype") if found else None,
        specific=found,
    )


def _against_a_cast(scene: Scene, x: Operand) -> str:
    """Return the fix for a step that would run after a cast, and still be wrong."""
    if scene.in_loss and x is scene.arg(0) and not x.tensor.is_floating_point():
        return "pass the model's own output, as floats. Chosen classes have no gradient."
    if x.readable and x.dtype != "bool" and not x.tensor.is_complex():
        if (
            re.search("BCE|binary_", scene.name)
            and x is scene.arg(1)
            and not 0 <= x.tensor.min() <= x.tensor.max() <= 1
        ):
            return f"scale {x} to floats between 0 and 1. For more than two classes, use `cross_entropy`."
        if x.dtype == "float64" and x.tensor.abs().max() > 2**24:
            return (
                f"give all one dtype. float32 would round the large numbers in {x}, so scale them first or use float64."
            )
    return ""


def needs_floats(scene: Scene) -> Finding:
    x = next((x for x in scene.tensors if not x.tensor.is_floating_point()), scene.sole_unknown)
    gradients = "require gradients" in scene.message
    dtype = x.dtype if x else next(iter(_named(scene)), "an integer or bool type")
    fix = "convert to float32 with `.float()`, or make it so from the start: `1.0` for `1`, or `dtype=torch.float32`."
    fix = "convert to float32 with `.float()`." if dtype == "bool" else fix
    fix += " Scale audio samples to between -1 and 1 too." * (samples := dtype in ("int16", "int32") and not gradients)
    if scene.in_loss and x is scene.arg(0) and dtype != "uint8":
        fix = "pass the model's raw output first and the labels second. Do not take its `argmax` before the loss."
        fix += " Leave that cast out: only class labels need `.long()`." * (step_name(x.node) == "long")
    if scene.asked and "num_labels" in vars(scene.asked.callee.value) and "mse" in scene.message:
        fix = "with one label the model predicts a quantity, so pass floats. For classes, set `num_labels`."
    if scene.name in ("rand", "randn"):
        fix = "it draws only floats. For whole numbers use `torch.randint`."
    elif gradients and scene.name == "tensor":
        fix = "write the numbers as floats, `1.0` for `1`, or pass `dtype=torch.float32`."
    elif gradients and scene.origin(x, r"argmax|\.max\("):
        fix = "chosen classes have no gradient. Compute the loss from the model's scores."
    elif gradients and scene.name == "Parameter":
        fix += " If it is not to be trained, use `register_buffer`."
    needed = "numbers" if dtype == "bool" and not gradients else "a floating-point tensor"
    pixels = dtype == "uint8" and scene.layer is not None
    plain = not (scene.in_loss or gradients or scene.name.endswith("_") or pixels or samples)
    # Ids are not weights to draw by, nor labels colours to blend. A square of answers may come from broadcasting.
    plain = plain and scene.name not in ("multinomial", "interpolate")
    plain = plain and not (x and dtype == "bool" and x.ndim == 2 and x.shape[0] == x.shape[1])
    return Finding(
        "dtype-mismatch",
        "autograd" if gradients else "dtypes",
        f"{'A gradient' if gradients else scene.written} needs {needed}, and {x} is {dtype}.",
        (
            "A gradient has fractions, which that dtype cannot hold."
            if gradients
            else "PyTorch does not have this step for that dtype, and does not convert it for you.",
            _SOURCES.get(dtype, ""),
        ),
        fix,
        mend(scene, x, "_.float()") if plain else None,
        pictures.shapes([x], note="dtype"),
        specific=bool(x) or scene.name == "tensor",
    )


def result_does_not_fit(scene: Scene) -> Finding:
    if scene.in_loss:  # the write is the loss's own affair
        return mismatch(scene)
    if "dropout" in scene.name.lower():
        fix = "if they are ids, put it after the embedding. If they are quantities, convert them with `.float()`."
        return Finding("dtype-mismatch", "dtypes", "Dropout scales its input, so it cannot take integers.", (), fix)
    if "input types" in scene.message and not scene.tensors:
        headline = "Tensors of different dtypes are joined into one that cannot hold them all."
        return Finding("dtype-mismatch", "dtypes", headline, (), "give them, or every sample of a dataset, one dtype.")
    result, held = (*_named(scene), "another dtype")[:2]
    x = next((x for x in scene.tensors if x.dtype == held), scene.sole_unknown)
    lenders = (one.at(one.node.value) for one in scene.behind(x, ast.Attribute) if one.node.attr == "dtype")
    model = next((one for one in lenders if (lender := Operand(value=one.value)) and lender.dtype == held), None)
    return Finding(
        "dtype-mismatch",
        "dtypes",
        f"The result is {result}, and cannot be written in-place into {x}, which is {held}.",
        ("An in-place operation keeps its tensor's dtype. Dividing with `/`, or mixing in a float, gives floats.",),
        f"convert with `{_cast(result)}` first, or use the out-of-place form. For whole numbers, make the other "
        "operands integers, and divide with `//`." + f" Its dtype may come from {model}." * bool(model),
        None if model or is_shared(scene, x) else out_of_place(scene),
        pictures.shapes(scene.tensors, note="dtype"),
        specific=bool(x),
    )


def needs_mask(scene: Scene) -> Finding:
    given = scene.tensors[1:] if scene.name.startswith("masked") and scene.arg(0) else scene.tensors
    logical = "invert" in scene.message or "bitwise" in scene.message
    x = next((x for x in given if (x.tensor.is_floating_point() if logical else x.dtype != "bool")), Operand())
    why = "Ones and zeros stored as numbers are not a mask."
    fix = (
        "make the mask with a comparison: `mask != 0` (or `.bool()`) is true at the ones, and `mask == 0` at the zeros."
    )
    if x.has_fractions:
        why, fix = (
            f"{x} holds fractions.",
            "if they are scores, compare them with a threshold, or one-hot their `argmax`.",
        )
    if scene.name == "xor":
        why, fix = "`^` is exclusive or.", "for a power, write `**`."
    elif isinstance(step := scene.line.step, ast.BinOp) and isinstance(parent_of(step), ast.Compare):
        why, fix = "`&` and `|` bind tighter than a comparison.", "put the comparison in brackets."
    why, fix, code = unbracketed(scene) or (why, fix, None)
    return Finding(
        "dtype-mismatch",
        "indexing",
        f"{scene.written} needs a boolean mask" + (f", and {x} is {x.dtype}." if x else "."),
        (why,),
        fix,
        code,
        pictures.shapes([x], note="dtype"),
        specific=bool(x),
    )


def not_for_masks(scene: Scene) -> Finding:
    x = next((x for x in scene.tensors if x.dtype == "bool"), scene.sole_unknown)
    return Finding(
        "dtype-mismatch",
        "dtypes",
        f"{x} is bool, and {scene.written} needs numbers.",
        ("A comparison gives `True` and `False`, which PyTorch does not subtract, negate or rank.",),
        "invert a mask with `~`, compare two with `^`, or convert to numbers with `.float()` or `.long()`.",
        specific=bool(x),
    )


def too_large(scene: Scene) -> Finding:
    x = scene.arg(0)
    numbers = (n for n in scene.operands if type(n.value) in (int, float) and 127 < abs(n.value) < math.inf)
    number = max(numbers, key=lambda n: abs(n.value), default=None)
    if not x or number is None:
        fix = "take the limit from `torch.finfo` or `torch.iinfo`, or use a wider dtype."
        return Finding(
            "dtype-range", "dtypes", "A number is too large for the tensor's dtype.", (), fix, specific=False
        )
    floating = x.tensor.is_floating_point()
    limits = (torch.finfo if floating else torch.iinfo)(x.tensor.dtype)
    return Finding(
        "dtype-range",
        "dtypes",
        f"{number.value:g} overflows {x.dtype}, the dtype of {x}.",
        (f"{x.dtype} holds numbers from {limits.min:g} to {limits.max:g}.",),
        f"use `torch.{'f' if floating else 'i'}info(torch.{x.dtype}).{'min' if number.value < 0 else 'max'}`, "
        "which is as far as the dtype goes, or a wider dtype.",
        figure=pictures.bits(number.value, x.tensor.dtype) if floating else None,
    )


CAUSES = (
    (r"[Ee]xpected (object of )?scalar type", mismatch),
    (
        r"(have|share) (the )?same (dtype|datatype|scalar type)|Found dtype \w+ but expected|mixed dtype"
        r"|Input type .* should be the same|dtypes match|dtype to be equal to|does not match weight dtype"
        r"|input must have the type|^\w+ did not match \w+$|[Ee]xpected dtype .* for `\w+`",
        mismatch,
    ),
    (r"can't be cast to the desired output type", result_does_not_fit),
    (
        r"only supports boolean masks|to be a boolean tensor|expected BoolTensor|operator.invert|\"bitwise_\w+\" not",
        needs_mask,
    ),
    (r"the `-` operator.* bool tensor|does not support bool input", not_for_masks),
    (
        r"could not infer output dtype|only support floating|Expected a floating point or complex|non-floating tensors"
        r"|dtype can require gradients|not implemented for '(Long|Int|Short|Char|Byte|Bool)'"
        r"|only supports floating-point|expected a tensor of floating point",
        needs_floats,
    ),
    (r"cannot be converted to type .* without overflow", too_large),
)
