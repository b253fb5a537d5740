/* The few functions of the CUDA runtime that a built extension takes from PyTorch's copy of it. */
#include "library.h"

static unsigned use_primary_context(void) {
    cu_context current;
    cuCtxGetCurrent(&current);
    return current || cuDevicePrimaryCtxRetain(&current, 0) ? 0 : cuCtxPushCurrent_v2(current);
}

SUCCEEDS(cudaGetDevice, (int *device), *device = 0)
SUCCEEDS(cudaSetDevice, (int device), use_primary_context())
SUCCEEDS(cudaGetLastError, (void), )
SUCCEEDS(cudaMemcpy, (void *to, const void *from, size_t size, int kind), memmove(to, from, size))
