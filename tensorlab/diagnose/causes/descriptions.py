"""What an object that is no tensor is, how the user came by it, and what to do with it."""

import ast
import re
from collections.abc import Mapping
from types import FunctionType
from typing import Any

import numpy as np
from torch import load, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, Dataset

from tensorlab.diagnose.causes.origins import is_from_a_hook
from tensorlab.diagnose.causes.whence import making_of, whence
from tensorlab.diagnose.causes.wording import Reading
from tensorlab.diagnose.evidence.lineage import Link, Place
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.evidence.stand_ins import function_behind, is_a, is_tensor, package_of
from tensorlab.figures.text import listed, plural, shorten
from tensorlab.introspect.bindings import parameters_of
from tensorlab.introspect.nested import stored_in
from tensorlab.introspect.source import definition_of, parent_of, written

GYMNASIUM = "A Gymnasium environment's `reset` returns a pair: the observation, and further information."
ASKED_FOR = {
    "loss": "`labels`, to a model with a head,",
    "attentions": "`output_attentions=True`",
    "hidden_states": "`output_hidden_states=True`",
}
CALL_IT = "call it, with brackets after its name."
_OF_ONE_LAYER = {"weight", "bias", "running_mean", "running_var", "num_batches_tracked"}
# By the name of its type or base: what the object is, how one usually comes by it, and what to do.
_KINDS = {
    "ndarray": (
        "a NumPy array",
        "PyTorch does not convert arrays for you.",
        "convert it with `torch.as_tensor`, and with `.float()` if it is NumPy's float64.",
    ),
    "list|deque": (
        "a list",
        "PyTorch does not convert lists for you. A batch from a `DataLoader` is a list too, of its samples' fields.",
        "use `torch.tensor` for numbers and `torch.stack` for tensors, or unpack a batch, as in `x, y = batch`.",
    ),
    "Size": ("a tensor's shape", "A shape holds the sizes, and not the values.", "use the tensor, or index the shape."),
    "tuple": ("a tuple", "A function that returns several values returns a tuple.", "unpack it, and pass the tensor."),
    "NoneType": (
        "`None`",
        "A function or a `forward` that ends without `return` gives `None`. So does a dict's `get` that finds nothing.",
        "find where it is made, and see that a value is returned or assigned there.",
    ),
    "str|.*Path": ("text", "A name or a path is not the data that it stands for.", "load or encode it first."),
    "int|float|float32|float64|int64": (
        "a plain number",
        "`.item()` gives one, and a total that starts at 0 stays one if nothing is added to it.",
        "keep the tensor, or make one of the shape that is needed with `torch.tensor`.",
    ),
    "method|function|builtin_function_or_method": ("a function that has not been called", "", CALL_IT),
    "type": (
        "a class",
        "A layer or a model must be built before it is used.",
        "build one, with brackets after its name.",
    ),
    r"\w*Image(File)?": (
        "a PIL image",
        "",
        "convert it with torchvision's `ToTensor()`. `torch.as_tensor(np.array(image))` leaves its channels last.",
    ),
    "DataFrame|Series": ("a pandas table or column", "", "convert its numbers with `torch.tensor(data.to_numpy())`."),
    "PackedSequence": (
        "a packed sequence",
        "Only recurrent layers take one.",
        "for all its steps as rows, take `.data`. To have the padded batch again, use `pad_packed_sequence`.",
    ),
    "generator|map|zip": ("an iterator", "", "collect its items with `list(...)` first."),
    "DataLoader|Dataset": (
        "a whole `{}`",
        "",
        "loop over a `DataLoader` and use each batch, or take `dataset[0]` for one sample.",
    ),
    "Optimizer": ("an optimizer", "", "call `backward` on the loss, and `step` and `zero_grad` on the optimizer."),
    "Module": (
        "a `{}` module",
        "`nn.ReLU(x)` and the like build a layer, and do not apply it.",
        "build the layer first, and pass on the result of calling it.",
    ),
    "return_types": (
        "a pair of tensors, `values` and `indices`",
        "With a `dim`, `max` and `min` return both, as `sort` and `topk` always do.",
        "take `.values` or `.indices`, or use `amax` or `argmax`.",
    ),
    "_IncompatibleKeys": (
        "the report that `load_state_dict` returns",
        "That method changes the model in place.",
        "call it on a line of its own, and do not assign its result.",
    ),
    "Axes": (
        "a single plot",
        "`subplots` gives an array only for several.",
        "leave the index out. To have an array even of one plot, pass `subplots` `squeeze=False`.",
    ),
    "BytesIO|bytes": ("a file's bytes", "", "decode them first, with the library for that kind of file."),
    ".*": ("a `{}`", "", "see what gave it, and that this is the kind of object that the step takes."),
}


