"""A gradient that is NaN or infinite reaches a leaf. One that is masked out on the way does no harm."""

from typing import NamedTuple

import torch
from torch.autograd.graph import Node

from tensorlab.diagnose.tracing.backward import leaf_of, leaves_of, walk
from tensorlab.diagnose.tracing.call import TorchCall, is_finite
from tensorlab.diagnose.tracing.site import Site
from tensorlab.diagnose.tracing.spoilage import PARTIAL, Culprit, remedy
from tensorlab.diagnose.watchers.watcher import Attach, Context, Gradients, Suspicion, Watcher
from tensorlab.introspect.nested import tensors_in

_MASKS = ("WhereBackward", "MaskedFillBackward", "IndexBackward", "IndexPutBackward", "MaskedSelectBackward")
# From finite values and gradients, these give a finite gradient in all but extreme cases.
_HARMLESS: tuple[str, ...] = ("Add", "Sub", "Neg", "Mm", "Bmm", "TBack", "Transpose", "Permute", "View", "UnsafeView")
_HARMLESS += ("Reshape", "Expand", "Select", "Slice", "Cat", "Clone", "Sum", "Mean", "Relu", "Tanh", "Sigmoid", "Gelu")
_HARMLESS += ("Softmax", "LogSoftmax", "NllLoss", "MseLoss", "Convolution", "MaxPool", "Embedding", "Mul")
_WIDER = "Compute this in float32 or bfloat16, or let `torch.amp.GradScaler` choose the loss scale."


class _Spoiling(NamedTuple):
    """A node that was handed finite gradients, and passed on to the `earlier` nodes one that is not."""

    node: Node
    earlier: list[Node]
    half: bool


class NanGradient(Watcher):
    kind = "NaN gradient"
    lesson = "gradient_control"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._scaled = self._penalised = False
        self._careful = False  # once float16 has been met
        self._spoilings: list[_Spoiling] = []
        self._overflows: list[Site] = []

    def after(self, op: TorchCall) -> None:
        self._scaled |= op.via.startswith("GradScaler")
        if self._overflows and op.verb in ("isfinite", "isinf"):
            self.withdraw(self._overflows.pop())  # loss scaling by hand, which expects to overflow now and then
        self._careful = self._careful or any(one.dtype is torch.float16 for one in op.outputs[:1] if one.requires_grad)

    def before_backward(self, op: TorchCall, nodes: list[Node], attach: Attach) -> None:
        self._spoilings, careful = [], self._careful or self.context.spoilage.culprits
        for node in nodes:
            # A hook on every node would double the time of a small pass.
            if (careful or not node.name().startswith(_HARMLESS)) and leaf_of(node) is None:
                attach(node, self._see)

    def _see(self, node: Node, passed_on: Gradients, received: Gradients) -> None:
        edges = zip(node.next_functions, passed_on, strict=False)
        bad = [(to, grad) for (to, _), grad in edges if to is not None and grad is not None and not is_finite(grad)]
        if bad and all(grad is None or is_finite(grad) for grad in received):
            self._spoilings.append(_Spoiling(node, [to for to, _ in bad], bad[0][1].dtype == torch.float16))

    def after_backward(self, op: TorchCall, nodes: list[Node]) -> None:
        spoilings, self._spoilings = self._spoilings, []
        # Once the weights hold NaN, every later pass only repeats it.
        if not spoilings or (self.found and not all(map(is_finite, op.leaves))):
            return
        for maker, earlier, half in spoilings:
            leaves = leaves_of(walk(earlier))
            gradients = [(leaf, leaf.grad) for leaf in leaves]
            if op.verb == "grad":
                gradients = list(zip(tensors_in(op.argument(1, "inputs")), op.outputs, strict=False))
            if spoilt := next(((leaf, g) for leaf, g in gradients if g is not None and not is_finite(g)), None):
                masks = [node for node in nodes if node is not maker and node.name().startswith(_MASKS)]
                self._report(op, maker, *spoilt, half=half, masked=maker in walk(masks))
                return

    def _report(
        self, op: TorchCall, maker: Node, leaf: torch.Tensor, gradient: torch.Tensor, *, half: bool, masked: bool
    ) -> None:
        origin, spoilage = self.context.origins.of(maker), self.context.spoilage
        culprit = spoilage.culprits.get(origin.site) if origin else None
        overflow = half and not culprit and not (origin and origin.verb in PARTIAL)
        self._penalised |= op.verb == "grad"  # an overflow there goes on into the loss
        if self._scaled and (self._penalised or not (culprit and culprit.nan)):
            spoilage.reached_a_gradient = True
            return  # the scaler skips such a step and lowers its scale
        site = culprit.site if culprit else origin.site if origin else op.site
        verb = culprit.verb if culprit else origin.verb if origin else maker.name()
        value = "NaN" if gradient.isnan().any() else "infinite (inf, which the next step turns into NaN)"
        cause = f"The gradient of `{op.label(leaf)}` is {value}. " + _why(verb, culprit, overflow)
        if masked:
            cause += (
                " Masking the result with `where` or an index does not help: backward still goes through "
                "the branch that was not chosen, and 0 times NaN or inf is NaN."
            )
        self.confirm(Suspicion(site, op.number, cause, _WIDER if overflow else remedy(verb, culprit)))
        spoilage.reached_a_gradient = True
        if op.verb == "grad":  # what is computed from this gradient only repeats the fault
            spoilage.spoilt[gradient.untyped_storage()] = Culprit(site, verb, "its input", nan=True)
        if overflow:
            self._overflows = [site]

    def finish(self, completed: bool) -> None:
        self._spoilings = []


def _why(verb: str, culprit: Culprit | None, overflow: bool) -> str:
    value = "NaN" if culprit and culprit.nan else "inf"
    if culprit and culprit.bad_data:
        return f"`{culprit.operand}` already holds {value} when `{verb}` reads it in the forward pass."
    if culprit:
        return f"{culprit.step} made it: its result already holds {value} in the forward pass."
    if overflow:
        return f"It overflows float16's largest value, 65504, in the backward pass of `{verb}`."
    why = "the derivative is infinite or undefined at one of its inputs"
    return (
        f"The backward pass of `{verb}` made it: "
        f"{why if verb in PARTIAL - {'pow', 'exp'} else f'either it overflows, or {why}'}."
    )
