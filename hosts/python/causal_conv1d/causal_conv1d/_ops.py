"""The conv1d plugin's ops: bound for eager calls, and registered as torch.ops.kiln.conv1d_*."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from kiln import InvalidError
from kiln.torch import bind, define_op
from torch import Tensor

run_forward = bind("conv1d.forward")
run_forward_for_out = bind("conv1d.forward", returns="out")
run_backward = bind("conv1d.backward", returns="dx dweight dbias dinitial_states")
_run_steps = bind("conv1d.update")
_run_one_step = bind("conv1d.update", without_last_axis="x out")
run_varlen_states = bind("conv1d.varlen_states")


def update_for(x: Tensor) -> Callable[..., Any]:
    return _run_one_step if x.dim() == 2 else _run_steps


def is_silu(activation: str | None) -> bool:
    if activation not in (None, "silu", "swish"):
        raise NotImplementedError(f"activation must be None, 'silu' or 'swish', but is {activation!r}")
    return activation is not None


def apart_from(initial_states: Tensor | None, final_states: Tensor | None) -> Tensor | None:
    """Lets one buffer carry the states from call to call, which the kernel alone would refuse."""
    if initial_states is None or final_states is None:
        return initial_states
    may_overlap = initial_states.untyped_storage().data_ptr() == final_states.untyped_storage().data_ptr()
    return initial_states.clone() if may_overlap else initial_states


def fill(output: Tensor, result: Tensor) -> Tensor:
    """copy_, but as strict as the kernel that writes to `output` in an eager call."""
    if output.shape != result.shape or output.dtype != result.dtype:
        raise InvalidError(
            f"conv1d: an output is {output.dtype} {tuple(output.shape)}, "
            f"but must be {result.dtype} {tuple(result.shape)}"
        )
    return output.copy_(result)


_INPUTS = "Tensor x, Tensor weight, Tensor? bias, Tensor? seq_idx, Tensor? initial_states, bool silu"

# A registered op and its fake must agree on strides, so one function makes the outputs of both. An output
# that is not wanted is empty, because the op cannot return None.


def _new_states(x: Tensor, batch: int, dim: int, steps: int) -> Tensor:
    return torch.empty_strided((batch, dim, steps), (dim * steps, 1, dim), dtype=x.dtype, device=x.device)


def _states_if(wanted: bool, x: Tensor, weight: Tensor) -> Tensor:
    return _new_states(x, x.shape[0], x.shape[1], weight.shape[-1] - 1) if wanted else x.new_empty(0)


def _forward_outputs(x: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), _states_if(rest[-1], x, weight)


def _forward(*args: Any) -> tuple[Tensor, Tensor]:
    *inputs, wants_final = args
    out, final_states = _forward_outputs(*args)
    run_forward(*inputs, out, final_states if wants_final else None)
    return out, final_states


def _backward_outputs(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> tuple[Tensor, ...]:
    dbias = weight.new_empty(0 if bias is None else bias.shape)
    return torch.empty_like(x), torch.empty_like(weight), dbias, _states_if(rest[-1], x, weight)


def _backward(*args: Any) -> tuple[Tensor, ...]:
    *inputs, wants_dinitial = args
    bias = inputs[2]
    dx, dweight, dbias, dinitial = outputs = _backward_outputs(*args)
    run_backward(*inputs, dx, dweight, None if bias is None else dbias, dinitial if wants_dinitial else None)
    return outputs


def _refuse_second_derivative(ctx: Any, *gradients: Tensor) -> NoReturn:
    raise NotImplementedError("conv1d has no second derivative")


backward_op = define_op(
    f"kiln::conv1d_backward({_INPUTS}, Tensor dout, Tensor? dfinal_states, bool wants_dinitial_states)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _backward_outputs,
    backward=_refuse_second_derivative,
)


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    *tensors, ctx.silu, ctx.wants_final = inputs
    ctx.save_for_backward(*tensors)


def _differentiate(ctx: Any, dout: Tensor, dfinal_states: Tensor) -> tuple[Tensor | None, ...]:
    _, _, bias, _, initial_states = saved = ctx.saved_tensors
    wants_dinitial = initial_states is not None and ctx.needs_input_grad[4]
    dx, dweight, dbias, dinitial = backward_op(
        *saved, ctx.silu, dout, dfinal_states if ctx.wants_final else None, wants_dinitial
    )
    return (
        dx,
        dweight,
        None if bias is None else dbias,
        None,
        dinitial if wants_dinitial else None,
        None,
        None,
    )


forward_op = define_op(
    f"kiln::conv1d_forward({_INPUTS}, bool wants_final_states) -> (Tensor, Tensor)",
    _forward,
    _forward_outputs,
    backward=_differentiate,
    setup_context=_save_inputs,
)


def _update_output(x: Tensor, *rest: Any) -> Tensor:
    return torch.empty_like(x)


update_op = define_op(
    "kiln::conv1d_update(Tensor x, Tensor weight, Tensor? bias, Tensor(a!) state, Tensor? cache_seqlens,"
    " Tensor? state_indices, bool silu) -> Tensor",
    lambda x, *rest: update_for(x)(x, *rest, _update_output(x)),
    _update_output,
)


def _varlen_output(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    return _new_states(x, cu_seqlens.shape[0] - 1, x.shape[-1], state_len)


varlen_states_op = define_op(
    "kiln::conv1d_varlen_states(Tensor x, Tensor cu_seqlens, SymInt state_len) -> Tensor",
    lambda *args: run_varlen_states(*args, _varlen_output(*args)),
    _varlen_output,
)
