"""The two mixers under autocast, checkpointing, graphs, compiling, transforms and sharding."""

import copy
import functools

import pytest
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import mamba_oracle as oracle
import torch
from mamba_oracle import TF32, assert_near, draw
from mamba_ssm import Mamba, Mamba2
from mamba_ssm.modules.mamba2_simple import Mamba2Simple
from mamba_ssm.utils.generation import InferenceParams
from two_processes import assert_both_agree


@pytest.fixture(params=["Mamba", "Mamba2"])
def mixer(request, device):
    sizes = {"d_state": 4, "bias": True, "layer_idx": 0, "device": device}
    return Mamba(16, **sizes) if request.param == "Mamba" else Mamba2(16, headdim=8, ngroups=2, **sizes)


@pytest.fixture
def x(device):
    return draw(2, 19, 16, device=device).requires_grad_()


def by_oracle(m, x):
    projected, A = m.in_proj(x), -m.A_log.exp()
    if isinstance(m, Mamba):
        weights = m.conv1d.weight, m.conv1d.bias, m.x_proj.weight, m.dt_proj.weight, *m.out_proj.parameters()
        return oracle.inner(projected.mT, *weights, A, D=m.D, delta_bias=m.dt_proj.bias)
    initial = m.init_states.expand(len(x), -1, -1, -1) if hasattr(m, "init_states") else None
    inputs = projected, *m.conv1d.parameters(), m.dt_bias, A, m.D, 0, initial, None, m.dt_limit, False
    norm = m.norm.weight if m.rmsnorm else None, 1e-5
    return oracle.split(
        *inputs, *norm, m.out_proj.weight, m.out_proj.bias, m.headdim, m.ngroups, m.norm_before_gate
    )


def step(function, module, x):
    """The result, and the gradients of x and of every parameter."""
    out = function(x)
    return out, *torch.autograd.grad(out.float().square().sum(), [x, *module.parameters()])


def exact_step(mixer, x, step=step):
    exact = copy.deepcopy(mixer).to("cpu", torch.float64)
    return step(functools.partial(by_oracle, exact), exact, x.detach().cpu().double().requires_grad_())


def assert_all_near(actual, expected, tolerance=None):
    tolerance = tolerance or (3 * TF32 if actual[0].is_cuda else 2e-4)
    assert len(actual) == len(expected)
    for index, pair in enumerate(zip(actual, expected)):
        assert_near(*pair, tolerance, f"tensor {index}")


@pytest.mark.parametrize("is_fused", [True, False])
def test_training(mixer, x, is_fused):
    mixer.use_fast_path = mixer.use_mem_eff_path = is_fused
    assert_all_near(step(mixer, mixer, x), exact_step(mixer, x))


@pytest.mark.parametrize("is_fused", [True, False])
def test_a_learned_initial_state(device, x, is_fused):
    mixer = Mamba2Simple(
        16, 4, headdim=8, learnable_init_states=True, use_mem_eff_path=is_fused, device=device
    )
    torch.nn.init.normal_(mixer.init_states)
    assert_all_near(step(mixer, mixer, x), exact_step(mixer, x))


def test_frozen_weights_and_writing_to_the_result(mixer, x):
    expected = exact_step(mixer, x)[1]
    mixer.requires_grad_(False)
    assert_all_near(torch.autograd.grad(mixer(x).square_().sum(), x), [expected])


@pytest.mark.parametrize("backward_is_inside", [False, True])
def test_autocast(device, mixer, x, backward_is_inside):
    with torch.autocast(device, torch.bfloat16, enabled=backward_is_inside):
        results = step(torch.autocast(device, torch.bfloat16)(mixer), mixer, x)
    assert [each.dtype for each in results] == [torch.bfloat16] + [torch.float32] * (len(results) - 1)
    assert_all_near(results, exact_step(mixer, x), 0.1)


