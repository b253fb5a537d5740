"""The multi_tensor ops in plain PyTorch: for the CPU, and for a GPU that can run no kernel.

The parameters are the schemas'. The core has checked the tensors. Reading a number on a GPU waits for it.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import kiln
import torch
from kiln.torch import widened
from torch import Tensor

Tensors = Sequence[Tensor]
Real = Any  # a number, or a tensor of one element


@contextlib.contextmanager
def _widened(read: Tensors, written: Tensors) -> Iterator[list[Tensor]]:
    """One item of each list, in fp32 or fp64. A written one that had to be widened is stored back."""
    tensors = [*read, *written]
    dtype = torch.float64 if any(t.dtype is torch.float64 for t in tensors) else torch.float32
    wide = [t if t.dtype is dtype else t.to(dtype) for t in tensors]
    yield wide
    for own, new in zip(written, wide[len(read) :]):
        if own is not new:
            own.copy_(new)


def _scaled(x: Tensor, scale: float) -> Tensor:
    return x if scale == 1 else x * scale


def _decayed(x: Tensor, param: Tensor, decay: float) -> Tensor:
    """Without decay, an infinite parameter adds nothing."""
    return x.add(param, alpha=decay) if decay else x


def _store(outs: Tensors | None, values: Tensors) -> None:
    for out, value in zip(outs or (), values):
        out.copy_(value)


def _flag(overflow: Tensor | None, values: Tensors) -> None:
    if overflow is not None and (extremes := [end for x in values if x.numel() for end in x.aminmax()]):
        wide = [widened(end) for end in extremes]  # under bf16 autocast, stack refuses fp16
        overflow.masked_fill_(~torch.stack(wide).isfinite().all(), 1)


def _norms(tensors: Tensors, order: float = 2) -> Tensor:
    """In fp64. A sum of squares that overflows fp32 is taken again."""

    if not tensors:
        return torch.zeros(0, dtype=torch.float64)
    given = [x if x.numel() else x.new_zeros(1) for x in tensors]
    is_narrow = all(x.dtype is not torch.float64 for x in given)
    norms = torch.stack(torch._foreach_norm(given, order, torch.float32)) if is_narrow else None
    if norms is None or norms.isinf().any():
        norms = torch.stack(torch._foreach_norm(given, order, torch.float64))
    return norms.double()


class _Averages(NamedTuple):
    beta1: float
    gain1: float
    beta2: float
    eps: float
    bias1: float
    root_of_bias2: float

    def advance(self, grad: Tensor, exp_avg: Tensor, exp_avg_sq: Tensor) -> Tensor:
        """Returns Adam's divisor, times root_of_bias2."""
        if self.gain1 == 1 - self.beta1:
            exp_avg.lerp_(grad, self.gain1)
        else:
            exp_avg.mul_(self.beta1).add_(grad, alpha=self.gain1)
        exp_avg_sq.mul_(self.beta2).addcmul_(grad, grad, value=1 - self.beta2)
        return exp_avg_sq.sqrt().add_(self.eps * self.root_of_bias2)


def _averages(
    beta1: Real, beta2: Real, eps: Real, step: Real, corrects_bias: bool, grad_averaging: bool = True
) -> _Averages:
    betas, step = (float(beta1), float(beta2)), float(step)
    if not all(0 <= beta <= 1 for beta in betas):
        raise kiln.InvalidError(f"multi_tensor: the betas are {betas}, but each must be from 0 to 1")
    if corrects_bias and step < 1:
        raise kiln.InvalidError(f"multi_tensor: step is {step:.0f}, but bias correction needs 1 or more")
    bias1, bias2 = ((1 - beta**step or math.nan) if corrects_bias else 1 for beta in betas)
    return _Averages(betas[0], 1 - betas[0] if grad_averaging else 1, betas[1], float(eps), bias1, bias2**0.5)


def _decays(weight_decay: Real, decoupled: bool) -> tuple[float, float]:
    """That which joins the gradient, and that which joins the update."""
    return (0, float(weight_decay)) if decoupled else (float(weight_decay), 0)


def _shrink(param: Tensor, share: float) -> Tensor:
    return param.mul_(1 - share) if share else param


def scale(x: Tensors, scale: Real, out: Tensors, overflow: Tensor | None = None) -> None:
    _flag(overflow, x)
    factor = float(scale)
    in_fp32 = torch.tensor(factor, dtype=torch.float32, device="cpu")  # mul_ would convert a number each time
    for own, result in zip(x, out):
        if own is result:
            own.mul_(in_fp32 if own.dtype is torch.float32 else factor)
        elif own.dtype is result.dtype:
            torch.mul(own, factor, out=result)
        elif own.element_size() < result.element_size():
            result.copy_(own).mul_(factor)
        else:
            result.copy_(_scaled(own if own.element_size() > 2 else own.float(), factor))


