"""Saved weights and optimizer states that do not fit what they are loaded into."""

import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from torch import device, nn, optim

from tensorlab.diagnose.causes.descriptions import is_a_state_dict, is_weights
from tensorlab.diagnose.causes.whence import whence
from tensorlab.diagnose.causes.wording import Reading
from tensorlab.diagnose.evidence.fitting import fitted_by
from tensorlab.diagnose.evidence.operand import Size
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stand_ins import is_a, is_tensor
from tensorlab.diagnose.explanation import Finding
from tensorlab.diagnose.internals import state_of
from tensorlab.figures.text import listed

_THAT_PART = "load into the part of the model that these weights are for."
_LONGEST_PREFIX = 20
_WRAPPERS = {"module.": "`DataParallel`", "_orig_mod.": "`torch.compile`"}
_AS_SAVED = "build the model exactly as it was when the weights were saved, with the same sizes and names."
_RIGHT_FILE = f"check that this is the right file. If it is, {_AS_SAVED}"
_WHOLE = "A file from `torch.save(model, ...)` holds only the name of the model's class, and where it was defined."


def not_a_state_dict(scene: Scene) -> Finding:
    given = scene.local("load_state_dict", "state_dict")
    what, fix = f"a `{type(given).__name__}`", "pass the result of `torch.load(path)`."
    if is_a(given, nn.Module):
        what, fix = "a whole model", "use that model as it is, or pass its `state_dict()`."
    elif given is None:
        what, fix = "`None`", "see where it should have been saved or returned."
    elif type(given) in (tuple, list):
        fix = "pick the item that holds the weights."
    elif callable(given):
        what, fix = "a method", "call `state_dict()` with its brackets, also where the file is saved."
    return Finding(
        "checkpoint", "training", f"`load_state_dict` takes a dict of tensors, and was given {what}.", (), fix
    )


def weights_do_not_fit(scene: Scene) -> Finding:
    model, saved = scene.local("load_state_dict", "self"), scene.local("load_state_dict", "state_dict")
    if "more than one element of the written-to" in scene.message:
        headline = "The model holds an expanded tensor, `{}`, into which nothing can be loaded.".format(
            *scene.find('named "(.*?)"')
        )
        return Finding("write-to-expanded", "broadcasting", headline, (), "`clone()` it where it is registered.")
    headline = "The saved weights do not fit this model."
    sizes: tuple[int, ...] = ()
    why, fix = "", "build the model exactly as it was when the weights were saved."
    if found := is_a(model, nn.Module) and is_a(saved, dict):
        own = state_of(model)
        why, fix = _difference(own, saved, scene.message)
        if "Unexpected" in scene.message and (home := _home_of(scene, saved)):
            why += f" As they are, these weights fit {home}."
        shapes = [
            (own[name].shape, saved[name].shape) for name in own if is_tensor(own[name]) and is_tensor(saved.get(name))
        ]
        sizes = tuple(
            here for mine, theirs in shapes for here, there in zip(mine, theirs, strict=False) if here != there
        )
        if "Missing" in scene.message and (kept := scene.origin(scene.arg(1), r" for .* if ")):
            fix = f"if {kept[1]} leaves those out on purpose, pass `strict=False`. Otherwise {fix}"
    rule = "`load_state_dict` matches tensors by their names, and needs the same names and shapes on both sides."
    return Finding(
        "checkpoint", "training", headline, (why, rule), fix, specific=found, sizes=tuple(map(Size, sizes[:2]))
    )


def _home_of(scene: Scene, saved: dict[Any, Any]) -> str:
    return listed([f"`{name}`" for name in islice(fitted_by(scene, saved), 2) if name != "self"], "or")


