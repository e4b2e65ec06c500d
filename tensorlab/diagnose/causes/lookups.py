"""A key or a position that a dict, a list or an array lacks, in code that works with tensors."""

import ast
import re
from collections import UserDict
from collections.abc import Iterable
from itertools import islice

import numpy as np
import torch
from torch.utils.data import DataLoader

from tensorlab.diagnose.causes.checkpoints import without_the_entry
from tensorlab.diagnose.causes.descriptions import ASKED_FOR
from tensorlab.diagnose.causes.origins import is_a_picture, is_beside_tensors, is_from_a_hook
from tensorlab.diagnose.causes.positions import past_the_end
from tensorlab.diagnose.causes.whence import whence
from tensorlab.diagnose.causes.wording import HOOK_A_MAP, Reading
from tensorlab.diagnose.evidence.lineage import Link
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stand_ins import is_a, is_sequence, is_tensor, package_of
from tensorlab.diagnose.explanation import Finding
from tensorlab.errors import did_you_mean
from tensorlab.figures.text import listed, plural, shorten
from tensorlab.introspect.source import written

_MOST_KEYS = 20_000  # that are compared with the one that is missing


def no_key(scene: Scene) -> Finding | None:
    table = scene.arg(0)
    if not isinstance(scene.error, KeyError) or scene.name not in ("getitem", "pop"):
        return None
    if is_a(table.value, UserDict):  # as a tokenizer's result is
        return _not_in_an_encoding(scene, table)
    if not table.known and isinstance(table.node, ast.Call) and scene.line.read(table.node.func).value is torch.load:
        why = (
            "A file holds only what was saved in it. A bare `state_dict` has just the weights, by their layers' names."
        )
        fix = (
            "see that this is the right file, and look at its `keys()`. If it is, "
            "pass a bare `state_dict` whole to the model's `load_state_dict`."
        )
        return Finding("checkpoint", "training", f"The file has no entry `{shorten(scene.message)}`.", (why,), fix)
    if not is_a(table.value, dict):
        return None
    key = scene.error.args[0]
    keys = [one for one in islice(dict.keys(table.value), _MOST_KEYS) if type(one) in (str, int)]
    key = int(key) if is_a(key, np.integer) else key
    if type(key) not in (str, int) or dict.__contains__(table.value, key) or not is_beside_tensors(scene):
        return None
    if found := _in_an_optimizer(scene, table, key):
        return found
    names = [one for one in keys if type(one) is str]
    shown = listed([f"`{shorten(repr(one))}`" for one in keys], most=6)
    why = f"It has {plural(dict.__len__(table.value), 'key')}." if len(keys) == _MOST_KEYS else f"Its keys are {shown}."
    why = why if keys else "It is empty."
    of_weights = without_the_entry(scene, table.value, key)
    told, fix = (
        of_weights or _mistaken_key(table, key) or _absent_key(table, key, whence(scene, scene.arg(1), "The key"))
    )
    if key in ASKED_FOR and ("Output" in type(table.value).__name__ or scene.raised_in.startswith("transformers")):
        table = table if table.node else Operand(role="the output")
        told, fix = "A model's output holds only what the call asked for.", f"pass {ASKED_FOR[key]} in the call."
    elif type(key) is str and not key.endswith(("weight", "bias")) and "vocabulary" not in fix:
        why += did_you_mean(key, names)
    if not of_weights and table.node is not None:
        why += f" {whence(scene, table)}"
    family = "checkpoint" if of_weights else "lookup"
    return Finding(family, "training", f"{table} has no entry `{shorten(repr(key))}`.", (told, why), fix)


