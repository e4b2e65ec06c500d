"""The arguments of a `transformers` model, held against the limits in its `config`."""

import inspect
import re
from typing import Any, NamedTuple

from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene

POSITION_TABLES = (".wpe", ".position_embeddings", ".embed_positions")
_BY_NAME = "pass the arguments by name: `labels=`."


class Breach(NamedTuple):
    family: str
    headline: str
    fix: str


def config_of(model: Operand) -> dict[str, Any]:
    return getattr(vars(model.value).get("config"), "__dict__", {})


def against_config(asked: Scene, *, beyond_a_limit: bool = False) -> Breach | None:
    """An argument may break a rule that the model never checks. So when an index has failed, limits come first."""
    ids, takes_ids = asked.arg(0, "input_ids"), getattr(type(asked.callee.value), "main_input_name", "input_ids")
    if not ids or ids.ndim == 0 or ids.tensor.is_floating_point() or takes_ids != "input_ids":
        return None
    checks = (_rank, _length, _tokens, _token_types, _mask, _classes, _labels_for_each_token)
    found = list(filter(None, (check(asked, ids) for check in checks)))
    has_one_vocabulary = config_of(asked.callee).get("share_encoder_decoder_embeddings", True)
    if (
        has_one_vocabulary
        and (written := asked.kwargs.get("decoder_input_ids"))
        and (breach := _tokens(asked, written))
    ):
        found.append(breach)
    limits = [one for one in found if one.family == "index-out-of-range"]
    return next(iter(limits or found if beyond_a_limit else found), None)


def _passed_as(asked: Scene, *names: str) -> Operand:
    own = list(inspect.signature(type(asked.callee.value).forward).parameters)[1:] if asked.name != "generate" else []
    return asked.arg(next((own.index(name) for name in names if name in own), len(asked.args)), *names)


def has_a_cache(asked: Scene) -> bool:
    """Releases of `transformers` differ in what they call it."""
    cache = _passed_as(asked, "past_key_values", "cache")
    return bool(cache.label) and cache.value is not None


def _is_for(model: Operand, task: str) -> bool:
    return bool(re.search(task, type(model.value).__name__))


def _rank(asked: Scene, ids: Operand) -> Breach | None:
    if ids.ndim == 2 or _is_for(asked.callee, "MultipleChoice|DoubleHeads"):
        return None
    fix = "add the batch dimension with `unsqueeze(0)`."
    if ids.ndim > 2:
        fix = "have each sample give one row. A tokenizer adds a batch dimension, which `squeeze(0)` removes, "
        fix += "and takes a list of words for many texts unless it is told `is_split_into_words=True`."
    return Breach("layer-input", f"{asked.callee} takes ids of shape (batch, tokens), and {ids.shaped}.", fix)


def _length(asked: Scene, ids: Operand) -> Breach | None:
    model, config = asked.callee, config_of(asked.callee)
    parts = dict(model.value.named_modules())
    longest = config.get("max_position_embeddings") or config.get("n_positions")
    # Rotary and relative positions go on past the setting.
    if not longest or any(re.search("rotary|rel(ative)?_", path) for path in parts):
        return None
    padding = next(
        (vars(one).get("padding_idx") for path, one in parts.items() if path.endswith(".position_embeddings")), None
    )
    unused = 0 if padding is None else padding + 1  # RoBERTa counts from after that row
    if ids.shape[-1] + unused <= longest:
        return None
    headline = f"{ids} is {ids.shape[-1]} tokens long, and {model} has positions for only {longest - unused}."
    fix = "shorten it, for example with the tokenizer's `truncation=True`, or split it into pieces."
    if ids.shape[-1] <= longest:
        fix += f" If you build the model, `max_position_embeddings` must be {unused} more than the longest input."
    return Breach("index-out-of-range", headline, fix)


def _tokens(asked: Scene, ids: Operand) -> Breach | None:
    model = asked.callee
    if ids.readable and (size := config_of(model).get("vocab_size")) and ids.tensor.max() >= size:
        headline = f"{ids} holds the token {int(ids.tensor.max())}, and the vocabulary of {model} ends at {size - 1}."
        fix = "use the model's own tokenizer. After adding tokens, call `resize_token_embeddings(len(tokenizer))`."
        if asked.origin(ids, "randint"):
            fix = "draw made-up ids below `config.vocab_size`."
        return Breach("index-out-of-range", headline, fix)
    if ids.readable and ids.tensor.min() < 0:
        fix = (
            "see that these are the tokenizer's ids. Only labels may hold -100, so mask a `clone()` of them, "
            "or put the padding id in its place."
        )
        return Breach(
            "index-out-of-range", f"{ids} holds {int(ids.tensor.min())}, and no token has a negative id.", fix
        )
    return None


