"""Which of the user's models, or which part of one, some saved weights would load into."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stand_ins import is_a, is_tensor
from tensorlab.diagnose.internals import parts_of, state_of
from tensorlab.introspect.internals import attributes_of
from tensorlab.introspect.variables import name_of, variables_of


def modules_in_sight(scene: Scene) -> list[Any]:
    """Return the models in the variables of the line that failed, and all their parts."""
    variables = variables_of(scene.line.reader.frame) if scene.line.reader else {}
    models: list[Any] = [value for value in variables.values() if is_a(value, nn.Module)]
    return list({id(part): part for model in models for _, part in parts_of(model)}.values())


def fitted_by(scene: Scene, saved: dict[Any, Any]) -> Iterator[str]:
    """Yield their names, as the line that failed would write them."""
    if scene.line.reader is None or not (shapes := _shapes_in(saved)):
        return
    frame, first = scene.line.reader.frame, str(next(iter(shapes))).partition(".")[0]
    for part in modules_in_sight(scene):
        if first in attributes_of(part) and _shapes_in(state_of(part)) == shapes and (name := name_of(part, frame)):
            yield name


def _shapes_in(state: dict[Any, Any]) -> dict[Any, Any]:
    return {name: one.shape for name, one in dict.items(state)} if all(map(is_tensor, dict.values(state))) else {}
