"""The mode through which every operation of a trace passes."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from types import FrameType
from typing import Any

import torch
from torch.autograd.graph import Node
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

from tensorlab.diagnose.faults import is_debugging
from tensorlab.diagnose.internals import (
    OperandCopies,
    has_loaded_the_compiler,
    is_casting,
    next_node_number,
    set_aside,
    unobserved,
)
from tensorlab.diagnose.tracing.backward import Origin, leaves_of, walk
from tensorlab.diagnose.tracing.call import (
    CONVERSIONS,
    PRODUCTS,
    REGROUPINGS,
    Made,
    TorchCall,
    is_finite,
    is_ordinary,
    spelling_of,
)
from tensorlab.diagnose.tracing.ledger import MOST_LATEST, Ledger, Outline, Run, fresh_storages, outline
from tensorlab.diagnose.tracing.modules import Place
from tensorlab.diagnose.tracing.site import Site
from tensorlab.diagnose.watchers.watcher import Context, Gradients, Hook, OptimizerStep, Watcher
from tensorlab.figures.recording import Recording
from tensorlab.introspect.nested import tensors_in
from tensorlab.introspect.operations import Spelling

_Watching = list[Callable[[TorchCall], None]]

_MOST_RECENT = 64
_MOST_FUNCTIONS = 4096
_WATCHED_STEPS = 2  # of one optimizer; its later steps do the same, so their operations are only counted
# A library asks these by the thousand. They make no step, and tell a watcher nothing.
_QUESTIONS = {"shape", "size", "dim", "ndim", "numel", "stride", "dtype", "device", "layout", "len", "set_grad_enabled"}
_QUESTIONS |= {"is_sparse", "is_complex", "is_floating_point", "is_cuda", "is_cpu", "is_nested", "is_leaf"}
_QUESTIONS |= {"get grad", "set grad", "get grad_fn", "get requires_grad"}
_QUESTIONS |= {"record_function_enter_new", "record_function_exit"}
_LAYER_WORK = {"linear", "addmm", "conv1d", "conv2d", "embedding", "layer_norm", "batch_norm", "max_pool2d"}
_LAYER_WORK |= {"relu", "leaky_relu", "gelu", "silu", "tanh"}
_KEEP_THEIR_SOURCE = CONVERSIONS | REGROUPINGS | {"add", "sub", "mul", "div", "masked_fill", "getitem", "dropout"}
_KEEP_THEIR_SOURCE |= {"data", "detach"}


class Recorder(TorchFunctionMode):
    """Runs each operation as it is, keeps its step, and shows it to the watchers."""

    def __init__(self, context: Context, watchers: Sequence[Watcher]) -> None:
        super().__init__()
        self._context, self._sites = context, context.sites
        self._watchers = watchers
        self._ledger = Ledger()
        self._recent: dict[int, Made] = {}
        self._functions: dict[object, tuple[Spelling, _Watching]] = {}
        self._calls = self._unread = 0
        self._thread = threading.get_ident()
        self._steps: Counter[Site] = Counter()
        self._routines: dict[Hashable, list[Run]] = {}  # what each optimizer's step ran when it was last watched
        self._aside = ExitStack()  # holds this mode off while an optimizer repeats itself
        self._settled = False  # a training loop has taken its first steps, and no watcher is waiting
        self._layer_runs: dict[Hashable, tuple[Run, Site]] = {}

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as stack:
            if has_loaded_the_compiler():  # compiled code would hide its operations
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(register_optimizer_step_pre_hook(lambda *call: self._step(False, *call)))
            stack.enter_context(register_optimizer_step_post_hook(lambda *call: self._step(True, *call)))
            stack.enter_context(self)
            stack.callback(self._aside.close)
            yield

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        spelling, watchers = self._functions.get(func) or self._meet(func)
        frame = sys._getframe(1)
        if spelling.verb in _QUESTIONS and self._sites.role(frame.f_code) == "library":
            return func(*args, **kwargs)
        key = None
        if self._settled and spelling.verb in _LAYER_WORK and not spelling.in_place and not kwargs.get("inplace"):
            key = self._layer_key(frame, func, args, kwargs) if torch.is_grad_enabled() else None
            if known := self._layer_runs.get(key):
                return self._repeat(func, args, kwargs, frame, *known)
        if (caller := self._sites.caller(frame)) is None:
            return func(*args, **kwargs)
        self._calls += 1
        op = TorchCall(func, spelling, args, kwargs, caller, self._calls, self._recent)
        if op.verb in ("backward", "grad"):
            return self._backward(op)
        op.modules = self._sites.modules(frame)
        before = self._ledger.operations
        result = self._forward(op, watchers)
        plain = op.via and self._ledger.operations > before and getattr(result, "dtype", None) is torch.float32
        if key and plain and len(self._layer_runs) < _MOST_FUNCTIONS:
            self._layer_runs[key] = self._ledger.latest[-1], op.site
        self._settled = self._settled and self._is_calm()
        return result

    def _is_calm(self) -> bool:
        return not any(map(attrgetter("is_waiting"), self._watchers))

    def _layer_key(self, frame: FrameType, func: Callable[..., Any], args: Any, kwargs: Any) -> Hashable:
        with unobserved():
            if not args or type(given := args[0]) is not torch.Tensor or is_casting():
                return None
            layer = self._sites.role(frame.f_code) != "user" and self._sites.layer_at(frame)
            return layer and (layer, func, id(frame.f_code), frame.f_lasti, outline([given]), kwargs.get("training"))

    def _repeat(
        self, func: Callable[..., Any], args: Any, kwargs: Any, frame: FrameType, run: Run, site: Site
    ) -> torch.Tensor:
        """Count what a layer has done before, in the same way. Only a value that is not finite is news."""
        __tracebackhide__ = True
        spelling, watchers = self._functions.get(func) or self._meet(func)
        first_node = next_node_number()
        result = func(*args, **kwargs)
        self._context.origins.add(Origin(first_node, next_node_number(), site, spelling.verb))
        if self._look(is_finite, result) or (caller := self._sites.caller(frame)) is None:
            self._ledger.count(run)
            self._recent.pop(id(result), None)
            return result
        self._calls, self._settled = self._calls + 1, False
        op = TorchCall(func, spelling, args, kwargs, caller, self._calls, self._recent)
        op.result, op.modules = result, self._sites.modules(frame)
        self._look(self._after, op, self._context.modules.place(op.modules), outline(op.inputs), run[2], watchers)
        return result

    def recording(self) -> Recording:
        found = sorted((entry for watcher in self._watchers for entry in watcher.found.values()), key=lambda e: e[0])
        ledger, warnings = self._ledger, tuple(mistake for _, mistake in found)
        return Recording(ledger.steps, warnings, ledger.operations, ledger.allocated, ledger.unlisted, self._unread)

    def finish(self, completed: bool) -> None:
        for watcher in self._watchers:
            self._look(watcher.finish, completed)

    def _meet(self, func: Callable[..., Any]) -> tuple[Spelling, _Watching]:
        if len(self._functions) == _MOST_FUNCTIONS:
            self._functions.clear()
        spelling = spelling_of(func)
        watchers: _Watching = [one.after for one in self._watchers if one.verbs is None or spelling.verb in one.verbs]
        self._functions[func] = spelling, watchers
        return spelling, watchers

    def _look(self, examine: Callable[..., Any], *arguments: Any) -> Any:
        """Examine tensors. One of a kind that defeats us is counted, and must not stop the user's code."""
        try:
            with unobserved():
                return examine(*arguments)
        except Exception:
            if is_debugging():
                raise
            self._unread += 1
            return None

    def _forward(self, op: TorchCall, watchers: _Watching) -> Any:
        __tracebackhide__ = True
        inputs, watched = self._look(self._before, op) or ((), False)
        place = self._context.modules.place(op.modules)
        # Folding batch dimensions together is what makes a product copy, so plain matrices need no counter.
        copies = OperandCopies() if op.verb in PRODUCTS and any(len(each[0]) > 2 for each in inputs) else None
        first_node = next_node_number()
        try:
            if copies is None:
                op.result = op.function(*op.args, **op.kwargs)
            else:
                with copies:
                    op.result = op.function(*op.args, **op.kwargs)
        except Exception:
            self._ledger.add(op, place, "error", inputs)
            for watcher in self._watchers:
                self._look(watcher.failed, op)
            raise
        if (end := next_node_number()) > first_node:
            self._context.origins.add(Origin(first_node, end, op.site, op.verb))
        self._look(self._after, op, place, inputs, copies.nbytes if copies else 0, watchers if watched else None)
        return op.result

    def _before(self, op: TorchCall) -> tuple[Outline, bool]:
        watched = all(map(is_ordinary, op.inputs))
        if watched and op.written:
            self._context.spoilage.before_write(op)
            for watcher in self._watchers:
                watcher.before_write(op)
        return outline(op.inputs), watched

    def _after(self, op: TorchCall, place: Place, inputs: Outline, copied: int, watchers: _Watching | None) -> None:
        op.outputs = tensors_in(op.result)
        watched = watchers is not None and all(map(is_ordinary, op.outputs))
        op.fresh = fresh_storages(op, watched)
        self._ledger.add_finished(op, place, inputs, copied)
        if watched:
            self._context.spoilage.see(op)
            for after in watchers or ():
                after(op)
            self._remember(op)

    def _backward(self, op: TorchCall) -> Any:
        __tracebackhide__ = True
        with ExitStack() as hooks:
            inputs, nodes, bare = self._look(self._before_backward, op, hooks) or ((), [], [])
            try:
                op.result = op.function(*op.args, **op.kwargs)
            except Exception as error:
                self._ledger.add(op, Place(), "error", inputs)
                for watcher in self._watchers:
                    self._look(watcher.failed_backward, op, nodes, error)
                raise
        self._look(self._after_backward, op, inputs, nodes, bare)
        return op.result

    def _before_backward(self, op: TorchCall, hooks: ExitStack) -> tuple[Outline, list[Node], list[torch.Tensor]]:
        def attach(node: Node, hook: Hook) -> None:
            def look(passed_on: Gradients, received: Gradients) -> None:
                self._look(hook, node, passed_on, received)

            hooks.callback(node.register_hook(look).remove)

        roots = tensors_in(op.args[:1])
        nodes = list(walk(root.grad_fn for root in roots if is_ordinary(root)))
        op.leaves = leaves_of(nodes)
        for watcher in self._watchers:
            watcher.before_backward(op, nodes, attach)
        return outline(roots), nodes, [leaf for leaf in op.leaves if leaf.grad is None]

    def _after_backward(self, op: TorchCall, inputs: Outline, nodes: list[Node], bare: list[torch.Tensor]) -> None:
        op.outputs = tensors_in(op.result) or [grad for leaf in bare if (grad := leaf.grad) is not None]
        made = sum(tensor.nbytes for tensor in op.outputs if is_ordinary(tensor))
        self._ledger.add(op, Place(), "backward", inputs, allocated=made)
        for watcher in self._watchers:
            watcher.after_backward(op, nodes)

    def _step(self, finished: bool, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        if torch.compiler.is_dynamo_compiling() or threading.get_ident() != self._thread:
            return
        self._aside.close()
        if caller := self._sites.caller(sys._getframe(2)):
            self._calls += 1
            held = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            step = OptimizerStep(optimizer, held, caller.frame, caller.site, self._calls)
            routine = self._look(self._show_step, step, finished)
            if routine and len(args) == 1 and not kwargs and self._aside.enter_context(set_aside(self)):  # no closure
                for run in routine:
                    self._ledger.count(run)

    def _show_step(self, step: OptimizerStep, finished: bool) -> list[Run] | None:
        """Return the operations of this step, if it is about to repeat those of one that was watched."""
        self._steps[step.site] += finished
        for watcher in self._watchers:
            (watcher.after_step if finished else watcher.before_step)(step)
        seasoned = self._steps[step.site] >= _WATCHED_STEPS
        self._settled = finished and seasoned and self._is_calm()
        # Any float16 step may overflow, and so is watched.
        if any(one.dtype is torch.float16 for one in step.parameters) or len(self._routines) == _MOST_FUNCTIONS:
            return None
        key = step.site, id(step.optimizer), tuple([one.grad is None for one in step.parameters])
        ran = self._ledger.take_latest(keep=1 if finished else MOST_LATEST)
        if finished and seasoned and ran and len(ran) < MOST_LATEST:
            self._routines[key] = ran
        return None if finished else self._routines.get(key)

    def _remember(self, op: TorchCall) -> None:
        source = op.source_of(op.inputs[0]) if op.verb in _KEEP_THEIR_SOURCE and op.inputs else op.verb
        given = list(map(id, op.inputs))
        for tensor in op.outputs[:_MOST_RECENT]:
            if id(tensor) not in given:
                self._recent.pop(id(tensor), None)
                self._recent[id(tensor)] = Made(op.site, op.verb, source)
        while len(self._recent) > _MOST_RECENT:
            del self._recent[next(iter(self._recent))]