def without_the_entry(scene: Scene, saved: dict[Any, Any], key: object) -> Reading | None:
    """Read a `KeyError` on a `state_dict`, or on a checkpoint that holds one."""
    parts = ((name, part) for name, part in dict.items(saved) if is_a(part, dict) and dict.__contains__(part, key))
    holders = [name for name, part in parts if is_weights(part)]
    if holders and is_weights(saved):
        return (
            f"It is a whole checkpoint, and has that under {holders[0]!r}.",
            f"take `[{holders[0]!r}]` out of it first.",
        )
    if not is_a_state_dict(saved) or not all(map(is_tensor, dict.values(saved))):
        fix = "see that this is the right file, and read it under the name that it was saved with. What was not saved "
        why = "A checkpoint holds only what was put into it when it was saved."
        return (why, f"{fix}must start afresh, or be saved too.") if is_weights(saved) else None
    why = "It is one model's `state_dict`: weights by name, and nothing else."
    twins = (str(one) for one in dict.keys(saved) if f".{key}".endswith(f".{one}") or f".{one}".endswith(f".{key}"))
    if twin := next(twins, None):
        shorter, longer = sorted((str(key), twin), key=len)
        prefix = longer.removesuffix(shorter)
        return why, f"it has `{twin!r}`. One side's names start with {prefix!r}, so put that on or take it off."
    if inside := [f"`{one!r}`" for one in dict.keys(saved) if str(one).startswith(f"{key}.")]:
        return "It names each tensor in full.", f"use {listed(inside, 'or', most=2)}."
    if re.search("weight$|bias$|^(weight|bias)_", str(key)):
        fix = "see that the model is built as the saved one was. If a layer is meant to be in only one of them, "
        return why, f"{fix}skip the names that the other lacks."
    rest = (
        "Anything else, such as the optimizer's state, must come from the file that it was saved in, or start afresh."
    )
    if home := _home_of(scene, saved):
        fix = (
            f"if that is the model to load, pass it whole to its `load_state_dict`. If not, find the right file. {rest}"
        )
        return f"{why} It fits {home}.", fix
    fix = "see that this is the trained model's file, and not a backbone's or another's. If it is, pass it whole to "
    return why, f"{fix}the model's `load_state_dict`. {rest}"


def _difference(own: dict[str, Any], saved: Mapping[str, Any], message: str) -> Reading:
    missing = [name for name in own if f'"{name}"' in message and name not in saved]
    extra = [name for name in saved if name not in own]
    if found := _wrapped(saved, missing, extra) or _prefixed(own, missing, extra):
        return found
    shared = [name for name in own if is_tensor(saved.get(name)) and is_tensor(own[name])]
    resized = [name for name in shared if saved[name].shape != own[name].shape]
    facts = [
        f"`{name}` is {tuple(saved[name].shape)} in the file and {tuple(own[name].shape)} here." for name in resized[:2]
    ]
    facts += [f"The file lacks {_some(missing)}."] * bool(missing) + [f"The model lacks {_some(extra)}."] * bool(extra)
    if any(name.endswith(("zero_point", "_packed_params")) for name in extra):
        why, fix = "These weights are quantised.", "prepare and convert this model in the same way before loading them."
    elif not shared:
        why, fix = "No name matches, so these may be another model's weights.", _RIGHT_FILE
    elif resized:
        why, fix = _resized(own, saved, resized)
    elif missing and not extra and all(re.search("total_(ops|params)$", name) for name in missing):
        why, fix = "A profiler adds such counters to a model.", "load the weights first, or profile a copy."
    elif missing:
        why, fix = (
            "",
            (
                f"{_AS_SAVED} If the missing layers are new, and you mean to train them, "
                "pass `strict=False`: it leaves them untrained."
            ),
        )
    else:
        why, fix = "", f"{_AS_SAVED} If those layers were left out on purpose, pass `strict=False`."
    return " ".join(filter(None, (why, *facts))), fix


def _wrapped(saved: Mapping[str, Any], missing: list[str], extra: list[str]) -> Reading | None:
    if "param_groups" in extra:
        return "The file holds an optimizer's state, and no weights.", "load the file that the model was saved in."
    parts = {key: saved[key] for key in extra if is_a(saved[key], dict)}
    if not missing and any(map(is_a_state_dict, parts.values())):
        entries = listed([f"`{key!r}`" for key in parts], "or")
        why = "Every name of the model's is there, beside other entries."
        return why, f"if the weights that you mean are under {entries}, load that entry. If not, take the others out."
    fitting = [key for key, inner in parts.items() if any(str(one).endswith(tuple(missing)) for one in inner)]
    if len(fitting) > 1:
        entries = listed([f"`[{key!r}]`" for key in fitting], "or")
        return (
            "The file is a whole checkpoint, with several sets of weights.",
            f"load the entry that is for this model: {entries}.",
        )
    if fitting:
        return (
            f"The file is a whole checkpoint, with the weights under {fitting[0]!r}.",
            f"load that entry, `[{fitting[0]!r}]`.",
        )
    return None


