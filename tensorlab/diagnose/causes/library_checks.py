"""`transformers` has checked a call itself. Its message names the limit, the setting or the argument."""

import re
from typing import Any

from tensorlab.diagnose.causes.configs import against_config, config_of
from tensorlab.diagnose.causes.library import shapes_given
from tensorlab.diagnose.causes.media import as_loaded, or_else
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.explanation import Finding
from tensorlab.figures.text import listed, shorten


def refused_by_library(scene: Scene) -> Finding | None:
    if not scene.raised_in.startswith("transformers.") or scene.line.step is None:
        return None
    call = scene.asked or scene
    given, said = (
        [x for x in call.operands if x],
        f"It says: {shorten(scene.message, 400, keep_end=False).rstrip('.')}.",
    )
    if scene.asked and given and (breach := against_config(call)):
        return Finding(breach.family, "transformer", breach.headline, (said, shapes_given(given)), breach.fix)
    fix = _to_a_named_argument(scene, call)
    if scene.asked and given:
        _, fix = or_else(as_loaded(given[0].shape), fix or _to_its_limit(scene, config_of(call.callee), given))
    headline = f"{call.callee} refuses these arguments."
    return Finding("wrong-arguments", "transformer", headline, (said, shapes_given(given)), fix) if fix else None


def _to_a_named_argument(scene: Scene, call: Scene) -> str:
    names = list(dict.fromkeys(re.findall(r"`(\w+)`", scene.message)))
    passed = [(name, call.kwargs[name]) for name in names if name in call.kwargs]
    if names and "has to be defined" in scene.message:
        return f"pass {listed([f'`{name}`' for name in names], 'or')}, or set it in the model's `generation_config`."
    for name, x in passed:
        if x.readable and "range" in scene.message:
            span = f"{x} holds values from {x.tensor.min():g} to {x.tensor.max():g}"
            return f"{span}. Scale them to that range, as pixels are by the page's size, and `clamp` any that stray."
        if x.integer is not None and re.search("exceed|reduce", scene.message):
            return f"lower `{name}` to within that limit."
    if missing := scene.find(r"You have to specify (\w+)$"):
        return f"pass `{missing[0]}` too. If your task has none, load the `AutoModelFor...` class that is made for it."
    return ""


def _to_its_limit(scene: Scene, config: dict[str, Any], given: list[Operand]) -> str:
    if "lags" in scene.message and type(context := config.get("context_length")) is int:
        history = context + max(config["lags_sequence"])
        return f"give it {history} past steps, which is `context_length` plus the largest of `lags_sequence`."
    for x, limit in ((x, one) for x in given for one in scene.numbers if x.ndim and x.shape[-1] in scene.numbers):
        if x.shape[-1] > limit and x.dtype == "int64":
            return f"leave out or cut the samples for which {x} is longer than {limit}, special tokens included."
        if x.shape[-1] != limit and x.ndim == 2 and "features" in scene.message:
            return f"if {x} is the sound itself, pass it through the model's feature extractor first."
        if x.shape[-1] != limit == x.shape[-2:][0] and x.ndim == 3:
            return f"if {x} is stored the other way round, `transpose(1, 2)` it."
        if x.shape[-1] != limit and x.ndim == 3 and "length" in scene.message:
            return f"pad or cut {x} to {limit} in its last dimension, as the model's own processor does by default."
    if named := [name for name in config if "_" in name and name in re.findall(r"\w+", scene.message)]:
        return (
            f"set `{named[0]}` in the model's `config` to suit your data, or prepare the data as it was for this model."
        )
    return "change how the input is prepared, such as how it is padded, cut or chosen."
