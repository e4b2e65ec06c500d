"""What all watchers have in common."""

from collections.abc import Callable, Hashable, Sequence, Set
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import ClassVar, NamedTuple

import torch
from torch.autograd.graph import Node

from tensorlab.diagnose.tracing.backward import Origins
from tensorlab.diagnose.tracing.call import TorchCall
from tensorlab.diagnose.tracing.modules import Modules
from tensorlab.diagnose.tracing.site import Site
from tensorlab.diagnose.tracing.sites import Sites
from tensorlab.diagnose.tracing.spoilage import Spoilage
from tensorlab.figures.recording import Mistake

Gradients = Sequence[torch.Tensor | None]
Hook = Callable[[Node, Gradients, Gradients], None]  # the node, what it passes on, and what it received
Attach = Callable[[Node, Hook], None]

_MOST_WARNINGS = 20  # of one family


@dataclass(frozen=True)
class Context:
    """What one trace knows about the user's code. `root` is the code that holds the `with`."""

    root: CodeType
    sites: Sites
    origins: Origins = field(default_factory=Origins)
    modules: Modules = field(default_factory=Modules)
    spoilage: Spoilage = field(default_factory=Spoilage)


class OptimizerStep(NamedTuple):
    """A call of `optimizer.step()` from `site`, with the `parameters` that it is meant to train."""

    optimizer: torch.optim.Optimizer
    parameters: list[torch.Tensor]
    frame: FrameType
    site: Site
    number: int


@dataclass(frozen=True)
class Suspicion:
    """A warning put into words while the names were at hand, which later operations confirm or clear."""

    site: Site
    number: int
    cause: str
    fix: str
    lesson: str | None = None  # when it is not the family's own


class Watcher:
    """Looks for one family of mistakes. It keeps no tensor or graph alive, and warns once for each statement."""

    kind: ClassVar[str]
    lesson: ClassVar[str]
    verbs: ClassVar[Set[str] | None] = None  # those that `after` is shown, if not all

    def __init__(self, context: Context) -> None:
        self.context = context
        self.found: dict[Hashable, tuple[int, Mistake]] = {}

    @property
    def is_waiting(self) -> bool:
        """Whether any operation may yet confirm or clear something, so that none can be passed over."""
        return bool(self.found)

    def before_write(self, op: TorchCall) -> None:
        """See an operation that is about to overwrite elements."""

    def after(self, op: TorchCall) -> None:
        """See a finished operation."""

    def failed(self, op: TorchCall) -> None:
        """See an operation that raised."""

    def before_backward(self, op: TorchCall, nodes: list[Node], attach: Attach) -> None:
        """See the graph of a backward pass, and perhaps attach hooks, which last for that pass only."""

    def after_backward(self, op: TorchCall, nodes: list[Node]) -> None:
        """See a finished backward pass."""

    def failed_backward(self, op: TorchCall, nodes: list[Node], error: Exception) -> None:
        """See a backward pass that raised."""

    def before_step(self, step: OptimizerStep) -> None:
        """See an optimizer that is about to step."""

    def after_step(self, step: OptimizerStep) -> None:
        """See a finished step. Of a loop's later steps, `after` is not shown what the optimizer and layers repeat."""

    def finish(self, completed: bool) -> None:
        """Settle what is still open. An error cut the block short unless it `completed`."""

    def warn(self, op: TorchCall, cause: str, fix: str, lesson: str | None = None) -> None:
        self.confirm(Suspicion(op.site, op.number, cause + self.context.modules.whereabouts(op), fix, lesson))

    def confirm(self, suspicion: Suspicion) -> None:
        if len(self.found) < _MOST_WARNINGS:
            lesson = suspicion.lesson or self.lesson
            mistake = Mistake(self.kind, suspicion.site.line, suspicion.cause, suspicion.fix, lesson)
            self.found.setdefault(suspicion.site.statement, (suspicion.number, mistake))

    def withdraw(self, site: Site) -> None:
        self.found.pop(site.statement, None)

    def has_warned(self, site: Site) -> bool:
        return site.statement in self.found


def shape(tensor: torch.Tensor) -> tuple[int, ...]:
    return tuple(tensor.shape)
