"""Datasets whose samples a `DataLoader` cannot fetch or batch."""

import ast
import re
from types import FunctionType

import numpy as np
from torch.utils.data import BatchSampler, DataLoader, Dataset, IterableDataset

from tensorlab.diagnose.causes.origins import loops_over_a_loader
from tensorlab.diagnose.evidence.batches import counted, too_few_for_a_batch
from tensorlab.diagnose.evidence.lineage import Place
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stand_ins import is_a, is_sequence
from tensorlab.diagnose.explanation import Finding
from tensorlab.introspect.bindings import parameters_of
from tensorlab.introspect.source import names_in, written

WHY_EMPTY = "A path or a filter may have left no samples. With `drop_last=True`, less than a batch gives none."
COUNT_THEM = "print `len` of the dataset. If it is 0, check its files. If it is less than a batch, lower `batch_size`."


def not_for_a_batch(scene: Scene) -> Finding:
    kind = scene.find(r"found (?:<class ')?([^'\s]+)")[0].replace("._local", "")  # in Python 3.13's paths
    fix = "convert it to a tensor in the dataset's `__getitem__`, or give the loader a `collate_fn` of your own."
    if kind == "object":
        fix = "give the array a numeric dtype with `astype(np.float32)`, after dealing with text and missing values."
    elif kind.startswith("PIL"):
        fix = "convert each picture in the dataset: an image with torchvision's `ToTensor()` as its transform, "
        fix += "and a mask of labels with `torch.from_numpy(np.array(mask))`."
    elif is_a(scene.local("collate", "elem"), Dataset) or kind.endswith(("Subset", "Dataset")):
        fix = (
            "give the loader one dataset, not a list such as `random_split` returns, "
            "or a tuple from a stray comma. `ConcatDataset` joins several."
        )
        if is_a(scene.dataset, Dataset):
            fix = "it is a dataset itself, so have `__getitem__` return one of its samples."
    elif kind.endswith("Path"):
        fix = "return `str(path)` from the dataset's `__getitem__`, or leave the path out."
    elif kind == "NoneType":
        fix = "see that the dataset's `__getitem__` returns a value on every path, and no `None` among its parts."
    elif "method" in kind:
        fix = "look in the dataset's `__getitem__` for a method without its brackets, such as `.float`."
    held = "an array of dtype `object`" if kind == "object" else f"a `{kind}`"
    headline = f"A sample holds {held}, which the `DataLoader` cannot put into a batch."
    return Finding(
        "data-loading",
        "training",
        headline,
        ("It batches tensors, arrays, numbers and strings, and tuples and dicts of those.",),
        fix,
    )


def no_such_sample(scene: Scene) -> Finding | None:
    if scene.raised_in == "torch.utils.data._utils.fetch" and is_a(scene.dataset, dict):
        why, fix = "A loader asks for samples 0, 1, 2 and so on.", "give it a list of samples, or a `TensorDataset`."
        return Finding("data-loading", "training", "The loader was given one dict as its dataset.", (why,), fix)
    if not scene.from_loader or not any(
        is_a(scene.local(one, "self"), Dataset) for one in ("__getitem__", "__getitems__")
    ):
        return None
    asked = scene.arg(1)
    if asked.known and type(asked.value) is not int and not is_a(asked.value, np.integer):
        return None  # it is something inside a sample that is indexed
    if scene.name in ("getitem", "setitem") and not _follows_the_index(scene, asked):
        return None
    why = "Without a sampler, the loader asks for each index from 0 up to what `__len__` returns."
    fix = "see that `__len__` counts the very list that is indexed here, and that all such lists are equally long."
    fix += (
        " A window leaves fewer samples than rows, and a sampler must be made for this very dataset, "
        "with any weights one a sample."
    )
    if isinstance(scene.error, KeyError):
        fix = "index by position. In pandas that is `.iloc[i]`, since a split or a filter keeps the old row labels."
    return Finding(
        "data-loading", "training", "The dataset has no sample for an index that it was asked for.", (why,), fix
    )


