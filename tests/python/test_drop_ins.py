"""A drop-in does no harm: whatever PyTorch does to it, it gives what its plain formula gives."""

import copy
import io
import itertools
import math
import pickle

import pytest
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import kiln
import torch
from drop_ins import CASES

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*trace", "ignore::UserWarning")


class Flat(torch.nn.Module):
    """A case as a function from one vector to another, which every tool can take."""

    def __init__(self, name):
        super().__init__()
        self.name, self.is_plain, self.shapes = name, False, CASES[name].shapes
        self.layers = torch.nn.ModuleList([CASES[name].make()] if CASES[name].make else [])
        with torch.no_grad():
            for parameter in self.parameters():
                parameter += torch.rand_like(parameter) / 4

    def plain(self):
        twin = copy.deepcopy(self).double()
        twin.is_plain = True
        return twin

    def inputs(self, flat):
        parts = flat.split([math.prod(shape) for shape in self.shapes])
        return [parts[index].reshape(shape).clone() for index, shape in enumerate(self.shapes)]

    def call(self, inputs):
        results = (CASES[self.name].formula if self.is_plain else CASES[self.name].function)(
            *self.layers, *inputs
        )
        if isinstance(results, tuple):
            return torch.cat([result.flatten() for result in results])
        return results.flatten()

    def forward(self, flat):
        return self.call(self.inputs(flat))


def loss(y):
    return (y * y.new_ones(len(y)).cumsum(0).cos()).sin().sum()


def backward(y, f, x):
    """The result, and unless the case has none, the gradients of the input and the parameters."""
    if CASES[f.name].kind == "no gradient":
        return [y]
    loss(y.to(x.dtype)).backward()
    return [y, x.grad, *(parameter.grad for parameter in f.parameters())]


# Each way takes a Flat and its input, and gives a list of tensors.


def eager(f, x):
    return backward(f(x), f, x)


def autocast(f, x):
    with torch.autocast(x.device.type, torch.float16):
        y = f(x)
    return backward(y, f, x)


def inference_mode(f, x):
    with torch.inference_mode():
        return [f(x.clone())]


def checkpointing(f, x):
    with FlopCounterMode(display=False):  # which is gone when the forward pass is repeated
        y = checkpoint(f, x, use_reentrant=False)
    return backward(y, f, x)


def compiling(f, x):
    torch.compiler.reset()
    return backward(torch.compile(f, fullgraph=True, backend="aot_eager")(x), f, x)


def export(f, x):
    return [torch.export.export(f, (-x.detach(),)).module()(x)]


def fx(f, x):
    class Unpacked(torch.nn.Module):  # since a proxy does not say whether it is a tuple
        def forward(self, flat):
            return CASES[f.name].function(*self.f.layers, *self.f.inputs(flat))

    whole = Unpacked()
    whole.f = f
    results = torch.fx.symbolic_trace(whole)(x)
    return [torch.cat([each.flatten() for each in (results if isinstance(results, tuple) else [results])])]


def jit_trace(f, x):
    with torch.no_grad():
        return [torch.jit.trace(f, -x, check_trace=False)(x)]


def onnx(f, x):
    reference, file = pytest.importorskip("onnx.reference"), io.BytesIO()
    with torch.no_grad():
        torch.onnx.export(f, (-x,), file, dynamo=False, opset_version=18, input_names=["x"])
    (y,) = reference.ReferenceEvaluator(file.getvalue()).run(None, {"x": x.detach().cpu().numpy()})
    return [torch.tensor(y, device=x.device)]


def vmap(f, x):
    return [torch.vmap(f)(torch.stack([x, -x]))]


def func_grad(f, x):
    return [torch.func.grad(lambda x: loss(f(x)))(x)]


def func_jvp(f, x):
    return list(torch.func.jvp(f, (x,), (x.cos(),)))


def second_derivative(f, x):
    (first,) = torch.autograd.grad(loss(f(x)), x, create_graph=True)
    return list(torch.autograd.grad(loss(first / 8), x))


def meta(f, x):
    x = x.detach().to("meta").requires_grad_(x.requires_grad)
    return [torch.tensor(result.shape) for result in backward(f.to("meta")(x), f, x)]


def pickling(f, x):
    return eager(pickle.loads(pickle.dumps(f)), x)


# Each way, with the one in which the formula gives the same more quickly.
ON_KERNELS = {
    eager: eager,
    autocast: eager,
    inference_mode: inference_mode,
    checkpointing: eager,
    compiling: eager,
    export: inference_mode,
    fx: inference_mode,
    jit_trace: inference_mode,
    meta: meta,
    pickling: eager,
}
MAY_FALL_BACK = {
    onnx: inference_mode,
    vmap: vmap,
    func_grad: func_grad,
    func_jvp: func_jvp,
    second_derivative: second_derivative,
}
WAYS = ON_KERNELS | MAY_FALL_BACK
# PyTorch refuses these for any autograd.Function of the old style, as upstream's are.
REFUSED_FOR_CLASSES = (vmap, func_grad, func_jvp)


def start(name, device):
    f = Flat(name).to(device)
    return f, torch.randn(sum(map(math.prod, f.shapes)), device=device).div(2).requires_grad_(
        CASES[name].kind != "no gradient"
    )