def _prefixed(own: dict[str, Any], missing: list[str], extra: list[str]) -> Reading | None:
    missing = missing or [name for name in own if extra and all(f"module.{one}" in extra for one in own)]
    cuts = (cut for cut in range(1, _LONGEST_PREFIX) if {name[cut:] for name in missing} == set(extra))
    if extra and (cut := next(cuts, None)) and not all(name[:cut].endswith(".") for name in missing):
        why = f"These are the model's own names without their first {cut} characters, such as `{extra[0]}`."
        return (
            why,
            "take a prefix off only where it is there, with `removeprefix`, or load the names as they were saved.",
        )
    for longer, shorter, side in ((extra, missing, "saved"), (missing, extra, "model's")):
        prefixes = {name.removesuffix(shorter[0]) for name in longer if shorter and name.endswith(f".{shorter[0]}")}
        whole = (one for one in sorted(prefixes) if all(one + name in longer for name in shorter))
        if (prefix := next(whole, None)) and not (prefix[0].isdigit() and len(longer) > len(shorter)):
            wrapper = _WRAPPERS.get(prefix, "a module that wraps it")
            why = f"The {side} names start with {prefix!r}, which comes from {wrapper}."
            if longer is missing:
                inner = prefix[:-1]
                return why, f"load into the inner model, `.{inner}`." if inner.isidentifier() else _THAT_PART
            if all(name.startswith(prefix) for name in extra):
                return why, f"take it off: `{{k.removeprefix({prefix!r}): v for k, v in saved.items()}}`."
            keep = f"keep the entries that start with {prefix!r}, and take that off with `removeprefix`."
            return why, f"load it into a model that has all those parts. For this part alone, {keep}"
    return None


def _resized(own: dict[str, Any], saved: Mapping[str, Any], resized: list[str]) -> Reading:
    if all(own[name].ndim == 0 for name in resized):
        return "", "make each entry with `torch.tensor`. `torch.Tensor` reads a single number as a size."
    last = [name.rpartition(".")[0] for name in own if is_a(own[name], nn.Parameter)][-1:]
    in_outputs = any(own[name].ndim > 1 and own[name].shape[1:] == saved[name].shape[1:] for name in resized)
    is_last = all([name.rpartition(".")[0]] == last for name in resized)
    only_in_outputs = all(own[name].shape[1:] == saved[name].shape[1:] for name in resized)
    if in_outputs and (is_last or (only_in_outputs and all(re.search("class|cls|head", name) for name in resized))):
        fix = (
            "see that this is the right file. To use it as it was trained, build it with the same classes, "
            "alphabet or other setting for its outputs. "
        )
        fix += "To train it on new classes, load it with the saved size, and then replace that layer."
        return "Only the last layer differs in size, as when the number of classes has changed." * is_last, fix
    if all("pos" in name for name in resized):
        fix = "To use another size of picture, `interpolate` the saved positions to it before loading."
        return "", f"{_AS_SAVED} {fix}"
    if any(_is_a_table(name, own) and own[name].shape[1:] == saved[name].shape[1:] for name in resized):
        fix = (
            "A vocabulary must be the saved one too. To extend it, copy the saved rows into the larger table. "
            "For a new one, leave that entry out, with `strict=False`."
        )
        return "", f"{_RIGHT_FILE} {fix}"
    return "", f"{_RIGHT_FILE} To change a size, load first, and then replace that layer."


def _is_a_table(name: str, own: dict[str, Any]) -> bool:
    """An embedding has a weight and no bias."""
    is_alone = name.endswith("weight") and own[name].ndim == 2 and f"{name.removesuffix('weight')}bias" not in own
    return is_alone or bool(re.search("emb|wte", name))


