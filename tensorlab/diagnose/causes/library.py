"""Errors inside another library's model, told in terms of the arguments that the user gave it."""

import ast
import re
from dataclasses import replace
from itertools import combinations

import numpy as np
from torch import nn

from tensorlab.diagnose.causes.configs import POSITION_TABLES, against_config, config_of, has_a_cache
from tensorlab.diagnose.causes.layers import TOO_SMALL
from tensorlab.diagnose.causes.media import as_loaded, or_else
from tensorlab.diagnose.causes.upstream import ABOUT_SHAPES
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.evidence.stand_ins import package_of
from tensorlab.diagnose.explanation import Finding
from tensorlab.figures.text import listed

_INPUT_SIZES = ("num_frames", "image_size", "num_channels", "num_mel_bins", "max_length")


def in_users_terms(finding: Finding, scene: Scene) -> Finding:
    """The user cannot mend a library's line, so advice about that line gives way to advice about their call."""
    asked = scene.asked
    if asked is None or not any(map(_is_foreign, asked.callee.value.modules())):
        return _beyond_positions(finding, scene)
    given = [x for x in asked.operands if x]
    if not given or finding.family not in ABOUT_SHAPES:
        return _beyond_positions(finding, scene)
    shapes = shapes_given(given)
    if found := against_config(asked, beyond_a_limit=finding.family == "index-out-of-range"):
        family, headline, fix = found
        return Finding(family, "transformer", headline, (shapes,), fix)
    is_too_small = bool(re.search(TOO_SMALL, scene.message))
    if not is_too_small and (finding.family == "index-out-of-range" or any(x.node for x in scene.operands if x)):
        return _beyond_positions(finding, scene)
    if is_too_small:
        headline, fix = f"The input is too small for the convolutions of {asked.callee}.", "pad it, or leave it out."
    else:
        headline, fix = f"The arguments do not fit {asked.callee}.", _to_fit(scene, asked.callee, given)
    why, fix = or_else(as_loaded(given[0].shape), fix)
    return replace(finding, headline=headline, cause=(shapes, why), fix=fix, code=None, figure=None, specific=True)


def _to_fit(scene: Scene, model: Operand, given: list[Operand]) -> str:
    config, sizes = config_of(model), {size for x in given for size in x.shape}
    settings = {name: size for name in _INPUT_SIZES if type(size := config.get(name)) is int}
    if unmet := [f"`{name}={size}`" for name, size in settings.items() if size not in sizes]:
        return f"its `config` has {listed(unmet)}, so resize, pad or sample the input to that, or change the setting."
    if (lengths := _unequal_lengths(scene, given)) is not None:
        fix = f"{lengths[0]} has {lengths[0].shape[1]} positions, and {lengths[1]} has {lengths[1].shape[1]}. "
        return fix + "If they describe the same tokens, make them equally long."
    if "MultipleChoice" in type(model.value).__name__:
        return "give it ids of shape (batch, choices, tokens)."
    if "conv_stride" in config and any(x.ndim != 2 and x.tensor.is_floating_point() for x in given):
        return (
            "give it the sound itself, as (batch, samples): no dimension for channels, "
            "and no features that were made from it."
        )
    fix = "compare these shapes with what the model's documentation asks for."
    main = max(given, key=lambda x: x.ndim)
    is_one_sample = main.ndim < 2 or (main.ndim == 3 == main.shape[0])
    return fix + " It usually needs a batch dimension first." * is_one_sample


def _unequal_lengths(scene: Scene, given: list[Operand]) -> tuple[Operand, Operand] | None:
    pairs = combinations([x for x in given if x.ndim > 1], 2)
    return next(((a, b) for a, b in pairs if a.shape[1] != b.shape[1] and scene.says(a.shape[1], b.shape[1])), None)


def not_ids(scene: Scene) -> Finding | None:
    x = scene.arg(1, "sequences", "token_ids")
    if not scene.name.endswith("decode") or not re.match("transformers|tokenizers", package_of(scene.arg(0).value)):
        return None
    x = scene.receiver_of(x) if step_name(x.node) == "tolist" else x
    values = x.tensor if x.readable else x.value if type(x.value) is np.ndarray and x.value.size else None
    if values is not None and "float" in str(values.dtype):
        fix = "if they are a model's scores, take their `argmax` over the last dimension, or use `generate`."
        return Finding("dtype-mismatch", "transformer", f"A tokenizer decodes ids, and {x} holds floats.", (), fix)
    if values is not None and values.min() < 0:
        headline = f"{x} holds {int(values.min())}, and no token has a negative id."
        fix = "put the tokenizer's `pad_token_id` in its place first, or leave those out."
        return Finding("index-out-of-range", "transformer", headline, ("Labels mark padding in that way.",), fix)
    return None


def whole_encoding(scene: Scene) -> Finding | None:
    """A tokenizer's result raises an `AttributeError` with no message."""
    x = next((x for x in scene.args if x.value is scene.local("__getattr__", "self") and x.known), None)
    if x is None or not scene.raised_in.startswith("transformers.tokenization"):
        return None
    if isinstance(scene.line.step, ast.Attribute):
        fix = "use one of its `keys()`. To move all its tensors, call `.to(device)`."
        return Finding("lookup", "transformer", f"{x} is a tokenizer's result, and has no `.{scene.name}`.", (), fix)
    headline = f"{x} is all that the tokenizer returned, and {scene.written} takes it for the ids."
    return Finding("not-a-tensor", "transformer", headline, (), "pass it with `**`, or pass its `input_ids`.")


def shapes_given(given: list[Operand]) -> str:
    return f"In this call, {listed(list(dict.fromkeys(x.shaped for x in given)), most=4)}." if given else ""


def _beyond_positions(finding: Finding, scene: Scene) -> Finding:
    """`generate` makes the positions itself, so no argument of the user's is out of range."""
    table = scene.layer
    if table is None or not scene.layer_is(nn.Embedding) or finding.family != "index-out-of-range":
        return finding
    if not table.label.endswith(POSITION_TABLES):
        return _beyond_another_table(finding, scene, table)
    if (ids := scene.arg(0)).readable and ids.tensor.min() < 0:
        return finding
    count = len(table.value.weight) - vars(table.value).get("offset", 0)
    headline = f"The input needs more than the {count} positions that the model has learnt."
    fix = "shorten it. When the model writes text, the new tokens count too, so lower `max_length` or `max_new_tokens`."
    if scene.asked and has_a_cache(scene.asked):
        fix = f"the cache holds the earlier tokens, so pass only the newest with it. If you do already, {fix}"
    return Finding(finding.family, "transformer", headline, ("It has one embedding for each position.",), fix)


def _is_foreign(module: nn.Module) -> bool:
    return package_of(module) not in ("torch", "einops", "__main__") and "config" in vars(module)


def _beyond_another_table(finding: Finding, scene: Scene, table: Operand) -> Finding:
    config, rows = config_of(scene.asked.callee) if scene.asked else {}, len(table.value.weight)
    sizes = [name for name, size in config.items() if re.search("vocab|embeddings", name) and size == rows]
    if len(sizes) != 1 or sizes == ["vocab_size"]:
        return finding
    why = f"Its size matches `{sizes[0]}` in the model's `config`."
    fix = f"scale or renumber the input of {table} to lie between 0 and that, "
    return replace(finding, cause=(why, *finding.cause), fix=f"{fix}or build the model with a larger `{sizes[0]}`.")


CAUSES = (
    (r"cannot be interpreted as an integer|too small to fit in target type|^out of range integral type", not_ids),
    (r"^$", whole_encoding),
)
