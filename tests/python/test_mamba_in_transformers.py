"""transformers' Mamba models take the drop-ins, and give what their plain PyTorch path gives."""

import pytest

import torch
from mamba_oracle import TF32, assert_near
from transformers_models import take_the_plain_path

transformers = pytest.importorskip("transformers")

SIZES = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.1}
HYBRID = SIZES | {"intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
HEADS = {
    "mamba_n_heads": 4,
    "mamba_d_head": 16,
    "mamba_d_state": 16,
    "mamba_n_groups": 1,
    "mamba_chunk_size": 8,
}
GRANITE = {"layer_types": ["mamba", "attention"], "num_local_experts": 0, "shared_intermediate_size": 32}
NEMOTRON = {
    "layers_block_type": ["mamba", "attention"],
    "head_dim": 16,
    "mamba_num_heads": 4,
    "mamba_head_dim": 16,
}
MODELS = {  # the plugin, and the settings
    "Mamba": ("ssm", SIZES | {"use_bias": True}),
    "FalconMamba": ("ssm", SIZES),
    "Jamba": ("ssm", HYBRID | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1}),
    "Mamba2": (
        "ssd",
        SIZES | {"num_heads": 4, "head_dim": 16, "n_groups": 1, "state_size": 16, "chunk_size": 8},
    ),
    "Bamba": ("ssd", HYBRID | HEADS | {"attn_layer_indices": [1]}),
    "FalconH1": ("ssd", HYBRID | HEADS | {"mamba_d_ssm": 64, "head_dim": 16}),
    "GraniteMoeHybrid": ("ssd", HYBRID | HEADS | GRANITE),
    "NemotronH": ("ssd", HYBRID | NEMOTRON | {"n_groups": 2, "ssm_state_size": 16, "chunk_size": 8}),
}


def run(model, tokens):
    """The logits and gradients of training; then the logits of a prompt, and of decoding on from it."""
    model.train().zero_grad()
    # FalconMamba asks mamba_inner_fn to normalize the widened time step, where its own path normalizes the
    # narrow one. With a cache it does not call that function.
    output = model(tokens, labels=tokens, use_cache=model.config.model_type == "falcon_mamba")
    output.loss.backward()
    results = {"training": output.logits} | {name: value.grad for name, value in model.named_parameters()}
    with torch.no_grad():
        output = model.eval()(tokens[:, :17], use_cache=True)
        results["prompt"], cache = (
            output.logits,
            "cache_params" if "cache_params" in output else "past_key_values",
        )
        for index in range(17, tokens.shape[1]):
            output = model(tokens[:, index, None], use_cache=True, **{cache: output[cache]})
            results[f"token {index}"] = output.logits
    return results


@pytest.mark.parametrize("name", MODELS)
def test_models_match_their_plain_path(device, providers, monkeypatch, name):
    plugin, settings = MODELS[name]
    model = getattr(transformers, f"{name}ForCausalLM")(getattr(transformers, f"{name}Config")(**settings))
    model, tokens = model.to(device), torch.randint(1, 50, (2, 21), device=device)
    with_kiln = run(model, tokens)
    for op in (f"{plugin}.forward", f"{plugin}.backward", "ssm.update", "conv1d.update"):
        assert providers.of(op) == {f"{op.partition('.')[0]}.{device}"}

    providers.rows.clear()
    take_the_plain_path(model, monkeypatch)
    with torch.backends.cudnn.flags(enabled=False):  # which would use TF32
        plain = run(model, tokens)
    assert not providers.rows
    for title, expected in plain.items():
        assert_near(
            with_kiln[title], expected, 3 * TF32 if (plugin, device) == ("ssd", "cuda") else 3e-4, title
        )
