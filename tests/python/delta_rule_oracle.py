"""The gated delta rule as its definition gives it: one sequence and one token at a time, in fp64."""

import torch.nn.functional as F

import torch


def recurrence(q, k, v, g=None, beta=None, gk=None, gv=None, initial_state=None, cu_seqlens=None, **options):
    """Takes FLA's keywords, and gives the output and the final state."""
    heads, key_dim = v.shape[2], q.shape[3]
    if options.get("use_qk_l2norm_in_kernel"):
        q, k = (x / (x.pow(2).sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    if options.get("use_gate_in_kernel"):
        g = -options["A_log"].exp() * F.softplus(g + options.get("dt_bias", 0))
    if options.get("use_beta_sigmoid_in_kernel"):
        beta = beta.sigmoid() * (2 if options.get("allow_neg_eigval") else 1)
    key_head = torch.arange(heads, device=q.device) // (heads // q.shape[2])
    q, k = q[:, :, key_head] * options.get("scale", key_dim**-0.5), k[:, :, key_head]
    log_decay = v.new_zeros(*v.shape[:3], 1, 1) if g is None else g[..., None, None]
    log_decay = log_decay + (0 if gk is None else gk[..., None]) + (0 if gv is None else gv[..., None, :])
    beta = torch.ones_like(v) if beta is None else beta.reshape(*v.shape[:3], -1)
    flip = (lambda s: s.mT) if options.get("state_v_first") else (lambda s: s)

    tokens = [x.flatten(0, 1).unbind() for x in (q, k, v, log_decay, beta)]
    bounds = [b * q.shape[1] for b in range(len(q) + 1)] if cu_seqlens is None else cu_seqlens.tolist()
    outs, finals = [v.new_zeros(v.shape[2:])] * len(tokens[0]), []
    for n, (start, end) in enumerate(zip(bounds, bounds[1:])):
        state = v.new_zeros(heads, key_dim, v.shape[3]) if initial_state is None else flip(initial_state[n])
        for t in range(start, end):
            q_t, k_t, v_t, log_decay_t, beta_t = (x[t] for x in tokens)
            state = state * log_decay_t.exp()
            write = beta_t * (v_t - (k_t[:, :, None] * state).sum(1))
            state = state + k_t[:, :, None] * write[:, None]
            outs[t] = (q_t[:, :, None] * state).sum(1)
        finals.append(flip(state))
    return torch.stack(outs).view(v.shape), torch.stack(finals)
