"""An input with another number of features than a linear, recurrent or attention layer was built for."""

import math
import re

from torch import nn

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.media import or_else
from tensorlab.diagnose.causes.upstream import past_another_layer, resize_before
from tensorlab.diagnose.causes.wording import Advice, Reading, product
from tensorlab.diagnose.evidence.operand import Operand, Size
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.sources import source_of
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.evidence.stand_ins import is_a
from tensorlab.diagnose.evidence.trails import trail_to
from tensorlab.diagnose.explanation import Finding
from tensorlab.diagnose.mending import mend
from tensorlab.introspect.source import written

_JOINS_ROWS = r"(?i)flatten|view|reshape|cat|ravel|hstack"
_OPTIONS = {nn.Linear: "in_features", nn.RNNBase: "input_size"}
_READS = {
    nn.Linear: "The layer acts on the last dimension only, and treats every dimension before it as a batch.",
    nn.RNNBase: "`input_size` is the number of features at each step, and not the length of the sequence.",
    nn.MultiheadAttention: "Attention takes `embed_dim` features at each position.",
}


def _features(scene: Scene) -> int | None:
    """Return the size that the layer wants in the last dimension."""
    if scene.layer is not None and scene.layer_is(nn.Linear):
        return int(scene.layer.value.in_features)
    if scene.name == "linear" and (weight := scene.arg(1, "weight")):
        return weight.shape[-1]
    wanted = scene.find(r"(?:input_size.*[Ee]xpected|embedding dimension of|with shape \[\*.*?| and) (\d+)(?:\]|\b|x)")
    return int(wanted[0]) if wanted else None


def wrong_features(scene: Scene) -> Finding | None:
    if scene.find(r"normalized_shape=\[\d+(,)"):
        return None  # it is about several dimensions, which PyTorch's own words say
    x, wanted = scene.arg(0, "input"), _features(scene)
    layer = "The layer" if scene.layer is None else str(scene.layer)
    found = bool(x) and x.ndim > 0 and wanted is not None and x.shape[-1] != wanted and scene.says(x.shape[-1])
    fix = (
        "build the layer for the size that reaches it, which is the output size of the layer before; or bring the "
        "features into the last dimension with `flatten`, `transpose` or `unsqueeze`."
    )
    why, code = "", None
    if found and wanted:
        why, fix, code = _misplaced_features(scene, x, wanted)
    return Finding(
        "matmul-shape",
        "matmul",
        f"{layer} needs {_counted(wanted) if wanted else 'another number of features'} in the last dimension"
        + (f", and {x} has {x.shape[-1]}." if found else " of its input."),
        (
            f"{x.shaped}. {why}" if found else "",
            next((rule for kind, rule in _READS.items() if scene.layer_is(kind)), _READS[nn.Linear]),
        ),
        fix,
        code,
        pictures.shapes([x, ("needed", (wanted,))], [-1], from_right=True) if found and wanted else None,
        specific=found,
        sizes=(Size(wanted), Size.of(x, -1)) if found and wanted else (),
    )


def _rebuild(scene: Scene, x: Operand) -> str:
    option = next((f" (`{name}`)" for kind, name in _OPTIONS.items() if scene.layer_is(kind)), "")
    flattened = f", or for {math.prod(x.shape[1:])} after a `flatten(1)`" * (x.ndim == 3 and scene.layer_is(nn.Linear))
    return f"build the layer for {_counted(x.shape[-1])}{option}{flattened}"


def _counted(features: int) -> str:
    """`plural` would group the digits, and the number is to be typed."""
    return f"{features} feature{'s' * (features != 1)}"


def _misplaced_features(scene: Scene, x: Operand, wanted: int) -> Advice:
    by_rank = _as_a_vector if x.ndim == 1 else _as_a_table if x.ndim == 2 else _as_maps
    return by_rank(scene, x, wanted) or (*_of_another_size(scene, x, wanted), None)


def _as_a_vector(scene: Scene, x: Operand, wanted: int) -> Advice | None:
    if wanted == 1 and not ((source := source_of(scene, Size.of(x, 0))) and source.is_a_layers):
        fix = "`unsqueeze` it, so that each number is a sample with one feature."
        return "That is read as one sample.", fix, mend(scene, x, "_.unsqueeze(-1)")
    if wanted == 1 or x.shape[0] % wanted:
        return None
    if not any(re.search(_JOINS_ROWS, written(one.node)) for one in scene.behind()):
        fix = f"see that it is the right tensor. A batch needs a row of {wanted} a sample."
        return "That is read as one sample.", f"{fix} For one sample, {_rebuild(scene, x)}.", None
    why = f"That is {x.shape[0] // wanted} × {wanted}, as when a whole batch is flattened into one row."
    fix = "keep the batch where this was made: `flatten(1)` for `flatten()`, `stack` for `cat`."
    return why + scene.clue(x, "flatten|view|reshape"), f"{fix} Or {_rebuild(scene, x)}.", None


