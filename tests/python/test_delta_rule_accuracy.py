"""The delta rule's CUDA kernels against autograd through a recurrence in fp64, by relative RMS error."""

import random
from collections import Counter

import pytest
import torch.nn.functional as F

import kiln
import torch
from delta_rule_oracle import check, random_inputs, relative_error, results_of
from fla.ops.gated_delta_rule import chunk_gated_delta_rule as chunk
from fla.ops.gated_delta_rule import fused_recurrent_gated_delta_rule as recurrent

pytestmark = pytest.mark.gpu
F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16


def draw(dtype, length, batch=1, key_heads=2, heads=2, key_dim=128, value_dim=128, sequences=None):
    """The heads' decays range from weak to strong."""
    inputs = random_inputs("cuda", dtype, batch, length, key_heads, heads, key_dim, value_dim, sequences)
    return inputs | {"g": -torch.rand_like(inputs["g"]) * torch.logspace(-2, 0, heads, device="cuda")}


def check_kernels(inputs, slack=1):
    got, expected = check(chunk, inputs, slack)
    torch.testing.assert_close(results_of(chunk, inputs), got, rtol=0, atol=0)
    out, state = recurrent(**inputs, output_final_state=True)
    assert relative_error(out, expected["out"]) < 0.002
    assert relative_error(state, expected["state"]) < 1e-5


@pytest.mark.parametrize(
    ("dtype", "sizes"),
    [
        (BF16, {"length": 1000}),
        (BF16, {"length": 130, "batch": 2, "key_heads": 8, "heads": 32}),
        (BF16, {"length": 97, "key_dim": 96, "value_dim": 192}),
        (BF16, {"length": 70, "key_dim": 256, "value_dim": 512}),
        (F16, {"length": 300, "heads": 4}),
        (F16, {"length": 63, "batch": 2, "key_dim": 60, "value_dim": 60}),
        (F32, {"length": 200}),
        (F32, {"length": 70, "key_dim": 256, "value_dim": 256}),
    ],
)
def test_random_inputs(dtype, sizes):
    check_kernels(draw(dtype, **sizes))


@pytest.mark.parametrize("case", range(12))
def test_random_shapes_and_bounds(case):
    """From a few heads to more than there are multiprocessors, so that the sweep takes every width."""
    rng = random.Random(case)
    key_heads, sequences, is_packed = rng.randint(1, 6), rng.randint(1, 12), case % 2
    length = rng.randint(33, 300 if is_packed else 33 + 100 // sequences)
    inputs = draw(
        BF16,
        length,
        batch=1 if is_packed else sequences,
        key_heads=key_heads,
        heads=key_heads * rng.randint(1, 3),
        key_dim=8 * rng.randint(13, 16),
        value_dim=8 * rng.randint(4, 28),
        sequences=sequences,
    )
    if is_packed:
        inputs["cu_seqlens"] = torch.tensor(
            sorted(rng.choices(range(length), k=sequences + 1)), device="cuda"
        )
    check_kernels(inputs)


def test_offsets_past_31_bits():
    inputs = draw(BF16, 70)
    rows = torch.empty(1, 70, 2**25, device="cuda", dtype=BF16)
    for index, name in enumerate("qkv"):
        inputs[name] = rows.unflatten(-1, (-1, 2, 128))[:, :, index].copy_(inputs[name])
    check_kernels(inputs)


LAYOUTS = {
    "channel_first": lambda x: x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2),
    "head_first": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    "odd_pitch": lambda x: F.pad(x, (1, 2))[..., 1:-2],
    "every_other": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "one_row": lambda x: x[:1].expand_as(x),
}


@pytest.mark.parametrize("arrange", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(arrange):
    inputs = draw(BF16, 71, batch=2)
    check_kernels(inputs | {name: arrange(inputs[name]) for name in ("q", "k", "v", "initial_state")})


@pytest.mark.parametrize("rate", [0.1, 1, 10])
def test_positive_inputs(rate):
    """Any two such keys have a cosine near 0.75."""
    inputs = draw(BF16, 300)
    for name in "qkv":
        inputs[name].uniform_()
    inputs["g"] = rate * F.logsigmoid(torch.rand_like(inputs["g"]))
    check_kernels(inputs)


@pytest.mark.parametrize(
    ("spread", "beta", "dtype", "sizes"),
    [
        (0.2, 0.98, BF16, {"length": 512}),
        (0.08, 1, BF16, {"length": 512}),
        (0.02, 1, BF16, {"length": 512}),
        (0.01, 0.98, BF16, {"length": 512}),
        (0.001, 1, BF16, {"length": 512}),
        (0, 0.98, BF16, {"length": 512}),
        (0.001, 0.98, BF16, {"length": 2048}),
        (0.001, 0.98, BF16, {"length": 70, "key_dim": 256, "value_dim": 512}),
        (0.001, 0.98, F16, {"length": 200, "heads": 4}),
        (0.001, 0.98, F16, {"length": 63, "batch": 2, "key_dim": 60, "value_dim": 60}),
        (0.0001, 0.98, F32, {"length": 200}),
    ],
)
def test_near_equal_keys_without_decay(spread, beta, dtype, sizes):
    """A random initial state would hide the error of dg."""
    inputs = draw(dtype, **sizes)
    inputs["k"] = inputs["k"][:, :1] + spread * inputs["k"]
    inputs["g"].zero_()
    inputs["beta"].fill_(beta)
    del inputs["initial_state"]
    check(chunk, inputs, slack=2)


@pytest.mark.parametrize(
    ("norms", "v", "dout"),
    [
        ((-4, -4), 100, 0.01),
        ((4, 4), 0.01, 100),
        ((4, 4), 1000, 1000),
        ((-3, -3), 0.002, 0.01),
        ((-3, 4), 1, 1),
    ],
)
def test_f16_of_any_size(norms, v, dout):
    """The elements of q and k have sizes between the two powers of ten."""
    inputs = draw(F16, 100, heads=4)
    for name in "qk":
        inputs[name] *= 10 ** torch.empty(1, 100, 2, 1, device="cuda").uniform_(*norms)
    for name in "v", "initial_state":
        inputs[name] *= v
    check(chunk, inputs | {"beta": inputs["beta"].float()}, dout_size=dout)


def test_lengths_and_batches_choose_few_kernels():
    with kiln.trace() as rows:
        for batch, length in (1, 1), (3, 2), (1, 9), (7, 33), (1, 64), (64, 100), (1, 1023), (2, 5000):
            results_of(chunk, draw(BF16, length, batch))
    variants = {(row["kernel"], row["constants"]) for row in rows if row.get("kernel")}
    assert max(Counter(kernel for kernel, _ in variants).values()) == 2
