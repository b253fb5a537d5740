"""The gated delta rule by its definition, one token at a time and in fp64. And checks against it."""

import torch.nn.functional as F

import torch

# FLA's own, on the RMS error over the RMS of the exact value. The others are 0.008.
BOUNDS = {"out": 0.005, "dg": 0.02, "dbeta": 0.02, "dA_log": 0.02, "ddt_bias": 0.02}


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


def random_inputs(device, dtype, batch, length, key_heads, heads, key_dim, value_dim, sequences=None):
    """q, k and v are slices of one row, as models have them."""
    widths = [key_heads * key_dim] * 2 + [heads * value_dim]
    q, k, v = torch.randn(batch, length, sum(widths)).to(device, dtype).split(widths, -1)
    return {
        "q": q.unflatten(-1, (key_heads, -1)),
        "k": k.unflatten(-1, (key_heads, -1)),
        "v": v.unflatten(-1, (heads, -1)),
        "g": F.logsigmoid(torch.randn(batch, length, heads) + 3).to(device),
        "beta": torch.rand(batch, length, heads).to(device, dtype),
        "initial_state": torch.randn(sequences or batch, heads, key_dim, value_dim).to(device),
        "use_qk_l2norm_in_kernel": True,
    }


def results_of(rule, inputs, dout_size=1, widen=False):
    """The outputs, and the gradient of each real input, by name."""
    leaves = {
        name: (value.double() if widen else value).detach().requires_grad_()
        for name, value in inputs.items()
        if torch.is_tensor(value) and value.is_floating_point()
    }
    out, state = rule(**(inputs | leaves), output_final_state=True)
    generator = torch.Generator().manual_seed(1)
    douts = [
        (dout_size * torch.randn(x.shape, generator=generator)).to(inputs["v"]).to(x.dtype)
        for x in (out, state)
    ]
    gradients = torch.autograd.grad([out, state], list(leaves.values()), douts)
    return {"out": out, "state": state} | {f"d{name}": value for name, value in zip(leaves, gradients)}


def relative_error(got, expected):
    return ((got - expected).norm() / expected.norm()).item()


def check(rule, inputs, slack=1, dout_size=1):
    got, expected = results_of(rule, inputs, dout_size), results_of(recurrence, inputs, dout_size, widen=True)
    assert (got["out"].dtype, got["state"].dtype) == (inputs["q"].dtype, torch.float32)
    errors = {name: relative_error(got[name], exact) for name, exact in expected.items()}
    print({name: f"{error:.2g}" for name, error in errors.items()})
    assert all(error <= slack * BOUNDS.get(name, 0.008) for name, error in errors.items()), errors
    return got, expected
