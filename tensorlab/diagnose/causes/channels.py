"""An input with another number of channels than a convolution or a batch norm was built for."""

import ast

from tensorlab.diagnose.causes import pictures
from tensorlab.diagnose.causes.media import or_else
from tensorlab.diagnose.causes.origins import is_reordered
from tensorlab.diagnose.causes.upstream import named, past_another_layer, resize_before
from tensorlab.diagnose.causes.wording import Advice, Reading
from tensorlab.diagnose.evidence.operand import Operand, Size
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.sources import Source, source_of
from tensorlab.diagnose.explanation import Finding
from tensorlab.diagnose.mending import mend
from tensorlab.figures.text import plural

_MOST_BANDS = 16  # the channels of one sample, beyond which dimension 0 is taken for a batch
_FIRST = "Convolutions and batch norm take channels first: (batch, channels, ...)."
_LAST = " Image libraries give channels last, and sequences are often (batch, length, features)."


def wrong_channels(scene: Scene) -> Finding:
    counts = scene.find(r"have (\d+) channels, but got (\d+)")
    wanted, given = map(int, counts) if counts else scene.numbers[:-3:-1]
    x = scene.arg(0, "input")
    x = x if x and given in x.shape else Operand(role="its input")
    dim = 0 if x and scene.shapes and x.ndim + 1 == len(scene.shapes[0]) else 1
    rebuild = f"build the layer for {plural(given, 'channel')} (`in_channels`, `num_features`)"
    size = Size.of(x, dim) if x else Size(given)
    either = f"{rebuild}, or {resize_before(scene, size, wanted)}."
    if (source := source_of(scene, size)) and source.is_a_layers and "Conv" in type(source.step).__name__:
        advice: Advice | None = "A convolution made them, so they are in the right place.", either, None
    elif reading := past_another_layer(scene, size, wanted):
        advice = *or_else(reading, either), None
    else:
        advice = _misplaced(scene, x, dim, wanted, rebuild) if x else None
        advice = advice or (_one_sample(scene, x, wanted, either) if dim == 0 else None)
    why, fix, code = advice or (
        *(_of_a_sequence(x, source, either) if "1d" in scene.name else _miscounted(x, wanted, given, rebuild, either)),
        None,
    )
    return Finding(
        "layer-input",
        "views",
        f"The layer needs {plural(wanted, 'channel')}, and {x} has {given}.",
        (
            f"{x.shaped}, and dimension {dim} is read as the channels. {why}" if x else why,
            _FIRST + _LAST * (not x or x.shape[-1] == wanted),
        ),
        fix,
        code,
        pictures.shapes([x], [dim]),
        specific=bool(x),
        sizes=(Size(wanted), size),
    )


