"""The kernels of built extensions: on the emulator, and on a GPU."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest

import kiln
import torch
from kiln.extension._kernels import Unit

pytest.importorskip("ziglang", reason="kiln-build's compiler is not installed")

ROOT = Path(__file__).resolve().parents[2]
SOURCES = Path(__file__).parent / "extensions"


def load(name):
    return kiln.extension.load(name, SOURCES / f"{name}.cu")


def check_kernels(device):
    kernels = load("kernels")
    x = torch.arange(40.0, device=device)
    assert torch.equal(kernels.shifted(x, 3, True), x.roll(-3))
    assert torch.equal(kernels.shifted(x.long(), 3, False), (x.long() + 3).clamp(max=39) + 1)
    with pytest.raises(RuntimeError, match="CUDA error: invalid configuration"):
        kernels.shifted(x[:0], 3, True)

    z = torch.polar(torch.linspace(0.5, 2, 64), torch.arange(64.0)).to(device)
    expected = torch.stack([(z.cdouble().exp() / z).sum(), z.angle().max()]).cfloat()
    torch.testing.assert_close(kernels.summarize(z), expected)

    # Three kernels and the host share two variables.
    matrix = x.view(5, 8)[:, ::2]
    assert kernels.launches() == 100
    assert torch.equal(kernels.transposed(matrix), matrix.T + 1)
    kernels.set_weights([2, 0.5])
    assert torch.equal(kernels.transposed(matrix), 2 * matrix.T + 0.5)
    assert kernels.count(x.new_zeros(1)).item() == 0.5
    assert kernels.count(x.new_zeros(1, dtype=torch.int32)).item() == 102
    assert kernels.launches() == 103
    with pytest.raises(RuntimeError, match="CUDA error: invalid argument"):
        kernels.set_weights([1, 2, 3])


@pytest.mark.skipif(sys.platform != "linux", reason="the emulator is for Linux")
def test_kernels_on_the_emulator():
    load("kernels")
    subprocess.run([ROOT / "tools/emulate", sys.executable, __file__], check=True)


@pytest.mark.gpu
def test_kernels_on_a_gpu_and_in_a_graph():
    check_kernels("cuda")
    kernels, graph, x = load("kernels"), torch.cuda.CUDAGraph(), torch.zeros(2, 3, device="cuda")
    with torch.cuda.graph(graph):
        out = kernels.shifted(kernels.transposed(x).flatten().double(), 1, True)  # its first launch, too
    x.copy_(torch.arange(6).view(2, 3))
    for _ in range(2):
        graph.replay()
    assert torch.equal(out, (2 * x.T + 0.5).flatten().roll(-1).double())
    assert kernels.launches() == 105


def test_only_kernels_with_no_name_go_to_clang(caplog):
    with caplog.at_level(logging.INFO, "kiln"):
        assert load("libraries").running_sum
    assert "NVRTC cannot" not in caplog.text


def prepare(source, sizes, *options):
    kernels = {"k": {"name": "k", "expression": "k", "sizes": sizes}}
    about = {
        "files": {"k.cu": source},
        "folders": [],
        "options": options,
        "kernels": kernels,
        "variables": {},
    }
    Unit(about).prepare("k", 120)


def test_a_parameter_of_another_size_is_refused():
    with pytest.raises(
        kiln.UnsupportedError, match=r"k\.cu: parameter 2 of k has 12 bytes on the host, but 16"
    ):
        prepare("struct pair { char a; double b; }; __global__ void k(int, pair) {}", [4, 12])


def test_ndebug_leaves_a_kernels_assertion_in():
    source = "#include <c10/macros/Macros.h>\n__global__ void k(int n) { assert(a); CUDA_KERNEL_ASSERT(%s) }"
    prepare(source % "n", [4], "-DNDEBUG")
    with pytest.raises(kiln.KilnError, match='"absent" is undefined'):
        prepare(source % "absent", [4], "-DNDEBUG")


@pytest.mark.gpu
def test_cub_thrust_cublas_and_streams():
    libraries = load("libraries")
    numbers = torch.randint(-9, 9, (100_000,), device="cuda", dtype=torch.int32)
    assert torch.equal(libraries.running_sum(numbers), numbers.cumsum(0).int())
    libraries.scan_rows(rows := torch.arange(1, 8, device="cuda", dtype=torch.int32))
    assert rows.tolist() == [1, 3, 6, 0, 4, 9, 23]
    for count in (50, 100_000):
        keys = torch.randint(1 << 40, (count,), device="cuda")
        expected = keys.sort().values
        libraries.sort(keys)
        assert torch.equal(keys, expected)
    for dtype in (torch.float, torch.half, torch.bfloat16):
        assert libraries.block_sum(numbers[:128].to(dtype)) == numbers[:128].sum()
    x = torch.randn(7, 33, device="cuda")
    torch.testing.assert_close(libraries.gram(x), (x.double() @ x.double().T).float())
    assert libraries.alias(x).data_ptr() == x.data_ptr()
    expected = 3 * x.sin()
    libraries.sines(x, 3)
    torch.testing.assert_close(x, expected)

    halves = torch.empty(8, dtype=torch.half, device="cuda")
    torch.cuda.synchronize()
    assert libraries.number_on_side_stream(halves)
    assert halves.tolist() == [
        number / 2 + (torch.cuda.get_device_capability() >= (8, 0)) for number in range(8)
    ]
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert libraries.multiprocessors() == torch.cuda.get_device_properties(0).multi_processor_count

    torch.manual_seed(1234)
    out = torch.zeros(2, 2, dtype=torch.long, device="cuda")
    for column in out.T:
        libraries.note_seed(column)
    assert out.tolist() == [[1234, 1234], [0, 8]]


if __name__ == "__main__":
    emulator = Path(os.environ["LD_LIBRARY_PATH"].split(os.pathsep)[0])
    kiln.open(
        settings={"libraries": {"nvrtc": emulator / "libnvrtc.so.13"}}
    )  # PyTorch has loaded the real one
    check_kernels("cpu")
