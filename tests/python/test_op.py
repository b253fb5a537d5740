"""kiln.torch.Op: what it derives from a schema, a formula and a backward op."""

import logging
import subprocess
import sys

import pytest
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import kiln
import torch
from kiln.torch import Op, _fallback, fall_back


def layer_norm_formula(x, weight, eps=1e-5, out_dtype=None, wants_mean=False, wants_rstd=False):
    """Like a scan's formula, it leaves out what only the backward kernel reads."""
    return (
        F.layer_norm(x.double(), weight.shape, weight.double(), None, eps).to(out_dtype or x.dtype),
        None,
        None,
    )


def statistics(x, *_):
    return x.new_empty(x.numel() // x.shape[-1])


@pytest.fixture(scope="module")
def norm():
    allocate = {
        "out": lambda x, weight, eps, dtype, *_: x.new_empty(x.shape, dtype=dtype),
        "mean": statistics,
        "rstd": statistics,
        "dx": lambda x, *_: x.new_empty(x.shape),
        "dweight": lambda x, weight, *_: torch.empty_like(weight),
    }
    return Op("norm.forward", layer_norm_formula, "norm.backward", name="test_norm", allocate=allocate)


@pytest.fixture(scope="module")
def conv():
    return Op("conv1d.forward", backward="conv1d.backward", name="test_conv")


def leaves(device, dtype=torch.float32):
    return [torch.randn(shape, device=device).to(dtype).requires_grad_() for shape in [(3, 8), (8,)]]


def assert_trains_as_the_formula(function, inputs):
    got, expected = function(*inputs), layer_norm_formula(*inputs)[0]
    dout = torch.randn_like(got)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, dout) for out in (got, expected)))


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


def test_what_backward_reads_is_made_only_for_it(device, norm, providers):
    x, weight = inputs = leaves(device)
    out, mean, rstd = norm(x, weight)
    assert out.requires_grad and mean is None and rstd is None
    _, mean, _ = norm(x, weight, wants_mean=True)
    torch.testing.assert_close(mean, x.detach().mean(1))
    assert not mean.requires_grad
    assert_trains_as_the_formula(lambda *args: norm(*args)[0], inputs)
    assert_trains_as_the_formula(compiled(lambda *args: norm(*args)[0], dynamic=True), inputs)
    assert providers.of("norm.forward") == providers.of("norm.backward") == {f"norm.{device}"}


def test_a_program_exported_without_gradients_can_train(norm):
    class Model(torch.nn.Module):
        def forward(self, x, weight):
            return norm(x, weight)[0]

    exported = torch.export.export(Model(), tuple(leaf.detach() for leaf in leaves("cpu")))
    assert "kiln.test_norm" in str(exported.graph)
    assert_trains_as_the_formula(exported.module(), leaves("cpu"))


def test_an_outputs_dtype_is_an_argument(device, norm):
    x, weight = leaves(device)
    for call in norm, compiled(norm):
        assert call(x, weight, 1e-5, torch.half, False, False)[0].dtype == torch.half


def test_run_fills_given_outputs_and_stays_out_of_autograd(device, norm):
    x, weight = leaves(device)

    def fill(buffer):
        return norm.run(x, weight, 1e-5, None, False, False, out=buffer[:, ::2], mean=None)

    for call in fill, compiled(fill):
        buffer = torch.zeros(3, 16, device=device)
        out, mean, _ = call(buffer)
        torch.testing.assert_close(buffer[:, ::2], layer_norm_formula(x, weight)[0].detach())
        assert not out.requires_grad and mean is None and not buffer[:, 1::2].any()


def test_without_a_formula_the_schema_gives_the_arguments(device, conv):
    x = torch.ones(1, 2, 4, device=device, requires_grad=True)
    weight = torch.ones(2, 3, device=device)
    assert str(torch.ops.kiln.test_conv.default._schema).endswith(
        "Tensor? initial_states, bool silu, bool wants_final_states) -> (Tensor, Tensor)"
    )
    for call in conv, compiled(conv):
        out, final = call(x, weight=weight, wants_final_states=True)
        assert out[0, 0].tolist() == [1, 2, 3, 3] and final.stride()[1:] == (1, 2)
        assert torch.autograd.grad(out.sum() + final.sum(), x)[0][0, 0].tolist() == [3, 3, 3, 2]
    with pytest.raises(TypeError, match="needs the argument weight"):
        conv(x)
    with pytest.raises(TypeError, match="each at most once"):
        conv(x, weight, x=x)


def test_without_a_formula_nothing_stands_in(conv, fallbacks):
    x, weight = torch.ones(1, 2, 4, requires_grad=True), torch.ones(2, 3)
    with pytest.raises(kiln.InvalidError, match="x is f64"):
        conv(x.double(), weight)
    with pytest.raises(kiln.UnsupportedError, match="no formula"):
        torch.autograd.grad(conv(x, weight)[0].sum(), x, create_graph=True)


def test_a_name_that_is_taken_gets_a_number():
    for _ in range(2):
        Op("softmax.backward", name="test_twice")
    assert torch.ops.kiln.test_twice and torch.ops.kiln.test_twice_2


