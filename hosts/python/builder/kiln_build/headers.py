"""Our stand-ins for the headers of PyTorch and pybind11: which serves each name, and the precompiled ones."""

from __future__ import annotations

import functools
import importlib.metadata
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from kiln_build import schemas
from kiln_build.cache import cached
from kiln_build.toolchain import PACKAGE, Target, cuda_folders, identity, installed, zig

_TORCH = "#include <kiln_torch/torch.h>\n"
_CUDA = "#include <kiln_torch/cuda_context.h>\n"
_BLAS = "#if __has_include(<cublas_v2.h>)\n#include <cublas_v2.h>\n#include <cublasLt.h>\n#endif\n"
_GENERATOR = "#include <kiln_torch/generator.h>\n"
_INFO = "#include <kiln_torch/tensor_info.h>\n"


def _for_kernels(*names: str) -> str:
    """Those of NVRTC's stand-ins that serve clang as they are."""
    return "".join(
        [
            _CUDA,
            "#ifdef __CUDACC__\n",
            *(f"#include <stand_ins/aten_{name}.cuh>\n" for name in names),
            "#endif\n",
        ]
    )


# Headers that come with g++. Its whole library is standard.h, which every file gets, and these.
_RARER = (
    "any bitset condition_variable ctime deque forward_list fstream future queue random regex stack valarray"
)
OF_GCC = {
    "omp.h": "#include <kiln_torch/omp.h>\n",
    "bits/stdc++.h": "".join(f"#include <{name}>\n" for name in _RARER.split()),
}

# The first pattern that matches serves a header. A name stays in the header where PyTorch has it wherever
# projects define that name themselves.
_SERVED = {
    r"torch/(extension|python|torch)\.h|torch/csrc/utils/pybind\.h": _TORCH + "namespace py = pybind11;\n",
    r"Python\.h": "#include <kiln_torch/python_module.h>\n",
    r"ATen/cuda/Atomic\.cuh|THC/THCAtomics\.cuh": _for_kernels("atomics"),
    r"ATen/cuda/CUDAApplyUtils\.cuh": _BLAS + _INFO + _for_kernels("atomics", "device_utils", "apply_utils"),
    r"ATen/ceil_div\.h|ATen/cuda/(DeviceUtils|NumericLimits)\.cuh|THC/THCDeviceUtils\.cuh": _for_kernels(
        "device_utils"
    ),
    r"ATen/native/cuda/block_reduce\.cuh": _for_kernels("device_utils", "block_reduce"),
    r"ATen/.*/KernelUtils\.\w+": _for_kernels("atomics", "kernel_utils"),
    r"ATen/cuda/detail/(IndexUtils|TensorInfo)\.cuh": _INFO,
    r"ATen/cuda/(CUDAGeneratorImpl|CUDAGraphsUtils|Philox|detail/(Philox|Unpack)).*": _GENERATOR,
    r"ATen/cuda/(CUDAContext(Light)?|CUDABlas|CUDAUtils|Exceptions)\.h|THC/.*": _CUDA + _BLAS,
    r"(ATen|c10)/cuda/.*": _CUDA,
    r"(ATen|c10|caffe2|torch|pybind11)/.*": _TORCH,
    **{re.escape(name): text for name, text in OF_GCC.items()},
}


def stand_in(name: str) -> str | None:
    """The text of the header that an #include line names, if it is ours to serve."""
    return next(
        (text for pattern, text in _SERVED.items() if re.fullmatch(pattern, name) and ".." not in name), None
    )


def _shared_with_nvrtc() -> Path:
    """The wheel has a copy."""
    packaged = PACKAGE / "stand_ins"
    return packaged if packaged.is_dir() else PACKAGE.parents[3] / "kernels" / "stand_ins"


def version_macros() -> dict[str, str]:
    numbers = re.findall(r"\d+", importlib.metadata.version("torch"))
    return dict(zip(("TORCH_VERSION_MAJOR", "TORCH_VERSION_MINOR", "TORCH_VERSION_PATCH"), numbers))


@functools.cache
def include_folder() -> Path:
    """All of our headers, with those that are generated for the installed PyTorch."""
    native_functions = installed("torch", "torchgen/packaged/ATen/native/native_functions.yaml").read_text(
        "utf-8"
    )
    own = PACKAGE / "include"
    files = {each.relative_to(own).as_posix(): each.read_text() for each in own.rglob("*.*h*")}
    files["stand_ins/cub_operators.cuh"] = (_shared_with_nvrtc() / "cub_operators.cuh").read_text()
    for each in (*_shared_with_nvrtc().glob("aten_*.cuh"), _shared_with_nvrtc() / "c10_complex.cuh"):
        files[f"stand_ins/{each.name}"] = re.sub(r"#include <.*>", "", each.read_text())

    def make(folder: Path) -> None:
        generated = {f"generated/{name}": text for name, text in schemas.generate(native_functions).items()}
        write_files(folder, {name: text.encode() for name, text in {**files, **generated}.items()})

    return cached(
        "include", (sorted(files.items()), native_functions, Path(schemas.__file__).read_bytes()), make
    )


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def language_flags(target: Target, is_cuda: bool) -> list[str]:
    """Extensions are written for compilers that are laxer than clang."""
    clang, *nvidia = cuda_folders()
    flags = (
        [
            "-x",
            "cuda",
            "-nocudainc",
            "-nocudalib",
            "-D_ALLOW_UNSUPPORTED_LIBCPP",
            "-DCCCL_DISABLE_NVTX",
            f"-isystem{clang / 'cuda_wrappers'}",
        ]
        if is_cuda
        else ["-x", "c++"]
    )
    flags += [
        f"-isystem{include_folder()}",
        *target.flags(),
        *(f"-isystem{each}" for each in (*nvidia, clang)),
    ]
    return [
        *flags,
        "-Wno-everything",
        "-fno-strict-aliasing",
        "-fno-strict-return",
        "-ffunction-sections",
        "-fdata-sections",
    ]


def first_headers(is_cuda: bool, uses_torch: bool) -> list[str]:
    """What comes before a file's first line."""
    names = ["cuda_language.h"] * is_cuda + ["cuda_context.h" if is_cuda else "torch.h"] * uses_torch
    return [f"kiln_torch/{name}" for name in names or ["standard.h"]]


def precompiled(flags: Sequence[str], names: Iterable[str]) -> Path:
    text = "".join(f"#include <{name}>\n" for name in names)

    def make(folder: Path) -> None:
        (folder / "first.h").write_text(text)
        zig(
            "clang",
            *flags,
            "-S",
            "-Xclang",
            "-emit-pch",
            "-fpch-instantiate-templates",
            "-Xclang",
            "-fno-pch-timestamp",
            folder / "first.h",
            "-o",
            folder / "first.pch",
        )

    return cached("precompiled", (identity(), flags, text), make) / "first.pch"
