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
    module = importlib.import_module(type(model).__module__)
    for name in ("causal_conv1d_fn", "causal_conv1d_update"):
        monkeypatch.setattr(module, name, inspect.unwrap(getattr(module, name)))
    with torch.backends.cudnn.flags(enabled=False):  # which would use TF32
        plain = run()
    assert not providers.rows
    torch.testing.assert_close(with_kiln, plain, rtol=1e-3, atol=2e-4)
