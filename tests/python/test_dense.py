"""The dense ops against fp64, through every provider and every use of epilogues."""

import itertools
import random

import pytest
import torch.nn.functional as F

import kiln
import torch
from dense_oracle import DTYPES, OPS, assert_agrees, gelu, scattered, wide
from kiln import NEW

LAYOUTS = ["plain", "turned", "unaligned", "spaced"]
KEYS = {
    "fuse_bias": [op for op in OPS if op.endswith("ward")],
    "fuse_activation": ["gelu_forward", "gelu_backward", "mlp_forward"],
}
SETTINGS = {
    "cpu": [],
    "cublaslt": [],
    "cublas": [(op, "provider", "dense.cublas") for op in OPS],
    "all_epilogues": [(op, key, 1) for key, ops in KEYS.items() for op in ops],
    "no_epilogues": [(op, key, 0) for key, ops in KEYS.items() for op in ops],
}


@pytest.fixture(params=[pytest.param(way, marks=[] if way == "cpu" else pytest.mark.gpu) for way in SETTINGS])
def device(request, providers):
    way = request.param
    for op, key, value in SETTINGS[way]:
        kiln.configure(f"dense.{op}", key, value)
    yield "cpu" if way == "cpu" else "cuda"
    for op, key, _ in SETTINGS[way]:
        kiln.configure(f"dense.{op}", key, None)
    expected = f"dense.{way}" if way in ("cpu", "cublas") else "dense.cublaslt"
    assert set().union(*(providers.of(f"dense.{op}") for op in OPS)) == {expected}


@pytest.fixture(params=DTYPES, ids=str)
def dtype(request):
    return request.param


class Maker:
    """Random tensors. Under the layout "mixed", each has a layout of its own."""

    def __init__(self, device, dtype, layout):
        self.device, self.dtype, self.layout = device, dtype, layout
        self.choices = random.Random(torch.randint(1 << 30, ()).item())

    def __call__(self, *shape, scale=1, dtype=None):
        values = (torch.randn(shape, device=self.device) * scale).to(dtype or self.dtype)
        return scattered(values, self.choices.choice(LAYOUTS) if self.layout == "mixed" else self.layout)

    def weight(self, outputs, inputs):
        return self(outputs, inputs, scale=max(inputs, 1) ** -0.5)

    def output(self, *shape):
        return self(*shape, scale=torch.nan)


def trials(device, dtype):
    """Yields a Maker, the leading axes, and three widths."""
    sizes = [((40,), 24, 64, 16), ((3, 7), 19, 37, 5), ((33,), 16, 24, 1), ((), 8, 1, 8), ((1,), 1, 3, 2)]
    sizes += [((0,), 8, 8, 8), ((4,), 0, 8, 8), ((4,), 8, 0, 8), ((4,), 8, 8, 0)]
    if device == "cuda":
        sizes += [
            ((4, 256), 512, 1024, 256),
            ((1031,), 257, 771, 129),
            ((5000,), 72, 200, 1),
            ((1,), 4096, 64, 8),
        ]
    layouts = [*LAYOUTS, "mixed", "mixed"] if device == "cuda" else ["mixed"]
    for size, layout in itertools.product(sizes, layouts):
        yield Maker(device, dtype, layout), *size


def flat(tensor):
    return tensor.double().reshape(tensor.shape[:-1].numel(), tensor.shape[-1])


def test_gemm(device, dtype):
    for (make, _, m, k, n), batch in zip(
        trials(device, dtype), itertools.cycle([(), (3,), (2, 3), (), (0,)])
    ):
        a, b = make(*batch, m, k), make(*batch, k, n)
        exact = a.double() @ b.double()
        assert_agrees(kiln.call("dense.gemm", a, b), exact, dtype)
        for sum_dtype in {dtype, torch.promote_types(dtype, torch.float32)}:
            c = make(*batch, m, n, dtype=sum_dtype)
            added = -2 * c.double()
            for out in (make(*batch, m, n, dtype=sum_dtype), c):
                kiln.call("dense.gemm", a, b, c, 0.5, -2, out)
                assert_agrees(out, 0.5 * exact + added, sum_dtype, added=added)


def test_gemm_shares_a_matrix_through_zero_strides(device, dtype):
    make = Maker(device, dtype, "plain")
    a, b, c = make(5, 24, 16), make(16, 8).expand(5, 16, 8), make(8).expand(5, 24, 8)
    assert_agrees(kiln.call("dense.gemm", a, b, c), a.double() @ b.double() + c.double(), dtype, added=c)


def test_linear(device, dtype):
    for make, rows, inputs, _, outputs in trials(device, dtype):
        x, weight, bias = make(*rows, inputs), make.weight(outputs, inputs), make(outputs)
        dout, exact = make(*rows, outputs), wide([x, weight, bias])
        expected = F.linear(*exact)
        out = kiln.call("dense.linear_forward", x, weight, bias, make.output(*rows, outputs))
        assert_agrees(out, expected, dtype, added=bias)
        assert_agrees(kiln.call("dense.linear_forward", x, weight), F.linear(*exact[:2]), dtype)
        gradients = kiln.call(
            "dense.linear_backward", x, weight, dout, *(make.output(*t.shape) for t in exact)
        )
        for got, wanted in zip(gradients, torch.autograd.grad(expected, exact, dout.double())):
            assert_agrees(got, wanted, dtype, 1, len(flat(x)))


