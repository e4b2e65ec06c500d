"""NaN that the traced code made is shown or refused, and no gradient reports it. One that is replaced does no harm."""

import torch

from tensorlab.diagnose.tracing.call import TorchCall, has_values, is_ordinary
from tensorlab.diagnose.tracing.site import Site
from tensorlab.diagnose.tracing.spoilage import remedy
from tensorlab.diagnose.watchers.watcher import Context, Suspicion, Watcher

_SHOWS = {"item", "float", "repr", "format"}
_HANDS_ON = {"numpy", "array", "tolist"}  # to code that may expect some, as `np.nanmean` does
_EXPECTS = {"nanmean", "nansum", "nanmedian", "nan_to_num"}
_HANDLES = _EXPECTS | {"isnan", "isfinite"}


class NanResult(Watcher):
    kind = "NaN result"
    lesson = "low_precision"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._expected: set[Site] = set()

    @property
    def is_waiting(self) -> bool:
        return False

    def after(self, op: TorchCall) -> None:
        if op.verb in _SHOWS or op.verb in _HANDS_ON:
            self._report(op)
        elif op.verb in _EXPECTS and (culprit := self.context.spoilage.behind(op)):
            self._expected.add(culprit.site)
            self.withdraw(culprit.site)

    def failed(self, op: TorchCall) -> None:
        if all(map(is_ordinary, op.inputs)):
            self._report(op)

    def finish(self, completed: bool) -> None:
        if self.context.spoilage.reached_a_gradient:
            self.found.clear()

    def _report(self, op: TorchCall) -> None:
        culprit = self.context.spoilage.behind(op)
        if culprit is None or culprit.bad_data or culprit.is_a_mark:
            return
        # A number that has left PyTorch cannot be followed, so code that has a use for NaN is trusted with it.
        is_handled = op.verb in ("item", "float") and _HANDLES.intersection(op.site.code.co_names)
        if is_handled or culprit.site in self._expected or self.has_warned(culprit.site):
            return
        test = torch.all if op.verb in _HANDS_ON else torch.any
        # What goes wrong in float16 is reported as a matter of its range.
        if any(one.dtype is not torch.float16 and has_values(one) and test(one.isnan()) for one in op.inputs):
            made = "NaN" if culprit.nan else "inf, which becomes NaN"
            cause = f"{culprit.step} makes {made}. It spreads as far as {op.site.line}."
            self.confirm(Suspicion(culprit.site, op.number, cause, remedy(culprit.verb, culprit)))