def test_a_layer_that_opts_out_of_autocast(device, mixer, x):
    with torch.autocast(device, torch.bfloat16):
        with torch.autocast(device, enabled=False):
            out = mixer(x)
        (dA,) = torch.autograd.grad(out.square().sum(), mixer.A_log)
    names = [name for name, _ in mixer.named_parameters()]
    assert_all_near([dA], [exact_step(mixer, x)[2 + names.index("A_log")]])


@pytest.mark.parametrize("way", ["reentrant", "not reentrant", "counted"])
def test_checkpointing(mixer, x, way):
    expected = step(mixer, mixer, x)
    with FlopCounterMode(display=False) if way == "counted" else torch.enable_grad():
        out = checkpoint(mixer, x, use_reentrant=way == "reentrant")
    out.square().sum().backward()
    assert_all_near([out, x.grad, *(parameter.grad for parameter in mixer.parameters())], expected, 1e-5)


def test_compiling_as_one_graph(mixer, x):
    torch.compiler.reset()
    compiled = torch.compile(mixer, fullgraph=True, backend="aot_eager")
    assert_all_near(step(compiled, mixer, x), step(mixer, mixer, x))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_inductor_compiles_once_for_all_lengths(mixer):
    torch.compiler.reset()
    compiled = torch.compile(mixer, fullgraph=True, dynamic=True)
    for stance, batch, length in ("default", 3, 300), ("fail_on_recompile", 5, 701):
        with torch.compiler.set_stance(stance):
            x = draw(batch, length, 16, device="cuda").requires_grad_()
            assert_all_near(step(compiled, mixer, x), step(mixer, mixer, x))


@torch.no_grad()
def test_compiling_a_decoding_step(mixer, x):
    torch.compiler.reset()
    compiled, params = torch.compile(mixer.step, fullgraph=True, backend="aot_eager"), InferenceParams(19, 2)
    outs = [mixer(x[:, :16], inference_params=params)]
    outs += [compiled(token.clone(), *params.key_value_memory_dict[0])[0] for token in x[:, 16:].split(1, 1)]
    assert_all_near([torch.cat(outs, 1)], [mixer(x)])


def test_second_derivatives(mixer, x, fallbacks):
    def penalty_step(function, module, x):
        (dx,) = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), [x, *module.parameters()])

    assert_all_near(penalty_step(mixer, mixer, x), exact_step(mixer, x, penalty_step))


def test_transforms_and_batched_gradients(mixer, x, fallbacks):
    out, dx, *_ = exact_step(mixer, x)
    assert_all_near([torch.func.grad(lambda x: mixer(x).square().sum())(x)], [dx])
    assert_all_near([torch.vmap(mixer)(x[:, None])[:, 0]], [out])
    douts = torch.stack([2 * out, -2 * out]).to(x)
    assert_all_near(torch.autograd.grad(mixer(x), x, douts, is_grads_batched=True), [torch.stack([dx, -dx])])


def test_fp64(mixer, x, fallbacks):
    assert_all_near(step(mixer.double(), mixer, x.double()), exact_step(mixer, x), 1e-9)


@pytest.mark.parametrize("allows_fallbacks", [False, True])
def test_an_empty_batch(mixer, x, request, allows_fallbacks):
    if allows_fallbacks:
        request.getfixturevalue("fallbacks")
    out, *gradients = step(mixer, mixer, x[:0])
    assert out.shape == (0, 19, 16) and not any(gradient.any() for gradient in gradients)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_a_training_step_in_a_graph(mixer, x):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(mixer, mixer, x)
    with torch.cuda.graph(graph, stream=stream):
        replayed = step(mixer, mixer, x)
    x.detach().normal_()
    graph.replay()
    torch.cuda.synchronize()
    assert_all_near(replayed, exact_step(mixer, x))


def test_two_processes_give_what_one_gives(device, tmp_path):
    assert_both_agree("mamba_worker.py", device, tmp_path)
