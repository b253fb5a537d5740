"""The backward rule that two schemas imply, and gradients that come from a formula."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch.compiler import is_dynamo_compiling as is_compiling

import torch
from kiln import InvalidError, Schema
from kiln._pytorch import internals
from kiln.torch._fallback import fall_back
from kiln.torch._signature import REQUIRED, Args, Signature, is_output
from torch import Tensor

Function = Callable[..., Any]

NO_DERIVATIVE = "no kernel gives its derivative"


def _picker(positions: Sequence[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """A C function that gives these items of a tuple, as a tuple."""
    start = positions[0] if positions else 0
    is_run = list(positions) == list(range(start, start + len(positions)))
    return operator.itemgetter(*([slice(start, start + len(positions))] if is_run else positions))


def _vjp(
    function: Callable[..., list[Tensor]], inputs: list[Tensor], douts: list[Tensor]
) -> Sequence[Tensor]:
    if internals._are_functorch_transforms_active():
        return torch.func.vjp(function, *inputs)[1](douts)  # type: ignore[no-any-return]
    create_graph = torch.is_grad_enabled()
    # A registered op runs with autograd's dispatch keys excluded.
    keys = internals.DispatchKey
    with (
        internals._SetExcludeDispatchKeyGuard(keys.AutogradFunctionality, False),
        internals._SetExcludeDispatchKeyGuard(keys.ADInplaceOrView, False),
        torch.enable_grad(),
    ):
        # Through aliases, each gradient is that of one argument, even if one was computed from another.
        aliases = [t.view_as(t) if t.requires_grad else t.detach().requires_grad_() for t in inputs]
        pairs = [(out, dout) for out, dout in zip(function(*aliases), douts) if out.requires_grad]
        if not pairs:
            return [torch.zeros_like(tensor) for tensor in inputs]
        outs, given = zip(*pairs)
        return torch.autograd.grad(outs, aliases, given, create_graph=create_graph, materialize_grads=True)


def formula_gradients(
    formula: Callable[..., Any], args: Args, douts: Sequence[Tensor | None], wanted: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of formula(*args), which it computes again: one for each argument, if that is wanted.

    `douts` has one gradient, or None, for each result. With gradients enabled, they are differentiable too.
    """
    positions = [index for index, is_wanted in enumerate(wanted) if is_wanted and args[index] is not None]

    def function(*inputs: Tensor) -> list[Tensor]:
        replaced = dict(zip(positions, inputs))
        results = formula(*[replaced.get(index, value) for index, value in enumerate(args)])
        outs = results if isinstance(results, tuple) else (results,)
        return [out for out, dout in zip(outs, douts) if dout is not None]

    given = [dout for dout in douts if dout is not None]
    found = dict(
        zip(positions, _vjp(function, [args[index] for index in positions], given) if positions else ())
    )
    return [found.get(index) for index in range(len(args))]


def needs_gradient(tensors: Sequence[Tensor | None]) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def tied_to(empty: Tensor, *inputs: Tensor | None) -> Tensor:
    """Gives the inputs of an empty result their zero gradients, for which DistributedDataParallel waits."""
    return empty + sum(tensor.sum().real for tensor in inputs if tensor is not None)


