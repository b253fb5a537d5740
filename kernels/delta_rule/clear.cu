/* Writes zeros for the tokens before the first packed sequence and after the last, which no other kernel
 * visits. Usually there are none. blockIdx.y picks the tensor, and blocks take tokens in turn. */
#include "delta_rule/inputs.cuh"

KERNEL(CLEAR_THREADS) delta_rule_clear(const __grid_constant__ clear_arguments a) {
    await_earlier_kernels();
    admit_later_kernels();
    const token_view &to = a.tensors[blockIdx.y];
    const int64_t channels = a.channels[blockIdx.y], width = a.heads[blockIdx.y] * channels;
    const int32_t first = bound_at(a.cu_seqlens, 0, a.length);
    const int32_t covered = max(bound_at(a.cu_seqlens, a.sequences, a.length) - first, 0);
    for (int32_t gap = blockIdx.x; to.data && gap < a.length - covered; gap += gridDim.x) {
        const int32_t token = gap < first ? gap : gap + covered;
        ROLLED
        for (int64_t i = threadIdx.x; i < width; i += CLEAR_THREADS)
            store_float(to, token * to.token + i / channels * to.head + i % channels * to.channel, 0);
    }
}