def is_weights(value: Any) -> bool:
    """Say whether `value` is a `state_dict`, or a checkpoint that holds one."""
    tables = [one for one in (value, *dict.values(value)) if is_a(one, dict)] if is_a(value, dict) else []
    return any(map(is_a_state_dict, tables))


def is_a_state_dict(table: dict[Any, Any]) -> bool:
    """A batch may have a `weight` too, so that name counts only after a layer's, or beside nothing but a `bias`."""
    names = [str(key) for key, part in dict.items(table) if is_tensor(part)]
    is_one_layers = "weight" in names and set(names) <= _OF_ONE_LAYER
    return is_one_layers or any(re.search(r"\.(in_proj_)?weight|^weight_[ih]h", name) for name in names)


def holds_tensors(value: Any) -> bool:
    return is_a(value, dict | list | tuple) and any(is_tensor(part) for _, part in stored_in(value))


def describe(scene: Scene, x: Operand, kind: str) -> tuple[str, str, str]:
    """Say what the operand is, how it came to be that, and what to do. `kind` names its type."""
    link = making_of(scene, x)
    made = link if link and not link.picks else None
    what, why, fix = _by_content(scene, x, kind, made) or _by_type(x, kind, made)
    for read in (_enumerated, _BY_KIND.get(kind)):
        if reading := read and read(scene, x, made):
            why, fix = reading
            break
    return what, f"{whence(scene, x)} {why}".strip(), fix


def _by_type(x: Operand, kind: str, made: Link | None) -> tuple[str, str, str]:
    bases = (base.__name__ for base in (DataLoader, Dataset, Optimizer, nn.Module) if is_a(x.value, base))
    name = "return_types" if type(x.value).__module__ == "torch.return_types" else next(bases, kind)
    if name == "Module" and made and package_of(made.callee) == "__main__" and not made.node.args:
        name = ""  # the user's own model, which was given no input
    what, usual, fix = next(told for pattern, told in _KINDS.items() if re.fullmatch(pattern, name))
    # The usual way to come by such a thing is beside the point for one that is written out.
    is_written_out = (
        made and isinstance(made.node, ast.Constant | ast.List | ast.ListComp) and written(made.node) != "0"
    )
    return what.format(kind), "" if is_written_out else usual, fix


def _by_content(scene: Scene, x: Operand, kind: str, made: Link | None) -> tuple[str, str, str] | None:
    if is_weights(x.value):
        fix = "build the model, then pass the saved weights to its `load_state_dict`."
        fix += "".join([f" They are under `[{key!r}]`." for key, part in dict.items(x.value) if is_weights(part)][:1])
        return "a dict of saved weights", "`torch.load` returns what was saved, and a `state_dict` is not a model.", fix
    if is_a(x.value, Mapping) or re.search(r"Output|^dict$|Encoding", kind):
        return f"a `{kind}`, which holds several values by name", *_of_a_mapping(scene, x, kind)
    if made and is_a(x.value, nn.Module) and made.callee is load:
        why = "The file was saved with `torch.save(model, ...)`, and not from a dict or a `state_dict()`."
        return f"a whole model, a `{kind}`", why, "use it as the model, or take its `state_dict()`."
    if package_of(x.value) == "__main__" and not is_a(x.value, nn.Module | Dataset | type | FunctionType):
        inner = [f"`{x.label}{step}`" for step, part in stored_in(x.value) if is_tensor(part)]
        if inner and x.label:
            fix = f"if you mean a tensor in it, pass that: {listed(inner, 'or', most=4)}."
            return f"a `{kind}`", "", f"{fix} Otherwise give the class what this step needs, such as `__len__`."
    if made and kind == "bool" and isinstance(made.node, ast.Compare):
        why = (
            "`==` works element by element only between tensors or arrays. A list, a tuple or `None` gives one answer."
        )
        return "one `True` or `False`", why, f"see that both sides of {made} are tensors."
    return None


