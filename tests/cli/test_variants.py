"""A size that changes from call to call chooses among at most four variants of a kernel.

The calls are only prepared, with an NVRTC that compiles nothing."""

import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

MAX_VARIANTS = 4
LENGTHS = [*range(1, 300), *range(300, 5001, 9)]

LAST = ":order(0,2,1)"
CONV = "x=bf16[8,512,{n}]"
TAPS = " weight=bf16[512,4] bias=bf16[512] silu=true"
DOUT = " dout=bf16[8,512,{n}]"
# One half of a projection whose channels are outermost, as in Mamba.
PROJECTED = CONV + ":order(1,0,2)"
IMAGES = "bf16[32,64,{n}]"
NORMALIZED = f"x={IMAGES} mean=f32[64] inv_std=f32[64]"
ROWS = "bf16[2,{n},512]"
SCORES = "bf16[2,3,{n},{n}]"
HEADS = "bf16[2,{n},4,64]"
DELTA = f"q={HEADS} k={HEADS} v={HEADS} g=f32[2,{{n}},4] beta=bf16[2,{{n}},4] l2norm=true"
SSD = f"x={HEADS} b=bf16[2,{{n}},1,128] c=bf16[2,{{n}},1,128] dt=bf16[2,{{n}},4] a=f32[4]"
SCAN = "u=bf16[2,512,{n}] delta=bf16[2,512,{n}] b=bf16[2,1,16,{n}] c=bf16[2,1,16,{n}] a=f32[512,16]"
TOKENS = "bf16[{n},64]"
STATES = "bf16[{n},16]"
GELU = f"x={TOKENS} weight1=bf16[256,64] weight2=bf16[64,256]"
MLP = f"x={TOKENS} weights={{bf16[64,64]}} activation=1"
ANGLES = "freqs=f32[5000,1,1,64]"
PLANE = "bf16[1,{n},8,4,64] " + " ".join(f"{f}_{a}=f32[1,5000,1,32]" for f in ("cos", "sin") for a in "hw")
LIST = "{f32[{n}]}"
STEP = f"grads={LIST} params={LIST}"
MOMENTS = f"{STEP} exp_avg={LIST} exp_avg_sq={LIST}"

