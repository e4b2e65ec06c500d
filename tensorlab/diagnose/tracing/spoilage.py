"""Which operation first made each value that is not finite."""

import math
import re
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch

from tensorlab.diagnose.tracing.call import TorchCall, has_values, is_finite
from tensorlab.diagnose.tracing.site import Site

# The operations that are not defined, or not finite, for some finite inputs, and how to keep those away.
_GUARDS = {
    "sqrt": "{}.clamp(min=1e-12).sqrt()",
    "rsqrt": "{}.clamp(min=1e-12).rsqrt()",
    "log": "{}.clamp(min=1e-12).log()",
    "log2": "{}.clamp(min=1e-12).log2()",
    "log10": "{}.clamp(min=1e-12).log10()",
    "logit": "{}.logit(eps=1e-6)",
    "pow": "{}.clamp(min=1e-12) ** power",
    "div": "numerator / torch.where(denominator == 0, 1.0, denominator)",
    "acos": "{}.clamp(-1 + 1e-6, 1 - 1e-6).acos()",
    "asin": "{}.clamp(-1 + 1e-6, 1 - 1e-6).asin()",
}
PARTIAL = frozenset({*_GUARDS, "exp"})
_GROWING = "If the values grow from step to step, lower the learning rate or scale the data."
_REMEDIES = {
    "softmax|attention": "Leave at least one score in every row unmasked, and see that none has overflowed to inf.",
    "^(cross_entropy|nll_loss)$": (
        "See that the scores are finite, and that each batch has a label that is not the `ignore_index`."
    ),
    "^kl_div$": (
        "Pass log-probabilities first, and probabilities as the target. For a target of logarithms, "
        "pass `log_target=True`."
    ),
    "^ctc_loss$": "See that each input has enough steps for its target, or pass `zero_infinity=True`.",
    "^exp$": (
        "For a softmax, subtract the largest score first, as `softmax` and `logsumexp` do. "
        f"Otherwise keep its input small. {_GROWING}"
    ),
}
_MOST_CULPRITS = 256


class Culprit(NamedTuple):
    """An operation whose own result was not finite. With `bad_data`, its `operand` was not to begin with."""

    site: Site
    verb: str
    operand: str
    nan: bool
    bad_data: bool = False
    in_weights: bool = False
    of_nothing: bool = False  # its operand had too few elements
    of_inf: bool = False  # it turned inf into NaN
    is_a_mark: bool = False  # NaN was asked for

    @property
    def step(self) -> str:
        return f"`{self.verb}` of `{self.operand}`" if self.operand else f"`{self.verb}`"