def test_a_formula_must_fit_the_schema():
    with pytest.raises(kiln.InvalidError, match="no parameter for the argument scael"):
        Op("softmax.forward", lambda x, scael: x)
    with pytest.raises(kiln.InvalidError, match="lacks the argument weight"):
        Op("conv1d.forward", lambda x: x)
    with pytest.raises(kiln.InvalidError, match=r"takes dout, which softmax\.forward lacks"):
        Op("softmax.forward", backward="dense.accumulate_dweight")


def test_a_watched_call_saves_what_an_eager_one_does(device, norm):
    def function(x, weight):
        with FlopCounterMode(display=False):
            return checkpoint(lambda *args: norm(*args)[0], x, weight, use_reentrant=False)

    assert_trains_as_the_formula(function, leaves(device))


UNSERVED = {
    "dtype": lambda f, x, weight: f(x, weight.to(torch.float8_e4m3fn)),
    "torch.func": lambda f, x, weight: torch.func.grad(lambda x: f(x, weight).sin().sum())(x),
    "vmap": lambda f, x, weight: torch.vmap(f, (0, None))(x, weight),
    "jvp": lambda f, x, weight: torch.func.jvp(f, (x, weight), (x.cos(), weight.cos()))[1],
    "second derivative": lambda f, x, weight: torch.autograd.functional.hvp(
        lambda *args: f(*args).sin().sum(), (x, weight), (x.cos(), weight.cos())
    )[1],
}


@pytest.mark.parametrize("case", UNSERVED)
def test_the_formula_serves_where_no_kernel_can(device, norm, case, request):
    inputs = [leaf.detach() for leaf in leaves(device)]
    with pytest.raises(kiln.KilnError, match="fallback is error"):
        UNSERVED[case](lambda *args: norm(*args)[0], *inputs)
    request.getfixturevalue("fallbacks")
    got, expected = (UNSERVED[case](lambda *a, f=f: f(*a)[0], *inputs) for f in (norm, layer_norm_formula))
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)


def test_a_compiled_graph_falls_back_both_ways_if_forward_does(norm, reopen, monkeypatch):
    def find_all_but_forward(name, find_op=kiln._schemas.find_op):
        if name == "norm.forward":
            raise kiln.MissingError("not in the cache, and NVRTC was not found")
        return find_op(name)

    reopen({"kiln": {"fallback": "allow"}})
    monkeypatch.setattr(kiln._schemas, "find_op", find_all_but_forward)
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(5, 6), (6,)]]
    assert_trains_as_the_formula(lambda *args: norm(*args)[0], inputs)
    assert_trains_as_the_formula(compiled(lambda *args: norm(*args)[0]), inputs)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_the_cpu_may_prefer_the_formula(device, providers, request, requires_grad):
    op = Op("softmax.forward", lambda x: x.softmax(-1), name="test_cpu", cpu_formula=True)
    x = torch.zeros(2, 4, device=device, requires_grad=requires_grad)
    assert op(x).eq(0.25).all() and providers.of("softmax.forward") == {f"softmax.{device}"}
    providers.rows.clear()
    request.getfixturevalue("fallbacks")
    assert op(x).eq(0.25).all() and bool(providers.rows) == (device == "cuda")


def test_wrong_arguments_stay_errors(fallbacks):
    op = Op("conv1d.forward", lambda x, weight, seq_idx=None: x.clone(), name="test_lenient")
    x, weight = torch.ones(1, 2, 4).double(), torch.ones(2, 3)
    for args, message in [
        ((x, weight[:1]), "weight has shape"),
        ((x[0], weight), "x has shape"),
        ((x, weight.to("meta")), "weight is on meta"),
        ((x.long(), weight), "x is i64"),
        ((x.float(), weight, x[0, :1]), "seq_idx is f64"),
        ((x.float(), weight[:, :1]), "width"),
        ((x, None), "weight is required"),
    ]:
        with pytest.raises(kiln.InvalidError, match=message):
            op(*args)
    assert torch.equal(op(x, weight), x)


def test_only_a_gpu_user_is_warned_and_only_once(fallbacks, caplog, monkeypatch):
    monkeypatch.setattr(_fallback, "_warned", set())
    with caplog.at_level(logging.WARNING, "kiln"):
        fall_back("one.forward", "a cause", torch.device("cpu"))
        assert not caplog.messages
        for op in "one.forward", "one.backward", "two.forward":
            fall_back(op, kiln.MissingError(f"{op}: NVRTC was not found"), torch.device("cuda"))
    (message,) = caplog.messages
    assert "NVRTC was not found" in message and "kiln doctor" in message


@pytest.mark.gpu
def test_without_nvrtc_plain_pytorch_runs_with_one_warning(norm, reopen, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(_fallback, "_warned", set())
    reopen({"kiln": {"cache": tmp_path, "fallback": "allow"}, "libraries": {"nvrtc": "none"}})
    inputs = [torch.randn(shape, device="cuda", requires_grad=True) for shape in [(5, 6), (6,)]]
    assert_trains_as_the_formula(lambda *args: norm(*args)[0], inputs)
    assert_trains_as_the_formula(compiled(lambda *args: norm(*args)[0]), inputs)
    assert len([record for record in caplog.records if record.name == "kiln"]) == 1


def test_importing_leaves_the_runtime_unopened():
    code = "import causal_conv1d, scaled_softmax_cuda, kiln; assert not kiln._runtime.is_open()"
    subprocess.run([sys.executable, "-c", code], check=True)
