"""Kiln's stand-ins for ATen and pybind11. Each test also runs on the same file built by g++ against PyTorch's
real headers, so what it expects is what PyTorch does."""

import gc
import importlib.util
import subprocess
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest

import kiln
import torch
from kiln_build.cache import cached

pytest.importorskip("ziglang", reason="kiln-build's compiler is not installed")

SOURCE = Path(__file__).parent / "extensions" / "behaviour.cpp"


@pytest.fixture(scope="module")
def ours():
    return kiln.extension.load("by_kiln", SOURCE)


@pytest.fixture(scope="module")
def real():
    root = Path(torch.__file__).parent
    folders = [root / "include", root / "include/torch/csrc/api/include", sysconfig.get_path("include")]
    command = ["g++", "-std=c++17", "-w", "-shared", "-fPIC", "-DTORCH_EXTENSION_NAME=by_gcc", SOURCE]
    command += [
        *(f"-I{each}" for each in folders),
        f"-L{root / 'lib'}",
        "-lc10",
        "-ltorch_cpu",
        "-ltorch_python",
    ]
    folder = cached(
        "real",
        (SOURCE.read_bytes(), torch.__version__),
        lambda folder: subprocess.run([*command, "-o", folder / "by_gcc.so"], check=True),
    )
    return importlib.util.module_from_spec(
        importlib.util.spec_from_file_location("by_gcc", folder / "by_gcc.so")
    )


@pytest.fixture(params=["ours", "real"])
def module(request):
    made = request.getfixturevalue(request.param)
    if not hasattr(made, "LIMIT"):
        made.__spec__.loader.exec_module(made)
    return made


class Overriding(torch.Tensor):
    """C++ meets none of this."""

    __getitem__ = None

    @classmethod
    def __torch_function__(cls, *_, **__):
        raise NotImplementedError


@pytest.mark.parametrize("kind", [torch.Tensor, Overriding])
def test_expressions_have_pytorchs_values(ours, real, kind):
    real.__spec__.loader.exec_module(real)
    x = torch.tensor([[0.5, -1.25, 3.0], [2.0, 7.5, 1.0]]).as_subclass(kind)
    arguments = (x, torch.tensor([[3, 1, 4], [1, 5, 9]]), torch.arange(48.0).view(2, 3, 2, 4))
    expected = real.expressions(*arguments)
    assert len(expected) > 150 and 10 < list(expected.values()).count("fails") < 30
    found = ours.expressions(*arguments)
    assert {text: (found[text], value) for text, value in expected.items() if found[text] != value} == {}


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.float8_e5m2, torch.float8_e4m3fn])
def test_narrow_floats_round_as_pytorchs(module, dtype):
    """Every tie of each format, and its two neighbours."""
    bits = (torch.arange(1 << 20) << 12)[:, None] + torch.tensor([-1, 0, 1])
    values = bits.flatten().to(torch.int32).view(torch.float32)
    narrowed, widened = module.rounded(values, dtype)
    expected = values.to(dtype).float()
    for found in (narrowed.float(), widened):
        assert torch.equal(found.isnan(), expected.isnan())
        assert torch.equal(found.nan_to_num(0).view(torch.int32), expected.nan_to_num(0).view(torch.int32))


def test_overloads_are_tried_without_conversions_first(module):
    values = [
        1,
        1.0,
        True,
        2**40,
        numpy.int64(1),
        numpy.float32(1),
        "a",
        b"a",
        [1],
        (),
        torch.tensor(1.0),
        None,
    ]
    kinds = [
        "int",
        "double",
        "int",
        "double",
        "int",
        "double",
        "string",
        "string",
        "ints",
        "ints",
        "tensor",
        "device",
    ]
    assert list(map(module.kind, values)) == kinds
    with pytest.raises(TypeError, match="incompatible function arguments"):
        module.kind([0.5])