class Spoilage:
    """Follows such values from tensor to tensor, for every watcher that asks."""

    def __init__(self) -> None:
        self.spoilt: WeakKeyDictionary[torch.UntypedStorage, Culprit] = WeakKeyDictionary()
        self.culprits: dict[Site, Culprit] = {}  # behind the result of each step that has a graph
        self.reached_a_gradient = False
        self._was_finite = 0  # the number of the last write that began with finite values

    def behind(self, op: TorchCall) -> Culprit | None:
        earlier = [self.spoilt.get(tensor.untyped_storage()) for tensor in op.inputs] if self.spoilt else []
        return max(filter(None, earlier), key=lambda each: each.nan, default=None)

    def before_write(self, op: TorchCall) -> None:
        if op.verb in PARTIAL and not op.via and is_finite(op.written[0]):
            self._was_finite = op.number

    def see(self, op: TorchCall) -> None:
        made = next(iter(op.outputs or op.written), None)
        if made is None or not (made.is_floating_point() or made.is_complex()):
            return
        # Under `no_grad`, a view of a parameter that has been written to refuses to give its `grad_fn`.
        has_a_graph = torch.is_grad_enabled() and made.grad_fn is not None
        culprit = self.behind(op)
        is_an_update = op.written and (op.via or (made.requires_grad and not culprit and self._was_finite != op.number))
        if not has_a_graph and (not op.inputs or is_an_update):
            return  # data, or an optimizer's work
        if not (op.fresh or op.written) or is_finite(made):
            if op.written and not has_a_graph:
                self.spoilt.pop(made.untyped_storage(), None)
            if has_a_graph and culprit and culprit.nan:  # a loss that ignores those places still hands their NaN back
                self._blame(op.site, culprit)
            return
        nan = bool(made.isnan().any())
        # A mask's -inf is put there on purpose, so whatever turns it into NaN is to blame.
        if culprit is None or (nan and not culprit.nan and culprit.verb not in PARTIAL):
            culprit = self._accuse(op, made, nan)
            if not has_a_graph and (culprit.bad_data or not self._is_an_accident(op, nan)):
                return
        for one in (made, *(one for one in op.outputs[1:] if not is_finite(one))):
            self.spoilt[one.untyped_storage()] = culprit
        if has_a_graph:
            self._blame(op.site, culprit)

    def _is_an_accident(self, op: TorchCall, nan: bool) -> bool:
        """NaN may be asked for as a mark, or lie in memory that nothing has written yet."""
        if op.written:
            return self._was_finite == op.number
        return (
            (nan or op.verb in PARTIAL)
            and not any(map(math.isnan, _numbers(op)))
            and not op.verb.startswith(("empty", "new"))
        )

    def _accuse(self, op: TorchCall, made: torch.Tensor, nan: bool) -> Culprit:
        known, others = self.culprits.get(op.site), (one for one in op.inputs if one is not made)
        is_bad = torch.isnan if nan else torch.isinf
        data = [one for one in others if _is_given(one) and has_values(one) and is_bad(one).any()]
        if known is None or known.bad_data != bool(data):
            operand = (data or op.inputs)[0]
            is_a_librarys = op.via and op.is_temporary(operand) and not data
            label = "" if is_a_librarys or (op.verb == "kl_div" and not data) else op.label(operand)
            known = Culprit(op.site, op.verb, label, nan, bool(data), bool(data) and operand.requires_grad)
        of_nothing = op.inputs[0].numel() == 0 or (op.verb in ("std", "var") and op.inputs[0].numel() == made.numel())
        infinite = (has_values(one) and one.isinf().any() for one in op.inputs if one is not made)
        of_inf = nan and (any(map(math.isinf, _numbers(op))) or any(infinite))
        is_a_mark = any(map(math.isnan, _numbers(op)))
        return known._replace(
            site=op.site, verb=op.verb, nan=nan, of_nothing=of_nothing, of_inf=of_inf, is_a_mark=is_a_mark
        )

    def _blame(self, site: Site, culprit: Culprit) -> None:
        if len(self.culprits) < _MOST_CULPRITS:
            self.culprits[site] = culprit


def _numbers(op: TorchCall) -> list[float]:
    return [one for one in (*op.args, *op.kwargs.values()) if type(one) is float]


def _is_given(tensor: torch.Tensor) -> bool:
    """Under `no_grad`, a view that has been written to refuses to say whether it is a leaf."""
    return (
        not tensor.requires_grad
        or isinstance(tensor, torch.nn.Parameter)
        or (torch.is_grad_enabled() and tensor.is_leaf)
    )


def remedy(verb: str, culprit: Culprit | None) -> str:
    """With no culprit, it was the backward pass of `verb`."""
    if culprit and culprit.in_weights:
        return "An earlier update spoilt the weights. Start from good ones, and trace the steps up to the first NaN."
    if culprit and culprit.bad_data:
        how = f": `{culprit.operand}.nan_to_num()`" if culprit.nan else " with a finite number"
        return f"Mask those elements out before `{verb}` sees them, or replace them{how}."
    if culprit and culprit.of_nothing:
        return "Its input has too few elements for that. See why, or handle that case first."
    if own := next((advice for verbs, advice in _REMEDIES.items() if re.search(verbs, verb)), None):
        return own
    if culprit and culprit.of_inf:
        return (
            f"0 × inf, inf - inf and inf / inf are all NaN, so keep inf out of `{verb}`. If it is a mask's, use "
            "`masked_fill` in place of this step or before it, and leave a score in every row unmasked. "
            f"Otherwise find the step or the data that gives it. {_GROWING}"
        )
    if verb not in _GUARDS:
        return f"Keep inf, and whatever `{verb}` is not defined for, out of its operands. {_GROWING}"
    guard = _GUARDS[verb].format((culprit and culprit.operand) or "its_input")
    # A root or a logarithm that gives NaN was handed a negative number, which no epsilon mends.
    at_zero = verb == "div" or (verb.startswith(("sqrt", "rsqrt", "log", "pow")) and not (culprit and culprit.nan))
    epsilon = ", or add a small epsilon to it" if at_zero else ""
    safe = f"the input safe before `{verb}` sees it, as in `{guard}`{epsilon}."
    if verb == "pow":  # a whole power is defined everywhere, and can only overflow
        return f"For a root or a negative power, make {safe} {_GROWING}"
    return f"Make {safe}"
