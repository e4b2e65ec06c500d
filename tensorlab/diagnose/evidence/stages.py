"""Keeping, for each tensor that is worked out, the steps that gave it its shape."""

import ast
from typing import Any, NamedTuple

from torch import nn

from tensorlab.diagnose.evidence.stand_ins import StandIn, held, is_a, is_sequence, is_tensor

_MOST_ITEMS = 8
_REORDERING = {"T", "mT", "t", "transpose", "permute", "movedim", "swapaxes", "rearrange"}
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
SET_A_SIZE = (nn.Linear, nn.Bilinear, nn.Embedding, nn.EmbeddingBag, nn.RNNBase, nn.RNNCellBase, *_CONVOLUTIONS)


class Stage(NamedTuple):
    """An expression or a layer on the way to a tensor, and the shape that it gave. `None` is a model's input.

    A step that `mixes` reorders dimensions or joins two tensors, so a size that seems to pass through it may not.
    """

    step: ast.AST | nn.Module | None
    shape: tuple[int, ...]
    mixes: bool = False


Trail = tuple[Stage, ...]


class Making(NamedTuple):
    """How a tensor was made: as result number `place` of `step`, whose parts or arguments had the values `given`."""

    step: ast.AST | nn.Module | None
    given: dict[Any, Any]
    place: int | None  # `None` for the only result
    trail: Trail
    tensor: Any  # held so that its id stays its own


class Makings:
    def __init__(self) -> None:
        self._makings: dict[int, Making] = {}

    def of(self, tensor: Any) -> Making | None:
        return self._makings.get(id(tensor))

    def trail(self, tensor: Any) -> Trail:
        return making.trail if (making := self.of(tensor)) else ()

    def note(self, result: Any, given: dict[Any, Any], step: ast.AST | nn.Module | None) -> None:
        """Continue the longest trail, so that a skip connection does not hide the layers beside it."""
        given = {} if isinstance(step, ast.Name) else given  # a variable that could not be followed
        sources = [tensor for value in given.values() for tensor in tensors_of(value)]
        sources = sources[:1] if isinstance(step, ast.Subscript) else sources  # the rest are indices
        before = max(map(self.trail, sources), key=len, default=())
        joins = isinstance(step, ast.BinOp) and (len(sources) > 1 or isinstance(step.op, ast.MatMult))
        mixes = joins or step_name(step) in _REORDERING
        for place, tensor in enumerate(tensors_of(result)):
            stage = Stage(step, tuple(held(tensor).shape), mixes)
            same = (
                before
                and before[-1].shape == stage.shape
                and (before[-1].step is step or not (mixes or is_a(step, SET_A_SIZE)))
            )
            self._makings.setdefault(
                id(tensor),
                Making(
                    step, given, place if is_sequence(result) else None, before if same else (*before, stage), tensor
                ),
            )


def step_name(step: object) -> str:
    """Return the function, method or attribute that a step ends in."""
    last = step.func if isinstance(step, ast.Call) else step
    return last.attr if isinstance(last, ast.Attribute) else ""


def inputs_of(call: ast.Call) -> list[ast.expr]:
    """Return what a call is made on, and what it is given first."""
    return [*([call.func.value] if isinstance(call.func, ast.Attribute) else ()), *call.args[:1]]


def tensors_of(value: Any) -> list[Any]:
    if is_sequence(value):
        return [tensor for item in value[:_MOST_ITEMS] for tensor in tensors_of(item)]
    return [value] if is_a(value, StandIn) or (is_tensor(value) and not is_a(value, nn.Parameter)) else []


def shapes_of(value: Any) -> list[tuple[int, ...]]:
    return [tuple(held(tensor).shape) for tensor in tensors_of(value)]
