"""The Mamba-2 mixer."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import torch
from causal_conv1d.causal_conv1d_varlen import causal_conv1d_varlen_states
from kiln import InvalidError
from kiln.torch import widened
from mamba_ssm.distributed.distributed_utils import all_reduce, reduce_scatter
from mamba_ssm.distributed.tensor_parallel import ColumnParallelLinear, RowParallelLinear
from mamba_ssm.modules import _mixer
from mamba_ssm.ops import _ssd
from mamba_ssm.ops.triton.layernorm_gated import RMSNorm as RMSNormGated
from mamba_ssm.ops.triton.selective_state_update import selective_state_update
from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined, mamba_split_conv1d_scan_combined
from mamba_ssm.utils.generation import InferenceParams
from torch import Tensor, nn

if TYPE_CHECKING:
    _HubMethods = object
else:
    try:
        from huggingface_hub import PyTorchModelHubMixin as _HubMethods
    except ImportError:
        _HubMethods = object


class Mamba2(_mixer.CachingMixer, _HubMethods):
    """Maps (batch, length, d_model) to the same shape.

    With a process_group, each process holds an equal share of the heads and of the groups. With
    sequence_parallel it also takes and returns only its share of the first axis.
    """

    def __init__(
        self,
        d_model: int,
        d_state: int = 128,
        d_conv: int = 4,
        conv_init: float | None = None,
        expand: int = 2,
        headdim: int = 64,
        d_ssm: int | None = None,
        ngroups: int = 1,
        A_init_range: tuple[float, float] = (1, 16),
        D_has_hdim: bool = False,
        rmsnorm: bool = True,
        norm_before_gate: bool = False,
        dt_min: float = 0.001,
        dt_max: float = 0.1,
        dt_init_floor: float = 1e-4,
        dt_limit: tuple[float, float] = (0.0, math.inf),
        bias: bool = False,
        conv_bias: bool = True,
        chunk_size: int = 256,
        use_mem_eff_path: bool = True,
        layer_idx: int | None = None,
        process_group: Any = None,
        sequence_parallel: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.d_model, self.d_state, self.d_conv, self.conv_init = d_model, d_state, d_conv, conv_init
        self.expand, self.headdim, self.D_has_hdim, self.dt_limit = expand, headdim, D_has_hdim, dt_limit
        self.rmsnorm, self.norm_before_gate, self.activation = rmsnorm, norm_before_gate, "silu"
        self.chunk_size, self.use_mem_eff_path, self.layer_idx = chunk_size, use_mem_eff_path, layer_idx
        self.process_group, self.sequence_parallel = process_group, sequence_parallel
        self.world_size = processes = 1 if process_group is None else process_group.size()
        self.local_rank = 0 if process_group is None else process_group.rank()

        def share(name: str, total: int) -> int:
            return _mixer.divide(name, total, "the number of processes", processes)

        self.d_inner = share("expand * d_model", int(expand * d_model))
        self.d_ssm = self.d_inner if d_ssm is None else share("d_ssm", d_ssm)
        self.ngroups = share("ngroups", ngroups)
        self.nheads = _mixer.divide("d_ssm", self.d_ssm, "headdim", headdim)
        _mixer.divide("the number of heads", self.nheads, "ngroups", self.ngroups)
        if self.d_ssm > self.d_inner:
            raise InvalidError(f"d_ssm is {d_ssm}, which is more than expand * d_model, {expand * d_model}")

        # Seeded runs and optimizers' checkpoints depend on this order.
        placement: dict[str, Any] = {"device": device, "dtype": dtype}
        parallel = (process_group, bias, sequence_parallel)
        projected = 2 * self.d_inner + 2 * self.ngroups * d_state + self.nheads
        self.in_proj = (
            nn.Linear(d_model, projected, bias, **placement)
            if process_group is None
            else ColumnParallelLinear(d_model, projected * processes, *parallel, **placement)
        )
        self.conv1d = _mixer.depthwise_conv(
            self.d_ssm + 2 * self.ngroups * d_state, d_conv, conv_bias, **placement
        )
        if conv_init is not None:
            nn.init.uniform_(self.conv1d.weight, -conv_init, conv_init)
        self.act = nn.SiLU()
        self.dt_bias = _mixer.undecayed(
            _mixer.draw_dt_bias(self.nheads, dt_min, dt_max, dt_init_floor, **placement)
        )
        self.A_log = _mixer.undecayed(_mixer.draw_a_log(self.nheads, A_init_range, device, dtype))
        self.D = _mixer.undecayed(torch.ones(self.d_ssm if D_has_hdim else self.nheads, device=device))
        if rmsnorm:
            self.norm = RMSNormGated(
                self.d_ssm, 1e-5, self.d_ssm // self.ngroups, norm_before_gate, **placement
            )
        self.out_proj = (
            nn.Linear(self.d_inner, d_model, bias, **placement)
            if process_group is None
            else RowParallelLinear(self.d_inner * processes, d_model, *parallel, **placement)
        )

    def _skip_weights(self) -> Tensor:
        return self.D.view(self.nheads, self.headdim) if self.D_has_hdim else self.D

    def _split(self, zxbcdt: Tensor) -> tuple[Tensor, ...]:
        """The MLP's gate and input together, then z, the convolution's input, and dt."""
        widths = [2 * (self.d_inner - self.d_ssm), self.d_ssm, self.conv1d.in_channels, self.nheads]
        return zxbcdt.split_with_sizes(widths, -1)

    def _heads_and_groups(self, xBC: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        groups, states = (self.ngroups, self.d_state), self.ngroups * self.d_state
        x, B, C = xBC.split_with_sizes([self.d_ssm, states, states], -1)
        heads = torch.unflatten(x, -1, (self.nheads, self.headdim))
        return heads, torch.unflatten(B, -1, groups), torch.unflatten(C, -1, groups)

    def _finish(self, y: Tensor, z: Tensor, mlp: Tensor) -> Tensor:
        """What out_proj takes, from the scan's output."""
        y = self.norm(y.flatten(-2), z) if self.rmsnorm else y.flatten(-2)
        if self.d_ssm == self.d_inner:
            return y
        gate, up = mlp.chunk(2, -1)
        return torch.cat([nn.functional.silu(gate) * up, y], -1)

    def _fused(self, zxbcdt: Tensor, seq_idx: Tensor | None, initial_states: Tensor | None = None) -> Tensor:
        """Everything after in_proj, but for the sum across processes."""
        conv, A = self.conv1d, _mixer.decay_rates(self.A_log)
        return mamba_split_conv1d_scan_combined(  # type: ignore[no-any-return]
            *(
                zxbcdt,
                conv.weight.squeeze(1),
                conv.bias,
                self.dt_bias,
                A,
                self._skip_weights(),
                self.chunk_size,
            ),
            initial_states=initial_states,
            seq_idx=seq_idx,
            dt_limit=self.dt_limit,
            activation=self.activation,
            rmsnorm_weight=self.norm.weight if self.rmsnorm else None,
            rmsnorm_eps=self.norm.eps if self.rmsnorm else 1e-6,
            outproj_weight=self.out_proj.weight,
            outproj_bias=self.out_proj.bias,
            headdim=self.headdim,
            ngroups=self.ngroups,
            norm_before_gate=self.norm_before_gate,
        )

    def _unfused(
        self,
        zxbcdt: Tensor,
        seq_idx: Tensor | None,
        initial_states: Tensor | None = None,
        cu_seqlens: Tensor | None = None,
        conv_state: Tensor | None = None,
        ssm_state: Tensor | None = None,
    ) -> Tensor:
        """Everything between the two projections. Given states are left as the sequences end."""
        mlp, z, xBC, dt = self._split(zxbcdt)
        if conv_state is not None and cu_seqlens is not None:
            if xBC.shape[0] != 1:
                raise InvalidError(f"with cu_seqlens the batch must be 1, but is {xBC.shape[0]}")
            conv_state.copy_(causal_conv1d_varlen_states(xBC[0], cu_seqlens, conv_state.shape[2]))
            conv_state = None
            seq_idx = _ssd.sequence_ids(cu_seqlens, xBC.shape[1]) if seq_idx is None else seq_idx
        convolved = _mixer.convolve(self.conv1d, xBC.transpose(1, 2), conv_state, self.activation, seq_idx)
        x, B, C = self._heads_and_groups(convolved.transpose(1, 2))
        y = mamba_chunk_scan_combined(
            *(x, dt, _mixer.decay_rates(self.A_log), B, C, self.chunk_size, self._skip_weights()),
            *(None if self.rmsnorm else z.view(x.shape), self.dt_bias, initial_states, seq_idx, cu_seqlens),
            dt_softplus=True,
            dt_limit=self.dt_limit,
            return_final_states=ssm_state is not None and cu_seqlens is None,
            return_varlen_states=ssm_state is not None and cu_seqlens is not None,
        )
        if ssm_state is not None:
            y, last_states = y
            ssm_state.copy_(last_states)
        return self._finish(y, z, mlp)

    def forward(
        self,
        u: Tensor,
        seqlen: int | None = None,
        seq_idx: Tensor | None = None,
        cu_seqlens: Tensor | None = None,
        inference_params: InferenceParams | None = None,
    ) -> Tensor:
        """With `seqlen`, u and the result are (batch * seqlen, d_model).

        seq_idx, (batch, length), tells packed sequences apart. To decode on from them, pass cu_seqlens.
        """
        if inference_params is not None and inference_params.seqlen_offset > 0:
            batch = u.shape[0] * (self.world_size if self.sequence_parallel else 1)
            return self.step(u, *self._get_states_from_cache(inference_params, batch))[0]
        zxbcdt = self.in_proj(u)
        zxbcdt = zxbcdt if seqlen is None else zxbcdt.unflatten(0, (-1, seqlen))
        if self.use_mem_eff_path and inference_params is None:
            out = self._fused(zxbcdt, seq_idx)
            out = out if seqlen is None else out.flatten(0, 1)
            if self.process_group is None:
                return out
            return (reduce_scatter if self.sequence_parallel else all_reduce)(out, self.process_group)
        states = ()
        if inference_params is not None:
            sequences = zxbcdt.shape[0] if cu_seqlens is None else cu_seqlens.shape[0] - 1
            states = self._get_states_from_cache(inference_params, sequences)
        y = self._unfused(zxbcdt, seq_idx, None, cu_seqlens, *states)
        projected: Tensor = self.out_proj(y if seqlen is None else y.flatten(0, 1))
        return projected

    def step(
        self, hidden_states: Tensor, conv_state: Tensor, ssm_state: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One token, (batch, 1, d_model). The states advance in place, and are returned after the output."""
        mlp, z, xBC, dt = self._split(self.in_proj(_mixer.only_token(hidden_states)))
        x, B, C = self._heads_and_groups(_mixer.convolve_step(self.conv1d, xBC, conv_state, self.activation))
        channels = self.nheads, self.headdim
        is_limited = tuple(self.dt_limit) != (0.0, math.inf)
        if is_limited:  # the update has no clamp, and must agree with the scan
            dt = nn.functional.softplus(widened(dt) + self.dt_bias).clamp(*self.dt_limit)
        A = _mixer.decay_rates(self.A_log).view(-1, 1, 1).expand(*channels, self.d_state)
        y = selective_state_update(
            *(ssm_state, x, dt.unsqueeze(2).expand(x.shape), A, B, C),
            D=self.D.view(self.nheads, -1).expand(channels),
            z=None if self.rmsnorm else z.view(x.shape),
            dt_bias=None if is_limited else self.dt_bias.unsqueeze(1).expand(channels),
            dt_softplus=not is_limited,
        )
        return self.out_proj(self._finish(y, z, mlp)).unsqueeze(1), conv_state, ssm_state

    def allocate_inference_cache(
        self, batch_size: int, max_seqlen: int, dtype: torch.dtype | None = None, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        zeros = self.conv1d.weight.new_zeros
        return (
            zeros(batch_size, self.d_conv, self.conv1d.in_channels, dtype=dtype).transpose(1, 2),
            zeros(batch_size, self.nheads, self.headdim, self.d_state, dtype=dtype),
        )
