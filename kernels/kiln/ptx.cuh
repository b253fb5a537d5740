/* The PTX instructions that CUDA C++ does not offer without a Toolkit header. Include prelude.cuh. */
#pragma once

DEVICE float f16_bits_to_float(uint16_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

DEVICE uint16_t float_to_f16_bits(float value) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

DEVICE uint16_t float_to_bf16_bits(float value) {
#if __CUDA_ARCH__ >= 800
    uint16_t bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    uint32_t bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

DEVICE uint32_t floats_to_f16_bits(float low, float high) {
#if __CUDA_ARCH__ >= 800
    uint32_t bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
#else
    return float_to_f16_bits(low) | (uint32_t)float_to_f16_bits(high) << 16;
#endif
}

DEVICE uint32_t floats_to_bf16_bits(float low, float high) {
#if __CUDA_ARCH__ >= 800
    uint32_t bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
#else
    return float_to_bf16_bits(low) | (uint32_t)float_to_bf16_bits(high) << 16;
#endif
}

/* One instruction each, within 2 units in the last place. Subnormal numbers count as zero. */
DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* Programmatic dependent launch (PDL): a kernel launched with KILN_LAUNCH_EARLY calls this before it touches
 * global memory. */
DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Lets the stream's next PDL kernel be scheduled once every block has come this far. It still waits for our
 * results. */
DEVICE void admit_later_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* __syncthreads() for one of up to 15 groups in a block, each of THREADS threads in whole warps. It reserves
 * all 16 barriers, which limits a GeForce to one such block on each multiprocessor. */
template <int THREADS> DEVICE void sync_group(uint32_t group) {
    asm volatile("bar.sync %0, %1;" ::"r"(group + 1), "n"(THREADS) : "memory");
}

DEVICE void prefetch_to_l2(const void *global) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

/* Makes the compiler derive values from `word` afresh, rather than keep earlier ones in registers. */
DEVICE void forget_derived(uint32_t &word) {
    asm volatile("" : "+r"(word));
}

/* Unlike fminf and fmaxf, these keep a NaN. From sm_80 they are one instruction. */
DEVICE float least_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a < b || a != a ? a : b;
#endif
}

DEVICE float greatest_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a > b || a != a ? a : b;
#endif
}

/* A load that also brings the rest of its 256 bytes into L2, from sm_80. */
DEVICE uint4 load_with_neighbours(const uint4 *global) {
#if __CUDA_ARCH__ >= 800
    uint4 bits;
    asm volatile("ld.global.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "l"(global)
                 : "memory");
    return bits;
#else
    return *global;
#endif
}