def axpby(
    x: Tensors,
    y: Tensors,
    a: Real,
    b: Real,
    out: Tensors,
    overflow: Tensor | None,
    check_x: bool,
    check_y: bool,
) -> None:
    _flag(overflow, [*(x if check_x else ()), *(y if check_y else ())])
    a, b = float(a), float(b)
    for *pair, result in zip(x, y, out):
        with _widened(pair, ()) as (first, second):
            torch.add(_scaled(second, b), first, alpha=a, out=result)


def l2norm(
    x: Tensors,
    norm: None = None,
    norms: object = None,
    overflow: Tensor | None = None,
    skip_on_overflow: bool = False,
    norm_scale: Real = 1,
    out: Tensors | None = None,
    out_scale: Real = 1,
) -> tuple[Tensor, Tensor | None]:
    skips = skip_on_overflow and overflow is not None and bool(overflow)
    each = _norms([own.new_zeros(1) for own in x] if skips else x) * abs(float(norm_scale))
    total = each.norm().float().reshape(1)
    _flag(overflow, [total])
    if out is not None and not skips:
        scale(x, out_scale, out)
    return total, None if norms is None else each.float()


def update_loss_scale(
    scale: Tensor,
    growth_tracker: Tensor,
    hysteresis_tracker: Tensor,
    found_inf: Tensor,
    growth_factor: float,
    backoff_factor: float,
    growth_interval: int,
    hysteresis: int,
) -> None:
    if found_inf:
        growth_tracker.zero_()
        if hysteresis_tracker.sub_(1) <= 0:
            scale.mul_(backoff_factor).masked_fill_(scale.abs() < torch.finfo(scale.dtype).tiny, 0)
        return
    hysteresis_tracker.fill_(hysteresis)
    if growth_tracker.add_(1) == growth_interval:
        growth_tracker.zero_()
        scale.mul_(growth_factor if (scale * growth_factor).isfinite() else 1)


def sgd(
    grads: Tensors,
    params: Tensors,
    momenta: Tensors,
    lr: Real,
    momentum: Real,
    dampening: Real,
    nesterov: bool,
    first_step: bool,
    weight_decay: Real,
    decoupled: bool,
    grad_scale: Real = 1,
    skip: Real = False,
    copies: Tensors | None = None,
) -> None:
    if skip:
        return
    lr, momentum, grad_scale = float(lr), float(momentum), float(grad_scale)
    early, late = _decays(weight_decay, decoupled)
    for own_grad, own_param, stored in zip(grads, params, momenta):
        with _widened([own_grad], [own_param]) as (grad, param):
            update = _decayed(_scaled(grad, grad_scale), param, early)
            if momentum:
                if first_step:
                    stored.copy_(update)
                else:
                    torch.add(_scaled(update, 1 - float(dampening)), stored, alpha=momentum, out=stored)
                update = update.add(stored, alpha=momentum) if nesterov else stored
            _shrink(param, lr * late).add_(update, alpha=-lr)
    _store(copies, params)


def adam(
    grads: Tensors,
    params: Tensors,
    exp_avg: Tensors,
    exp_avg_sq: Tensors,
    lr: Real,
    beta1: Real,
    beta2: Real,
    eps: Real,
    step: Real,
    bias_correction: bool,
    weight_decay: Real,
    decoupled: bool,
    grad_scale: Real = None,
    skip: Real = None,
    copies: Tensors | None = None,
    scaled_grads: Tensors | None = None,
) -> None:
    if skip:
        return
    averages, lr = _averages(beta1, beta2, eps, step, bias_correction), float(lr)
    (early, late), grad_scale = (
        _decays(weight_decay, decoupled),
        1 if grad_scale is None else float(grad_scale),
    )
    rate = lr * averages.root_of_bias2 / averages.bias1
    for own_grad, *state in zip(grads, params, exp_avg, exp_avg_sq):
        with _widened([own_grad], state) as (grad, param, first, second):
            grad = _decayed(_scaled(grad, grad_scale), param, early)
            _shrink(param, lr * late).addcdiv_(first, averages.advance(grad, first, second), value=-rate)
    _store(copies, params)
    scale(grads, grad_scale, scaled_grads or ())


def adagrad(
    grads: Tensors, params: Tensors, sums: Tensors, lr: Real, eps: Real, weight_decay: Real, decoupled: bool
) -> None:
    lr, (early, late) = float(lr), _decays(weight_decay, decoupled)
    for own_grad, *state in zip(grads, params, sums):
        with _widened([own_grad], state) as (grad, param, total):
            grad = _decayed(grad, param, early)
            _shrink(param, lr * late).addcdiv_(grad, total.addcmul_(grad, grad).sqrt().add_(eps), value=-lr)


