"""Explaining an error after the fact, from its message and the frames of its traceback."""

import ast
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from torch import nn

from tensorlab.diagnose.causes import (
    autograd,
    bounds,
    broadcasting,
    channels,
    checkpoints,
    checks,
    contents,
    conversion,
    devices,
    dimensions,
    dtypes,
    emptiness,
    features,
    files,
    index_dtypes,
    indexing,
    inplace,
    joining,
    kinds,
    layers,
    library,
    library_checks,
    loading,
    lookups,
    losses,
    messages,
    misuse,
    modules,
    names,
    patterns,
    plotting,
    products,
    refusals,
    reshaping,
    second_pass,
    sequences,
    signatures,
    truth,
    unpacking,
    variables,
    views,
)
from tensorlab.diagnose.causes.sizes import with_origins
from tensorlab.diagnose.causes.suspects import with_suspect
from tensorlab.diagnose.causes.upstream import with_trail
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.scenes import scenes
from tensorlab.diagnose.explanation import Explanation, Finding
from tensorlab.diagnose.faults import quietly
from tensorlab.figures.text import listed

Cause = Callable[[Scene], Finding | None]

# Where two causes answer one message, the earlier is asked first.
_LAYERS = (products, layers, features, channels, losses)
_SHAPES = (views, reshaping, broadcasting, *_LAYERS, joining, dimensions, indexing, bounds, plotting)
_VALUES = (index_dtypes, dtypes, autograd, second_pass, inplace, truth, conversion, contents)
_OBJECTS = (devices, library, files, loading, checkpoints, sequences, modules, refusals, lookups)
_FAMILIES = (
    variables,
    checks,
    emptiness,
    patterns,
    *_OBJECTS,
    *_SHAPES,
    messages,
    *_VALUES,
    names,
    kinds,
    misuse,
    unpacking,
    signatures,
)
_CAUSES: tuple[tuple[str, Cause], ...] = (
    *(cause for family in _FAMILIES for cause in family.CAUSES),
    *messages.NEIGHBOURS,
)
_LAST_RESORT: tuple[tuple[Any, Cause], ...] = (
    (Exception, checks.failed_check),
    *refusals.LAST_RESORT,
    ((ValueError, IndexError), library_checks.refused_by_library),
    (ZeroDivisionError, checks.divisor_is_zero),
)
_DEEPEST_CHAIN = 5
_IN_A_WORKER = "This happened in a worker of the loader. With `num_workers=0`, the line and its values can be shown."


def explain(error: BaseException | None = None) -> Explanation | None:
    """Explain `error`: its cause, a picture, a fix and the lesson. Return `None` when there is nothing to add.

    By default it explains the exception being handled, or else the last one that was shown. It runs none of
    your code, changes nothing and never raises.

    >>> import torch
    >>> scores = torch.zeros(4, 3)
    >>> try:
    ...     scores.item()
    ... except RuntimeError as error:
    ...     print(explain(error).data["headline"])
    A Python number holds one element, and `scores` holds 12.
    """
    if error is None:
        error = sys.exception() or getattr(sys, "last_value", None)
    with quietly(), warnings.catch_warnings(action="ignore"):
        for _ in range(_DEEPEST_CHAIN):
            if not isinstance(error, Exception):
                break
            if finding := _find(error):
                return Explanation(finding)
            error = error.__cause__
    return None


def _find(error: Exception) -> Finding | None:
    kind = type(error).__name__
    message = f"{kind}: {error}" if kind == "EinopsError" else str(error)
    if in_a_worker := "in DataLoader worker process" in message:  # its traceback comes back only as text
        message = re.split(r"(?m)^[\w.]+Error: ", message)[-1]
    causes = [cause for pattern, cause in _CAUSES if re.search(pattern, message)]
    if in_a_worker:
        finding = _ask(causes, (Scene(message, error=error, frames=one.frames) for one in _scenes(error, message)))
        return finding and replace(finding, cause=(*finding.cause, _IN_A_WORKER), specific=True)
    last_resort = [cause for kind, cause in _LAST_RESORT if isinstance(error, kind)]
    # A last resort speaks only of the user's own call, which is the first scene.
    return _ask(causes, _scenes(error, message)) or _ask(last_resort, islice(_scenes(error, message), 1))


def _ask(causes: list[Cause], found: Iterator[Scene]) -> Finding | None:
    """Return the first finding that knows its operands, or else the first that gives the general cause."""
    general = None
    for scene in found if causes else ():
        for cause in causes:
            # A cause that trips over unusual operands still has the scenes that follow, the last of which has none.
            with quietly():
                if finding := cause(scene):
                    finding = library.in_users_terms(finding, scene)
                    with quietly():  # the finding stands, whatever goes wrong in looking further back
                        finding = with_trail(with_suspect(with_origins(finding, scene), scene), scene)
                    if finding.specific:
                        return _in_context(finding, scene)
                    general = general or _in_context(finding, scene)
                    break
    return general


def _scenes(error: Exception, message: str) -> Iterator[Scene]:
    with quietly():
        yield from scenes(error, message)
    yield Scene(message)


def _in_context(finding: Finding, scene: Scene) -> Finding:
    """Add where the error arose, and for a general cause whatever is known all the same."""
    after = []
    if scene.layer is not None and scene.asked and str(scene.layer) not in finding.headline:
        kind, called = _describe(scene.layer.value), scene.asked.callee
        if scene.layer.label == type(scene.layer.value).__name__:
            after += [f"The error arose in a `{kind}` that {called} runs."] * (called.value is not scene.layer.value)
        elif not scene.layer.label.endswith(")"):
            after += [f"The error arose inside {scene.layer}, which is `{kind}`."]
    if not finding.specific and isinstance(scene.line.step, ast.expr | ast.AugAssign | ast.Assign):
        known = listed([f"{x} is {x.dtype} with shape {x.shape}" for x in scene.tensors], most=4)
        after += [f"The step that failed is {scene.written}." + (f" As things stand now, {known}." if known else "")]
    return replace(finding, cause=(*finding.cause, *after))


def _describe(module: nn.Module) -> str:
    """Name a layer, with its settings if they are short. Only PyTorch's own layers are asked for them."""
    settings = module.extra_repr() if type(module).__module__.startswith("torch.") else ""
    return type(module).__name__ + (f"({settings})" if 0 < len(settings) <= 60 else "")