def _misplaced(scene: Scene, x: Operand, dim: int, wanted: int, rebuild: str) -> Advice | None:
    """The size that the layer needs is in another dimension."""
    if dim and x.shape[1:] == (1, wanted):
        fix = f"for a signal with one channel, {rebuild}. If the {wanted} are features, `transpose(1, 2)` it"
        fix += ", or for batch norm `squeeze(1)` it." if "Norm" in scene.name else "."
        return "The layer was built for the size of the last dimension.", fix, None
    if not dim and x.shape[1:] == (wanted,) == (1,) and scene.origin(x, r"unsqueeze\(1\)"):
        why = "`unsqueeze(1)` adds the channel to a batch of signals, and here it met one signal alone."
        return why, "give the input a batch dimension first, with `unsqueeze(0)`.", None
    if not dim and x.shape[1:] == (wanted,):
        why = "It is read as one sample, (channels, length), and the other dimension has the right size."
        return why, "if it is one sequence, `transpose(0, 1)` it. If each row is a sample, use a linear layer.", None
    if x.ndim > 2 and x.shape[-1] == wanted:
        # A layer may have been built for a signal's length, which is the larger number.
        source = source_of(scene, Size.of(x, -1))
        is_features = wanted < x.shape[1] or (source is not None and source.is_a_layers)
        usual = wanted in (1, 3) or (x.ndim == 3 and dim > 0 and is_features)
        # One sample that gets this far into a function has probably missed more than this step.
        usual = usual and (dim > 0 or not isinstance(scene.line.scope, ast.FunctionDef))
        plain = usual and "Norm" not in scene.name and x.shape.count(wanted) == 1 and not is_reordered(scene, x)
        fix = f"`permute` or `transpose` them into place. Otherwise {rebuild}."
        fix += " If one vector for each sample is meant, pool the tokens first." * (
            x.ndim == 3 and "Norm" in scene.name
        )
        return "Its channels seem to be last.", fix, mend(scene, x, f"_.movedim(-1, {dim})") if plain else None
    source = source_of(scene, Size.of(x, dim))
    if dim and source and source.is_data and not source.is_a_batch and wanted > 4 and source.shape.count(wanted) == 1:
        why = f"{named(source)} does have the {wanted}, but in dimension {source.shape.index(wanted)}."
        return why, f"if those are the channels, `transpose` {named(source)}. Otherwise {rebuild}.", None
    if dim and x.ndim == 4 and x.shape[2] == wanted in (1, 3):
        why = f"The {wanted} is in dimension 2, as when a channels-first picture is permuted once more."
        fix = "leave out or mend the step that reorders the dimensions, so that the channels are in dimension 1."
        return why, fix, None
    return None


def _one_sample(scene: Scene, x: Operand, wanted: int, either: str) -> Advice | None:
    """The layer has read a batch as one sample. Up to four in dimension 0 may be one picture's colours."""
    if wanted == 1:
        source = source_of(scene, Size.of(x, 0))
        is_a_batch = (source and source.is_a_batch) or (x.ndim == 3 and min(x.shape) > _MOST_BANDS)
        fix = (
            "if it is a batch, add that with `unsqueeze(1)`."
            + " If it is one sample, it must have one channel, first." * (not is_a_batch)
        )
        code = mend(scene, x, "_.unsqueeze(1)") if is_a_batch else None
        return "A batch needs a channel dimension even for one channel.", fix, code
    if x.shape[1] == wanted and x.ndim > 2:
        fix = f"if it is a batch, use the layer's `{x.ndim - 2}d` version, or add the dimension that it lacks."
        return f"The layer takes {x.ndim + 1} dimensions for a batch, and so reads this as one sample.", fix, None
    if x.shape[0] > 4:
        fix = f"if it is a batch with one channel, `unsqueeze(1)` it and build the layer for 1. Otherwise {either}"
        return "It is read as one sample, since it has no dimension for a batch beside the channels.", fix, None
    return None


def _of_a_sequence(x: Operand, source: Source | None, either: str) -> Reading:
    is_as_stored = x and x.ndim == 3 and x.shape[1] > _MOST_BANDS and (source is None or not source.before)
    return "", either + " If dimension 1 is time, the data is stored the other way round, so transpose it." * bool(
        is_as_stored
    )


def _miscounted(x: Operand, wanted: int, given: int, rebuild: str, either: str) -> Reading:
    pictures_in_a_batch = bool(x) and x.ndim == 4
    if given in (1, 3, 4) and wanted in (1, 3):
        fix = f"convert the pictures as you load them (`convert('{'L' if wanted == 1 else 'RGB'}')`), or {rebuild}."
        fix += " For this model alone, `expand(-1, 3, -1, -1)` the batch." * (pictures_in_a_batch and wanted > given)
        fix += " If they are grey already, look for a step that makes three, such as normalising by three means." * (
            wanted == 1 < given
        )
        return "A grey picture has 1 channel, a colour one 3, and one with transparency 4.", fix
    if pictures_in_a_batch and wanted == x.shape[0] == 1:
        return (
            "",
            f"if the {given} are slices or frames to be taken one by one, `transpose(0, 1)` it. Otherwise {either}",
        )
    return "", either


CAUSES = ((r"to have \d+ channels, but got|running_mean should contain \d+ elements", wrong_channels),)
