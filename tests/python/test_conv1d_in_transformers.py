"""transformers' models take the drop-in, and give what their plain PyTorch path gives."""

import importlib
import inspect

import pytest

import torch

transformers = pytest.importorskip("transformers")

SIZES = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.2,
}


def lfm2():
    layers = ["conv", "full_attention", "conv"]
    return transformers.Lfm2ForCausalLM(transformers.Lfm2Config(**SIZES, layer_types=layers, conv_bias=True))


def qwen3_next():
    config = transformers.Qwen3NextConfig(
        **SIZES,
        layer_types=["linear_attention", "full_attention", "linear_attention"],
        mlp_only_layers=[0, 1, 2],
        head_dim=16,
        linear_key_head_dim=8,
        linear_value_head_dim=8,
        linear_num_key_heads=2,
        linear_num_value_heads=2,
    )
    return transformers.Qwen3NextForCausalLM(config)


def prefill(model, tokens):
    model.zero_grad()
    output = model(tokens, labels=tokens, use_cache=False)
    output.loss.backward()
    return output.logits, {name: parameter.grad.clone() for name, parameter in model.named_parameters()}


def decode(model, tokens):
    output = model(tokens[:, :6], use_cache=True)
    logits = [output.logits]
    for token in tokens[:, 6:].split(1, 1):
        output = model(token, past_key_values=output.past_key_values, use_cache=True)
        logits.append(output.logits)
    return torch.cat(logits, 1)


def take_the_plain_path(model, monkeypatch):
    module = importlib.import_module(type(model).__module__)
    for name, value in vars(module).items():
        if inspect.isfunction(value) and name.startswith(("causal_conv1d_", "torch_")):
            monkeypatch.setattr(module, name, inspect.unwrap(value))


@pytest.mark.parametrize("build", [lfm2, qwen3_next])
def test_models_match_their_plain_path(device, providers, monkeypatch, build):
    model, tokens = build().to(device), torch.randint(1, 50, (2, 11), device=device)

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