# Each is the calls of one run, in which only {n} changes. In these, no variant waits for a rare length.
SETTLING_RUNS = [
    "conv1d.forward " + CONV + TAPS,
    "conv1d.forward " + CONV + LAST + TAPS,
    "conv1d.backward " + CONV + DOUT + TAPS,
    "conv1d.backward " + PROJECTED + DOUT + TAPS,
    "conv1d.backward " + CONV + LAST + DOUT + TAPS,
    "conv1d.backward " + CONV + DOUT + LAST + TAPS,
    "conv1d.backward " + CONV + LAST + DOUT + LAST + TAPS,
    f"softmax.forward x={SCORES} mask=bool[2,1,{{n}},{{n}}]",
    "softmax.forward x=f32[8,{n}]",
    f"softmax.backward dy={SCORES} y={SCORES} causal=true",
]
RUNS = [
    *SETTLING_RUNS,
    f"batch_norm.statistics x={IMAGES}",
    "batch_norm.statistics x=f32[2,64,{n}]",
    "batch_norm.statistics x=bf16[{n},64,7,7]",
    "batch_norm.merge means=f32[{n},64] vars=f32[{n},64] counts=i32[{n}]",
    f"batch_norm.forward {NORMALIZED}",
    f"batch_norm.relu_backward {NORMALIZED} dy={IMAGES}",
    f"batch_norm.reduce {NORMALIZED} dy={IMAGES}",
    f"batch_norm.backward {NORMALIZED} dy={IMAGES} sum_dy=f32[64] sum_dy_xmu=f32[64] counts=i32[1]",
    "conv1d.backward x=f32[511,511,{n}] dout=f32[511,511,{n}] weight=f32[511,4]",
    "conv1d.backward x=f32[64,4096,{n}] dout=f32[64,4096,{n}]:order(0,2,1) weight=f32[4096,4]",
    "conv1d.update " + CONV + LAST + TAPS + " state=bf16[8,512,4]",
    f"conv1d.varlen_states x={TOKENS} cu_seqlens=i32[3] state_len=3",
    f"delta_rule.forward {DELTA}",
    f"delta_rule.backward {DELTA} dout={HEADS} dg=auto dbeta=auto",
    f"delta_rule.recurrent {DELTA} initial_state=f32[2,4,64,64] final_state=auto",
    "dense.gemm a=bf16[{n},{n}] b=bf16[{n},64] c=" + TOKENS,
    f"dense.linear_forward x={TOKENS} weight=bf16[64,64] bias=bf16[64]",
    f"dense.linear_backward x={TOKENS} weight=bf16[64,64] dout={TOKENS} dx=auto dweight=auto dbias=auto",
    f"dense.gelu_forward {GELU} hidden=auto gelu_input=auto",
    f"dense.gelu_backward {GELU} dout={TOKENS} hidden=bf16[{{n}},256] gelu_input=bf16[{{n}},256] dbias1=auto",
    f"dense.mlp_forward {MLP}",
    f"dense.mlp_backward {MLP} out={TOKENS} dout={TOKENS} hidden=bf16[0] dx=auto",
    f"dense.accumulate_dweight x={TOKENS} dout={TOKENS} dweight=f32[64,64]",
    "grid.for name=triad inputs={f32[8,8,{n}]*2} outputs={f32[8,8,{n}]} lo=(0,0,0) hi=({last},7,7)",
    "grid.reduce name=statistics inputs={f32[8,8,{n}]} lo=(0,0,0) hi=({last},7,7)",
    f"multi_tensor.copy x={LIST}",
    f"multi_tensor.scale x={LIST} scale=2",
    f"multi_tensor.axpby x={LIST} y={LIST} a=1 b=2",
    f"multi_tensor.l2norm x={LIST}",
    f"multi_tensor.sgd {STEP} lr=1",
    f"multi_tensor.adam {MOMENTS} lr=1",
    f"multi_tensor.adagrad {STEP} sums={LIST} lr=1",
    f"multi_tensor.novograd {STEP} exp_avg={LIST} norms=f32[1] lr=1",
    f"multi_tensor.lamb {MOMENTS} lr=1",
    f"multi_tensor.lamb_update {MOMENTS} weight_decays=f32[1]",
    f"multi_tensor.lamb_apply updates={LIST} params={LIST} param_norms=f32[1] update_norms=f32[1] lr=1",
    f"norm.forward x={ROWS} weight=bf16[512]",
    "norm.backward x=bf16[{n},1001] dout=bf16[{n},1001] rstd=f32[{n}] rms=true",
    f"norm.gated_forward x={ROWS} z={ROWS}:strides(9000000,1100,1) rms=true group_size=128",
    f"norm.gated_backward x={TOKENS} z={TOKENS} dout={TOKENS} rstd=f32[{{n}}] dz=auto rms=true",
    f"rope.forward x=bf16[{{n}},2,4,64] {ANGLES}",
    f"rope.backward dy=bf16[{{n}},2,4,64] {ANGLES}",
    f"rope.forward_packed x=bf16[{{n}},4,64] cu_seqlens=i32[3] {ANGLES}",
    f"rope.backward_packed dy=bf16[{{n}},4,64] cu_seqlens=i32[3] {ANGLES}",
    f"rope.forward_2d x={PLANE}",
    f"rope.backward_2d dy={PLANE}",
    "softmax.forward x=f32[8,{n}]:strides(8192,1)",
    "softmax.forward x=bf16[65536,{n}]",
    f"ssd.forward {SSD}",
    f"ssd.backward {SSD} dout={HEADS}",
    f"ssm.forward {SCAN}",
    f"ssm.backward {SCAN} dout=bf16[2,512,{{n}}]",
    f"ssm.update state=f32[{{n}},64,16] x={TOKENS} dt={TOKENS} a=f32[64,16] b={STATES} c={STATES}",
]

# Ops on single numbers or on text, and those whose sizes are a simulation's mesh.
WITHOUT_A_CHANGING_SIZE = re.compile(
    r"multi_tensor\.update_loss_scale|(source|extension)\..*|grid\.(?!for|reduce).*"
)


def test_every_op_has_a_run(kiln):
    ops = {op["name"] for op in kiln.json("list")["ops"] if not WITHOUT_A_CHANGING_SIZE.fullmatch(op["name"])}
    assert ops <= set(map(op_of, RUNS))


@pytest.fixture
def kernels_of(kiln, posix):
    """Gives the variants that a run needs for some lengths."""
    for name in "libnvrtc.so.13", "libnvrtc-builtins.so.13.0":
        shutil.copy(kiln.program.parent / "tests" / "fixtures" / "fake_nvrtc.so", name)
    kiln.options = ["--set", "libraries.nvrtc=libnvrtc.so.13", "--set", "libraries.driver=none"]

    def prepare(run, lengths):
        calls = (run.replace("{n}", str(n)).replace("{last}", str(n - 1)) for n in lengths)
        Path("calls.txt").write_text("\n".join(calls), encoding="utf-8")
        return kiln.json("compile", "--cases", "calls.txt", "--arch", "sm_90", "--jobs", "1")["kernels"]

    return prepare


def op_of(run):
    return run.split()[0]


@pytest.mark.parametrize("run", SETTLING_RUNS, ids=op_of)
def test_a_few_lengths_compile_all_that_a_run_needs(kernels_of, run):
    assert len(kernels_of(run, [1000, 1001, 1002, 1004, 201])) == len(kernels_of(run, LENGTHS))


@pytest.mark.parametrize("run", RUNS, ids=op_of)
def test_lengths_choose_among_few_variants(kernels_of, run):
    found = kernels_of(run, LENGTHS)
    variants = Counter(each["kernel"] for each in found)
    assert max(variants.values(), default=0) <= MAX_VARIANTS, [(v["kernel"], v["constants"]) for v in found]