def _in_an_optimizer(scene: Scene, table: Operand, key: str | int) -> Finding | None:
    if not scene.raised_in.startswith("torch.optim."):
        return None
    if scene.raised_in.endswith("lr_scheduler"):
        why = "A scheduler prepares the optimizer's groups when it is built, and not those that come later."
        fix = "give the optimizer all its parameters first, and then build the scheduler."
        return Finding("optimizer-setup", "training", f"A group of parameters has no `{key}`.", (why,), fix)
    if table.label in ("state", "p_state"):
        why = "That happens when it is loaded with the state of another kind of optimizer."
        fix = "resume with the kind that was saved, or load only the model's weights."
        return Finding("checkpoint", "training", f"The optimizer's state has no `{key}`.", (why,), fix)
    if table.label == "param_mappings":
        headline = "The optimizer keeps a state for a parameter that is in none of its groups."
        fix = "when you take a parameter out of a group, take it out of `optimizer.state` too. Or build a new one."
        return Finding("optimizer-setup", "training", headline, (), fix)
    return None


def _not_in_an_encoding(scene: Scene, table: Operand) -> Finding | None:
    if package_of(table.value) != "transformers" or scene.message != "'token_type_ids'":
        return None
    why = "By default a tokenizer gives them only for a model that has segments, as BERT does and RoBERTa does not."
    fix = "if your model has none, leave them out. If it has, pass the tokenizer `return_token_type_ids=True`."
    return Finding("lookup", "transformer", f"{table} has no `token_type_ids`.", (why,), fix)


def _mistaken_key(table: Operand, key: str | int) -> Reading | None:
    """The entry is there, or was meant to be, under a key of another form."""
    keys = list(islice(dict.keys(table.value), _MOST_KEYS))
    if str(key).startswith("tensor("):
        return "That is how a tensor prints.", "take the number out with `.item()` first."
    if twin := _twin_of(key, keys):
        return twin
    if type(key) is not str or not keys:
        return None
    if all(type(one) is int for one in keys):
        told = "It is keyed by numbers, as an optimizer's saved state is by each parameter's position."
        return told, "look the entry up by its number, and not by a name."
    if (not key.strip() or key.startswith("\ufeff")) and 2 * sum(len(str(one)) > 1 for one in keys) > len(keys):
        told = "A blank line, a spare space or a byte order mark in a file gives such a key."
        return told, "skip blank lines, `split()` with no argument, and read with `encoding='utf-8-sig'`."
    if len(key) > 1 and set(keys) == set(key):
        told = "It was made from that word's letters. Without a comma, `('word')` is text and not a tuple."
        return told, "write the names as a list, or add the comma."
    return None


def _absent_key(table: Operand, key: str | int, origin: str) -> Reading:
    keys, values = (list(islice(part(table.value), _MOST_KEYS)) for part in (dict.keys, dict.values))
    if "params" in keys and "lr" in keys:
        return "Each kind of optimizer has its own settings.", "use one of its keys, or an optimizer that has this one."
    if any(map(is_tensor, values)):
        return "", "use one of its keys, or add this one where the dict is made, or to the setting that lists them."
    if keys and all(type(one) is int for one in (key, *keys)) and max(keys) < 2 * dict.__len__(table.value):
        told = f"It has {plural(dict.__len__(table.value), 'id')}. A model can give any id below its number of outputs."
        fix = "if a model gave the id, use the table that it was trained with, or make its outputs match this one."
        return told, f"{fix} Otherwise add it to the table."
    fix = "use one of its keys, or mend the data or the step that gives this one. If it is right, add it to the dict."
    is_a_vocabulary = type(key) is str and all(type(one) is int for one in values)
    return origin, fix + " A vocabulary needs an id for unknown entries." * is_a_vocabulary


def _twin_of(key: str | int, others: Iterable[object]) -> Reading | None:
    for twin in (one for one in others if type(one) in (str, int) and _plainly(one) == _plainly(key)):
        return f"It does have `{twin!r}`.", "prepare both in the same way: their case, punctuation and type."
    return None


def _plainly(key: object) -> str:
    return str(key).lower().strip(".,;:!? \t\r\n") or str(key)


