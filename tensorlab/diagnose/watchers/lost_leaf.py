"""What was meant to be a parameter is the result of an operation, so it gets no `.grad`.

Any model casts and scales its parameters as it runs. The mistake is keeping the result in place of the
leaf, which then no variable holds.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch.autograd.graph import Node

from tensorlab.diagnose.internals import node_number
from tensorlab.diagnose.tracing.call import CONVERSIONS, REGROUPINGS, TRANSPOSES, TorchCall
from tensorlab.diagnose.tracing.site import Site
from tensorlab.diagnose.watchers.watcher import Attach, Context, Suspicion, Watcher
from tensorlab.introspect.nested import tensors_in
from tensorlab.introspect.variables import search, variables_of

_SETTING_UP = CONVERSIONS | REGROUPINGS | TRANSPOSES | {"mul", "div", "add", "sub", "neg", "repeat", "clamp"}
# What these give may well stand for an activation, so it takes a look at `.grad` to show that a parameter was meant.
_ACTIVATIONS = {"softmax", "sigmoid", "tanh", "exp", "abs", "clone"}
_SETTING_UP |= _ACTIVATIONS | {"expand", "tril", "triu"}


@dataclass(frozen=True)
class _Lost:
    """A leaf that one statement both made and operated on."""

    site: Site
    is_parameter: bool
    verb: str


class LostLeaf(Watcher):
    kind = "parameter is not a leaf"
    lesson = "gradient_control"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._chains: WeakKeyDictionary[torch.UntypedStorage, _Lost] = WeakKeyDictionary()
        # Each is confirmed when its .grad is read. One with a node number is also confirmed by a backward pass.
        self._pending: WeakKeyDictionary[torch.UntypedStorage, tuple[Suspicion, int | None]] = WeakKeyDictionary()
        self._updates: dict[str, Site] = {}  # the line that last stepped each variable out of place

    def after(self, op: TorchCall) -> None:
        if not op.inputs:
            return
        if op.verb in ("get grad", "retain_grad") and not op.inputs[0].is_leaf:
            if entry := self._pending.pop(op.inputs[0].untyped_storage(), None):
                if op.inputs[0].retains_grad:
                    self.withdraw(entry[0].site)
                else:
                    self.confirm(entry[0])
        elif op.verb == "detach" and op.site.target in self._updates:
            self.withdraw(self._updates.pop(op.site.target))  # it is a leaf again, as in an adversarial attack
        elif op.verb in _SETTING_UP and not (op.via or op.in_place) and op.outputs and op.outputs[0].grad_fn:
            tracked = [tensor for tensor in op.inputs if tensor.requires_grad]
            if len(tracked) == 1 and not self.has_warned(op.site):
                self._examine(op, tracked[0], op.outputs[0])

    def before_backward(self, op: TorchCall, nodes: list[Node], attach: Attach) -> None:
        for asked in tensors_in(op.argument(1, "inputs")) if self._pending and op.verb == "grad" else ():
            if entry := self._pending.pop(asked.untyped_storage(), None):
                self.withdraw(entry[0].site)  # `autograd.grad` needs no leaf
        reached = {node_number(node) for node in nodes} if self._pending and op.verb == "backward" else ()
        for suspicion, number in list(self._pending.values()):
            if number in reached:
                self.confirm(suspicion)

    def _examine(self, op: TorchCall, given: torch.Tensor, made: torch.Tensor) -> None:
        lost = self._chains.get(given.untyped_storage()) if self._chains else None
        is_parameter = isinstance(given, torch.nn.Parameter)
        just_made = op.site.mentions("Parameter") if is_parameter else op.is_temporary(given)
        if given.is_leaf and just_made and not any(value is given for _, value in op.named_values()):
            lost = _Lost(op.site, is_parameter, op.verb)
        if lost and lost.site.statement == op.site.statement:
            self._chains[made.untyped_storage()] = lost
            converts = lost.verb in CONVERSIONS
            if op.site.keeps or (converts and op.site.collects):
                certain = lost.is_parameter or converts or "." in op.site.target
                self._suspect(op, made, lost, certain=certain, if_trained=op.verb not in _ACTIVATIONS)
        elif given.is_leaf and op.site.target and op.site.keeps:
            self._examine_assignment(op, given, made, _Lost(op.site, is_parameter, op.verb))

    def _examine_assignment(self, op: TorchCall, leaf: torch.Tensor, made: torch.Tensor, lost: _Lost) -> None:
        path = op.site.target_path
        owner = op.value_of(path[:-1])
        replaces = op.value_of(path) is leaf
        converts = op.verb in CONVERSIONS
        if isinstance(owner, torch.nn.Module) and lost.is_parameter and converts:
            unregistered = search({"module": owner}, lambda value: value is leaf) is None
            self._suspect(op, made, lost, certain=unregistered, if_trained=False)
        elif replaces:
            steps = op.verb in ("add", "sub") and leaf.grad is not None and op.site.mentions("grad")
            # A function that rebinds its own argument leaves the caller's leaf where it was.
            is_argument = len(path) == 1 and path[0] in op.site.code.co_varnames[: op.site.code.co_argcount]
            # So does one that takes a parameter out of a module, however deep.
            borrowed = is_argument or (lost.is_parameter and not self.context.sites.is_outermost(op.site.code))
            alone = not borrowed and not self._is_held_elsewhere(op, leaf, path[0])
            self._suspect(op, made, lost, certain=steps or (alone and converts), if_trained=alone, update=steps)
        elif converts:
            self._suspect(op, made, lost, certain=False, if_trained=False)

    def _is_held_elsewhere(self, op: TorchCall, leaf: torch.Tensor, variable: str) -> bool:
        for frame in self.context.sites.user_frames(op.frame):
            variables = {k: v for k, v in variables_of(frame).items() if frame is not op.frame or k != variable}
            if search(variables, lambda value: value is leaf):
                return True
        return False

    def _suspect(
        self, op: TorchCall, made: torch.Tensor, lost: _Lost, *, certain: bool, if_trained: bool, update: bool = False
    ) -> None:
        name = f"`{op.site.target}`" if op.site.target else "What this line keeps"
        call = f".{lost.verb}(...)" if lost.verb == "to" else lost.verb
        cause = (
            f"{name} is the result of `{call}`, so it is not a leaf: it is a new tensor with a `grad_fn`. "
            "`backward` leaves its `.grad` as None, and no optimizer can train it as a parameter."
        )
        if lost.is_parameter:
            cause += " It is no longer an `nn.Parameter` either, so a module does not register it."
        if update:
            self._updates[op.site.target] = op.site
            fix = f"Update the leaf in place under `torch.no_grad()`: `{op.site.target} -= ...`."
        elif lost.is_parameter:
            fix = "Make the parameter last, as in `nn.Parameter(values.to(...))`, or call `.to(...)` on the module."
        else:
            fix = "Ask for gradients last, as in `values.to(...).requires_grad_()`, after every other operation."
        suspicion = Suspicion(op.site, op.number, cause, fix)
        self._pending[made.untyped_storage()] = (
            suspicion,
            node_number(made.grad_fn) if if_trained and made.grad_fn else None,
        )
        if certain:
            self.confirm(suspicion)
