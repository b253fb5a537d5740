"""transformers' Mamba models take the drop-ins, and give what their plain PyTorch path gives."""

import collections
import itertools
import sys

import pytest

import kiln
import torch
from mamba_oracle import TF32, assert_near
from mamba_ssm import MambaLMHeadModel
from mamba_ssm.models.config_mamba import MambaConfig
from transformers_models import prefill, take_the_plain_path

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


def test_falcon_mamba_without_a_cache_normalizes_the_widened_time_step(device, monkeypatch):
    model = transformers.FalconMambaForCausalLM(transformers.FalconMambaConfig(**SIZES)).to(device).train()
    tokens, module = torch.randint(1, 50, (2, 21), device=device), sys.modules[type(model).__module__]
    with_kiln = prefill(model, tokens)
    take_the_plain_path(model, monkeypatch)
    plain_scan = module.mamba_selective_scan

    def scan(x, dt, *rest, **options):
        dt = torch.nn.functional.rms_norm(dt.mT, dt.shape[1:2], eps=model.config.mixer_rms_eps).mT
        return plain_scan(x, dt, *rest, **options)

    monkeypatch.setattr(module, "mamba_selective_scan", scan)
    for layer in model.backbone.layers:
        layer.mixer.dt_layernorm.forward = lambda dt: dt
    with torch.backends.cudnn.flags(enabled=False):
        torch.testing.assert_close(with_kiln, prefill(model, tokens), rtol=1e-3, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("source", ["transformers", "mamba_ssm"])
def test_lengths_choose_among_four_variants_of_a_kernel(source, trains):
    if source == "transformers":
        config = transformers.MambaConfig(vocab_size=8, hidden_size=512, num_hidden_layers=1)
        model = transformers.MambaForCausalLM(config)
    else:
        model = MambaLMHeadModel(MambaConfig(d_model=512, n_layer=1, vocab_size=8))
    model.to("cuda", torch.bfloat16).train(trains)
    with kiln.trace() as rows:
        for batch, length in itertools.product((1, 8), [*range(1, 18), *range(18, 5000, 333), 4096]):
            tokens = torch.ones(batch, length, dtype=torch.long, device="cuda")
            if trains:
                model(tokens).logits.sum().backward()
            else:
                model.generate(tokens, max_length=length + 2)
    variants = {(row["kernel"], row["constants"]) for row in rows if row.get("kernel", "").startswith("ssm_")}
    assert max(collections.Counter(kernel for kernel, _ in variants).values()) <= 4, sorted(variants)
