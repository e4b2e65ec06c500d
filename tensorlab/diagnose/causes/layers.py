"""Inputs with too many or too few dimensions for a layer, or too small for it, and faults of the layer itself."""

import re

from torch import nn

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.origins import FLATTENING
from tensorlab.diagnose.evidence.operand import Size
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.sources import source_of
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.evidence.stand_ins import is_a
from tensorlab.diagnose.evidence.trails import trail_to
from tensorlab.diagnose.explanation import Finding

TOO_SMALL = (
    r"Kernel size can't be greater|Output size is too small|Invalid computed output size|smaller than kernel size"
)


def wrong_rank(scene: Scene) -> Finding:
    x = scene.arg(0, "input")
    ranks = " or ".join(scene.find(r"(\d)-?D(?: \(unbatched\))? or (\d)-?D") or scene.find(r"(\d)-?D"))
    ranks = ranks or "".join(scene.find(r"(at least \d|(?<=have )\d)"))
    why = "A batch or channel dimension is needed even when its size is 1." * (not x or str(x.ndim) < ranks[-1:])
    fix = "add the missing dimension with `unsqueeze`, or remove a spare one with `squeeze(dim)` or `flatten`."
    if not why:
        fix = "remove the spare dimension with `squeeze(dim)` or `flatten`, or leave out the step that adds it."
    after_linear = any(is_a(stage.step, nn.Linear) for stage in trail_to(scene, x)[-1:])
    if (
        x
        and x.ndim == 2
        and re.search("(?<!Transpose)2d", scene.name)
        and not after_linear
        and (flat := scene.origin(x, FLATTENING))
    ):
        why = f"{flat[1]} leaves two dimensions, and this layer needs (batch, channels, height, width)."
        fix = "leave that flattening out, and flatten only before a linear layer. Or `view` it in those four."
    elif x and x.ndim in (2, 3) and scene.name == "BatchNorm2d":
        why = "`BatchNorm2d` is for (batch, channels, height, width), and `BatchNorm1d` for features and sequences."
        fix = "after a linear layer or a `Conv1d`, use `BatchNorm1d`. Give one picture a batch with `unsqueeze(0)`."
    elif x and x.ndim == 2 and "2d" in scene.name:
        why = "This layer needs (batch, channels, height, width)."
        fix = "if the rows are flattened pictures, `view` them in that shape. For one grey picture, `unsqueeze` twice."
        if "Transpose" in scene.name:
            fix = "`view` each row as a feature map. A vector of noise becomes (batch, channels, 1, 1)."
    elif x and x.ndim == 5 and "2d" in scene.name:
        why = "This layer needs (batch, channels, height, width), and `squeeze` removes only a size of 1."
        fix = "`squeeze(dim)` a spare dimension. Fold one that counts frames or crops into the batch: `flatten(0, 1)`."
        fix += " For volumes, use the layer's `3d` version."
        if (source := source_of(scene, Size.of(x, 0))) and source.is_a_batch and x.shape[0] == x.shape[1]:
            fix = f"if the dataset returns whole batches already, give the loader `batch_size=None`. Otherwise {fix}"
        if any(step_name(link.node) == "one_hot" for link in scene.behind(x)):
            fix = f"an embedding takes ids, so leave out the `one_hot` if it goes into one. Otherwise {fix}"
    elif x and x.ndim == 1 and "Norm" in scene.name:
        why = "This layer takes a batch, as (samples, features)."
        fix = (
            "if it is one sample, give the model's input a batch with `unsqueeze(0)`, after `eval()`. To train, "
            "pass several at once. "
        )
        fix += "If it is one number for each sample, `unsqueeze(1)` it."
    elif x and x.ndim == 4 and "1d" in scene.name:
        fix = (
            "for input with two sides, such as pictures, use the layer's `2d` version. "
            "Otherwise `squeeze(dim)` a spare dimension,"
        )
        fix += " or fold one that counts steps into the batch with `flatten(0, 1)`."
        fix += " If the 2 counts stereo channels, take their `mean` as you load the sound." * (x.shape[1] == 2)
    return Finding(
        "layer-input",
        "views",
        f"The layer needs an input with {ranks} dimensions" + (f", and {x} has {x.ndim}." if x else "."),
        (f"{x.shaped}." if x else "", why),
        fix,
        figure=pictures.shapes([x]),
        specific=bool(x),
    )