def _follows_the_index(scene: Scene, asked: Operand) -> bool:
    """Say whether it is worked out from the dataset's index by arithmetic, and not a constant or a sample's content."""
    if scene.raised_in_torch or getattr(scene.line.scope, "name", "") != "__getitem__":
        return True
    nodes = [link.node for link in scene.behind(asked)]
    index = list(parameters_of(scene.line.scope))[1:2]
    is_a_loops = any(Place() in link.picks for link in scene.chain(asked))
    return (
        not is_a_loops
        and not any(isinstance(node, ast.Subscript) for node in nodes[:1])
        and any(written(one) in index for one in nodes)
    )


def no_length(scene: Scene) -> Finding | None:
    asked = scene.arg(0).value
    loader = asked if is_a(asked, DataLoader) else scene.local("__len__", "self")
    if is_a(loader.dataset if is_a(loader, DataLoader) else asked, IterableDataset):
        why = "It gives samples until it runs out, and nothing counts them beforehand."
        fix = "define `__len__` if the number is known, or count the steps as you go."
        fix = "read it into a list first, which can be indexed too." if scene.name == "random_split" else fix
        return Finding("data-loading", "training", "An `IterableDataset` has no length.", (why,), fix)
    if is_a(asked, Dataset) and scene.name == "len":
        return Finding("data-loading", "training", f"{scene.arg(0)} has no length.", (), "define its `__len__`.")
    if not scene.raised_in.startswith("torch.utils.data"):
        return None
    if scene.frames[-1].f_code.co_name == "__len__" and is_a(scene.local("__len__", "self"), BatchSampler | DataLoader):
        why = "A loader's length is worked out from its sampler's."
        fix = "define the sampler's `__len__`, or work the number of batches out from the dataset."
        return Finding("data-loading", "training", "The sampler has no length.", (why,), fix)
    why = "A `DataLoader` asks for `len(dataset)` to choose its indices."
    fix = "define `__len__`, with two underscores on each side, and pass a dataset that has been built, not its class."
    source = getattr(scene.local("__iter__", "self"), "__dict__", {}).get("data_source")
    if type(source) is FunctionType:
        fix = "it is a function, so call it, and pass the dataset that it returns."
    elif hasattr(type(source), "__iter__") and not hasattr(type(source), "__getitem__"):
        fix = "a source that can only be looped over must be an `IterableDataset`: make that its base class."
    elif source is not None and not is_a(source, type) and not hasattr(type(source), "__getitem__"):
        fix = (
            "it has no `__getitem__` either, so it is no dataset. Define both, or put its tensors in a `TensorDataset`."
        )
    return Finding("data-loading", "training", "The dataset has no length.", (why,), fix)


def length_of_another_type(scene: Scene) -> Finding | None:
    if not scene.raised_in.startswith("torch.utils.data") and not is_a(scene.arg(0).value, Dataset):
        return None
    if scene.name != "len" and not any(
        frame.f_code.co_name in ("__len__", "num_samples", "__iter__") for frame in scene.frames
    ):
        return None
    kind = scene.message.split("'")[1]
    headline = f"A length must be an `int`, and the dataset's `__len__` returns a `{kind}`."
    return Finding("data-loading", "training", headline, (), "divide with `//`, or return `len` of its samples.")


def used_up(scene: Scene) -> Finding | None:
    if not isinstance(scene.error, StopIteration) or not scene.from_loader:
        return None
    if few := too_few_for_a_batch(scene.behind(kind=ast.Call)):
        fix = "use a smaller `batch_size` there, or keep the last batch."
        return Finding("data-loading", "training", "The loader gives no batch at all.", (f"It has {few}.",), fix)
    why = "An iterator goes through the data once. An empty dataset, or `drop_last=True` on a small one, has no batch."
    fix = "use a `for` loop, or make a new iterator with `iter(loader)` for each pass."
    return Finding("data-loading", "training", "The loader has no batch left to give.", (why,), fix)