def is_in_forward_method() -> bool:
    """Whether an autograd function's `forward` is running eagerly: it turns off forward-mode AD too."""
    if is_compiling() or torch.is_grad_enabled():
        return False
    return not (internals._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def without_views(result: Any) -> Any:
    """For what an autograd function returns. Autograd would forbid changing a view in place."""
    if isinstance(result, tuple):
        return tuple(map(without_views, result))
    return result.clone() if isinstance(result, Tensor) and result._is_view() else result


def as_new_result(result: Any) -> Any:
    """For what an autograd function returns under torch.compile. Inductor drops the copy.

    PyTorch 2.11 gives a zero gradient to a result that an op passed on, as copy_ and a needless `to` do.
    """
    return result.clone() if isinstance(result, Tensor) else result


class KernelThenFormula(torch.autograd.Function):
    """For an op with no backward op: the kernel gives the result, and the formula any later derivative.

    So a backward pass with create_graph runs its kernels, and only the second derivative falls back.
    """

    @staticmethod
    def forward(ctx: Any, name: str, run: Callable[..., Any], formula: Callable[..., Any], *args: Any) -> Any:
        ctx.name_of_op, ctx.formula = name, formula
        ctx.options = [None if isinstance(value, Tensor) else value for value in args]
        ctx.save_for_backward(*[value if isinstance(value, Tensor) else None for value in args])
        ctx.set_materialize_grads(False)
        return run(*args)

    @staticmethod
    def backward(ctx: Any, *douts: Tensor | None) -> tuple[Tensor | None, ...]:
        args = [option if saved is None else saved for saved, option in zip(ctx.saved_tensors, ctx.options)]
        fall_back(ctx.name_of_op, NO_DERIVATIVE, next(t.device for t in args if isinstance(t, Tensor)))
        return None, None, None, *formula_gradients(ctx.formula, args, douts, ctx.needs_input_grad[3:])


def backward_signature(forward: Signature, schema: Schema, has_formula: bool) -> Signature:
    """What the backward op takes of the forward op's, and all that the forward formula needs to run again."""
    known = {*forward.inputs, *forward.outputs, *(f"d{name}" for name in forward.outputs)}
    names = [p.name for p in schema.params if not is_output(p) and (p.name in known or not p.optional)]
    extras = {name: p for name, p in forward.input_params.items() if has_formula and name not in names}
    names += extras
    names += [
        f"wants_{param.name}"
        for param in schema.params
        if is_output(param) and param.optional and param.name in (f"d{name}" for name in forward.inputs)
    ]
    return Signature(schema, dict.fromkeys(names, REQUIRED), extras)


def backward_formula(
    forward: Signature, formula: Callable[..., Any], backward: Signature
) -> Callable[..., Any]:
    """The backward op's formula: autograd's, through the forward op's."""

    def differentiate(*args: Any) -> Any:
        given = dict(zip(backward.names, args))
        douts = [None if f"d{name}" in forward.inputs else given.get(f"d{name}") for name in forward.outputs]
        for name, dout in zip(forward.outputs, douts):
            given[f"wants_{name}"] = dout is not None
            given[f"{name}_dtype"] = None if dout is None else dout.dtype
        wanted = [
            f"d{name}" in backward.outputs and backward.wants(f"d{name}", args) for name in forward.names
        ]
        found = formula_gradients(formula, [given[name] for name in forward.names], douts, wanted)
        by_name = {f"d{name}": gradient for name, gradient in zip(forward.names, found)}
        return backward.pack([by_name.get(name) for name in backward.outputs])

    return differentiate


class Rule:
    """Joins two ops by their parameters' names: the backward op reads the forward op's inputs and outputs
    under their own names, and dNAME is the gradient of NAME."""

    def __init__(self, forward: Signature, backward: Signature) -> None:
        self.forward, self.backward = forward, backward
        if not forward.is_simple:
            raise InvalidError(f"{forward.schema.name}: a list or an inout tensor needs `differentiable`")
        # The names of a forward call's arguments, followed by those of its results.
        values = [*forward.names, *forward.outputs]
        taken = [name for name in backward.inputs if name in values]
        tensors = [name for name in taken if backward.input_params[name].kind == "tensor"]
        options = [name for name in taken if name not in tensors]
        self.saved_outputs = [name for name in tensors if name in forward.outputs]
        self.shared_tensors = [name for name in tensors if name in forward.inputs]
        self.saved = [values.index(name) for name in tensors]
        self.options = [values.index(name) for name in options]
        self.without_gradient = [
            index for index, name in enumerate(forward.outputs) if f"d{name}" not in backward.inputs
        ]

        # The names of what a backward call has at hand.
        pool = [*tensors, *options, *(f"d{name}" for name in forward.outputs)]
        pool += [f"wants_d{name}" for name in forward.names]
        for name in backward.names:
            if name not in pool:
                raise InvalidError(f"{backward.schema.name} takes {name}, which {forward.schema.name} lacks")
        self.arguments = [pool.index(name) for name in backward.names]
        results = [f"d{name}" for name in forward.names]
        self.gradients = [(*backward.outputs, name).index(name) for name in results]  # or one past them
        self.no_needs = (False,) * len(forward.names)

    def save(self, ctx: Any, values: Args) -> None:
        ctx.save_for_backward(*[values[index] for index in self.saved])
        ctx.options = tuple([values[index] for index in self.options])

    def backward_arguments(self, ctx: Any, douts: Args) -> list[Any]:
        absent = (None,) * (len(self.forward.outputs) - len(douts))  # a Function may return fewer outputs
        pool = (*ctx.saved_tensors, *ctx.options, *douts, *absent, *ctx.needs_input_grad, *self.no_needs)
        return [pool[index] for index in self.arguments]

    def by_argument(self, results: Any) -> tuple[Any, ...]:
        found = (results, None) if len(self.backward.outputs) == 1 else (*results, None)
        return tuple([found[index] for index in self.gradients])

    def quick_methods(self, kernel: Function, backward_op: Function) -> tuple[Function, Function]:
        """The three above as an autograd.Function's two methods: quicker, but not for torch.compile."""
        saved, options, arguments, gradients = map(
            _picker, (self.saved, self.options, self.arguments, self.gradients)
        )
        has_one_output, has_one_gradient = (len(each.outputs) == 1 for each in (self.forward, self.backward))

        def forward(ctx: Any, *args: Any) -> Any:
            results = kernel(*args)
            values = args + ((results,) if has_one_output else results)
            ctx.save_for_backward(*saved(values))
            ctx.options = options(values)
            return results

        def backward(ctx: Any, *douts: Tensor | None) -> tuple[Any, ...]:
            results = backward_op(*arguments(ctx.saved_tensors + ctx.options + douts + ctx.needs_input_grad))
            return gradients((results, None) if has_one_gradient else (*results, None))

        return forward, backward

    def key(self, signature: Signature, args: Args) -> tuple[Any, ...]:
        """Equal for a forward call and its backward call."""
        tensors = (args[signature.inputs[name]] for name in self.shared_tensors)
        return tuple(None if t is None else (t.shape, t.dtype, t.device) for t in tensors)
