/* The driver's header. Kernels need NVIDIA's only for such types as CUtensorMap; cuda_runtime.cuh explains
 * the path.
 *
 * Serves: cuda.h */
#ifndef KILN_STAND_IN_CUDA
#define KILN_STAND_IN_CUDA

#include <cstdint>

#if __has_include(<../include/cuda.h>)
#include <../include/cuda.h>
#else
#define CUDA_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
#endif

#endif
