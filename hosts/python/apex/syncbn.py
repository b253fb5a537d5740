"""Apex's steps of synchronised batch norm. The channels are axis 1, or in `_c_last` functions the last."""

from __future__ import annotations

from apex import _batch_norm
from torch import Tensor


def welford_mean_var(input: Tensor) -> list[Tensor]:
    """Each channel's mean and biased variance."""
    return list(_batch_norm.statistics.run(input, False))


def welford_mean_var_c_last(input: Tensor) -> list[Tensor]:
    return list(_batch_norm.statistics.run(input, True))


def welford_parallel(means: Tensor, biased_vars: Tensor, counts: Tensor, eps: float) -> list[Tensor]:
    """From each rank's statistics: the mean, the unbiased variance, and 1 / sqrt(biased variance + eps)."""
    return list(_batch_norm.merge.run(means, biased_vars, _per_rank(counts), eps))


def _per_rank(counts: Tensor) -> Tensor:
    """Gathering one count from each rank often leaves them in a column."""
    return counts if counts.dim() == 1 else counts.reshape(-1)


def batchnorm_forward(
    input: Tensor, mean: Tensor, inv_std: Tensor, weight: Tensor | None, shift: Tensor | None
) -> Tensor:
    return _batch_norm.forward.run(input, False, mean, inv_std, weight, shift, None, False)


def batchnorm_forward_c_last(
    input: Tensor,
    z: Tensor | None,
    mean: Tensor,
    inv_std: Tensor,
    weight: Tensor | None,
    shift: Tensor | None,
    fuse_relu: bool,
) -> Tensor:
    """`z` is added before the ReLU."""
    return _batch_norm.forward.run(input, True, mean, inv_std, weight, shift, z, fuse_relu)


def relu_bw_c_last(
    grad_output: Tensor,
    input: Tensor,
    z: Tensor | None,
    mean: Tensor,
    inv_std: Tensor,
    weight: Tensor | None,
    shift: Tensor | None,
) -> Tensor:
    """`grad_output`, with 0 where the fused ReLU gave 0."""
    return _batch_norm.relu_backward.run(input, True, mean, inv_std, weight, shift, z, grad_output)


def _sums(
    dy: Tensor, x: Tensor, channel_last: bool, mean: Tensor, inv_std: Tensor, weight: Tensor | None
) -> list[Tensor]:
    results = _batch_norm.reduce.run(x, channel_last, mean, inv_std, weight, dy, *[weight is not None] * 2)
    return [mean.new_empty(0) if result is None else result for result in results]


def reduce_bn(
    grad_output: Tensor, input: Tensor, mean: Tensor, inv_std: Tensor, weight: Tensor | None
) -> list[Tensor]:
    """The sums of dy and of dy (x - mean), then the gradients of weight and bias: empty without a weight."""
    return _sums(grad_output, input, False, mean, inv_std, weight)


def reduce_bn_c_last(
    grad_output: Tensor, input: Tensor, mean: Tensor, inv_std: Tensor, weight: Tensor | None
) -> list[Tensor]:
    return _sums(grad_output, input, True, mean, inv_std, weight)


def batchnorm_backward(
    grad_output: Tensor,
    input: Tensor,
    mean: Tensor,
    inv_std: Tensor,
    weight: Tensor | None,
    sum_dy: Tensor,
    sum_dy_xmu: Tensor,
    count: Tensor,
) -> Tensor:
    """The gradient of `input`. The sums are over all ranks; `count` is as for welford_parallel."""
    return _batch_norm.backward.run(
        input, False, mean, inv_std, weight, grad_output, sum_dy, sum_dy_xmu, _per_rank(count)
    )


def batchnorm_backward_c_last(
    grad_output: Tensor,
    input: Tensor,
    mean: Tensor,
    inv_std: Tensor,
    weight: Tensor | None,
    sum_dy: Tensor,
    sum_dy_xmu: Tensor,
    count: Tensor,
) -> Tensor:
    return _batch_norm.backward.run(
        input, True, mean, inv_std, weight, grad_output, sum_dy, sum_dy_xmu, _per_rank(count)
    )
