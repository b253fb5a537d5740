/* states[row, channel, slot] = x[end of the row's sequence - slots + slot, channel], or 0 before its start.
 *
 * K_BYTES   the size of x's elements
 * K_BOUNDS  the dtype of cu_seqlens
 *
 * A thread owns one channel, and the grid's y and z stride over rows and slots. */
#include "kiln/prelude.cuh"

#include "conv1d/arguments.h"

typedef access<K_BYTES> bits;

DEVICE int64_t bound(const varlen_arguments &a, int row) {
    const int64_t token = ((const element<K_BOUNDS> *)a.bounds.data)[row * a.bounds.row];
    return token < 0 ? 0 : token > a.tokens ? a.tokens : token;
}

KERNEL(THREADS) conv1d_varlen_states(const varlen_arguments a) {
    await_earlier_kernels();
    admit_later_kernels();
    const int channel = blockIdx.x * THREADS + threadIdx.x;
    for (int row = blockIdx.y; row < a.batch && channel < a.dim; row += gridDim.y) {
        const int64_t start = bound(a, row), first = bound(a, row + 1) - a.slots;
        const bits *x = (const bits *)a.x.data + channel * a.x.channel;
        bits *states = (bits *)a.states.data + row * a.states.row + channel * a.states.channel;
        for (int slot = blockIdx.z; slot < a.slots; slot += gridDim.z)
            states[slot * a.states.step] = first + slot < start ? bits() : x[(first + slot) * a.x.step];
    }
}
