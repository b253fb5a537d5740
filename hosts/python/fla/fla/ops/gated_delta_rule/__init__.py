"""The gated delta rule: in chunks for prompts and training, and token by token for decoding."""

from __future__ import annotations

from typing import Any

from fla import _kiln_ops
from kiln import InvalidError, UnsupportedError
from kiln.torch import is_compiling
from torch import Tensor

__all__ = ["chunk_gated_delta_rule", "chunk_gdn", "fused_recurrent_gated_delta_rule", "fused_recurrent_gdn"]


def _check_gates(use_gate: bool, A_log: Tensor | None, use_sigmoid: bool, allow_neg_eigval: bool) -> None:
    if use_gate and A_log is None:
        raise InvalidError("use_gate_in_kernel needs A_log")
    if allow_neg_eigval and not use_sigmoid:
        raise InvalidError("allow_neg_eigval needs use_beta_sigmoid_in_kernel")


# transformers passes only the keywords that a signature names, so every one that matters is named.
def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor | None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    cp_context: object = None,
    return_intermediate_states: bool = False,
    disable_recompute: bool = False,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    *,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    transpose_state_layout: bool = False,
    head_first: bool = False,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """S' = exp(g) S, then S = S' + k (beta (v - S'^T k))^T, and out = scale S^T q, for each token and head.

    q and k are (batch, length, key heads, K), v is (batch, length, heads, V), and g and beta are (batch,
    length, heads). States are (sequences, heads, K, V), or (..., V, K) with state_v_first. Returns out, and
    the final state in fp32 or None. docs/fla.md has the options. Those that only tune FLA's kernels, and
    unknown keywords, are ignored.
    """
    if cp_context is not None or return_intermediate_states or head_first:
        raise UnsupportedError("kiln-fla has no cp_context, return_intermediate_states or head_first")
    _check_gates(use_gate_in_kernel, A_log, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    if not use_gate_in_kernel:
        A_log = dt_bias = None
    return (_kiln_ops.forward if is_compiling() else _kiln_ops.forward.eager)(
        q,
        k,
        v,
        g,
        beta,
        scale,
        initial_state,
        cu_seqlens,
        use_qk_l2norm_in_kernel,
        A_log,
        dt_bias,
        use_beta_sigmoid_in_kernel,
        2.0 if allow_neg_eigval else 1.0,
        state_v_first or transpose_state_layout,
        output_final_state,
    )


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    *,
    transpose_state_layout: bool = False,
    head_first: bool = False,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """The same token by token, which is quicker for decoding. `initial_state` is left as it is.

    gk, (batch, length, heads, K), and gv, shaped like v, are the logs of further decays of the state's rows
    and columns. beta may be shaped like v too.
    """
    if head_first:
        raise UnsupportedError("kiln-fla has no head_first")
    if use_gate_in_kernel or allow_neg_eigval:
        _check_gates(use_gate_in_kernel, A_log, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    if not use_gate_in_kernel:
        A_log = dt_bias = None
    return (_kiln_ops.recurrent if is_compiling() else _kiln_ops.recurrent.eager)(
        q,
        k,
        v,
        g,
        beta,
        scale,
        initial_state,
        cu_seqlens,
        use_qk_l2norm_in_kernel,
        A_log,
        dt_bias,
        use_beta_sigmoid_in_kernel,
        2.0 if allow_neg_eigval else 1.0,
        state_v_first or transpose_state_layout,
        output_final_state,
        gk,
        gv,
    )


chunk_gdn = chunk_gated_delta_rule
fused_recurrent_gdn = fused_recurrent_gated_delta_rule
