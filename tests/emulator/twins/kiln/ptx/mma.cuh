#pragma once

#include "kiln/prelude.cuh"

/* For the loops over a warp's registers, which touch no memory of the kernel's. */
#define TWIN_QUICK __attribute__((optimize("O2"), no_sanitize("address", "undefined")))

namespace kiln {
namespace twin {

enum operand_type { F16, BF16, TF32 };

struct mma_operands {
    uint32_t a[4], b[2];
    float d[4];
};

/* Lane 4 g + t holds, in word w of a, row g + 8 (w % 2); in each word of b, column g; and along k, element t
 * of the word's group of four words. d[i] is row g + 8 (i / 2) and column 2 t + i % 2. */
template <operand_type TYPE, int B_WORDS> TWIN_QUICK void multiply(void *const *lanes) {
    constexpr int PER_WORD = TYPE == TF32 ? 1 : 2, K
    = 4 * B_WORDS * PER_WORD;
    float rows[16 + 8][K]; /* of a, and then the columns of b */
    for (int lane = 0; lane < WARP; lane++) {
        const auto *own = (const mma_operands *)lanes[lane];
        if (!own)
            emulator_fault("lane %d of its warp has exited before mma.sync", lane);
        for (int w = 0; w < 3 * B_WORDS; w++) {
            const int of_b = w - 2 * B_WORDS;
            const uint32_t word = of_b < 0 ? own->a[w] : own->b[of_b];
            float *to = &rows[(of_b < 0 ? 8 * (w % 2) : 16) + lane / 4]
                             [(4 * (of_b < 0 ? w / 2 : of_b) + lane % 4) * PER_WORD];
            for (int half = 0; half < PER_WORD; half++) {
                const uint16_t bits = word >> 16 * half;
                to[half] = TYPE == F16 ? (float)__builtin_bit_cast(_Float16, bits)
                                       : __builtin_bit_cast(float, TYPE == TF32 ? word & ~0x1fffu
                                                                                : (uint32_t)bits << 16);
            }
        }
    }
    for (int lane = 0; lane < WARP; lane++) {
        for (int i = 0; i < 4; i++) {
            const float *a = rows[lane / 4 + 8 * (i / 2)], *b = rows[16 + 2 * (lane % 4) + i % 2];
            double sum = 0;
            for (int k = 0; k < K; k++)
                sum += (double)a[k] * b[k];
            ((mma_operands *)lanes[lane])->d[i] += sum;
        }
    }
}

template <operand_type TYPE, int B_WORDS> TWIN_QUICK void mma(float *d, uint4 a, uint2 b) {
    mma_operands own = {{a.x, a.y, a.z, a.w}, {b.x, b.y}, {d[0], d[1], d[2], d[3]}};
    emulator_collective(ALL_LANES, multiply<TYPE, B_WORDS>, &own);
    for (int i = 0; i < 4; i++)
        d[i] = own.d[i];
}

/* Four 8 x 8 matrices go between rows, where lane 8 m + r has row r of matrix m, and fragments, where lane
 * 4 g + t has elements 2 t and 2 t + 1 of row g of each. */
template <bool TO_FRAGMENTS, bool TRANS> TWIN_QUICK void deal(void *const *lanes) {
    uint16_t before[WARP][8];
    for (int lane = 0; lane < WARP; lane++) {
        if (!lanes[lane])
            emulator_fault("lane %d of its warp has exited before a matrix is moved", lane);
        __builtin_memcpy(before[lane], lanes[lane], 16);
    }
    for (int lane = 0; lane < WARP; lane++) {
        for (int i = 0; i < 8; i++) {
            const int row = lane / 4, column = 2 * (lane % 4) + i % 2;
            const int holder = 8 * (i / 2) + (TRANS ? column : row), place = TRANS ? row : column;
            if (TO_FRAGMENTS)
                __builtin_memcpy((char *)lanes[lane] + 2 * i, &before[holder][place], 2);
            else
                __builtin_memcpy((char *)lanes[holder] + 2 * place, &before[lane][i], 2);
        }
    }
}

TWIN_QUICK inline void transpose(void *const *lanes) {
    deal<false, false>(lanes);
    deal<true, true>(lanes);
}

} // namespace twin

DEVICE void mma_m16n8k8(f16, float *d, uint2 a, uint32_t b) {
    twin::mma<twin::F16, 1>(d, {a.x, a.y}, {b});
}

#if __CUDA_ARCH__ >= 800
DEVICE void mma_m16n8k16(f16, float *d, uint4 a, uint2 b) {
    twin::mma<twin::F16, 2>(d, a, b);
}

DEVICE void mma_m16n8k16(bf16, float *d, uint4 a, uint2 b) {
    twin::mma<twin::BF16, 2>(d, a, b);
}

DEVICE void mma_m16n8k8_tf32(float *d, uint4 a, uint2 b) {
    twin::mma<twin::TF32, 2>(d, a, b);
}
#endif

template <bool TRANS> DEVICE uint4 ldmatrix_x4(const void *row) {
    uint4 words = *(const uint4 *)row;
    emulator_collective(ALL_LANES, twin::deal<true, TRANS>, &words);
    return words;
}

#if __CUDA_ARCH__ >= 900
template <bool TRANS> DEVICE void stmatrix_x4(void *row, uint4 words) {
    emulator_collective(ALL_LANES, twin::deal<false, TRANS>, &words);
    *(uint4 *)row = words;
}
#endif

DEVICE uint32_t movmatrix_trans(uint32_t word) {
    uint4 words = {word};
    emulator_collective(ALL_LANES, twin::transpose, &words);
    return words.x;
}

DEVICE uint32_t mul_f16x2(uint32_t a, uint32_t b) {
    return floats_to_f16_bits(f16_bits_to_float(a) * f16_bits_to_float(b),
                              f16_bits_to_float(a >> 16) * f16_bits_to_float(b >> 16));
}

} // namespace kiln
