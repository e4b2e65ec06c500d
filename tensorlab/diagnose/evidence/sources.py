"""Where one size of an operand arose. It is followed step by step, since equal numbers are no evidence."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from torch import nn

from tensorlab.diagnose.evidence.asking import asked_for, equal_to, measured_by, output_size_of, sizes_asked_in
from tensorlab.diagnose.evidence.batches import loader_of
from tensorlab.diagnose.evidence.carrying import carried_from, sets_the_size
from tensorlab.diagnose.evidence.lineage import Link
from tensorlab.diagnose.evidence.operand import Size
from tensorlab.diagnose.evidence.retrace import Retrace
from tensorlab.diagnose.evidence.scene import Scene, once_a_scene
from tensorlab.diagnose.evidence.stages import Stage, Trail, shapes_of, step_name
from tensorlab.diagnose.evidence.stand_ins import StandIn, held, is_a, is_sequence, is_tensor
from tensorlab.diagnose.evidence.trails import Remade, remade
from tensorlab.introspect.bindings import scope_of
from tensorlab.introspect.source import written

_MOST_JUMPS = 6


@dataclass(frozen=True)
class Source:
    """A size is dimension `dim` of what `step` gave. With no step, that is the input of the scene's model.

    `before` are the shapes that the step was given, and `route` the stages up to it and on to the operand. A size is
    `shared` if on the way it had to agree with another, which would have to change with it.
    """

    scene: Scene
    step: ast.AST | nn.Module | None
    shape: tuple[int, ...]
    dim: int
    before: tuple[tuple[int, ...], ...] = ()
    route: Trail = ()
    shared: bool = False
    start: Link | None = None  # from which the step can be reached
    is_an_item: bool = False  # of a list or a tuple that the step gave

    @property
    def length(self) -> int:
        return self.shape[self.dim]

    @property
    def is_a_layers(self) -> bool:
        return sets_the_size(self.step, self.dim, len(self.shape))

    @property
    def is_resampled(self) -> bool:
        """Whether it is a height, a width or a length that a convolution or pooling worked out from its input's."""
        kind = type(self.step).__name__ if is_a(self.step, nn.Module) else step_name(self.step)
        return bool(re.search(r"(?i)conv|^(max|avg)_?pool", kind)) and not self.is_a_layers and self.dim > 1

    @cached_property
    def link(self) -> Link | None:
        """The step itself, or the call that built the layer."""
        nearest_first = (list(self.start.behind()) if self.start else [], self.scene.behind_with_caller())
        if isinstance(layer := self.step, nn.Module):
            links = (link for group in nearest_first for link in group if not link.picks)
            makers = (one.chain[-1] for link in links for one in _holding(link, link.value, layer))
            return next((one for one in makers if one.callee is type(layer)), None)
        groups = ([one for one in group if one.node is self.step and not one.picks] for group in nearest_first)
        found: list[Link] = next(filter(None, groups), [])
        return found[0] if len({one.run.call and one.run.call.node for one in found}) == 1 else None

    @cached_property
    def loader(self) -> Link | None:
        """The `DataLoader` that stacked this tensor from samples."""
        return loader_of(self.link) if self.link else None

    @property
    def is_data(self) -> bool:
        """Whether the size came with a tensor that was made from no other, loaded, or passed in from elsewhere."""
        is_own = isinstance(self.step, ast.Name) and scope_of(self.step) is self.scene.line.scope
        is_stored = isinstance(self.step, ast.Attribute)
        return not (self.before or self.is_a_layers or is_stored) and (not is_own or self.loader is not None)

    @property
    def is_a_batch(self) -> bool:
        return self.dim == 0 and self.loader is not None

    @cached_property
    def numbers(self) -> list[Link]:
        """The arguments that may have asked for the size."""
        if self.link is None or self.loader:
            return []
        made = self.link.chain[-1]
        made = made.at(made.node.args[0]) if made.callee is nn.Parameter and made.node.args else made
        if self.is_a_layers:
            return equal_to(output_size_of(made), self.length)
        if len(sizes := sizes_asked_in(made, of_layers=False)) == len(self.shape):
            return equal_to([sizes[self.dim]], self.length)
        if self.before:
            return equal_to(sizes, self.length) if self.shape.count(self.length) == 1 else []
        # A layer sets the number of features or channels, and not that of rows or pixels.
        may_be_features = self.shape.count(self.length) == 1 and (self.dim == 1 or self.dim + 1 == len(self.shape) < 4)
        return asked_for(self.link.behind(until=_hides_the_size), self.length, of_layers=may_be_features)


@once_a_scene
def source_of(scene: Scene, size: Size) -> Source | None:
    if not size.x:
        return None
    start = next(iter(scene.chain(size.x)), None)
    source = _walk(scene, again, size.dim, start) if (again := remade(scene, size.x)) else None
    if source is None and start:
        source = Source(scene, size.x.node, size.x.shape, size.dim, start=start)
    for _ in range(_MOST_JUMPS):
        if source is None or (further := _further(source)) is None:
            break
        source = replace(further, shared=further.shared or source.shared, route=source.route)
    return source


def _walk(scene: Scene, again: Remade, dim: int, start: Link | None) -> Source | None:
    makings, shared, since = again.replay.makings, False, list[Stage]()
    if (making := makings.of(again.tensor)) is None:
        return None
    while carried := carried_from(making, dim, again.replay.frame):
        one = max(carried, key=lambda one: len(makings.trail(one.tensor)))
        dim, shared = one.dim, shared or len(carried) > 1
        since.insert(0, Stage(making.step, shapes_of(making.tensor)[0]))
        if (making := makings.of(one.tensor)) is None:  # a parameter
            return Source(scene, one.part, one.shape, dim, shared=shared, start=start)
    parts = (item for value in making.given.values() for item in (value if is_sequence(value) else [value]))
    before = () if step_name(making.step).startswith("new_") else tuple(one for x in parts for one in shapes_of(x))
    shape, route = shapes_of(making.tensor)[0], (*making.trail, *since)
    return Source(scene, making.step, shape, dim, before, route, shared, start, making.place is not None and not before)


def _further(source: Source) -> Source | None:
    """Go on to the sample in a batch, or to the tensor that a number was read from."""
    scene, length = source.scene, source.length
    if source.loader and source.link and source.dim:
        after = source.link.chain[source.link.chain.index(source.loader) + 1 :]
        return _from(scene, next((one for one in after if not one.picks), None), source.dim - 1, length)
    return _from(scene, *measured_by(*source.numbers), length) if len(source.numbers) == 1 else None


def _from(scene: Scene, link: Link | None, dim: Any, length: int) -> Source | None:
    if link is None or type(dim) is not int:
        return None
    retrace = Retrace(link.run)
    tensor = retrace.follow(link)
    shape = held(tensor).shape if is_a(tensor, StandIn) or is_tensor(tensor) else ()
    fits = -len(shape) <= dim < len(shape) and shape[dim] == length
    return _walk(scene, Remade(retrace, tensor), dim % len(shape), link) if fits else None


def _hides_the_size(link: Link) -> bool:
    """What a mask selects, or what went through NumPy, need not have a size of what came before."""
    return isinstance(link.node, ast.Compare) or step_name(link.node) in ("numpy", "tolist")


def _holding(link: Link, module: Any, layer: nn.Module) -> Iterator[Link]:
    if module is layer:
        yield link
    elif type(module) is nn.Sequential and not link.may_change(f"{written(link.node)}[]"):
        for place, part in enumerate(module):
            yield from _holding(replace(link, picks=(*link.picks, place)), part, layer)
