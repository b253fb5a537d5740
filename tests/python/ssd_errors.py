"""Measures the errors of `mamba_chunk_scan_combined` against fp64, for whichever `mamba_ssm` Python imports.

    MAMBA_DETERMINISTIC=1 PYTHONPATH=<the original> python ssd_errors.py >ssd_errors.json

That setting spares the original its autotuning. test_ssd.py holds Kiln to the saved errors.
"""

import itertools
import json

import torch
from ssd_oracle import DIFFERENTIABLE, exact_results, model_inputs, relative_error

# The ranges of a and of dt_bias: a state lasts for about 1,000 steps, for 10, or for less than one. They are
# narrow so that all heads weigh alike. A few heads would leave the error of da to chance.
DECAYS = {"slow": ((-0.2, -0.1), (-6, -5)), "medium": ((-4, -2), (-4, -3)), "fast": ((-16, -8), (-1, 0))}
# The batch, length, heads, width, groups and states. In "single" no state is rounded on the way to da, which
# shows the error of the fp32 sums. "long" has so few heads that Kiln cuts it into segments.
SHAPES = {
    "plain": (1, 640, 96, 64, 2, 128),
    "gated": (1, 640, 96, 64, 2, 128),
    "packed": (2, 333, 96, 64, 2, 128),
    "single": (2, 96, 96, 64, 2, 128),
    "long": (1, 1280, 48, 64, 1, 128),
    "wide": (1, 320, 64, 80, 8, 256),
}
CASES = [
    ".".join(case)
    for shapes, dtypes in [
        (["plain", "gated"], ["bfloat16", "float16", "float32"]),
        (["packed", "single", "long", "wide"], ["bfloat16", "float16"]),
    ]
    for case in itertools.product(dtypes, shapes, DECAYS)
]


def draw_case(name):
    """The inputs, dout and dfinal_states. They are drawn on the CPU, so that every GPU gets the same."""
    dtype_name, shape, decay = name.split(".")
    batch, length, heads, width, _, states = SHAPES[shape]
    torch.manual_seed(CASES.index(name))
    inputs = model_inputs("cpu", torch.float32, *SHAPES[shape])
    for parameter, bounds in zip(["a", "dt_bias"], DECAYS[decay]):
        inputs[parameter].uniform_(*bounds)
    inputs["d"] = 0.1 * torch.randn(heads)
    dout, dfinal_states = torch.randn_like(inputs["x"]), torch.randn(batch, heads, width, states)
    if shape == "gated":
        inputs.update(z=torch.randn_like(dout), initial_states=0.1 * torch.randn_like(dfinal_states))
    if shape == "single":
        dfinal_states.zero_()
    if shape == "packed":
        inputs["seq_idx"] = (torch.rand(batch, length) < 0.01).cumsum(1).to("cuda", torch.int32)
    dtype = getattr(torch, dtype_name)
    for key in inputs.keys() & DIFFERENTIABLE:
        inputs[key] = inputs[key].to("cuda", dtype if inputs[key].ndim > 1 else torch.float32)
    return inputs, dout.to("cuda", dtype), dfinal_states.cuda()


def scan_results(inputs, dout, dfinal_states):
    from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

    leaves = {name: inputs[name].detach().requires_grad_() for name in DIFFERENTIABLE if name in inputs}
    out, final_states = mamba_chunk_scan_combined(
        *(leaves[name] for name in ("x", "dt", "a", "b", "c")),
        256,
        *map(leaves.get, ("d", "z", "dt_bias", "initial_states")),
        seq_idx=inputs.get("seq_idx"),
        dt_softplus=True,
        return_final_states=True,
    )
    gradients = torch.autograd.grad([out, final_states], list(leaves.values()), [dout, dfinal_states])
    return {"out": out, "final_states": final_states, **{"d" + n: each for n, each in zip(leaves, gradients)}}


def errors_of(name):
    case = draw_case(name)
    expected = exact_results(*case)
    return {
        key: float(f"{relative_error(got, expected[key]):.3g}") for key, got in scan_results(*case).items()
    }


if __name__ == "__main__":
    print(json.dumps({name: errors_of(name) for name in CASES}, indent=1))
