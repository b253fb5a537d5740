"""A Kiln op as a PyTorch function: routing, autograd, registration, and plain PyTorch as the fallback."""

# The shim and the dispatcher give results of any type, and the formula says which.
# mypy: disable-error-code="no-any-return"

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Optional, TypeVar

from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling as is_compiling
from torch.fx import Proxy

import torch
from kiln import InvalidError, KilnError, UnsupportedError, _binding, _native, _schemas
from kiln._pytorch import PYTORCH, allows_tf32, internals
from kiln.torch import _gradients
from kiln.torch._eager import AUTOGRAD, DISPATCHER, is_symbolic, quick_apply, route
from kiln.torch._fallback import are_allowed, fall_back, is_lack
from kiln.torch._gradients import needs_gradient
from kiln.torch._library import define_op, has_tangent, unused_name
from kiln.torch._shapes import Allocators, Match
from kiln.torch._signature import Args, Signature, signature_of
from kiln.torch._torchscript import is_tracing_natively
from kiln.torch._writes import need_inference_mode
from torch import Tensor

Function = Callable[..., Any]
Outputs = Mapping[str, Optional[Tensor]]
Result = TypeVar("Result")

_MAX_LAYOUTS = 256
_NO_OUTPUTS: Outputs = {}
# The user has heard of that already, so it brings no second warning.
_UNSAVED = "the forward pass ran in plain PyTorch, and saved nothing for the kernel"
_kernel_then_formula = quick_apply(_gradients.KernelThenFormula)


def _obstacle(tensors: Sequence[Tensor]) -> str | None:
    """Why not even a registered op can serve this call."""
    if internals._are_functorch_transforms_active():
        return "torch.func cannot transform a kernel"
    if has_tangent(*tensors):
        return "the kernel has no forward-mode derivative (jvp)"
    onnx = sys.modules.get("torch.onnx")
    return "ONNX cannot hold a kernel" if onnx and onnx.is_in_onnx_export() else None


def _is_only_watched(tensors: Sequence[Tensor]) -> bool:
    """Whether these are ordinary tensors under a dispatch mode, such as a counter of flops."""
    are_plain = all(type(t) in (Tensor, torch.nn.Parameter) and not t.is_meta for t in tensors)
    return are_plain and not is_tracing_natively()


