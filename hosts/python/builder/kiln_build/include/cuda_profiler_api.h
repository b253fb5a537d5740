/* NVIDIA ships these two declarations in a wheel of their own. */
#pragma once

#include <cuda_runtime_api.h>

extern "C" cudaError_t cudaProfilerStart(), cudaProfilerStop();
