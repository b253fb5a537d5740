/* The PTX of a warp's matrix instructions. Every lane calls them. kiln/tiles.cuh is the easier way in. */
#pragma once

#include "kiln/prelude.cuh"

namespace kiln {

/* d += a b, in fp32. */
#define KILN_MMA(shape, type)                                                                                \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "                                      \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                    \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                     \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))

DEVICE void mma_m16n8k8(f16, float *d, uint2 a, uint32_t b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a.x), "r"(a.y), "r"(b));
}

#if __CUDA_ARCH__ >= 800
DEVICE void mma_m16n8k16(f16, float *d, uint4 a, uint2 b) {
    KILN_MMA("m16n8k16", "f16");
}

DEVICE void mma_m16n8k16(bf16, float *d, uint4 a, uint2 b) {
    KILN_MMA("m16n8k16", "bf16");
}

DEVICE void mma_m16n8k8_tf32(float *d, uint4 a, uint2 b) {
    KILN_MMA("m16n8k8", "tf32");
}
#endif
#undef KILN_MMA

/* Loads four 8 x 8 matrices of 16-bit elements. Lane 8 m + r gives the shared address of row r of matrix m.
 */
template <bool TRANS> DEVICE uint4 ldmatrix_x4(const void *row) {
    const uint32_t address = (uint32_t)__cvta_generic_to_shared(row);
    uint4 words;
    if constexpr (TRANS)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                     : "r"(address)
                     : "memory");
    return words;
}

#if __CUDA_ARCH__ >= 900
template <bool TRANS> DEVICE void stmatrix_x4(void *row, uint4 words) {
    const uint32_t address = (uint32_t)__cvta_generic_to_shared(row);
    if constexpr (TRANS)
        asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                     "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
                     : "memory");
    else
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                     "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
                     : "memory");
}
#endif

/* Transposes an 8 x 8 matrix of 16-bit elements. */
DEVICE uint32_t movmatrix_trans(uint32_t word) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
    return word;
}

/* Multiplies the two halves of an f16 operand's register, and keeps subnormal numbers. */
DEVICE uint32_t mul_f16x2(uint32_t a, uint32_t b) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

} // namespace kiln