def _of_a_mapping(scene: Scene, x: Operand, kind: str) -> Reading:
    keys = listed([f"`{key}`" for key in dict.keys(x.value)], most=5) if is_a(x.value, dict) else ""
    if scene.name == "backward":
        fix = "call it on the loss in it. If there are several to train on, add them up first."
    elif "`last_hidden_state`" in keys:
        fix = "take the one that you need. For class scores, put a linear layer on it or load a model with a head."
    elif "Output" in kind or re.search("logits|hidden_state", keys):
        fix = "take the one that you need, such as `.logits` of a model's output."
    else:
        fix = (
            "if they are a model's arguments, pass them with `**`. Otherwise take the one that you need, "
            "or handle each by itself."
        )
    return keys and f"It holds {keys}.", fix


def _of_a_tuple(scene: Scene, x: Operand, made: Link | None) -> Reading | None:
    if made and step_name(made.node) == "saved_tensors":
        return "That is a tuple even when it holds one tensor.", f"unpack it: `({x.label},) = ctx.saved_tensors`."
    if x.known and x.value and all(type(item) is str for item in x.value):
        return (
            "It holds text, which a `DataLoader` batches as a tuple.",
            "have the dataset return numbers: an index for a label, and token ids for a text.",
        )
    if x.known and len(x.value) > 1 and all(type(item) in (int, float) for item in x.value):
        return (
            "It holds plain numbers.",
            "where one number is needed, pass one, or use each by itself. For a tensor, use `torch.tensor`.",
        )
    if made and step_name(made.node) == "reset":
        return GYMNASIUM, "unpack it, and use the first part alone."
    layers = nn.Module.children(scene.asked.callee.value) if scene.asked else ()
    if (made and is_a(made.callee, nn.RNNBase | nn.MultiheadAttention)) or any(is_a(one, nn.RNNBase) for one in layers):
        why = "A recurrent layer returns (output, state), and attention returns (output, weights)."
        return why, "unpack it in a `forward` of your own, as in `out, _ = layer(x)`, and pass `out` on."
    return _of_tensors(scene, x, made)


def _of_tensors(scene: Scene, x: Operand, made: Link | None) -> Reading | None:
    if any(is_a(link.value, Mapping) and "Encoding" in type(link.value).__name__ for link in scene.behind(x)[:6]):
        return "A tokenizer gives lists unless it is told otherwise.", "pass it `padding=True, return_tensors='pt'`."
    if scene.name in ("add", "add_") and (any(scene.args) or "'Tensor'" in scene.message):
        fix = "make it a tensor with `torch.tensor`. Then `+` adds element by element, and `torch.cat` joins."
        return "`+` adds to a tensor, and does not append.", fix
    if x.known and len(x.value) == 1 and made and isinstance(made.node, ast.Tuple) and not x.items[0]:
        return "A comma at the end of a line makes a tuple.", "take the comma out."
    if type(x.value) is list and x.value and all(type(one) is np.ndarray for one in x.value):
        return (
            "It holds NumPy arrays.",
            "join them with `np.stack` or `np.concatenate`, and then make a tensor of that.",
        )
    if not (x.known and x.value and all(x.items)):
        return None
    why = f"It holds {plural(len(x.value), 'tensor')}, of shape {listed([str(one.shape) for one in x.items], most=3)}."
    why += " A comma at the end of a line makes a tuple." * (type(x.value) is tuple and len(x.value) == 1)
    joined = "`torch.stack`, or `torch.cat` if each has a batch dimension already"
    if made and is_a(made.callee, nn.Module) and len({one.shape for one in x.items}) == 1 < len(x.value):
        return (
            why,
            "unpack it, and pick the one that you need. To train several heads, give each a loss, or average them.",
        )
    each = " If all are needed apart, do this step to each, and keep them together." * isinstance(
        scene.error, AttributeError
    )
    return why, f"unpack it or pick the one that you need.{each} To join tensors of one shape, use {joined}."


