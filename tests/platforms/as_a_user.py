"""Uses the installed wheels on the CPU. It needs no test tools, so it runs wherever they are installed.

Usage: as_a_user.py EXTRA..., with the extras of kiln-kernels that were installed.
"""

import concurrent.futures
import importlib.metadata
import sys
import tempfile

import numpy as np
from torch.nn import functional

import kiln
import torch


def numpy_arrays():
    x, weight = np.float32([[[1, 2, 3, 4]]]), np.float32([[100, 10, 1]])
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for out in pool.map(lambda _: kiln.call("conv1d.forward", x, weight), range(16)):
            assert out.tolist() == [[[1, 12, 123, 234]]]
    try:
        kiln.call("conv1d.forward", x, np.zeros((2, 3), np.float32))
    except kiln.InvalidError as error:
        assert "weight" in str(error)
    else:
        raise AssertionError("a wrong shape was accepted")


def nvrtc_of_the_environment():
    [nvrtc] = [row for row in kiln.report("libraries") if row["library"] == "nvrtc" and row["chosen"]]
    assert "site-packages" in nvrtc["path"], nvrtc


def compare(ours, theirs, *shapes):
    """Values and gradients, against PyTorch in double precision."""
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    exact = [tensor.detach().double().requires_grad_() for tensor in inputs]
    got, expected = ours(*inputs), theirs(*exact)
    upstream = torch.randn_like(got)
    torch.testing.assert_close(
        (got, *torch.autograd.grad(got, inputs, upstream)),
        (expected, *torch.autograd.grad(expected, exact, upstream.double())),
        check_dtype=False,
        rtol=1e-5,
        atol=1e-5,
    )


def convolution():
    from causal_conv1d import causal_conv1d_fn

    compare(
        lambda x, weight, bias: causal_conv1d_fn(x, weight, bias, activation="silu"),
        lambda x, weight, bias: functional.silu(
            functional.conv1d(functional.pad(x, (3, 0)), weight[:, None], bias, groups=8)
        ),
        (2, 8, 19),
        (8, 4),
        (8,),
    )


def layer_norm():
    from apex.normalization import FusedLayerNorm

    compare(FusedLayerNorm(37), torch.nn.LayerNorm(37).double(), (5, 37))


def delta_rule():
    """With q = k = v = 1, and beta and the decay both a half."""
    from fla.modules import FusedRMSNormGated
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    ones = torch.ones(1, 3, 1, 1)
    out, _ = chunk_gated_delta_rule(ones, ones, ones, (ones[..., 0] / 2).log(), ones[..., 0] / 2)
    torch.testing.assert_close(out.flatten(), torch.tensor([0.5, 0.625, 0.65625]))
    compare(
        FusedRMSNormGated(8),
        lambda x, gate: functional.rms_norm(x, (8,), eps=1e-5) * functional.silu(gate),
        (3, 8),
        (3, 8),
    )


def adam():
    """One step from zero moments moves each parameter by the learning rate, against its gradient."""
    from apex.optimizers import FusedAdam

    parameters = [torch.nn.Parameter(torch.ones(size)) for size in (3, 1000)]
    for parameter in parameters:
        parameter.grad = torch.full_like(parameter, 0.5)
    FusedAdam(parameters, lr=0.25).step()
    for parameter in parameters:
        torch.testing.assert_close(parameter.detach(), torch.full_like(parameter, 0.75))


def selective_scan():
    import selective_scan_cuda_oflex
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn, selective_scan_ref

    def positive(scan):
        return lambda u, delta, A, B, C: scan(u, delta, -A.exp(), B, C, delta_softplus=True)

    compare(
        positive(selective_scan_fn),
        positive(selective_scan_ref),
        (2, 4, 9),
        (2, 4, 9),
        (4, 3),
        (2, 3, 9),
        (2, 3, 9),
    )
    ones = torch.ones(1, 1, 3, dtype=torch.half)
    y, _ = selective_scan_cuda_oflex.fwd(
        ones, ones, torch.zeros(1, 1), ones[None], ones[None], None, None, False, 1, True
    )
    assert y.dtype == torch.float32 and y.tolist() == [[[1, 2, 3]]]


def language_models():
    """Each trains, is saved and loaded, and generates the tokens that it predicts."""
    from mamba_ssm import MambaLMHeadModel
    from mamba_ssm.models.config_mamba import MambaConfig

    assert importlib.metadata.version("mamba_ssm") == "2.3.2.post1+kiln"
    assert not {"triton", "einops", "transformers"} & set(sys.modules)
    for mixer in {"layer": "Mamba1"}, {"layer": "Mamba2", "headdim": 8, "d_state": 8}:
        model, prompt = MambaLMHeadModel(MambaConfig(16, 0, 2, 32, mixer)), torch.tensor([[1, 2, 3]])
        model(prompt).logits.square().sum().backward()
        assert all(parameter.grad.any() for parameter in model.parameters())
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            output = MambaLMHeadModel.from_pretrained(folder).generate(
                prompt, 7, return_dict_in_generate=True, output_scores=True
            )
        torch.testing.assert_close(
            torch.stack(output.scores, 1), model(output.sequences.clone()).logits[:, 2:-1]
        )


def extension():
    head = "torch::Tensor twice(torch::Tensor x)"
    source = (
        f"__global__ void nothing() {{}} {head} {{ if (x.is_cuda()) nothing<<<1, 1>>>(); return x + x; }}"
    )
    module = kiln.extension.load_inline("twice", f"{head};", source, functions="twice")
    assert module.twice(torch.tensor(2)) == 4


CHECKS = {
    "mamba": [convolution, selective_scan, language_models],
    "qwen": [convolution, delta_rule],
    "apex": [layer_norm, adam],
    "build": [extension],
}
CHECKS["all"] = [check for checks in CHECKS.values() for check in checks]

if __name__ == "__main__":
    torch.manual_seed(0)
    chosen = [check for extra in sys.argv[1:] for check in CHECKS[extra]]
    for check in dict.fromkeys([numpy_arrays, nvrtc_of_the_environment, *chosen]):
        check()
    print("all is well")