def _token_types(asked: Scene, ids: Operand) -> Breach | None:
    types, config = _passed_as(asked, "token_type_ids"), config_of(asked.callee)
    is_named = "token_type_ids" in asked.kwargs
    if types.readable and (count := config.get("type_vocab_size")) and types.tensor.max() >= count:
        headline = f"{types} is taken for `token_type_ids`, which for {asked.callee} end at {count - 1}."
        return Breach(
            "index-out-of-range", headline, "leave it out." if is_named or "type" in types.label else _BY_NAME
        )
    if types and types.shape != ids.shape and "type_vocab_size" in config and not is_named:
        headline = f"{types} is taken for `token_type_ids`, which need the shape of {ids}."
        return Breach("broadcast-mismatch", headline, _BY_NAME)
    return None


def _mask(asked: Scene, ids: Operand) -> Breach | None:
    mask = _passed_as(asked, "attention_mask")
    if not mask or mask.ndim != 2 or mask.shape == ids.shape or has_a_cache(asked):
        return None
    fix = "take both from one call of the tokenizer."
    if "attention_mask" in asked.kwargs:
        return Breach("broadcast-mismatch", f"The mask {mask} needs the shape of {ids}.", fix)
    headline = f"{mask} is taken for `attention_mask`, which needs the shape of {ids}."
    return Breach("broadcast-mismatch", headline, f"if it is the mask, {fix} Otherwise {_BY_NAME}")


def _classes(asked: Scene, ids: Operand) -> Breach | None:
    model, config, labels = asked.callee, config_of(asked.callee), asked.kwargs.get("labels")
    if not labels:
        return None
    classes = vars(model.value).get("num_labels") or len(config.get("id2label") or ())
    problem, is_whole = config.get("problem_type"), labels.readable and not labels.has_fractions
    if is_whole and _is_for(model, "Classification") and labels.tensor.max() >= classes > 1:
        headline = f"{labels} holds the class {labels.tensor.max():g}, and {model} has only classes 0 to {classes - 1}."
        fix = "number the labels from 0, and build the model with their `num_labels`."
        return Breach("index-out-of-range", headline, fix)
    if labels.ndim == 1 and problem == "multi_label_classification" and len(labels.tensor) == len(ids.tensor):
        fix = "for one class a text, pass integers, with `problem_type='single_label_classification'` in its `config`."
        headline = f"{model} expects several labels a text, as it assumes of floats, and {labels} has one."
        return Breach("layer-input", headline, f"{fix} For a quantity, build it with `num_labels=1`.")
    takes_one = problem == "single_label_classification" or not (problem or labels.tensor.is_floating_point())
    if takes_one and labels.ndim == 2 and labels.shape[1] > 1 and _is_for(model, "SequenceClassification"):
        fix = "pass each text's class index, such as an `argmax(1)`, and set `num_labels`. "
        fix += "For several labels a text, pass floats and set `problem_type='multi_label_classification'`."
        if labels.shape == ids.shape:
            fix = f"for a label on each token, load `AutoModelForTokenClassification`. Otherwise {fix}"
        headline = f"{model} needs one integer label for each text, and {labels} has {labels.shape[1]}."
        return Breach("layer-input", headline, fix)
    return None


def _labels_for_each_token(asked: Scene, ids: Operand) -> Breach | None:
    labels = asked.kwargs.get("labels")
    if not labels or _is_for(asked.callee, "Classification|MultipleChoice|NextSentence") or labels.shape == ids.shape:
        return None
    one_a_text = "for one label a text, load the model with `AutoModelForSequenceClassification`."
    if not config_of(asked.callee).get("is_encoder_decoder"):
        fix = (
            "take the ids and the labels from the same text, with one label for each token. "
            "A model that predicts the next token shifts the labels itself."
        )
        fix = one_a_text if labels.shape == ids.shape[:1] else fix
        return Breach("layer-input", f"The labels {labels} need the shape of {ids}.", fix)
    if labels.ndim == 1:
        headline = f"{asked.callee} writes a text, so it takes labels of shape (batch, tokens), and {labels.shaped}."
        return Breach("layer-input", headline, f"pass the token ids of each target text. Or, {one_a_text}")
    return None
