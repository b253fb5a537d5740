"""MambaLMHeadModel: decoding against the whole sequence, sampling, attention layers and checkpoints."""

import copy
import json
import math

import pytest

import kiln
import torch
from mamba_oracle import TF32, assert_near
from mamba_ssm import Mamba, Mamba2, MambaLMHeadModel
from mamba_ssm.models.config_mamba import MambaConfig
from mamba_ssm.modules import mamba_simple
from mamba_ssm.modules.mha import MHA
from mamba_ssm.utils.generation import InferenceParams, decode, modify_logit_for_repetition_penalty, sample

MAMBA2 = {"layer": "Mamba2", "d_state": 4, "headdim": 8}
ATTENTION = {"num_heads": 4, "num_heads_kv": 2, "head_dim": 8, "causal": True, "rotary_emb_dim": 4}
CONFIGS = {
    "Mamba1": {"ssm_cfg": {"d_state": 4}},
    "unfused norms": {
        "ssm_cfg": {"d_state": 4},
        "rms_norm": False,
        "fused_add_norm": False,
        "d_intermediate": 8,
    },
    "Mamba2": {"ssm_cfg": MAMBA2 | {"ngroups": 2}},
    "every option": {
        "ssm_cfg": MAMBA2 | {"d_ssm": 16, "D_has_hdim": True, "rmsnorm": False, "dt_limit": [0.02, 0.05]}
    },
    "hybrid": {"ssm_cfg": MAMBA2, "attn_layer_idx": [1], "attn_cfg": ATTENTION | {"d_conv": 4, "mlp_dim": 1}},
}


def build(name, device="cpu"):
    config = MambaConfig(d_model=16, n_layer=2, vocab_size=29, **CONFIGS[name])
    return MambaLMHeadModel(config, {"initializer_range": 0.3}, device=device)


def tolerance(device):
    return 3 * TF32 if device == "cuda" else 1e-4


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("cg", [False, True])
def test_decoding_gives_the_logits_of_the_whole_sequence(device, name, cg):
    model = build(name, device)
    # A graph is replayed for another prompt, and then made again for another batch and a greater length.
    for batch, prompt, length in (3, 2, 9), (3, 5, 8), (2, 5, 8), (2, 1, 12):
        tokens = torch.randint(29, (batch, length), device=device)
        out = model.generate(
            tokens[:, :prompt],
            length,
            return_dict_in_generate=True,
            output_scores=True,
            teacher_outputs=tokens,
            cg=cg,
        )
        assert torch.equal(out.sequences, tokens) and out["scores"] is out[1]
        assert_near(torch.stack(out.scores, 1), model(tokens).logits[:, prompt - 1 : -1], tolerance(device))


@pytest.mark.parametrize("name", ["Mamba1", "hybrid"])
def test_decoding_under_autocast_stays_on_the_kernels(device, name):
    model, tokens = build(name, device), torch.randint(29, (2, 6), device=device)
    with torch.autocast(device, torch.bfloat16):
        out = decode(tokens[:, :3], model, 6, teacher_outputs=tokens, output_scores=True)
    assert_near(torch.stack(out.scores, 1), model(tokens).logits[:, 2:-1], 0.1)


@pytest.mark.gpu
def test_a_graph_follows_the_weights_and_autocast():
    model, prompt = build("hybrid", "cuda"), torch.randint(29, (2, 4), device="cuda")

    def check(model):
        options = {
            "return_dict_in_generate": True,
            "output_scores": True,
            "teacher_outputs": prompt.repeat(1, 2),
        }
        replayed, eager = (
            torch.stack(model.generate(prompt, 8, cg=cg, **options).scores) for cg in (True, False)
        )
        assert_near(replayed, eager, 0.03)

    check(model)
    check(copy.deepcopy(model))
    model.load_state_dict(build("hybrid", "cuda").state_dict(), assign=True)
    check(model)
    for _ in range(2):
        with torch.autocast("cuda", torch.bfloat16):
            check(model)


@torch.no_grad()
@pytest.mark.parametrize("has_ids", [True, False])
def test_decoding_on_from_packed_prompts(device, has_ids):
    model, lengths = build("Mamba2", device), [7, 2, 12]
    texts = [torch.randint(29, (1, length + 1), device=device) for length in lengths]
    seq_idx = torch.arange(3).repeat_interleave(torch.tensor(lengths))[None].to(device, torch.int32)
    params, cu_seqlens = InferenceParams(13, 3), torch.tensor([0, 7, 9, 21], device=device)
    model(
        torch.cat([text[:, :-1] for text in texts], 1),
        inference_params=params,
        seq_idx=seq_idx if has_ids else None,
        cu_seqlens=cu_seqlens,
    )
    params.seqlen_offset = 12
    decoded = model(torch.cat([text[:, -1:] for text in texts]), inference_params=params).logits
    assert_near(
        decoded, torch.cat([model(text, num_last_tokens=1).logits for text in texts]), tolerance(device)
    )


def test_greedy_generation_streams_and_stops(device):
    model, prompt, streamed = build("Mamba1", device), torch.tensor([[1, 2, 3]], device=device), []
    streamer = type("Streamer", (), {"put": streamed.append, "end": lambda _: streamed.append(None)})()
    text = model.generate(prompt, 8, vocab_size=29, streamer=streamer)
    assert torch.equal(text[:, 3:], model(text.clone()).logits[:, 2:-1, :29].argmax(2))
    assert streamed.pop() is None and torch.equal(torch.cat(streamed, 1), text.cpu())
    assert torch.equal(model.generate(prompt, 8, vocab_size=29, eos_token_id=int(text[0, 3])), text[:, :4])
    assert model.generate(prompt, 8, repetition_penalty=1e9).unique().numel() == 8
    with pytest.raises(kiln.InvalidError, match="not empty"):
        model.generate(prompt[:, :0], 8)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"top_k": 1}, [0, 1, 0, 0]),
        ({"top_k": 0}, [1, 4, 2, 3]),
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_k": 0, "top_p": 0.75}, [0, 4, 2, 3]),
        ({"top_k": 0, "min_p": 0.6}, [0, 4, 0, 3]),
        ({"top_k": 9, "temperature": 0.5}, [1, 16, 4, 9]),
    ],
)
def test_sampling(options, weights):
    tokens = sample(torch.tensor([1.0, 4, 2, 3]).log().expand(4000, 4), **options)
    counts = tokens.bincount(minlength=4).tolist()
    assert counts == pytest.approx([4000 * weight / sum(weights) for weight in weights], rel=0.25)


