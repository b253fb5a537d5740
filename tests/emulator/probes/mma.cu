#include "probe.cuh"

#include "kiln/ptx/mma.cuh"

using namespace kiln;

DEVICE void record_words(probe &mine, uint4 words) {
    mine.record(words.x);
    mine.record(words.y);
    mine.record(words.z);
    mine.record(words.w);
}

/* `word` makes an operand's register from two numbers, and `multiply` is the instruction. */
template <typename Word, typename Multiply>
DEVICE void record_product(probe &mine, Word word, Multiply multiply) {
    uint32_t w[6];
    float d[4];
    for (int i = 0; i < 6; i++)
        w[i] = word(mine.small_integer(2 * i), mine.small_integer(2 * i + 1));
    for (int i = 0; i < 4; i++)
        d[i] = mine.small_integer(12 + i) + 0.5f;
    multiply(d, uint4{w[0], w[1], w[2], w[3]}, uint2{w[4], w[5]});
    for (int i = 0; i < 4; i++)
        mine.record(d[i]);
}

KERNEL(THREADS) run(PROBE_PARAMETERS) {
    __shared__ uint4 rows[THREADS];
    probe mine(inputs, exact, approximate);
    const auto halves = [](float low, float high) { return floats_to_f16_bits(low, high); };
    record_product(mine, halves, [](float *d, uint4 a, uint2 b) { mma_m16n8k8(f16(), d, {a.x, a.y}, b.x); });
#if __CUDA_ARCH__ >= 800
    record_product(mine, halves, [](float *d, uint4 a, uint2 b) { mma_m16n8k16(f16(), d, a, b); });
    record_product(
        mine, [](float low, float high) { return floats_to_bf16_bits(low, high); },
        [](float *d, uint4 a, uint2 b) { mma_m16n8k16(bf16(), d, a, b); });
    record_product(
        mine, [](float value, float) { return __float_as_uint(value); },
        [](float *d, uint4 a, uint2 b) { mma_m16n8k8_tf32(d, a, b); });
#endif

    const uint4 words = {mine.words[0], mine.words[1], mine.words[2], mine.words[3]};
    uint4 *scattered = &rows[threadIdx.x * 5 % THREADS];
    rows[threadIdx.x] = words;
    __syncthreads();
    record_words(mine, ldmatrix_x4<false>(scattered));
    record_words(mine, ldmatrix_x4<true>(scattered));
    mine.record(movmatrix_trans(words.x));
    mine.record(mul_f16x2(words.x, words.y));
#if __CUDA_ARCH__ >= 900
    for (int is_transposed = 0; is_transposed < 2; is_transposed++) {
        __syncthreads();
        is_transposed ? stmatrix_x4<true>(scattered, words) : stmatrix_x4<false>(scattered, words);
        __syncthreads();
        record_words(mine, rows[threadIdx.x]);
    }
#endif
}