def smaller_than_kernel(scene: Scene) -> Finding:
    x = scene.arg(0, "input")
    if "Padding size" in scene.message:
        why = f"{x.shaped}. " if x else ""
        fix = "start from a larger input, pad by less, or pad in the mode `replicate` or `constant`."
        if scene.name == "stft" and x and x.ndim == 2 and x.shape[1] < x.shape[0]:
            fix = "time must be the last dimension. Average the channels, or `transpose` them to the front."
        headline = f"{x} is too small for that padding."
        return Finding("layer-input", "views", headline, (f"{why}A reflection must be shorter than the side.",), fix)
    fix = "use inputs of the size that the model was made for, add `padding`, or use a smaller kernel or less pooling."
    fix += " To pool a whole map of any size, use adaptive pooling." * ("avg" in scene.name.lower())
    if x and x.ndim == 4 and x.shape[-1] in (1, 3, 4) and x.shape[2] > 2 * x.shape[-1] and x.shape[1] > 4:
        fix = f"if the last dimension holds colours, `permute` them to dimension 1 and build for them. Otherwise {fix}"
    elif (
        x
        and x.ndim > 2
        and x.shape[2] == 1 < x.shape[1]
        and not any(is_a(one.step, nn.Module) for one in trail_to(scene, x))
    ):
        fix = f"if the 1 in dimension 2 is meant for the channels, put it in dimension 1. Otherwise {fix}"
    return Finding(
        "layer-input",
        "views",
        f"{x} is smaller than the window that slides over it.",
        (f"{x.shaped}." if x else "", "Each stride, pooling and unpadded convolution before it shrinks the input."),
        fix,
        figure=pictures.shapes([x]),
        specific=bool(x),
    )


def weights_at_fault(scene: Scene) -> Finding | None:
    """The message is about a convolution's own tensors, and not about its input."""
    weight, layer = scene.shapes[0], scene.layer if scene.layer is not None else scene.written
    if "expected bias" in scene.message:
        headline = f"The weight of {layer} has shape {weight}, and its bias has {scene.shapes[-1]}."
        fix = "where the weight is sliced or replaced, do the same to the bias."
    elif 0 in weight:
        headline, fix = (
            f"{layer} has no filters: its weight has shape {weight}.",
            "keep at least one where it is built or pruned.",
        )
    elif scene.layer_is(nn.Conv1d) and len(weight) > 3:
        headline = f"{layer} slides along one dimension, and was built with the kernel {weight[2:]}."
        fix = (
            "give it one integer as `kernel_size`, and the features as `in_channels`, in dimension 1. Or use `Conv2d`."
        )
    else:
        return None
    return Finding("layer-input", "views", headline, (), fix)


def missed_by_eval(scene: Scene) -> Finding | None:
    model, layer = scene.model, scene.layer
    if layer is not None and not layer.value.training and vars(layer.value).get("track_running_stats") is False:
        why = "Without running statistics it normalises by the batch's own, in evaluation mode too."
        fix = "build it with `track_running_stats=True`, or pass more than one sample."
        return Finding("layer-input", "training", f"{layer} needs more than one value for each channel.", (why,), fix)
    if (
        model is None
        or layer is None
        or model.value.training
        or any(layer.value is one for one in model.value.modules())
    ):
        return None
    headline = f"{model} is in evaluation mode, but this `{scene.name}` is still in training mode."
    why = "`eval()` reaches only the layers that a model holds, and not one built in `forward` or kept in a plain list."
    fix = "build the layer in `__init__`, and assign it to `self` or put it in an `nn.ModuleList`."
    return Finding("module-setup", "training", headline, (why,), fix)


CAUSES = (
    (r"expected bias to be|expected weight to be at least 1|-dimensional weight \[", weights_at_fault),
    (r"Expected more than 1 value per channel", missed_by_eval),
    (
        r"Expected \dD \(unbatched\) or|expected \dD (or \dD )?input \(got|Expected input to be \dD or \dD"
        r"|non-empty \dD or \dD|input must have \d dimensions|^Input dimension should be at least"
        r"|Expected \dD or \dD tensor",
        wrong_rank,
    ),
    (rf"{TOO_SMALL}|Padding size should be less than", smaller_than_kernel),
)