def split_unevenly(scene: Scene) -> Finding | None:
    dataset, lengths = scene.local("random_split", "dataset"), scene.local("random_split", "lengths")
    if not is_sequence(lengths) or any(type(one) is not int for one in lengths) or not (size := counted(dataset)):
        return None
    headline = f"The lengths given to `random_split` add up to {sum(lengths)}, and the dataset holds {size}."
    why = "Rounding each share down with `int(...)` loses a sample." * (0 < size - sum(lengths) < len(lengths))
    fix = "work them out from `len` of this very dataset, or pass fractions that add up to 1, such as `[0.8, 0.2]`."
    return Finding("data-loading", "training", headline, (why,), fix)


def nothing_to_average(scene: Scene) -> Finding | None:
    """The divisor is the length of a loader, or something that a loop over one should have counted."""
    divisor, links = scene.arg(1), scene.behind(scene.arg(1))
    match divisor.node:
        case ast.Call(ast.Name("len"), [data]) if is_a((x := scene.line.read(data)).value, DataLoader | Dataset):
            return Finding("data-loading", "training", f"{x} is empty, so its `len` is 0.", (WHY_EMPTY,), COUNT_THEM)
    if few := too_few_for_a_batch(links):
        why = f"The loader gives no batch: it has {few}."
        return Finding(
            "data-loading", "training", f"{divisor} is 0.", (why,), "use a smaller batch, or keep the last one."
        )
    names = {link.node.id for link in links if isinstance(link.node, ast.Name)}
    for loop in (one for one in ast.walk(scene.line.scope or ast.Pass()) if loops_over_a_loader(scene, one)):
        steps = map(written, (one for one in ast.walk(loop) if isinstance(one, ast.AugAssign | ast.Call)))
        is_reset = any(
            link.name and link.node.lineno > getattr(loop, "end_lineno", 0) and not names_in(link.node)
            for link in links
        )
        if (
            divisor.node
            and not is_reset
            and any(re.match(rf"{name}( \+= |\.append)", step) for step in steps for name in names)
        ):
            headline = f"{divisor} is 0: the loop over the loader has counted nothing."
            return Finding("data-loading", "training", headline, (WHY_EMPTY,), COUNT_THEM)
    return None


def not_a_sampler(scene: Scene) -> Finding | None:
    place = scene.raised_in
    if place == "torch.utils.data._utils.fetch" and type(scene.local("fetch", "possibly_batched_index")) is int:
        why = "A `batch_sampler` gives a list of indices for each batch, and this one gives one index at a time."
        fix = "pass it as `sampler=`, with a `batch_size`."
        return Finding(
            "data-loading", "training", "The loader was given a sampler as its `batch_sampler`.", (why,), fix
        )
    if place not in ("torch.utils.data.dataloader", "torch.utils.data.sampler"):
        return None
    if "'type'" in scene.message:
        fix = "build the sampler, with brackets and its arguments, and pass that."
        return Finding("data-loading", "training", "The loader was given a class in place of a sampler.", (), fix)
    why = "`sampler` and `batch_sampler` take something that gives indices."
    fix = "pass `batch_size=` and `shuffle=` by name, and leave the sampler out."
    return Finding("data-loading", "training", "The loader was given one value in place of a sampler.", (why,), fix)


CAUSES = (
    (r"^'(int|bool|type)' object is not iterable", not_a_sampler),
    (r"^$", used_up),
    (r"^Sum of input lengths does not equal", split_unevenly),
    (r"^'[\w.]+' object cannot be interpreted as an integer", length_of_another_type),
    (r"(division|modulo) by zero", nothing_to_average),
    (r"default_collate: batch must contain", not_for_a_batch),
    (r"^list index out of range|^\d+$|^index \d+ is out of bounds for|indexer is out-of-bounds", no_such_sample),
    (r"has no len\(\)", no_length),
)