class Op(Generic[Result]):
    """A Kiln op as a differentiable, compilable PyTorch function. See docs/python.md.

    `formula` is the op in plain PyTorch, and its parameters are the function's: inputs by their names in
    the schema, `wants_NAME` for an optional output, and `NAME_dtype` to choose an output's dtype. It returns
    the outputs in the schema's order. Without one, the function takes all inputs, then all flags.

    `backward` is the op that gives the gradients: its name, an Op, or just its formula, if it has this op's
    name with "backward" for "forward". It becomes `backward_op`.
    `differentiable` instead is a function of the same arguments, which runs if a gradient is needed.
    `_apply_to_kernel` is a quicker one for plain eager calls, which leaves any refusal to this class.
    """

    def __init__(
        self,
        op: str | Signature,
        formula: Callable[..., Result] | None = None,
        backward: str | Function | None = None,
        *,
        differentiable: Function | None = None,
        name: str | None = None,
        inline: bool = False,
        cpu_formula: bool = False,
        allocate: Allocators | None = None,
        exceeds: Callable[..., bool] | None = None,
        without_last_axis: str = "",
        follow_tf32: bool = False,
        _apply_to_kernel: Function | None = None,
    ) -> None:
        signature = op if isinstance(op, Signature) else signature_of(_schemas.schema_at_import(op), formula)
        op = signature.schema.name
        if (inline or cpu_formula) and formula is None:
            raise InvalidError(f"{op}: inline and cpu_formula need a formula")
        self._name, self._signature, self._formula = op, signature, formula
        self._differentiable, self._inline, self._exceeds = differentiable, inline, exceeds
        self._cpu_formula = cpu_formula
        self._allocate, self._without_last_axis = allocate or {}, without_last_axis
        options = " ".join(signature.outputs), without_last_axis, "", allows_tf32 if follow_tf32 else None
        make_plan = functools.partial(_binding.Plan, op, PYTORCH, *options, signature.sources())
        self._kernel: Function = _native.bind(make_plan)
        self._check: Function = _native.bind(functools.partial(make_plan, only_checks=True))
        self._apply_to_kernel = _apply_to_kernel
        self._layouts: dict[tuple[Any, ...], dict[str, Any]] = {}
        self._lacks_saved: Callable[[Args], bool] | None = None
        self._rule: _gradients.Rule | None = None
        if backward is not None and not isinstance(backward, Op):
            theirs: str | Signature = op.replace("forward", "backward")
            if isinstance(backward, str):
                schema = _schemas.schema_at_import(backward)
                theirs = _gradients.backward_signature(signature, schema, bool(formula))
                backward = formula and _gradients.backward_formula(signature, formula, theirs)
            elif theirs == op:
                raise InvalidError(f'{op}: its name has no "forward", so pass `backward` as an Op')
            backward = Op(
                theirs,
                backward,
                name=name and f"{name}_backward",
                inline=inline,
                cpu_formula=cpu_formula,
                allocate=allocate,
                exceeds=exceeds and self._backward_exceeds,
                follow_tf32=follow_tf32,
            )
        if backward is not None:
            self._join(backward)
        # The shim takes a list for a subclass, and so leaves its items to Python.
        routed = len(signature.names), signature.tensor_positions + signature.list_positions
        on_cpu = self._on_cpu if cpu_formula else None
        self._eager_run: Callable[..., Result] = _native.bind_routed(
            make_plan, self._run_otherwise, *routed, False, None, None, None
        )
        self.eager: Callable[..., Result] = _native.bind_routed(
            make_plan, self._call_otherwise, *routed, True, self._apply_to_kernel, on_cpu, are_allowed
        )
        if not inline:
            self._registered = define_op(
                signature.for_dispatcher(unused_name("kiln", name or op.replace(".", "_"))),
                self._run_registered,
                lambda *args: self._with_empties(self._match(args).new_outputs(self._allocate), args),
                backward=self._registered_backward if self._rule else None,
                setup_context=self._setup_context if self._rule else None,
            )

    # ---- Routing ----

    def __call__(self, *args: Any, **named: Any) -> Result:
        """The outputs, with None for those not wanted: one, or a tuple."""
        if is_compiling():
            return self._call_indirectly(DISPATCHER, self._signature.complete(args, named))
        return self.eager(*(self._signature.complete(args, named) if named else args))

    def _call_otherwise(self, reason: int | KilnError, args: Args) -> Any:
        """What the shim leaves to Python: a route other than DIRECT, or the op's refusal."""
        if isinstance(reason, KilnError):
            return self._recover(reason, args, lambda: self._call_indirectly(DISPATCHER, args))
        if len(args) != len(self._signature.names):
            return self.eager(*self._signature.complete(args, {}))
        tensors = self._checked_tensors(args)
        way = route(*tensors)
        # Checkpointing repeats a call outside any mode that watched it, and must find the same tensors saved.
        # So a watched call takes the formula whenever an eager one would.
        is_watched = way == DISPATCHER and _is_only_watched(tensors) and not _obstacle(tensors)
        if (way != DISPATCHER or is_watched) and self._prefers_formula(args):
            return self._on_cpu(*args)
        if is_watched and self._formula and needs_gradient(tensors):
            try:
                self._check(*args)
            except KilnError as error:
                return self._call_otherwise(error, args)
        if way == AUTOGRAD and self._differentiable and tensors[0].is_nested:
            return self._fall_back("the kernel takes no nested tensor", args)
        return self._call_indirectly(way, args)

    def _checked_tensors(self, args: Args) -> list[Any]:
        """The shim takes whatever is no plain tensor for a subclass, be it a list or a NumPy array."""
        tensors = self._signature.tensors(args)
        if not all(isinstance(tensor, (Tensor, Proxy)) for tensor in tensors):
            self._match(args)  # which names it
        return tensors

    def _prefers_formula(self, args: Args) -> bool:
        """It is quicker than the CPU's reference provider, which still runs where fallbacks are errors."""
        return self._cpu_formula and self._signature.tensors(args)[0].is_cpu and are_allowed()

    def _on_cpu(self, *args: Any) -> Any:
        signature = self._signature
        if signature.written_positions and self._differentiable and needs_gradient(signature.tensors(args)):
            return self._call_indirectly(AUTOGRAD, args)  # which decides if autograd may record the write
        try:
            self._check(*args)
        except KilnError as error:
            return self._call_otherwise(error, args)
        return self._by_formula("cpu", args)

    def _call_indirectly(self, way: int, args: Args) -> Any:
        signature, rule = self._signature, self._rule
        tensors = signature.tensors(args)
        if not is_compiling() and (way == DISPATCHER or forward_ad._current_level >= 0):
            if any(isinstance(tensor, Proxy) for tensor in tensors):
                return self._dispatch(args)
            if cause := _obstacle(tensors):
                return self._fall_back(cause, args)
        if not needs_gradient(tensors):
            return self._dispatch(args) if way == DISPATCHER else self.run(*args)
        # Checkpointing needs a watched call to save the same tensors as the eager call that repeats it.
        is_traced = self._inline and way == DISPATCHER and (is_compiling() or not _is_only_watched(tensors))
        if is_traced:
            return self._dispatch(args)
        if self._differentiable is not None:
            return self._differentiable(*args)
        if rule is None:
            if way == AUTOGRAD and self._formula and signature.is_simple:
                return _kernel_then_formula(self._name, self.run, self._formula, *args)
            return self._fall_back(_gradients.NO_DERIVATIVE, args)
        if self._inline or way == AUTOGRAD:
            return self._apply(*args)
        return signature.only_wanted(self._dispatch(signature.wanting(rule.saved_outputs, args)), args)

    def run(self, *args: Any, **outputs: Tensor | None) -> Result:
        """The same without autograd. Pass every argument by position, and by name any outputs to fill."""
        if is_compiling():
            return self._run_indirectly(args, outputs)
        return self._run_otherwise(DISPATCHER, args, outputs) if outputs else self._eager_run(*args)

    def _run_otherwise(self, reason: int | KilnError, args: Args, outputs: Outputs = _NO_OUTPUTS) -> Any:
        if not isinstance(reason, KilnError):
            if route(*self._checked_tensors(args), *outputs.values()) == DISPATCHER:
                return self._run_indirectly(args, outputs)
            try:
                return self._kernel(*args, **outputs)
            except KilnError as error:
                reason = error
        args = self._wanting(outputs, args)
        with torch.no_grad():
            return self._fill(self._recover(reason, args, lambda: self._dispatch(args)), outputs)

    def _run_indirectly(self, args: Args, outputs: Outputs) -> Any:
        args = self._wanting(outputs, args)
        cause = None if is_compiling() else _obstacle(self._signature.tensors(args))
        with torch.no_grad():
            return self._fill(self._fall_back(cause, args) if cause else self._dispatch(args), outputs)

    def _wanting(self, outputs: Outputs, args: Args) -> Args:
        return self._signature.wanting([name for name in outputs if outputs[name] is not None], args)

    def _fill(self, results: Any, outputs: Outputs) -> Any:
        """Copies results to the outputs that a caller brought, as strictly as the kernel would write them."""
        if not outputs:
            return results
        filled = []
        for name, result in zip(self._signature.outputs, self._signature.unpack(results)):
            output = outputs.get(name)
            if output is not None:
                if result is None:
                    raise UnsupportedError(f"{self._name}: only the kernel can fill {name}")
                has_one_dtype = " " not in self._signature.params[name].dtypes
                if output.shape != result.shape or (has_one_dtype and output.dtype != result.dtype):
                    raise InvalidError(
                        f"{self._name}: {name} is {output.dtype} {tuple(output.shape)}, "
                        f"but must be {result.dtype} {tuple(result.shape)}"
                    )
                output.copy_(result)
            filled.append(result if output is None else output)
        return self._signature.pack(filled)

    def _dispatch(self, args: Args) -> Any:
        if self._inline:
            self._refuse_offloaded(args)
        function = self._formula if self._inline else self._registered
        results = self._signature.only_wanted(function(*args), args)  # type: ignore[misc]
        if self._inline and is_compiling() and not torch.is_grad_enabled():  # as in an autograd function
            return self._signature.pack(
                [_gradients.as_new_result(r) for r in self._signature.unpack(results)]
            )
        return results

    def _refuse_offloaded(self, args: Args) -> None:
        """Some of PyTorch's ops give uninitialised memory for a weight on meta, so no formula may see one."""
        # PyTorch 2.4 cannot compile is_meta in a backward pass.
        on_meta = [t.device.type == "meta" for t in self._signature.tensors(args) if isinstance(t, Tensor)]
        if any(on_meta) and not all(on_meta):
            raise InvalidError(
                f"{self._name}: a tensor is on meta, as an offloaded weight is, and others are not"
            )

    # ---- The fallback ----

    def _match(self, args: Args) -> Match:
        return Match(self._signature, args, self._without_last_axis)

    def _recover(self, error: KilnError, args: Args, through_dispatcher: Callable[[], Any]) -> Any:
        """The kernel refuses before it writes anything, so the usual call is spared these questions."""
        tensors = self._signature.tensors(args)
        if not tensors or not all(isinstance(tensor, Tensor) for tensor in tensors):
            raise error
        if tensors[0].is_meta or any(map(is_symbolic, tensors)):
            return through_dispatcher()
        return self._stand_in(error, args)

    def _stand_in(self, error: KilnError, args: Args) -> Any:
        first = self._signature.tensors(args)[0]
        if self._formula is None:
            raise error
        if not first.is_nested:
            is_foreign = not (first.is_cuda or first.is_cpu) or first.layout != torch.strided
            if is_lack(error, first.device):
                self._match(args)
            elif not isinstance(error, InvalidError) or not (is_foreign or self._is_past_kernel(error, args)):
                raise error
        try:
            return self._fall_back(error, args)
        except RuntimeError as refusal:
            if type(refusal) is RuntimeError and isinstance(error, InvalidError):  # PyTorch refuses them too
                raise error from refusal
            raise

    def _is_past_kernel(self, error: KilnError, args: Args) -> bool:
        """Whether the arguments are sound, and the kernel refused them only for a dtype or a size."""
        try:
            match = self._match(args)
        except InvalidError:
            if " has shape " in str(error):  # the core's own words for the same fault
                return False
            raise
        return match.lacks_only_dtypes() or (self._exceeds is not None and self._exceeds(*args))

    def _fall_back(self, cause: str | KilnError, args: Args, warns: bool = True) -> Any:
        if self._formula is None:
            raise UnsupportedError(f"{self._name}: {cause}, and the Op has no formula")
        self._refuse_offloaded(args)
        device = self._signature.tensors(args)[0].device
        if warns or not are_allowed():
            fall_back(self._name, cause, device)
        return self._by_formula(device.type, args)

    def _by_formula(self, device_type: str, args: Args) -> Any:
        assert self._formula is not None
        signature = self._signature
        if signature.written_positions and not is_compiling() and self._takes_inference_mode(args):
            with torch.inference_mode():
                inferred = signature.unpack(self._by_formula(device_type, args))
            return signature.pack([None if result is None else result.clone() for result in inferred])
        if device_type in ("cpu", "cuda") and torch.is_autocast_enabled(device_type):
            with torch.autocast(device_type, enabled=False):  # which kernels do not follow either
                results = signature.only_wanted(self._formula(*args), args)
        else:
            results = signature.only_wanted(self._formula(*args), args)
        return _gradients.without_views(results) if _gradients.is_in_forward_method() else results

    def _takes_inference_mode(self, args: Args) -> bool:
        """Only there may a formula write to an inference tensor, but it would drop any derivative."""
        if not need_inference_mode(args[index] for index in self._signature.written_positions):
            return False
        tensors = self._signature.tensors(args)
        return not (needs_gradient(tensors) or _obstacle(tensors))

    # ---- The registered op ----

    def _with_empties(self, outputs: Mapping[str, Tensor], args: Args) -> Any:
        signature = self._signature
        first = [*outputs.values(), *signature.tensors(args)][0]
        return signature.pack([outputs[n] if n in outputs else first.new_empty(0) for n in signature.outputs])

    def _new_outputs(self, args: Args) -> dict[str, Tensor]:
        """As the fake makes them, since the two must agree on strides. Applying the schema is slow."""
        key = tuple(map(_layout_key, args))
        layouts = self._layouts.get(key)
        if layouts is not None:
            return {name: make(*layout) for name, (make, *layout) in layouts.items()}
        outputs = self._match(args).new_outputs(self._allocate)
        if len(self._layouts) >= _MAX_LAYOUTS:
            self._layouts.clear()
        self._layouts[key] = {
            name: (PYTORCH.allocators[t.get_device()], tuple(t.shape), t.stride(), t.dtype)
            for name, t in outputs.items()
            if t.is_cuda or t.is_cpu
        }
        if len(self._layouts[key]) < len(outputs):
            del self._layouts[key]
        return outputs

    def _run_registered(self, *args: Any) -> Any:
        outputs = self._new_outputs(args)
        if self._lacks_saved and self._lacks_saved(args):
            self._fill(self._fall_back(_UNSAVED, args, warns=False), outputs)
            return self._with_empties(outputs, args)
        try:
            if not self._prefers_formula(args):
                self._kernel(*args, **outputs)
                return self._with_empties(outputs, args)
            self._check(*args)
            results = self._by_formula("cpu", args)
        except KilnError as error:
            results = self._stand_in(error, args)
        for name, result in zip(self._signature.outputs, self._signature.unpack(results)):
            if name in outputs and result is None:
                outputs[name].zero_()
                self._note_unsaved(args)
            elif name in outputs:
                outputs[name].copy_(result)
        return self._with_empties(outputs, args)

    # ---- Autograd ----

    def _join(self, backward: Op[Any]) -> None:
        self.backward_op: Op[Any] = backward
        self._rule = _gradients.Rule(self._signature, backward._signature)
        self._saves_flagged = any(name in self._signature.flags for name in self._rule.saved_outputs)
        self._unsaved: set[tuple[Any, ...]] = set()
        self._apply = self._function(self.forward, self.backward)
        if self._saves_flagged or self._rule.without_gradient:
            forward = lambda ctx, *args: self._forward(ctx, args, self._kernel)  # noqa: E731
            self._apply_to_kernel = self._function(forward, self.backward)
        else:
            self._apply_to_kernel = self._function(*self._rule.quick_methods(self._kernel, backward.eager))

    def _function(self, forward: Function, backward: Function) -> Function:
        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        title = self._name.title().replace(".", "").replace("_", "")
        return quick_apply(type(title, (torch.autograd.Function,), methods))

    def _backward_exceeds(self, *args: Any) -> bool:
        given = dict(zip(self.backward_op._signature.names, args))
        return bool(self._exceeds and self._exceeds(*map(given.get, self._signature.names)))

    def _note_unsaved(self, args: Args) -> None:
        """The formula left out what the backward kernel reads, so such calls' gradients need it too."""
        if rule := self._rule:
            self._unsaved.add(rule.key(self._signature, args))
            self.backward_op._lacks_saved = lambda theirs: rule.key(rule.backward, theirs) in self._unsaved

    def _forward(self, ctx: Any, args: Args, run: Function) -> Any:
        signature, rule = self._signature, self._rule
        assert rule is not None
        results = run(*(signature.wanting(rule.saved_outputs, args) if self._saves_flagged else args))
        values = (results,) if len(signature.outputs) == 1 else results
        rule.save(ctx, (*args, *values))
        ctx.lacks_saved = self._saves_flagged and any(
            value is None for name, value in zip(signature.outputs, values) if name in rule.saved_outputs
        )
        if self._saves_flagged:
            results = signature.only_wanted(results, args)
            values = signature.unpack(results)
        if rule.without_gradient:
            ctx.mark_non_differentiable(*[values[i] for i in rule.without_gradient if values[i] is not None])
        return results

    def forward(self, ctx: Any, *args: Any) -> Result:
        """The body of a torch.autograd.Function's `forward`, whose tensors have the same positions."""
        ctx.op = self
        return self._forward(ctx, args, self.run if is_compiling() else self.eager)

    def backward(self, ctx: Any, *douts: Tensor | None) -> tuple[Tensor | None, ...]:
        """The body of its `backward`: from one gradient for each output, one for each argument."""
        rule, op = self._rule, self.backward_op
        assert rule is not None
        args = rule.backward_arguments(ctx, douts)
        return rule.by_argument(op._fall_back(_UNSAVED, args, warns=False) if ctx.lacks_saved else op(*args))

    def _setup_context(self, ctx: Any, inputs: Args, output: Any) -> None:
        signature, rule = self._signature, self._rule
        assert rule is not None
        results = signature.unpack(output)
        ctx.mark_non_differentiable(*[results[index] for index in rule.without_gradient])
        ctx.wanted, ctx.lacks_saved = [signature.wants(name, inputs) for name in signature.outputs], False
        if not all(signature.wants(name, inputs) for name in rule.saved_outputs):
            with torch.no_grad():  # a program that was exported without gradients is being trained
                again = signature.unpack(self._registered(*signature.wanting(rule.saved_outputs, inputs)))
            results = tuple(own if has else new for own, new, has in zip(results, again, ctx.wanted))
        rule.save(ctx, (*inputs, *results))

    def _registered_backward(self, ctx: Any, *douts: Tensor) -> tuple[Tensor | None, ...]:
        return self.backward(ctx, *[dout if wanted else None for dout, wanted in zip(douts, ctx.wanted)])


class OpFunction(torch.autograd.Function):
    """The base of a class whose `forward` returns `op.forward(ctx, ...)`. Its `backward` is the op's."""

    @staticmethod
    def backward(ctx: Any, *douts: Tensor | None) -> tuple[Tensor | None, ...]:
        count = len(ctx.needs_input_grad)
        return (*ctx.op.backward(ctx, *douts), *[None] * count)[:count]


def _layout_key(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype, value.device
    return tuple(map(_layout_key, value)) if isinstance(value, list) else value
