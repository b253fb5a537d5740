"""transformers' models take kiln-fla, and give what their plain PyTorch path gives."""

import pytest

import torch
from delta_rule_oracle import relative_error
from transformers_models import SIZES, decode, prefill, take_the_plain_path

transformers = pytest.importorskip("transformers")

LAYERS = {"layer_types": ["linear_attention", "full_attention", "linear_attention"]}
HEADS = {
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 24,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
MODELS = {
    "Qwen3_5ForCausalLM": {"head_dim": 16},
    "Qwen3NextForCausalLM": {"head_dim": 16, "mlp_only_layers": [0, 1, 2]},
    "OlmoHybridForCausalLM": TOKENS,
}


def draw(name, **settings):
    kind = getattr(transformers, name, None) or pytest.skip(f"this transformers has no {name}")
    return kind(kind.config_class(**SIZES | LAYERS | HEADS | MODELS[name] | settings))


def build(name, device):
    # As drawn, a state forgets everything at each token, and the outputs near 0 that this gives are then
    # normalized. Rounding q, k and v to TF32 moves the plain path's own gradients by up to 25% there.
    model = draw(name, rms_norm_eps=1e-3)
    for key, parameter in model.named_parameters():
        if key.endswith("A_log"):
            torch.nn.init.uniform_(parameter, -4, -1)
    return model.to(device)


def run(model, tokens):
    with torch.no_grad():
        decoded = decode(model, tokens, prompt=tokens.shape[1] - 4)
    logits, gradients = prefill(model, tokens)
    return {"decoded": decoded, "logits": logits} | gradients


@pytest.mark.parametrize("name", MODELS)
def test_models_match_their_plain_path(device, providers, monkeypatch, name):
    model, tokens = build(name, device), torch.randint(3, 50, (2, 75), device=device)
    with_kiln = run(model, tokens)
    for op in ("forward", "backward", "recurrent"):
        assert providers.of(f"delta_rule.{op}") == {f"delta_rule.{device}"}
    for op in ("forward", "backward", "update"):
        assert providers.of(f"conv1d.{op}") == {f"conv1d.{device}"}

    providers.rows.clear()
    take_the_plain_path(model, monkeypatch)
    with torch.backends.cudnn.flags(enabled=False):  # which would use TF32
        plain = run(model, tokens)
    assert not providers.rows
    # A GPU's tensor cores round fp32 factors, as FLA's do.
    errors = {name: relative_error(with_kiln[name], expected) for name, expected in plain.items()}
    assert max(errors.values()) < (0.02 if device == "cuda" else 1e-3), errors


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
def test_real_heads_as_drawn_are_as_accurate_in_bf16_as_the_plain_path(monkeypatch, name):
    widths = {"hidden_size": 256, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
    model = draw(name, **widths, initializer_range=0.02).to("cuda", torch.bfloat16)
    tokens = torch.randint(3, 50, (2, 300), device="cuda")

    def results():
        found = run(model, tokens)
        gradients = [value.flatten() for key, value in found.items() if "linear_attn" in key]
        with torch.no_grad():
            cache = model(tokens[:, :100], use_cache=True).past_key_values
            continued = model(tokens[:, 100:], past_key_values=cache, use_cache=True).logits
        return found["decoded"], continued, found["logits"], torch.cat(gradients)

    with_kiln = results()
    take_the_plain_path(model, monkeypatch)
    plain = results()
    model.float()
    errors = [[relative_error(x, exact) for x in pair] for *pair, exact in zip(with_kiln, plain, results())]
    print(errors)
    assert all(ours < 1.5 * theirs for ours, theirs in errors), errors


def test_training_under_autocast_is_as_accurate_as_the_plain_path(device, monkeypatch):
    model, tokens = build("Qwen3NextForCausalLM", device), torch.randint(3, 50, (2, 75), device=device)

    def all_gradients(autocast):
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        return torch.cat([x.flatten() for x in torch.autograd.grad(loss, list(model.parameters()))])

    with_kiln = all_gradients(True)
    take_the_plain_path(model, monkeypatch)
    plain, exact = all_gradients(True), all_gradients(False)
    assert relative_error(with_kiln, exact) < 2 * relative_error(plain, exact)


def test_a_model_whose_rule_we_lack_keeps_its_own(providers):
    module = pytest.importorskip("transformers.models.kimi_linear.modeling_kimi_linear")
    (rule,) = [value for name, value in vars(module).items() if name.startswith(("chunk_", "torch_chunk"))]
    x = torch.rand(1, 3, 2, 4)
    out, _ = rule(x, x, x, g=-x, beta=x[..., 0], initial_state=None, output_final_state=False)
    assert out.shape == x.shape and out.isfinite().all() and not providers.rows
