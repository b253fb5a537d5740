#pragma once

DEVICE float f16_bits_to_float(uint16_t bits) {
    return __builtin_bit_cast(_Float16, bits);
}

DEVICE uint16_t float_to_f16_bits(float value) {
    return value != value ? 0x7fff : __builtin_bit_cast(uint16_t, (_Float16)value);
}

DEVICE uint16_t float_to_bf16_bits(float value) {
    const uint32_t bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

DEVICE uint32_t floats_to_f16_bits(float low, float high) {
    return float_to_f16_bits(low) | (uint32_t)float_to_f16_bits(high) << 16;
}

DEVICE uint32_t floats_to_bf16_bits(float low, float high) {
    return float_to_bf16_bits(low) | (uint32_t)float_to_bf16_bits(high) << 16;
}

DEVICE float fast_exp2(float x) {
    return emulator::flush_to_zero(exp2f(x));
}

DEVICE float fast_reciprocal(float x) {
    return emulator::flush_to_zero(1 / emulator::flush_to_zero(x));
}

/* Launches never overlap here. */
DEVICE void await_earlier_kernels() {}
DEVICE void admit_later_kernels() {}

template <int THREADS> DEVICE void sync_group(uint32_t group) {
    emulator_barrier(group + 1, THREADS);
}

DEVICE void prefetch_to_l2(const void *) {}
DEVICE void forget_derived(uint32_t &) {}

/* The instruction of sm_80 puts -0 below +0. */
DEVICE float least_or_nan(float a, float b) {
    if (__CUDA_ARCH__ >= 800 && a == b)
        return __uint_as_float(__float_as_uint(a) | __float_as_uint(b));
    return a < b || a != a ? a : b;
}

DEVICE float greatest_or_nan(float a, float b) {
    if (__CUDA_ARCH__ >= 800 && a == b)
        return __uint_as_float(__float_as_uint(a) & __float_as_uint(b));
    return a > b || a != a ? a : b;
}

DEVICE uint4 load_with_neighbours(const uint4 *global) {
    return *global;
}
