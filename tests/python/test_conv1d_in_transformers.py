"""transformers' models take the drop-in, and give what their plain PyTorch path gives."""

import pytest

import torch
from transformers_models import SIZES, decode, prefill, take_the_plain_path

transformers = pytest.importorskip("transformers")


def lfm2():
    layers = ["conv", "full_attention", "conv"]
    return transformers.Lfm2ForCausalLM(transformers.Lfm2Config(**SIZES, layer_types=layers, conv_bias=True))


def test_a_model_matches_its_plain_path(device, providers, monkeypatch):
    model, tokens = lfm2().to(device), torch.randint(1, 50, (2, 11), device=device)

    def run():
        with torch.no_grad():
            decoded = decode(model, tokens)
        return prefill(model, tokens), decoded

    with_kiln = run()
    for op in ("forward", "backward", "update"):
        assert providers.of(f"conv1d.{op}") == {f"conv1d.{device}"}

    providers.rows.clear()
    take_the_plain_path(model, monkeypatch)
    with torch.backends.cudnn.flags(enabled=False):  # which would use TF32
        plain = run()
    assert not providers.rows
    torch.testing.assert_close(with_kiln, plain, rtol=1e-3, atol=2e-4)


def test_what_no_kernel_serves_is_as_without_kiln(device, fallbacks, monkeypatch):
    model, tokens = lfm2().to(device), torch.randint(1, 50, (2, 7), device=device)
    model.set_attn_implementation("eager")
    parameters = dict(model.named_parameters())

    def loss(parameters):
        return (
            torch.func.functional_call(model, parameters, tokens, {"use_cache": False}).logits.square().mean()
        )

    def run():
        first = torch.autograd.grad(loss(parameters), list(parameters.values()), create_graph=True)
        second = torch.autograd.grad(first[0].square().sum(), list(parameters.values()))
        with torch.no_grad():
            cache = model(tokens[:, :6], use_cache=True).past_key_values
            with torch.autocast(device, torch.bfloat16):  # which meets the fp32 state of the prompt
                decoded = model(tokens[:, 6:], past_key_values=cache, use_cache=True).logits
        return (torch.func.grad(loss)(parameters), second), decoded

    gradients, decoded = run()
    take_the_plain_path(model, monkeypatch)
    with torch.backends.cudnn.flags(enabled=False):
        plain_gradients, plain_decoded = run()
    torch.testing.assert_close(gradients, plain_gradients, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(decoded, plain_decoded, rtol=0.05, atol=0.1)


@pytest.mark.parametrize("setting", [{"conv_kernel": 16}, {"hidden_act": "gelu"}], ids=str)
def test_a_mamba_that_the_kernel_lacks_is_as_without_kiln(device, fallbacks, monkeypatch, setting):
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "initializer_range": 0.5}
    model = transformers.MambaForCausalLM(transformers.MambaConfig(**sizes, **setting)).to(device).eval()
    tokens = torch.randint(1, 50, (2, 7), device=device)

    @torch.no_grad()
    def run():
        prompt = model(tokens[:, :6], use_cache=True)
        return prompt.logits, model(tokens[:, 6:], cache_params=prompt.cache_params, use_cache=True).logits

    with_kiln = run()
    take_the_plain_path(model, monkeypatch)
    with torch.backends.cudnn.flags(enabled=False):
        torch.testing.assert_close(with_kiln, run(), rtol=1e-3, atol=1e-3)