def _some(names: list[str]) -> str:
    return listed([f"`{name}`" for name in names], most=2)


def not_an_optimizers_state(scene: Scene) -> Finding | None:
    if not scene.raised_in_torch or not is_a(scene.local("load_state_dict", "self"), optim.Optimizer):
        return None
    given = scene.local("load_state_dict", "state_dict")
    what = f"a `{type(given).__name__}`"
    if is_a(given, dict):
        what = f"a dict with {_some([key for key in dict.keys(given) if type(key) is str]) or 'other keys'}"
    headline = f"An optimizer's `load_state_dict` takes what its `state_dict()` gave, and this is {what}."
    why = "It should be a dict with `state` and `param_groups`. A model's and a scheduler's have other keys."
    fix = "see that this entry is the optimizer's, and that it was saved as `optimizer.state_dict()`."
    return Finding("checkpoint", "training", headline, (why,), fix)


def state_does_not_fit(scene: Scene) -> Finding | None:
    optimizer = scene.local("step", "self")
    if not scene.raised_in_torch or not is_a(optimizer, optim.Optimizer):
        return None
    for weight, state in optimizer.state.items():
        for name, held in state.items():
            if is_tensor(weight) and is_tensor(held) and held.ndim and held.shape != weight.shape:
                headline = "The optimizer's state belongs to other parameters than those it now holds."
                why = (
                    f"It keeps a `{name}` of shape {tuple(held.shape)} for a parameter of shape {tuple(weight.shape)}. "
                    "A saved state is matched to the parameters by their order, and their shapes are not checked."
                )
                fix = "give it the same parameters in the same order as when it was saved, or start a new optimizer."
                return Finding("checkpoint", "training", headline, (why,), fix)
    return None


def cannot_save(scene: Scene) -> Finding | None:
    if scene.raised_in != "torch.serialization":
        return None
    headline = "What is being saved holds a `{}`, which cannot be pickled.".format(*scene.find("'(.*?)'"))
    why = "Open files, loggers, locks and generators belong to a running process."
    return Finding("checkpoint", "training", headline, (why,), "save only each `state_dict()` and plain values.")


def cannot_load(scene: Scene) -> Finding | None:
    if not scene.passed_through("torch.serialization"):
        return None
    name = "".join(scene.find(r"(?:attribute|named) '([\w.]+)'"))
    if name == "seek":
        kind = scene.message.split("'")[1]
        headline = f"`torch.load` takes a path or an open file, and was given a `{kind}`."
        fix = "see why no path was found, and pass one." if kind == "NoneType" else "pass the path of the saved file."
        return Finding("checkpoint", "training", headline, (whence(scene, scene.arg(0, "f")),), fix)
    fix = f"define or import `{name}` as it was then, before loading. Better, save and load `model.state_dict()`."
    return Finding("checkpoint", "training", f"The file refers to `{name}`, which is not there now.", (_WHOLE,), fix)


def mapped_to_a_missing_device(scene: Scene) -> Finding | None:
    """PyTorch blames the file, even when it is `map_location` that names the device."""
    place = scene.arg(1, "map_location")
    if scene.name != "load" or type(place.value) not in (str, device) or not str(place.value).startswith("cuda"):
        return None
    headline = f"`map_location` is `{place.value}`, and this machine has no such device."
    fix = "make it `'cpu'`, or choose the device with `torch.cuda.is_available()`."
    return Finding("device-missing", "devices", headline, (whence(scene, place),), fix)


CAUSES = (
    (r"^Attempting to deserialize object on", mapped_to_a_missing_device),
    (r"^cannot pickle '", cannot_save),
    (r"Expected state_dict to be dict-like", not_a_state_dict),
    (r"Error\(s\) in loading state_dict", weights_do_not_fit),
    (r"^'(param_groups|state)'$|has no attribute 'copy'", not_an_optimizers_state),
    (r"must match the size of tensor|doesn't match the broadcast shape", state_does_not_fit),
    (
        r"^Can't get attribute|^No module named|^module '\S+' has no attribute|no attribute 'seek'",
        cannot_load,
    ),
)
