/* c10::complex, with the arithmetic that NVRTC's stand-in has too. */
#pragma once

#include "halves.h"

#pragma push_macro("__device__")
#undef __device__
#ifdef __CUDACC__
#define __device__ __attribute__((host, device))
#else
#define __device__
#endif
#include <stand_ins/c10_complex.cuh>
#pragma pop_macro("__device__")
