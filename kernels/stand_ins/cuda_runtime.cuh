/* What nvcc includes before every file. NVRTC has the runtime's device side built in, so NVIDIA's header is
 * optional. The detour through its folder's name gets past this file.
 *
 * Serves: cuda_runtime.h */
#ifndef KILN_STAND_IN_CUDA_RUNTIME
#define KILN_STAND_IN_CUDA_RUNTIME

#include <cmath>

#if __has_include(<../include/cuda_runtime.h>)
#include <../include/cuda_runtime.h>
#elif !defined(CUDART_VERSION)
#define CUDART_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
#endif

#endif