def test_gelu(device, dtype):
    for make, rows, inputs, width, outputs in trials(device, dtype):
        given = make(*rows, inputs), make.weight(width, inputs), make.weight(outputs, width)
        biases, dout = (make(width), make(outputs)), make(*rows, outputs)
        x, weight1, weight2, bias1, bias2 = exact = wide([*given, *biases])
        z = F.linear(x, weight1, bias1)
        expected = F.linear(gelu(z), weight2, bias2)
        results = make.output(*rows, outputs), make.output(*rows, width), make.output(*rows, width)
        out, hidden, gelu_input = kiln.call("dense.gelu_forward", *given, *biases, *results)
        assert_agrees(gelu_input, z, dtype, added=biases[0])
        assert_agrees(hidden, gelu(z), dtype, 4)
        assert_agrees(out, expected, dtype, 4)
        assert_agrees(kiln.call("dense.gelu_forward", *given, *biases), expected, dtype, 4)
        outputs = (make.output(*t.shape) for t in exact)
        gradients = kiln.call("dense.gelu_backward", *given, hidden, gelu_input, dout, *outputs)
        for got, wanted in zip(gradients, torch.autograd.grad(expected, exact, dout.double())):
            assert_agrees(got, wanted, dtype, 8, len(flat(dout)))


@pytest.mark.parametrize("activation", [0, 1, 2])
def test_mlp(device, dtype, activation):
    """Each layer is checked from the stored result of the one before, so a ReLU at its edge cannot flip."""
    act = [lambda z: z, torch.relu, torch.sigmoid][activation]
    derivative = [torch.ones_like, lambda y: y > 0, lambda y: y * (1 - y)][activation]
    for make, rows, *widths in trials(device, dtype):
        widths.insert(2, widths[0])
        weights = [make.weight(outputs, inputs) for inputs, outputs in zip(widths, widths[1:])]
        biases, x, dout = [make(w) for w in widths[1:]], make(*rows, widths[0]), make(*rows, widths[-1])
        count = len(flat(x))
        results = make.output(*dout.shape), make.output(count * sum(widths[1:-1]))
        out, hidden = kiln.call("dense.mlp_forward", x, weights, activation, biases, *results)
        between = zip(hidden.split([count * w for w in widths[1:-1]]), widths[1:])
        layers = [flat(x), *(y.double().reshape(count, w) for y, w in between), flat(out)]
        for before, after, weight, bias in zip(layers, layers[1:], weights, biases):
            assert_agrees(after.to(dtype), act(F.linear(before, *wide([weight, bias]))), dtype, 2, added=bias)
        without_hidden = kiln.call("dense.mlp_forward", x, weights, activation, biases)
        # Errors follow the sums before the activation, whose size is about 1, however little ReLU leaves.
        assert_agrees(without_hidden, out.double(), dtype, 4, added=1)

        wanted = make.output(*x.shape), [make.output(*w.shape) for w in weights], NEW
        dx, dweights, dbiases = kiln.call(
            "dense.mlp_backward", x, weights, activation, out, hidden, dout, *wanted
        )
        dy = flat(dout)
        for i in reversed(range(len(weights))):
            dz = dy * derivative(layers[i + 1])
            assert_agrees(dweights[i], dz.T @ layers[i], dtype, 8, count)
            assert_agrees(dbiases[i], dz.sum(0), dtype, 8, count)
            dy = dz @ weights[i].double()
        assert_agrees(dx, dy.reshape(x.shape), dtype, 8)


def test_accumulate_dweight(device, dtype):
    for make, rows, inputs, _, outputs in trials(device, dtype):
        x, dout = make(*rows, inputs), make(*rows, outputs)
        for sum_dtype in {dtype, torch.promote_types(dtype, torch.float32)}:
            dweight = make(outputs, inputs, dtype=sum_dtype)
            before = dweight.to(torch.float64, copy=True)
            kiln.call("dense.accumulate_dweight", x, dout, dweight)
            assert_agrees(dweight, before + flat(dout).T @ flat(x), sum_dtype, added=before)


def test_sums_are_not_split_in_16_bits(device):
    """Each half of the sum overflows fp16, and the halves cancel."""
    a = torch.full((16, 32768), 8, dtype=torch.float16, device=device)
    b = torch.full((32768, 16), 8, dtype=torch.float16, device=device)
    b[16384:] = -8
    assert kiln.call("dense.gemm", a, b).eq(0).all()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_of_a_bias_changes_no_bit(device, layout):
    make = Maker(device, torch.float16, "plain")
    x, weight, bias = make(64, 32), make.weight(48, 32), make(48)
    out = kiln.call("dense.linear_forward", x, weight, scattered(bias, layout))
    assert torch.equal(out, kiln.call("dense.linear_forward", x, weight, bias))


def test_a_nan_reaches_its_row_alone(device, dtype):
    make = Maker(device, dtype, "plain")
    sizes = [3, 8] if device == "cpu" else [3, 8, 20, 200, 1024]
    for rows, inputs, outputs in itertools.product(sizes, repeat=3):
        x, weight, bias = make(rows, inputs), make.weight(outputs, inputs), make(outputs)
        x[1, 2] = torch.nan
        results = [kiln.call("dense.mlp_forward", x, [weight], activation, [bias]) for activation in range(3)]
        results += kiln.call("dense.gelu_forward", x, weight, weight.T, bias, hidden=NEW)
        for i, out in enumerate(results):
            assert out[1].isnan().all(), (rows, inputs, outputs, i)
            assert out.isnan().sum() == len(out[1])
