/* to = scale x from, for any strides, in the dtype K_DTYPE. It brings tensors into a layout that cuBLAS
 * takes, and back. Threads along x split the innermost axis, and those along y take different rows. */
#include "dense/tile.cuh"

KERNEL(THREADS) dense_copy(const copy_arguments a) {
    await_earlier_kernels();
    admit_later_kernels();
    const strided_axis inner = a.axes[0];
    const int64_t first = (int64_t)blockIdx.x * blockDim.x * COPY_COLUMNS_PER_THREAD + threadIdx.x;
    const R scale = a.scale;
    for (int64_t row = blockIdx.y * blockDim.y + threadIdx.y; row < a.rows; row += gridDim.y * blockDim.y) {
        int64_t from = 0, to = 0, rest = row;
        ROLLED
        for (int i = 1; i < a.axis_count; i++) {
            const int64_t outer = i + 1 < a.axis_count ? rest / a.axes[i].length : 0;
            const int64_t index = rest - outer * a.axes[i].length;
            from += index * a.axes[i].from_stride;
            to += index * a.axes[i].to_stride;
            rest = outer;
        }
        T values[COPY_COLUMNS_PER_THREAD] = {};
        UNROLL
        for (int i = 0; i < COPY_COLUMNS_PER_THREAD; i++) {
            const int64_t column = first + i * blockDim.x;
            if (column < inner.length && scale != 0)
                values[i] = ((const T *)a.from)[from + column * inner.from_stride];
        }
        UNROLL
        for (int i = 0; i < COPY_COLUMNS_PER_THREAD; i++) {
            const int64_t column = first + i * blockDim.x;
            if (column < inner.length)
                ((T *)a.to)[to + column * inner.to_stride] = narrow<T>(scale * widen(values[i]));
        }
    }
}