def novograd(
    grads: Tensors,
    params: Tensors,
    exp_avg: Tensors,
    norms: Tensor,
    lr: Real,
    beta1: Real,
    beta2: Real,
    eps: Real,
    step: Real,
    bias_correction: bool,
    weight_decay: Real,
    decoupled: bool,
    grad_averaging: bool,
    norm_type: int,
    first_step: bool,
    overflow: Tensor | None = None,
) -> None:
    rule, lr = _averages(beta1, beta2, eps, step, bias_correction, grad_averaging), float(lr)
    if norm_type not in (0, 2):
        raise kiln.InvalidError(
            f"multi_tensor: norm_type is {norm_type}, but must be 2, or 0 for the largest magnitude"
        )
    new, power = _norms(grads, norm_type or math.inf), norm_type or 1
    if not first_step and rule.beta2:
        new = (rule.beta2 * norms.double() ** power + (1 - rule.beta2) * new**power) ** (1 / power)
    _flag(overflow, [norms.copy_(new)])
    early, late = _decays(weight_decay, decoupled)
    inverses = (norms.double() / rule.root_of_bias2 + rule.eps).reciprocal().tolist()
    for own_grad, inverse, *state in zip(grads, inverses, params, exp_avg):
        with _widened([own_grad], state) as (grad, param, first):
            first.mul_(rule.beta1).add_(
                grad if decoupled else _decayed(grad * inverse, param, early), alpha=rule.gain1
            )
            _shrink(param, lr * late).add_(first, alpha=-lr / rule.bias1 * (inverse if decoupled else 1))


def _clipping(grad_norm: Real, max_grad_norm: Real) -> float:
    norm, limit = float(grad_norm or 0), float(max_grad_norm)
    return limit / norm if norm > limit else 1


def _lamb_update(
    lists: Sequence[Tensors], rule: _Averages, grad_scale: float, early: float, late: Sequence[float]
) -> None:
    for own_grad, own_param, *moments, out, decay in zip(*lists, late):
        with _widened([own_grad, own_param], moments) as (grad, param, first, second):
            divisor = rule.advance(_decayed(_scaled(grad, grad_scale), param, early), first, second)
            update = torch.div(first, divisor, out=divisor).mul_(rule.root_of_bias2 / rule.bias1)
            out.copy_(_decayed(update, param, decay))


def lamb_update(
    grads: Tensors,
    params: Tensors,
    exp_avg: Tensors,
    exp_avg_sq: Tensors,
    updates: Tensors,
    weight_decays: Tensor,
    beta1: Real,
    beta2: Real,
    eps: Real,
    step: Real,
    bias_correction: bool,
    grad_norm: Real,
    max_grad_norm: Real,
) -> None:
    rule, lists = (
        _averages(beta1, beta2, eps, step, bias_correction),
        (grads, params, exp_avg, exp_avg_sq, updates),
    )
    _lamb_update(lists, rule, _clipping(grad_norm, max_grad_norm), 0, weight_decays.tolist())


def lamb_apply(
    updates: Tensors, params: Tensors, param_norms: Tensor, update_norms: Tensor, lr: Real, adapt: bool
) -> None:
    for update, param, own, norm in zip(updates, params, param_norms.tolist(), update_norms.tolist()):
        with _widened([update], [param]) as (wide_update, wide_param):
            wide_param.add_(wide_update, alpha=-float(lr) * (own / norm if adapt and own and norm else 1))


def lamb(
    grads: Tensors,
    params: Tensors,
    exp_avg: Tensors,
    exp_avg_sq: Tensors,
    updates: Tensors,
    lr: Real,
    beta1: Real,
    beta2: Real,
    eps: Real,
    step: Real,
    bias_correction: bool,
    weight_decay: Real,
    decoupled: bool,
    grad_averaging: bool,
    grad_norm: Real,
    max_grad_norm: Real,
    always_adapt: bool | None,
    overflow: Tensor | None = None,
    skip_on_overflow: bool = False,
    grad_scale: Real = None,
    copies: Tensors | None = None,
) -> None:
    if skip_on_overflow and overflow:
        return
    rule, (early, late) = (
        _averages(beta1, beta2, eps, step, bias_correction, grad_averaging),
        _decays(weight_decay, decoupled),
    )
    factor = _clipping(grad_norm, max_grad_norm) * (1 if grad_scale is None else float(grad_scale))
    _lamb_update((grads, params, exp_avg, exp_avg_sq, updates), rule, factor, early, [late] * len(grads))
    param_norms, update_norms = _norms(params).float(), _norms(updates).float()
    _flag(overflow, [param_norms, update_norms])
    if not (skip_on_overflow and overflow):
        lamb_apply(updates, params, param_norms, update_norms, lr, bool(always_adapt or weight_decay))
        _store(copies, params)
