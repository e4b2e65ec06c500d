"""A line with more, or fewer, names than there are values."""

import ast
from dataclasses import replace
from typing import Any

from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence
from torch.utils.data import DataLoader

from tensorlab.diagnose.causes.descriptions import describe
from tensorlab.diagnose.causes.origins import is_about_tensors, is_beside_tensors, loops_over_a_loader
from tensorlab.diagnose.causes.whence import making_of, whence
from tensorlab.diagnose.causes.wording import Reading
from tensorlab.diagnose.evidence.lineage import Link, Place
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.evidence.stand_ins import is_a, is_sequence, is_tensor
from tensorlab.diagnose.explanation import Finding
from tensorlab.figures.text import plural

_ONE_EACH = "write one name for each value that it holds, or make it hold those that this line needs."


def not_unpacked(scene: Scene) -> Finding | None:
    if scene.name != "iter":
        return None
    x = scene.arg(0)
    if (
        told := _by_its_source(scene, x)
        or _by_its_value(scene, x)
        or _by_its_callee(scene, x)
        or _by_its_count(scene, x)
    ):
        headline, why, fix = told
        return Finding("not-a-tensor", "combining", headline, (why,), fix)
    return None


def _by_its_source(scene: Scene, x: Operand) -> tuple[str, str, str] | None:
    if scene.origin(x, r"confusion_matrix") and not scene.origin(x, r"ravel|flatten|reshape"):
        return "A confusion matrix is unpacked row by row.", "", "for its entries, `ravel()` it first."
    if scene.origin(x, r"confusion_matrix"):
        fix = "name the two classes with `labels=[0, 1]`. For more classes, keep the matrix whole."
        return "A confusion matrix has four entries only when exactly two classes occur.", "", fix
    if "NoneType" in scene.message and isinstance(x.node, ast.Call) and is_about_tensors(scene):
        what, why, fix = describe(scene, x, "NoneType")
        return f"{x} gives {what}.", why, fix
    if isinstance(loop := scene.line.statement, ast.For) and loops_over_a_loader(scene, loop):
        return "The loop's names do not match the parts of a batch.", *_of_a_batch(scene, scene.line.read(loop.iter))
    if scene.origin(x, r"torch\.load\("):
        fix = "assign it to one name, and look at what it is. A `state_dict` goes whole to `load_state_dict`."
        return "The file does not hold as many parts as this line has names.", "", fix
    return None


def _of_a_batch(scene: Scene, loader: Operand) -> Reading:
    if is_a(loader.value, DataLoader) and is_tensor(loader.value.dataset):
        fix = "to have targets as well, pass `TensorDataset(inputs, targets)`. Otherwise write one name."
        return "This dataset is one tensor, so each batch is one too.", fix
    why = "A batch has one part for each value that the dataset's `__getitem__` returns."
    why += f" Here that is {sample}." if (sample := _returned_tuple(scene, loader, Place())) else ""
    return why, "look at `dataset[0]`, and write one name for each part. With `enumerate`, write `for step, (x, y) in`."


def _by_its_value(scene: Scene, x: Operand) -> tuple[str, str, str] | None:
    if x and x.ndim:
        fix = "assign it to one name, or have the function return as many values as this line expects."
        return f"{x} is one tensor, of shape {x.shape}.", "Unpacking a tensor goes along its dimension 0.", fix
    if x.known and scene.local("fetch", "data") is x.value:
        fix = f"to collect each field of the samples, unpack `zip(*{x.label})`."
        return f"A `collate_fn` is given a list of samples, and {x} holds {len(x.value)}.", "", fix
    if not (is_sequence(x.value) and any(x.items)):
        return None
    why, fix = "", _ONE_EACH
    if scene.origin(x, r"\.split\("):
        fix = f"`split` takes the size of each part: for their number, use `chunk`. Otherwise {fix}"
    elif step_name(x.node) == "chunk" and _asks_for(scene, x) > len(x.value):
        why = "`chunk` gives fewer parts than it is asked for when the size is too small, or does not divide."
        fix = "give that dimension a size that the number of parts divides."
        fix += " For three colours, load pictures with `convert('RGB')`." * (scene.numbers[:2] == [3, 2])
    return f"{x} holds {plural(len(x.value), 'value')}.", why, fix


def _asks_for(scene: Scene, chunked: Operand) -> int:
    call: Any = chunked.node
    given = (*call.args, *(one.value for one in call.keywords if one.arg == "chunks"))
    return next(filter(None, (scene.line.read(one).integer for one in given)), 0)


def _by_its_callee(scene: Scene, x: Operand) -> tuple[str, str, str] | None:
    if not isinstance(x.node, ast.Call):
        return None
    if (returned := _returned_tuple(scene, x)) and is_beside_tensors(scene):
        return f"{x} gives {plural(len(returned.node.elts), 'value')}: {returned}.", "", _ONE_EACH
    if is_a(scene.line.read(x.node.func).value, nn.Module):
        why = "If it returns one tensor, unpacking goes along that tensor's dimension 0."
        fix = "look at what its `forward` returns, and write one name for each value."
        return f"{x} does not return as many values as this line has names.", why, fix
    return None


def _by_its_count(scene: Scene, x: Operand) -> tuple[str, str, str] | None:
    made = making_of(scene, x)
    if made and made.callee in (pack_padded_sequence, pack_sequence):
        return "A packed sequence has four fields.", "", "for its steps as rows, take its `.data`."
    if not x.node or "values to unpack" not in scene.message or not is_beside_tensors(scene):
        return None
    why, fix = whence(scene, x), "write one name for each value that it gives, or mend the step that makes it."
    if is_a(x.value, dict):
        why, fix = "Unpacking a dict gives its keys.", "pick its entries by name."
    elif step_name(x.node) == "nonzero" and "as_tuple" not in x.label:
        why = "PyTorch's `nonzero` gives one tensor, with a row for each place."
        fix = f"for one for each dimension, pass it `as_tuple=True`. Then {_ONE_EACH}"
    elif step_name(x.node) in ("nonzero", "where"):
        why, fix = (
            "It gives a tensor for each dimension.",
            f"{_ONE_EACH} If one is missing, look for a bare `squeeze()`.",
        )
    return f"{x} gives {'more' if 'too many' in scene.message else 'fewer'} values than this line takes.", why, fix


def _returned_tuple(scene: Scene, x: Operand, *picks: Place) -> Link | None:
    made = [replace(link, picks=picks).chain[-1] for link in scene.chain(x)[:1]]
    return next((one for one in made if isinstance(one.node, ast.Tuple) and not one.picks), None)


CAUSES = ((r"values to unpack|cannot unpack non-iterable", not_unpacked),)