def check(way, f, x):
    expected = WAYS[way](f.plain(), x.detach().double().requires_grad_())
    # A GPU's tensor cores round fp32 factors.
    tolerance = 0.03 if way is autocast else 0.01 if x.is_cuda else 2e-4
    for got, exact in zip(way(f, x), expected, strict=True):
        assert got.shape == exact.shape
        assert (got - exact).abs().max() <= tolerance * max(exact.abs().max(), 1)


HAS_TORCHSCRIPT = hasattr(getattr(torch, "jit", None), "trace")


def table():
    for (name, case), way, device in itertools.product(CASES.items(), WAYS, ["cpu", "cuda"]):
        is_void = case.kind == "no gradient" and way in (func_grad, func_jvp, second_derivative)
        is_void |= way in (jit_trace, onnx) and not HAS_TORCHSCRIPT
        if not (is_void or (way is pickling and not case.make)):
            marks = [pytest.mark.gpu] if device == "cuda" else []
            yield pytest.param(device, name, way, id=f"{device}-{name}-{way.__name__}", marks=marks)


@pytest.mark.parametrize(("device", "name", "way"), [*table()])
def test_it_gives_what_its_formula_gives(device, name, way, request):
    if way in MAY_FALL_BACK:
        request.getfixturevalue("fallbacks")
    if CASES[name].kind == "class" and way in REFUSED_FOR_CLASSES:
        with pytest.raises(RuntimeError, match="setup_context"):
            way(*start(name, device))
    else:
        check(way, *start(name, device))


@pytest.mark.parametrize(
    "way", [eager, autocast, inference_mode, checkpointing], ids=lambda way: way.__name__
)
@pytest.mark.parametrize("name", CASES)
def test_the_same_as_users_have_it_on_the_cpu(name, way, fallbacks):
    check(way, *start(name, "cpu"))


def results_of(f, inputs):
    results = CASES[f.name].function(*f.layers, *inputs)
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("name", CASES)
def test_results_may_be_changed_in_place(name, place):
    f, x = start(name, place)
    for result in results_of(f, f.inputs(x)):
        expected = result * 2
        assert torch.equal(result.mul_(2), expected)


@pytest.mark.parametrize("name", CASES)
def test_a_view_that_suits_the_kernels_results_suits_the_formulas(name, request):
    def are_contiguous():
        inputs = f.inputs(x)
        inputs = [t.transpose(0, 1).contiguous().transpose(0, 1) if t.dim() > 1 else t for t in inputs]
        return [result.is_contiguous() for result in results_of(f, inputs)]

    f, x = start(name, "cpu")
    of_kernel = are_contiguous()
    request.getfixturevalue("fallbacks")
    assert all(itertools.compress(are_contiguous(), of_kernel))


@pytest.mark.gpu
@pytest.mark.parametrize("way", WAYS, ids=lambda way: way.__name__)
@pytest.mark.parametrize("name", ["FusedLayerNorm", "FusedRMSNorm"])
def test_the_same_for_a_small_norm_as_users_have_it_on_a_gpu(name, way, fallbacks):
    check(way, *start(name, "cuda"))


@pytest.mark.parametrize("name", ["causal_conv1d_fn with states", "chunk_gated_delta_rule"])
def test_a_compiled_call_on_the_cpu_takes_the_formula_too(name, fallbacks, providers):
    check(compiling, *start(name, "cpu"))
    assert not providers.rows


def spoiled(name, device, spoil):
    """A call whose last tensor, a parameter if it has any, went through `spoil`."""
    f, x = start(name, device)
    inputs, parameters = f.inputs(x.detach()), list(f.named_parameters())
    if parameters:
        path, _, last = parameters[0][0].rpartition(".")
        setattr(f.get_submodule(path), last, torch.nn.Parameter(spoil(parameters[0][1].detach())))
    else:
        inputs[-1] = spoil(inputs[-1])
    return lambda: f.call(inputs)


def freed(tensor):
    """As FSDP leaves a view of a flat parameter."""
    flat = torch.cat([tensor.new_zeros(64), tensor.flatten()])
    view = flat[64:].view(tensor.shape)
    flat.untyped_storage().resize_(0)
    return view


# In these, the spoiled tensor reaches Kiln before any of PyTorch's kernels.
WITH_WEIGHTS = [
    *("causal_conv1d_fn", "causal_conv1d_update", "FusedLayerNorm", "FusedRMSNorm", "FastLayerNorm"),
    *("FusedDense", "MLP", "FusedRMSNormGated", "chunk_gated_delta_rule", "selective_scan_fn"),
    *("mamba_chunk_scan_combined", "gated RMSNorm", "RMSNorm"),
]


@pytest.mark.parametrize("name", WITH_WEIGHTS)
def test_an_offloaded_or_freed_weight_is_an_error(device, name, fallbacks):
    offloaded = spoiled(name, device, lambda tensor: tensor.to("meta"))
    with pytest.raises(RuntimeError, match="meta"):
        offloaded()
    with pytest.raises(RuntimeError, match="meta"), FlopCounterMode(display=False):
        offloaded()
    with pytest.raises(RuntimeError, match="meta"):
        torch.vmap(lambda _: offloaded())(torch.ones(1))
    with pytest.raises(kiln.InvalidError, match="freed"):
        spoiled(name, device, freed)()