def _as_a_table(scene: Scene, x: Operand, wanted: int) -> Advice | None:
    otherwise = f"Otherwise {_rebuild(scene, x)}."
    if wanted == 1 and scene.layer_is(nn.RNNBase):
        why = "A batch of sequences is 3-D, even with one number at each step."
        return why, f"if each row is a sequence, `unsqueeze(-1)` it. {otherwise}", None
    if x.shape == (wanted, 1):
        return "It is a column.", f"if it is one sample, make it a row, (1, {wanted}). {otherwise}", None
    if math.prod(x.shape) == wanted:
        why = f"All of it together is {product(x.shape)} numbers, as when one picture has no batch dimension."
        fix = "if it is one sample, give the model's input a batch dimension with `unsqueeze(0)`."
        return why, f"{fix} {otherwise}", None
    return None


def _as_maps(scene: Scene, x: Operand, wanted: int) -> Advice | None:
    if math.prod(x.shape[1:]) == wanted and scene.name in ("Linear", "linear"):
        if (source := source_of(scene, Size.of(x, 0))) and source.before and is_a(source.step, nn.RNNBase):
            why = "A recurrent state has its layers and directions first, and the batch second."
            return why, "join the last two along the features, as in `torch.cat((h[-2], h[-1]), dim=1)`.", None
        why = f"It has not been flattened: the dimensions after the first hold {product(x.shape[1:])} numbers."
        fix = "`flatten(1)` it, or put `nn.Flatten()` before the layer."
        if x.ndim == 3 == x.shape[0]:
            fix += f" If it is one colour picture, it needs a batch dimension and {3 * wanted} features."
            return why, fix, None
        return why, fix, mend(scene, x, "_.flatten(1)")
    if x.ndim == 4 and math.prod(x.shape[2:]) == wanted:
        why = f"Its last two dimensions hold {product(x.shape[2:])} numbers, as attention's heads do."
        fix = "merge them with `flatten(2)`. If it is a feature map, `flatten(1)` it and build the layer for that."
        return why, fix, None
    if x.ndim == 4 and scene.layer_is(nn.Linear):
        why = f"A feature map is usually flattened first, which gives {product(x.shape[1:])} features."
        return why, f"`flatten(1)` it, and build the layer for {math.prod(x.shape[1:])} features (`in_features`).", None
    return None


def _of_another_size(scene: Scene, x: Operand, wanted: int) -> Reading:
    rebuild = _rebuild(scene, x)
    if wanted in x.shape:
        dim = x.ndim - 1 - x.shape[::-1].index(wanted)
        if x.ndim == 2 or scene.layer_is(nn.RNNBase):  # it was more likely built from the wrong size
            return "", f"{rebuild}. If instead dimension {dim} holds the features, `transpose` it to the end."
        return "", f"if dimension {dim} holds the features, `transpose` it to the end. Otherwise {rebuild}."
    if [stage.shape[1] for stage in trail_to(scene, x)[-2:-1] if len(stage.shape) > 2] == [wanted]:
        why = f"The layer was built for the {wanted} in dimension 1 alone, and flattening takes in the rest too."
        return why, f"{rebuild}. If pooling should have left only that dimension, check the size of the input."
    if _follows_the_input_size(scene, x):
        why = "After a feature map is flattened, that number depends on the size of the input."
        is_a_clip = any(len(stage.shape) == 5 for stage in trail_to(scene, x))
        how = "resize it, or cut a video into clips" if is_a_clip else "resize pictures"
        return (
            why,
            (
                f"give the model input of the size that it was made for ({how}), or {rebuild}. If both are right, "
                "check the kernels, strides and padding before it."
            ),
        )
    either, source = f"{rebuild}, or {resize_before(scene, Size.of(x, -1), wanted)}.", source_of(scene, Size.of(x, -1))
    if source and is_a(source.step, nn.RNNBase) and 2 in (wanted / x.shape[-1], x.shape[-1] / wanted):
        why = "A recurrent layer gives twice its hidden size if it is `bidirectional`."
        return why, f"see that it has the directions that you meant. If so, {either}"
    why, fix = or_else(past_another_layer(scene, Size.of(x, -1), wanted), either)
    return why, fix + " An index must be one-hot encoded first." * (x.shape[-1] == 1 and not x.has_fractions)


def _follows_the_input_size(scene: Scene, x: Operand) -> bool:
    """Say whether `x` is a flattened picture or feature map, with no pooling to a fixed size before it."""
    links = scene.behind(x)
    layers = [part for link in links if is_a(link.value, nn.Module) for part in nn.Module.modules(link.value)]
    steps = " ".join([*(type(one).__name__ for one in layers), *(written(link.node) for link in links)])
    if re.search(r"(?i)adaptive|\.a?(mean|max)\(", steps) or _after_a_linear_layer(scene, x, layers):
        return False
    if len(trail_to(scene, x)) < 2 or (source := source_of(scene, Size.of(x, -1))) is None:
        return "Conv" in steps and not re.search("Transformer|Attention|LSTM|GRU", steps)
    return is_a(source.step, nn.Flatten) or step_name(source.step) in ("flatten", "view", "reshape")


def _after_a_linear_layer(scene: Scene, x: Operand, layers: list[nn.Module]) -> bool:
    """Without a convolution, any other linear layer may have fixed the size."""
    others = [
        one for one in layers if is_a(one, nn.Linear) and scene.layer is not None and one is not scene.layer.value
    ]
    return bool(x.node and others) and not any("Conv" in type(one).__name__ for one in layers)


CAUSES = (
    (
        r"must be equal to input_size|inconsistent input_size|expecting embedding dimension|Given normalized_shape",
        wrong_features,
    ),
)