def _of_text(scene: Scene, x: Operand, made: Link | None) -> Reading | None:
    if not x.known:
        return None
    from_a_dict = any(type(link.value) is dict or isinstance(link.node, ast.Dict) for link in scene.chain(x))
    if re.search(r"_(output|state|logit)s?$|^(logits|loss)$", x.value) and not from_a_dict:
        why = f"Unpacking a model's output gives its keys, such as {x.value!r}, and not its tensors."
        return why, f"keep the output whole, and read `.{x.value}` from it."
    if any(map(_gives_keys, scene.chain(x))):
        why = f"Unpacking a dict, or looping over one, gives its keys, such as {shorten(x.value)!r}."
        return why, "keep the dict whole, and index it by name. Or loop over its `values()`."
    return None


def _gives_keys(link: Link) -> bool:
    """A loader batches text as a list or a tuple, so one bare string from a batch can only be a key."""
    match link.picks:
        case [Place()]:
            return isinstance(link.node, ast.Dict) or is_a(link.value, Mapping)
        case [_, Place()]:
            return is_a(link.value, DataLoader) or link.callee is DataLoader
    return False


def _of_none(scene: Scene, x: Operand, made: Link | None) -> Reading | None:
    if x.label.endswith("pad_token_id"):
        why = "Some tokenizers, such as GPT-2's, have no token for padding."
        return why, "set the tokenizer's `pad_token` to its `eos_token`."
    if is_from_a_hook(scene) and "grad" in x.label:
        why = "A backward hook gets no gradient for what does not require one, and does not run before `backward`."
        return why, "call `requires_grad_()` on the input, and `backward` before this line."
    default = parameters_of(scene.line.scope).get(x.label)
    if (made is None or made.node is x.node) and isinstance(default, ast.Constant) and default.value is None:
        return "That is its default.", f"pass `{x.label}`, or switch off the step that needs it."
    if any(step_name(link.node) == "char_to_token" for link in scene.behind(x)):
        why = "`char_to_token` gives `None` for a space, or for text that was cut off."
        return why, "ask for an answer's last character, and give one that was cut off a position to ignore."
    if made and made.is_default:
        return "", f"pass `{made.name}` there, or skip this step when it is `None`."
    if made and (silent := _never_returns(made.callee)):
        return f"`{silent}` has no `return`, and so gives `None`.", "end it by returning its result."
    if made and isinstance(made.node, ast.Call) and written(made.node.func).endswith("imread"):
        return "`imread` gives `None` for a file that it cannot read.", "check the file's path."
    if made and (option := ASKED_FOR.get(step_name(made.node))):
        return "A `transformers` model's output holds only what the call asked for.", f"pass {option} in the call."
    return None


def _never_returns(maker: Any) -> str:
    """Return the name of the user's function or `forward`, if nothing in it returns a value."""
    function, _ = function_behind(maker)
    source = definition_of(function) if is_a(function, FunctionType) else None
    if source is None or any(isinstance(node, ast.Return) and node.value for node in ast.walk(source)):
        return ""
    return str(function.__qualname__)


def _enumerated(scene: Scene, x: Operand, made: Link | None) -> Reading | None:
    """The count is taken for the inputs, or the whole batch for the labels."""
    for link in scene.chain(x):
        match parent_of(link.node), link.picks:
            case ast.For(ast.Tuple([ast.Name(count), ast.Name(item)]), ast.Call(ast.Name("enumerate"))), [_, place]:
                if (place == Place(0) and type(x.value) is int) or (type(x.value) is list and any(x.items)):
                    why = f"`enumerate` gives a count in `{count}`, and the whole batch in `{item}`."
                    return why, "write `for step, (x, y) in enumerate(loader)`, or leave out `enumerate`."
    return None


_BY_KIND = {"tuple": _of_a_tuple, "list": _of_tensors, "str": _of_text, "NoneType": _of_none}
