"""Ways of writing a model or preparing its data that commonly leave a size wrong, where there is evidence of one."""

import ast
import re
from collections.abc import Iterator
from itertools import pairwise

from torch import nn

from tensorlab.diagnose.causes.media import other_channels
from tensorlab.diagnose.causes.wording import COPY_ALIKE, EQUALISE, Reading
from tensorlab.diagnose.evidence.batches import batch_size_of, loader_of
from tensorlab.diagnose.evidence.lineage import Link, Place
from tensorlab.diagnose.evidence.operand import Operand
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.evidence.stand_ins import is_a
from tensorlab.diagnose.evidence.trails import trail_to
from tensorlab.introspect.source import parent_of, written

_MOST_VIEWS = 4  # of each sample in a batch, as contrastive losses take
_CLASH = r"must match the size|Sizes of tensors must match|[Tt]arget size \(|batch_size \("
_TOO_MANY = r"too many values to unpack|Expected \dD \(unbatched\) or"


def _clashing(scene: Scene) -> tuple[int, ...]:
    sizes = scene.find(r"tensor a \((\d+)\).*tensor b \((\d+)\)") or scene.find(r"have (\d+) channels, but got (\d+)")
    return tuple(sorted(map(int, sizes or scene.find(r"Expected size (\d+) but got size (\d+)"))))


def short_batches(scene: Scene) -> Iterator[tuple[Link, int, int]]:
    """Yield each batch behind the step that is short, with its own size and the loader's."""
    for link in scene.behind_with_caller(ast.Name):
        x, loader = Operand(value=link.value), loader_of(link)
        if (full := batch_size_of(loader) if loader and x and x.ndim else None) and x.shape[0] < full:
            yield link, x.shape[0], full


def short_batch(scene: Scene, lengths: set[int]) -> Reading | None:
    """The lengths are those of this batch and of a full one, or the same multiple of each."""
    batches = list(short_batches(scene))
    for link, held, full in batches:
        is_a_width = any(Operand(value=one.value).shape[1:] == (full,) for one, *_ in batches)
        if any(lengths == {n * held, n * full} for n in range(1 + is_a_width, _MOST_VIEWS + 1)):
            why = f"{link} is a short batch: it holds {held}, and the loader's `batch_size` is {full}."
            fix = (
                f"where a size is set to {full}, read it from the batch. Or skip the short one, with `drop_last=True`."
            )
            return f"{why} The last batch takes what is left.", fix
    return None


def batch_size_fixed(scene: Scene) -> Reading | None:
    """An earlier `view` spread a short batch over a full one's rows, and so changed another size."""
    for batch, held, full in short_batches(scene):
        for before, stage in (pair for x in scene.tensors[:2] for pair in pairwise(trail_to(scene, x))):
            if (
                isinstance(stage.step, ast.Call)
                and step_name(stage.step) in ("view", "reshape")
                and (before.shape[:1], stage.shape[:1]) == ((held,), (full,))
            ):
                why = f"{batch} is a short batch, of {held}, and a step on the way here makes {full} rows of it."
                return why, f"in `{written(stage.step)}`, read the batch's size from the tensor, with `size(0)`."
    return None


def batch_given_twice(scene: Scene) -> Reading | None:
    for link in scene.behind_with_caller() if re.search(_TOO_MANY, scene.message) else ():
        match link.node:
            case ast.Call(ast.Attribute(_, "rand" | "randn" | "zeros" | "ones"), [_, ast.Starred(sizes)]):
                why = f"{link} puts a batch dimension before {link.at(sizes)}."
                return why, f"give {link.at(sizes)} as the shape of one sample, with no batch."
    return None


def state_of_several_layers(scene: Scene) -> Reading | None:
    links = scene.behind() if scene.layer is None and not scene.in_loss else []
    if any(re.search(r"\[-\d|\[0\].*\[1\]|\.(view|reshape|mean|sum)\(", written(one.node)) for one in links[:12]):
        return None  # the layers may have been dealt with
    for link in (one for one in links if one.picks[:1] == (Place(1),) and is_a(one.callee, nn.RNNBase)):
        if (count := link.callee.num_layers * (1 + link.callee.bidirectional)) > 1:
            why = f"The state from {link} has {count} entries in dimension 0, one for each layer and direction."
            return why, "take the last, with `[-1]`, and `unsqueeze` that where it should broadcast."
    return None


def items_filtered(scene: Scene) -> Reading | None:
    for link in scene.behind(kind=ast.ListComp) if re.search(_CLASH, scene.message) else ():
        match link.node.generators[-1].ifs:
            case [ast.Compare(_, [ast.In()]) as test]:
                why = f"On the way here, only what passes {link.at(test)} is kept."
                return why, "if that drops some items, add or respell them there, or drop what goes with them too."
    return None


def run_on_its_own_output(scene: Scene) -> Reading | None:
    call = scene.caller
    made = call.chain(call.arg(0))[-1:] if call and scene.model is not None else []
    if scene.model is None or not made or made[0].picks or made[0].callee is not scene.model.value:
        return None
    return f"{scene.model} is given its own output, from {made[0]}.", "pass it an input."


def in_stereo(scene: Scene) -> Reading | None:
    if len(sizes := _clashing(scene)) != 2 or sizes[1] != 2 * sizes[0] or scene.in_loss:
        return None
    sounds = (one for one in scene.behind_with_caller() if re.search("(?i)wav|audio|speech", written(one.node)))
    for link, x in ((one, Operand(value=one.value)) for one in sounds):
        if x and 2 in x.shape and (found := other_channels(x.shape, x.shape.index(2), 1)):
            return f"{link} has shape {x.shape}. {found[0]}", found[1]
    return None


def frames_against_samples(scene: Scene, a: Operand, b: Operand) -> Reading | None:
    """A spectrogram has a frame for each hop, and a vocoder makes as many samples of a frame as its strides say."""
    if a.ndim != 3 or a.shape[:-1] != b.shape[:-1]:
        return None
    links = scene.behind()
    layers = (part for link in links if is_a(link.value, nn.Module) for part in nn.Module.modules(link.value))
    is_upsampled = any(is_a(one, nn.ConvTranspose1d) for one in layers)
    if not is_upsampled and not any(step_name(one.node) == "stft" for one in links):
        return None
    fix = "give both the same sample rate and hop length."
    if is_upsampled:
        fix = (
            "make the generator's upsampling factors multiply to the hop length, "
            "and a segment a multiple of that. A few samples too many come from a kernel's `padding`."
        )
    return "", f"if this is sound, with one frame for each hop, {fix} Otherwise {EQUALISE}"


def weights_of_two_models(scene: Scene, *_: Operand) -> Reading | None:
    calls = (one.node for one in scene.behind(kind=ast.Call))
    listings = [one for one in calls if re.fullmatch("state_dict|(named_)?parameters", step_name(one))]
    if all(written(parent_of(one)).startswith("next(") for one in listings):  # the first is asked only for its device
        return None
    return "If these are two models' weights, a layer has another size in one than in the other.", COPY_ALIKE
