/* 16 x 16 matrices in a warp's registers, and their product on the tensor cores. docs/tiles.md describes
 * them. Every lane of the warp calls these functions, and the block is one-dimensional. */
#pragma once

#include "kiln/ptx/mma.cuh"

namespace kiln {

DEVICE int lane_id() {
    return threadIdx.x % WARP;
}

/* The shuffle tells the compiler that all lanes agree. It then keeps what follows from the result in uniform
 * registers, and knows that a branch on it does not split the warp. Call it once. */
DEVICE int uniform_warp_id() {
    return __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
}

/* Where a lane's element i, from 0 to 7, lies in an accumulator or a fragment. */
DEVICE int row_of(int i) {
    return lane_id() / 4 + 8 * (i / 2 % 2);
}
DEVICE int column_of(int i) {
    return 2 * (lane_id() % 4) + i % 2 + 8 * (i / 4);
}

/* The sums of products. `accumulator sums = {}` is zeros. */
struct accumulator {
    float values[8];

    DEVICE float &operator[](int i) {
        return values[i];
    }
    DEVICE float operator[](int i) const {
        return values[i];
    }
};

/* An operand of a product, of f16, bf16 or float. item(fragment, i) reads an element. */
template <typename T> using fragment = packed<T, 8>;

template <typename T> DEVICE fragment<T> to_fragment(const accumulator &from) {
    return pack<T, 8>(from.values);
}

template <typename T> DEVICE accumulator to_accumulator(const fragment<T> &from) {
    accumulator result;
    UNROLL
    for (int i = 0; i < 8; i++)
        result[i] = item(from, i);
    return result;
}

template <typename T> DEVICE fragment<T> transposed(const fragment<T> &from) {
    fragment<T> result;
    UNROLL
    for (int to = 0; to < 4; to++) {
        const int quarter = to / 2 + 2 * (to % 2);
        if constexpr (sizeof(T) == 2) {
            result.words[to] = movmatrix_trans(from.words[quarter]);
        } else {
            const uint32_t even = __float_as_uint(from.words[2 * quarter]),
                           odd = __float_as_uint(from.words[2 * quarter + 1]);
            const uint32_t low = movmatrix_trans(__byte_perm(even, odd, 0x5410)),
                           high = movmatrix_trans(__byte_perm(even, odd, 0x7632));
            result.words[2 * to] = __uint_as_float(__byte_perm(low, high, 0x5410));
            result.words[2 * to + 1] = __uint_as_float(__byte_perm(low, high, 0x7632));
        }
    }
    return result;
}

namespace detail {

/* Turing's tensor cores know only fp16. Each turn brings the four values of k that one lane of a quad holds.
 */
template <typename T>
DEVICE void mma_by_shuffles(accumulator &d, const fragment<T> &a, const fragment<T> &b) {
    ROLLED
    for (int holder = 0; holder < 4; holder++) {
        fragment<T> rows, columns[2];
        UNROLL
        for (int w = 0; w < fragment<T>::WORDS; w++) {
            rows.words[w] = __shfl_sync(ALL_LANES, a.words[w], holder, 4);
            UNROLL
            for (int odd = 0; odd < 2; odd++)
                columns[odd].words[w] = __shfl_sync(ALL_LANES, b.words[w], 4 * column_of(odd) + holder);
        }
        UNROLL
        for (int i = 0; i < 8; i++) {
            UNROLL
            for (int k = 0; k < 4; k++) {
                const int along = k % 2 + 4 * (k / 2);
                d[i] = fmaf(item(rows, along + (i & 2)), item(columns[i % 2], along + 2 * (i / 4)), d[i]);
            }
        }
    }
}

/* Eight columns of d: the left ones for half 0. */
DEVICE void mma_half(float *d, const fragment<f16> &a, const fragment<f16> &b, int half) {
#if __CUDA_ARCH__ >= 800
    mma_m16n8k16(f16(), d, {a.words[0], a.words[1], a.words[2], a.words[3]},
                 {b.words[half], b.words[half + 2]});
#else
    mma_m16n8k8(f16(), d, {a.words[0], a.words[1]}, b.words[half]);
    mma_m16n8k8(f16(), d, {a.words[2], a.words[3]}, b.words[half + 2]);
#endif
}

#if __CUDA_ARCH__ >= 800
DEVICE void mma_half(float *d, const fragment<bf16> &a, const fragment<bf16> &b, int half) {
    mma_m16n8k16(bf16(), d, {a.words[0], a.words[1], a.words[2], a.words[3]},
                 {b.words[half], b.words[half + 2]});
}

/* The tensor cores drop the low 13 bits, so this adds half of the last place that they keep: on average, and
 * between 0.36 and 0.73 of it. A TF32 number stays as it is. cvt.rna.tf32 would take three instructions. */
DEVICE uint32_t tf32_operand(float value) {
    return __float_as_uint(value * (1 + 0.7213f / 2048));
}

/* The order of k does not matter to a sum, so a lane's neighbours 2 t and 2 t + 1 serve as TF32's t and t
 * + 4. */
DEVICE void mma_half(float *d, const fragment<float> &a, const fragment<float> &b, int half) {
    UNROLL
    for (int k = 0; k < 8; k += 4)
        mma_m16n8k8_tf32(d,
                         {tf32_operand(a.words[k]), tf32_operand(a.words[k + 2]),
                          tf32_operand(a.words[k + 1]), tf32_operand(a.words[k + 3])},
                         {tf32_operand(b.words[k + 2 * half]), tf32_operand(b.words[k + 2 * half + 1])});
}
template <typename T> constexpr bool HAS_TENSOR_CORES = true;
#else
template <typename T> constexpr bool HAS_TENSOR_CORES = false;
template <> constexpr bool HAS_TENSOR_CORES<f16> = true;
#endif

} // namespace detail

/* An element of a fragment<T> as mma sees it, for sums that must cancel against its products. */
template <typename T> DEVICE float as_operand(float element) {
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(T) == 4)
        return __uint_as_float(detail::tf32_operand(element) & ~0x1fffu);
#endif
    return element;
}

/* d += a b^T, that is, d[i][j] += the sum over k of a[i][k] b[j][k]. Floats are rounded to TF32 from sm_80.
 */
template <typename T> DEVICE void mma(accumulator &d, const fragment<T> &a, const fragment<T> &b) {
    if constexpr (detail::HAS_TENSOR_CORES<T>) {
        detail::mma_half(d.values, a, b, 0);
        detail::mma_half(d.values + 4, a, b, 1);
    } else {
        detail::mma_by_shuffles(d, a, b);
    }
}

} // namespace kiln