def not_in_it(scene: Scene) -> Finding | None:
    whole, x = scene.arg(0), scene.arg(1)
    if scene.name not in ("index", "remove") or not x.node or scene.args[2:] or not is_beside_tensors(scene):
        return None
    is_plain = type(x.value) in (str, int)
    why = f"{whence(scene, whole)} {whence(scene, x, str(x))}"
    fix = "if it belongs there, add it where that is made, and see that nothing cuts it off. If not, mend the data."
    why, fix = (_twin_of(x.value, whole.value) if is_plain and is_sequence(whole.value) else None) or (why, fix)
    sought = f"`{shorten(repr(x.value))}`" if is_plain else x
    return Finding("lookup", "indexing", f"{whole} does not hold {sought}.", (why,), fix)


def beyond_the_output(scene: Scene) -> Finding | None:
    x = scene.arg(0)
    if scene.name != "getitem" or not scene.raised_in.startswith("transformers.utils"):
        return None
    holds = listed([f"`{key}`" for key in dict.keys(x.value)]) if is_a(x.value, dict) else "what the call asked for"
    why = f"A model's output holds only {holds}. The loss is there, first, only when the model is given `labels`."
    return Finding(
        "lookup", "training", f"{x if x.node else 'The output'} has no such position.", (why,), "read it by name."
    )


def no_hooked_input(scene: Scene) -> Finding | None:
    """A hook is given only the arguments that were passed by position."""
    is_hooked = len(scene.frames) > 1 and scene.frames[-2].f_code.co_name == "inner"
    if not is_hooked or scene.name != "getitem" or type(scene.arg(0).value) is not tuple or scene.arg(0).value:
        return None
    why = "A hook is given only the inputs that were passed by position, and this module was called with none."
    fix = "pass the module its tensors by position, or register the hook with `with_kwargs=True`."
    return Finding("lookup", "training", f"{scene.arg(0)} is empty.", (why,), fix)


def wrong_index(scene: Scene) -> Finding | None:
    """A list or a string is indexed as a tensor or a dict is."""
    x = scene.arg(0)
    if scene.name not in ("getitem", "setitem") or not x.known or not is_beside_tensors(scene):
        return None
    if type(x.value) is str and re.search(r"\.(pth?|ckpt|tar|bin|pkl)$", x.value):
        return Finding(
            "checkpoint", "training", f"{x} is the file's path, and not what it holds.", (), "`torch.load` it first."
        )
    if type(x.value) is str:
        why = "Looping over a dict, such as a batch or a model's output, gives its keys and not its values."
        return Finding("lookup", "training", f"{x} is the text {shorten(repr(x.value))}.", (why,), "index the dict.")
    headline = f"{x} is a Python {type(x.value).__name__}, which takes only one integer or slice as its index."
    fix = "pick the tensor out of it first, or make it one with `torch.stack` or `torch.tensor`."
    if scene.message.endswith("not float"):
        headline = f"A list's index must be an integer, and {scene.arg(1)} is a float."
        why, fix = (
            "`/` gives a float, and so do a number written with a point and an element of a float tensor.",
            "divide with `//` where it is made, keep labels as `.long()`, or convert it with `int`.",
        )
        return Finding("dtype-mismatch", "indexing", headline, (why,), fix)
    if any(is_a(link.value, DataLoader) and len(link.picks) == 1 and link.name for link in scene.chain(x)[2:]):
        why = f"{whence(scene, x)} Looping over a loader gives batches, and not samples."
        return Finding(
            "lookup", "training", f"{x} is a whole batch.", (why,), "loop over the loader, and pass each batch."
        )
    if not x.value:
        fix = "where there is nothing, pass an empty array or tensor with the same columns, or skip this step."
    if "not str" in scene.message:
        fix = "take its parts by position, or unpack it. To use names, have the dataset or the model return a dict."
    return Finding("lookup", "indexing", headline, (f"It holds {plural(len(x.value), 'item')}.",), fix)


