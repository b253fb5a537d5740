/* Copies a tensor with any strides to a row-major one, or back. A thread owns one unit at a time. */
#include "kiln/prelude.cuh"
#include "source/arguments.h"

KERNEL(COPY_THREADS) source_copy(const __grid_constant__ copy_arguments a) {
    typedef access<K_BYTES> unit;
    const int64_t step = (int64_t)gridDim.x * COPY_THREADS;
    await_earlier_kernels();
    admit_later_kernels();
    for (int64_t index = (int64_t)blockIdx.x * COPY_THREADS + threadIdx.x; index < a.units; index += step) {
        int64_t rest = index, offset = 0;
        ROLLED
        for (int axis = 0; axis < a.ndim - 1; axis++) {
            offset += rest % a.shape[axis] * a.strides[axis];
            rest /= a.shape[axis];
        }
        unit *strided = (unit *)a.strided + offset + rest * a.strides[a.ndim - 1],
             *dense = (unit *)a.dense + index;
        *(a.is_gathering ? dense : strided) = *(a.is_gathering ? strided : dense);
    }
}
