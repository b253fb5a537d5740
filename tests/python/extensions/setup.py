"""A project as they come: it asks for nvcc's version, and chooses its flags by that."""

import os
import subprocess

from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

answer = subprocess.check_output([os.path.join(CUDA_HOME, "bin", "nvcc"), "-V"], text=True)
assert int(answer.split("release ")[1].split(".")[0]) >= 12
nvcc_flags = ["-O3", "--threads", "4", "-gencode", "arch=compute_75,code=sm_75"]
slow_ones = [
    CppExtension("sample.behaviour", ["behaviour.cpp"]),
    CUDAExtension("sample.libraries", ["libraries.cu"]),
]

setup(
    name="Sample-Project",
    version="1.0",
    py_modules=[],
    ext_modules=[
        CppExtension("sample._ops", ["ops.cpp"], define_macros=[("FACTOR", "3")]),
        CUDAExtension("sample.kernels", ["kernels.cu"], extra_compile_args={"nvcc": nvcc_flags}),
        *slow_ones * ("WITH_SLOW_ONES" in os.environ),
    ],
    cmdclass={"build_ext": BuildExtension.with_options(use_ninja=False)},
)