def tensor_as_dict(scene: Scene) -> Finding | None:
    x = scene.arg(0)
    if scene.name != "getitem" or not x or type(scene.arg(1).value) is not str:
        return None
    why = f"{x.shaped}. Only a dict has entries by name."
    fix = "use the tensor as it is. If a dict was expected, look at what the dataset or the model returns."
    return Finding("lookup", "indexing", f"{x} is one tensor, and not a dict.", (why,), fix)


def no_such_axis(scene: Scene) -> Finding | None:
    if not is_beside_tensors(scene):
        return None
    x = next((x for x in (*scene.operands, *scene.args) if type(x.value) is np.ndarray), Operand(role="the array"))
    axis, rank = scene.numbers
    fix = "see that it is the array that this line was written for. Name an axis that it has, or `reshape` it."
    if scene.name == "argmax" and rank == 1:
        fix = "for one sample's scores, leave `axis` out. With one score for each sample, compare it with a threshold."
    elif axis == rank == 2 and is_a_picture(scene, x):
        fix = "a grey picture has no axis for its channels, so load it with `convert('RGB')`."
    elif axis > 1 and is_from_a_hook(scene):
        fix = f"{HOOK_A_MAP} Otherwise {fix}"
    why = f"It has shape {x.value.shape}. {whence(scene, x)}" if x.known else f"It is {rank}-D."
    return Finding("dim-out-of-range", "combining", f"{x} has no axis {axis}.", (why,), fix)


def beyond_an_array(scene: Scene) -> Finding | None:
    x, indexes = scene.arg(0), scene.name in ("getitem", "setitem") or scene.name.endswith("_")
    if not indexes or not is_beside_tensors(scene):
        return None
    if not x.known and (sizes := scene.find(r"for axis \d+ with size (\d+)")):
        why, fix = past_the_end(scene, x, int(sizes[0]))
        return Finding("index-out-of-range", "indexing", f"{x} has no position {scene.numbers[0]}.", (why,), fix)
    if type(x.value) not in (np.ndarray, list, tuple) or x.label.endswith(".shape"):
        return None
    index = scene.arg(1)
    asked = scene.numbers[0] if scene.numbers else index.integer
    size = f"has shape {x.value.shape}" if type(x.value) is np.ndarray else f"holds {plural(len(x.value), 'item')}"
    headline = f"The index is past the end of {x}." if asked is None else f"{x} has no position {asked}."
    why = f"It {size}, and counting starts at 0. {whence(scene, x)}"
    length = int(scene.find(r"with size (\d+)")[0]) if "with size" in scene.message else len(x.value)
    if any(_counts_classes_that_occur(link) for link in scene.chain(x)):
        told = "It has a row and a column only for each class that occurs."
        fix = "name the classes with `labels=`. If all should occur, see why one does not."
    else:
        told, fix = past_the_end(scene, x, length)
    return Finding("index-out-of-range", "indexing", headline, (f"{why} {told}",), fix)


def _counts_classes_that_occur(link: Link) -> bool:
    is_sklearns = package_of(link.callee) == "sklearn" and "confusion_matrix(" in written(link.node)
    return is_sklearns and "labels=" not in written(link.node)


CAUSES = (
    (r"^substring not found| not in list$", not_in_it),
    (r"invalid data type 'str'|too many indices for tensor|only integers, slices", tensor_as_dict),
    (r"^('.*'|-?\d+|np\.int\d+\(-?\d+\))$", no_key),
    (r"^tuple index out of range", beyond_the_output),
    (r"^tuple index out of range", no_hooked_input),
    (r"^(list|tuple|string) indices must be integers", wrong_index),
    (r"^axis -?\d+ is out of bounds for array", no_such_axis),
    (r"^index -?\d+ is out of bounds for axis|^(list|tuple) (assignment )?index out of range", beyond_an_array),
)
