"""Where each of the sizes that clash came from: the step that made it, and the settings that it was worked out from."""

import ast
from dataclasses import replace

from tensorlab.diagnose.causes.upstream import named
from tensorlab.diagnose.causes.whence import settings_in, spelt
from tensorlab.diagnose.causes.wording import Reading
from tensorlab.diagnose.evidence.asking import asked_for
from tensorlab.diagnose.evidence.lineage import Link
from tensorlab.diagnose.evidence.operand import Size
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.sources import Source, source_of
from tensorlab.diagnose.explanation import Finding
from tensorlab.figures.text import listed


def with_origins(finding: Finding, scene: Scene) -> Finding:
    facts, steps = [], []
    for size in () if finding.code else finding.sizes:
        source, number = source_of(scene, size), _number(scene, size)
        is_news = source and source.step not in steps and _is_news(source, size)
        facts.append(_told(size, _where(source) if source and is_news else "", number))
        steps += [source.step] if source else []
    said = " ".join(filter(None, dict.fromkeys(facts)))
    return replace(finding, cause=(*finding.cause[:1], said, *finding.cause[1:]))


def left_at_its_default(finding: Finding, scene: Scene) -> Reading | None:
    numbers = filter(None, (_number(scene, size) for size in finding.sizes))
    defaults = [one for number in numbers for one in settings_in(number) if one.is_default]
    if finding.code or not defaults:
        return None
    sources = [source_of(scene, size) for size in finding.sizes]
    if scene.layer is not None and any(one and one.is_a_layers for one in sources):
        return None  # two layers of one model disagree, whatever the data
    shapes = {size for x in scene.tensors[:1] for size in x.shape if size not in {one.length for one in finding.sizes}}
    if not (defaults := [one for one in defaults if one.value not in shapes]):
        return None  # the data has that size already
    names = listed(list(dict.fromkeys(f"`{one.name}`" for one in defaults)))
    return (
        "",
        (
            f"if the default does not suit your data, pass {names} in {defaults[0].run.call}. "
            "If it is the one to keep, load, resize or cut the data to suit it."
        ),
    )


def _number(scene: Scene, size: Size) -> Link | None:
    source = source_of(scene, size)
    if source and isinstance(source.step, ast.Subscript) and source.shape.count(size.length) > 1:
        return None  # the number that matches may be the other's
    return next(iter(source.numbers if source else asked_for(scene.behind(), size.length)), None)


def _is_news(source: Source, size: Size) -> bool:
    """That `mask[:, None]` has its size from `mask` goes without saying."""
    is_given = not source.before and not source.is_a_batch
    return not is_given or (size.length > 1 and named(source).split("`")[1] not in size.x.label)


def _told(size: Size, where: str, number: Link | None) -> str:
    settings = list(settings_in(number)) if number else []
    if number and len(settings) == 1 and settings[0] in number.chain:
        return f"The {size.length} {where + ', and ' if where else ''}matches {spelt(settings)}."
    worked_out = f"{number} is {size.length}, from {spelt(settings)}." if settings else ""
    return f"The {size.length} {where}. {worked_out}".strip() if where else worked_out


def _where(source: Source) -> str:
    step = named(source)
    if source.is_a_batch:
        return f"is the number of samples in {step}, a batch from a loader"
    if source.is_a_layers:
        return f"is set by {step}"
    if source.before:
        turns = f"arises where {step} turns {listed(list(map(str, source.before)), most=3)} into {source.shape}"
        return turns + ", so it follows from the size of the input" * source.is_resampled
    return f"goes back to {f'dimension {source.dim} of ' * (len(source.shape) > 1)}{step}"