def test_arguments_have_names_defaults_and_ranges(module):
    assert module.numbers(3) == (3, 0.5, True)
    assert module.numbers(flag=None, small=torch.tensor(255), real=2) == (255, 2.0, False)
    assert module.numbers(0, 0.1, 2) == (0, numpy.float32(0.1), True)
    assert "Three numbers" in module.numbers.__doc__ and module.LIMIT == 7
    for args, kwargs in [
        ([256], {}),
        ([-1], {}),
        ([1.0], {}),
        ([], {}),
        ([1], {"small": 1}),
        ([1], {"x": 1}),
        ([1, "2"], {}),
        ([1] * 4, {}),
    ]:
        with pytest.raises(TypeError):
            module.numbers(*args, **kwargs)


def test_a_tensor_keeps_its_identity_and_is_read_afresh(module):
    x = torch.nn.Parameter(torch.ones(2))
    first, second = module.same(x)
    assert first is x and second is None
    with pytest.raises(TypeError):
        module.same(None)
    kept = torch.ones(2)
    assert module.remembered(kept) == 1
    kept.resize_(1000).fill_(5)
    assert module.remembered(None) == 5
    assert module.threaded(torch.arange(3.0)) == 2


def test_python_objects(module):
    result = module.objects(SimpleNamespace(items=range(2)), {"key": 0}, lambda number: number + 10)
    assert result == {"items": [10, 11, "key"], "count": 3}
    with pytest.raises(ZeroDivisionError):
        module.objects(SimpleNamespace(items=[0]), {}, lambda number: 1 // number)


def test_exceptions(module):
    for how, (kind, message) in enumerate(
        [
            (RuntimeError, r"^sizes \[2, 3\] of Float$"),
            (RuntimeError, "^Expected how != 1 to be true, but got false"),
            (ValueError, "^a value$"),
            (IndexError, "^a range$"),
            (IndexError, "index 99 out of range"),
            (NotImplementedError, "^\"fail\" not implemented for 'Float'$"),
        ]
    ):
        with pytest.raises(kind, match=message):
            module.fail(how, torch.ones(2, 3))
    assert module.fail(6, torch.ones(2, 3)) == "caught"


def test_a_null_string_is_none(module):
    assert module.no_text() is None


def test_classes(module):
    made = module.Accumulator(torch.full((2,), 3.0), mode=module.inner.PRODUCT)
    assert made.add(2.0).add(torch.tensor([1.0, 2.0])) is made
    assert (made.total.tolist(), made.count, made.mode.name, int(made.mode)) == ([6, 12], 2, "PRODUCT", 5)
    made.name, made.total = "renamed", torch.ones(5)
    assert (made.name, made.count, made.height) == ("renamed", 5, 4)
    assert [module.area(each) for each in (made, module.Extent(2, 5), None)] == [12, 10, -1]
    assert module.Accumulator(4).mode == module.inner.Mode.SUM and module.inner.SUM
    for misuse in (module.Named, lambda: module.area(3), lambda: module.Accumulator(torch.ones(1), 5)):
        with pytest.raises(TypeError):
            misuse()
    with pytest.raises(AttributeError):
        made.height = 1
    assert module.Accumulator.living() == 1
    made = None
    gc.collect()
    assert module.Accumulator.living() == 0


def test_torch_library_and_autograd(module):
    ops = getattr(torch.ops, module.__name__)
    x = torch.tensor([[1.0, 2.0], [3.0, 4.25]])
    assert torch.equal(ops.shifted(x), torch.tensor([8, 12]))
    assert torch.equal(ops.shifted(x, x, [1], dtype=torch.float), torch.tensor([12.0, 29.0]))
    assert str(ops.counted.default._schema).endswith("counted(Tensor[] _0, bool _1) -> (Tensor _0, int _1)")
    assert ops.counted([x, x], False)[1] == 2
    assert ops.double_(x) is None and x[1, 1] == 8.5
    assert torch.Tag.pt2_compliant_tag in ops.double_.default.tags
    assert torch.autograd.gradcheck(ops.cube, x.double().requires_grad_())