def test_the_penalty_lowers_logits_of_either_sign():
    logits = modify_logit_for_repetition_penalty(torch.tensor([[4.0, -4, 4]]), torch.tensor([[0, 1, 0]]), 2)
    assert logits.tolist() == [[2, -8, 4]]
    with pytest.raises(kiln.InvalidError, match="must be positive"):
        modify_logit_for_repetition_penalty(logits, torch.tensor([[0]]), 0)


def test_attention_takes_an_empty_batch():
    assert MHA(16, **ATTENTION)(torch.ones(0, 1, 16)).shape == (0, 1, 16)


@pytest.mark.parametrize("interleaved", [False, True])
@torch.no_grad()
def test_attention(device, interleaved):
    layer = MHA(16, **ATTENTION, rotary_emb_interleaved=interleaved, layer_idx=0, device=device)
    x = torch.randn(2, 6, 16, device=device)
    q, k, v = layer.in_proj(x).view(2, 6, 8, 8).transpose(1, 2).split([4, 2, 2], 1)
    turns = torch.eye(8).repeat(6, 1, 1)
    for t in range(6):
        for (i, j), angle in zip([(0, 1), (2, 3)] if interleaved else [(0, 2), (1, 3)], [t, t / 100]):
            turns[t, i, i] = turns[t, j, j] = math.cos(angle)
            turns[t, j, i], turns[t, i, j] = math.sin(angle), -math.sin(angle)
    q, k = ((turns.to(device) @ each[..., None])[..., 0] for each in (q, k))
    scores = q @ k.repeat_interleave(2, 1).mT / math.sqrt(8) + torch.full(
        (6, 6), -math.inf, device=device
    ).triu(1)
    expected = layer.out_proj((scores.softmax(3) @ v.repeat_interleave(2, 1)).transpose(1, 2).flatten(2))
    assert_near(layer(x), expected, 1e-4)

    for lengths in None, torch.zeros(2, device=device, dtype=torch.int32):
        params, outs = InferenceParams(6, 2, lengths_per_sample=lengths), []
        for piece in x.split([2, 1, 3], 1):
            outs.append(layer(piece, params))
            params.seqlen_offset += piece.shape[1]
            if lengths is not None:
                lengths += piece.shape[1]
        assert_near(torch.cat(outs, 1), expected, 1e-4)
        with pytest.raises(kiln.InvalidError, match="holds 2 sequences of 6 tokens"):
            layer(x[:, :1], params)


def test_parameters_have_upstreams_names_order_and_marks():
    def listed(module):
        return " ".join(
            f"{name}{list(value.shape)}".replace(" ", "") for name, value in module.named_parameters()
        )

    first, second = Mamba(32), Mamba2(32, 16)
    assert listed(first) == (
        "A_log[64,16] D[64] in_proj.weight[128,32] conv1d.weight[64,1,4] conv1d.bias[64] "
        "x_proj.weight[34,64] dt_proj.weight[64,2] dt_proj.bias[64] out_proj.weight[32,64]"
    )
    assert listed(second) == (
        "dt_bias[1] A_log[1] D[1] in_proj.weight[161,32] conv1d.weight[96,1,4] conv1d.bias[96] "
        "norm.weight[64] out_proj.weight[32,64]"
    )
    assert all(p._no_weight_decay for p in (first.A_log, first.D, second.A_log, second.D, second.dt_bias))
    assert listed(mamba_simple.Block(32, Mamba)).endswith("norm.weight[32] norm.bias[32]")
    steps = torch.nn.functional.softplus(build("Mamba1").backbone.layers[0].mixer.dt_proj.bias)
    assert 0.001 <= steps.min() < steps.max() <= 0.1


def test_checkpoints(device, tmp_path):
    model, tokens, folder = build("hybrid"), torch.randint(29, (2, 5)), tmp_path / "né model"
    model.save_pretrained(folder)
    model.config.ssm_cfg = {"not JSON": object()}
    with pytest.raises(TypeError):
        model.save_pretrained(folder)
    assert sorted(file.name for file in folder.iterdir()) == ["config.json", "pytorch_model.bin"]
    loaded = MambaLMHeadModel.from_pretrained(str(folder), device=device)
    assert loaded.lm_head.weight is loaded.backbone.embedding.weight and loaded.lm_head.out_features == 32
    assert_near(loaded(tokens.to(device)).logits, model(tokens).logits, tolerance(device))
    assert MambaLMHeadModel.from_pretrained(folder, dtype=torch.half).lm_head.weight.dtype == torch.half


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "is not JSON"),
        ("[]", "JSON object"),
        (json.dumps({"hidden_size": 8}), "hidden_size.*transformers"),
        (json.dumps({"d_model": 8, "vocab_size": 8, "ssm_cfg": {"layer": "Mamba3"}}), "Mamba3"),
    ],
)
def test_a_wrong_config_is_named(tmp_path, text, message):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(kiln.InvalidError, match=message):
        MambaLMHeadModel.from_pretrained(tmp_path)
