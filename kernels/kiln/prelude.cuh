/* What every kernel starts from: integer types, fp16 and bf16, vectors and reductions.
 * NVRTC has no include path, so nothing here comes from the Toolkit. */
#pragma once

typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#define DEVICE __device__ __forceinline__
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
/* Dynamic shared memory, as an array of `type`. */
#ifndef DYNAMIC_SHARED
#define DYNAMIC_SHARED(type, name) extern __shared__ __align__(16) type name[]
#endif

#include "kiln/divisor.h"
#include "kiln/ptx.cuh"

constexpr int WARP = 32;
constexpr uint32_t ALL_LANES = 0xffffffffu;

/* ---- Elements ---- */

struct f16 {
    uint16_t bits;
};
struct bf16 {
    uint16_t bits;
};

template <bool CHOICE, typename A, typename B> struct either_of { typedef A type; };
template <typename A, typename B> struct either_of<false, A, B> { typedef B type; };
template <bool CHOICE, typename A, typename B> using either = typename either_of<CHOICE, A, B>::type;

/* element<K_DTYPE> is the type of a kiln_dtype passed as a constant. */
template <int DTYPE> struct element_of;
template <> struct element_of<0x11002> { typedef f16 type; };
template <> struct element_of<0x11004> { typedef bf16 type; };
template <> struct element_of<0x12002> { typedef float type; };
template <> struct element_of<0x14002> { typedef double type; };
template <> struct element_of<0x10800> { typedef int8_t type; };
template <> struct element_of<0x11000> { typedef int16_t type; };
template <> struct element_of<0x12000> { typedef int32_t type; };
template <> struct element_of<0x14000> { typedef int64_t type; };
template <> struct element_of<0x10801> { typedef uint8_t type; };
template <> struct element_of<0x10806> { typedef uint8_t type; };
template <> struct element_of<0x12001> { typedef uint32_t type; };
template <> struct element_of<0x1080a> { typedef uint8_t type; }; /* the bits of an fp8 */
template <> struct element_of<0x1080c> { typedef uint8_t type; };
template <> struct element_of<0x14005> { typedef float2 type; };
template <> struct element_of<0x18005> { typedef double2 type; };
template <int DTYPE> using element = typename element_of<DTYPE>::type;

/* The type that arithmetic on T uses. */
template <typename T> using real = either<sizeof(T) == 8, double, float>;

DEVICE float widen(f16 value) {
    return f16_bits_to_float(value.bits);
}
DEVICE float widen(bf16 value) {
    return __uint_as_float((uint32_t)value.bits << 16);
}
DEVICE float widen(float value) {
    return value;
}
DEVICE double widen(double value) {
    return value;
}

/* Rounds to nearest even. */
template <typename T> DEVICE T narrow(real<T> value) {
    return value;
}
/* To an integer type, from an integer or from the other floating type. Neither passes through real<T>, which
 * would round. */
template <typename T, typename V> DEVICE auto narrow(V value) -> decltype(T(T() << value)) {
    return value;
}
template <typename T>
DEVICE auto narrow(either<sizeof(T) == 8, float, double> value) -> decltype(T(T() << 1)) {
    return value;
}
template <> DEVICE f16 narrow<f16>(float value) {
    return {float_to_f16_bits(value)};
}
template <> DEVICE bf16 narrow<bf16>(float value) {
    return {float_to_bf16_bits(value)};
}

DEVICE float infinity() {
    return __uint_as_float(0x7f800000);
}
DEVICE bool is_finite(float value) {
    return fabsf(value) < infinity();
}
DEVICE bool is_finite(double value) {
    return fabs(value) < (double)infinity();
}

DEVICE float sigmoid(float x) {
    return fast_reciprocal(1.0f + fast_exp2(x * -1.4426950408889634f));
}

/* ---- Vectors ---- */

/* N elements that move in one access, or in several of 16 bytes. Elements of 16 bits stay paired in their
 * words, so a vector that waits in registers takes no more of them than it must. */
template <typename T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) packed {
    static constexpr bool PAIRED = sizeof(T) == 2 && N > 1;
    static constexpr int WORDS = PAIRED ? N / 2 : N;
    either<PAIRED, uint32_t, T> words[WORDS];
};

DEVICE float widen_half(f16, uint32_t pair, int half) {
    return f16_bits_to_float(half ? pair >> 16 : pair);
}
DEVICE float widen_half(bf16, uint32_t pair, int half) {
    return __uint_as_float(half ? pair & 0xffff0000u : pair << 16);
}
DEVICE uint32_t narrow_pair(f16, float low, float high) {
    return floats_to_f16_bits(low, high);
}
DEVICE uint32_t narrow_pair(bf16, float low, float high) {
    return floats_to_bf16_bits(low, high);
}

/* Element `i`, which should be a constant once loops are unrolled. */
template <typename T, int N> DEVICE real<T> item(const packed<T, N> &from, int i) {
    if constexpr (packed<T, N>::PAIRED)
        return widen_half(T(), from.words[i / 2], i % 2);
    else
        return widen(from.words[i]);
}

template <typename T, int N> DEVICE packed<T, N> pack(const real<T> *values) {
    packed<T, N> result;
    UNROLL
    for (int i = 0; i < packed<T, N>::WORDS; i++) {
        if constexpr (packed<T, N>::PAIRED)
            result.words[i] = narrow_pair(T(), values[2 * i], values[2 * i + 1]);
        else
            result.words[i] = narrow<T>(values[i]);
    }
    return result;
}

/* The built-in type of an access, which keeps the compiler from splitting it. */
template <int BYTES>
using access =
    either<(BYTES >= 16), uint4,
           either<BYTES == 8, uint2, either<BYTES == 4, uint32_t, either<BYTES == 2, uint16_t, uint8_t>>>>;

template <typename T, int N> union packed_accesses {
    packed<T, N> vector;
    access<sizeof(T) * N> pieces[(sizeof(T) * N + 15) / 16];
};

/* In these two, the address is aligned as packed<T, N> is. */
template <int N, typename T> DEVICE packed<T, N> load(const T *from) {
    packed_accesses<T, N> both;
    UNROLL
    for (int i = 0; i < (sizeof(T) * N + 15) / 16; i++)
        both.pieces[i] = ((const access<sizeof(T) * N> *)from)[i];
    return both.vector;
}

template <typename T, int N> DEVICE void store(T *to, const packed<T, N> &vector) {
    packed_accesses<T, N> both = {vector};
    UNROLL
    for (int i = 0; i < (sizeof(T) * N + 15) / 16; i++)
        ((access<sizeof(T) * N> *)to)[i] = both.pieces[i];
}

/* ---- Reductions. Their order is fixed, so results repeat bit for bit. ---- */

struct sum_of {
    template <typename T> DEVICE T operator()(T a, T b) const {
        return a + b;
    }
};

/* Unlike fmaxf, it keeps a NaN. */
struct max_of {
    template <typename T> DEVICE T operator()(T a, T b) const {
        return a > b || a != a ? a : b;
    }
};

/* Over each aligned group of LANES lanes. The whole warp calls it, and every lane gets its group's result. */
template <int LANES = WARP, typename T, typename Combine = sum_of>
DEVICE T warp_reduce(T value, Combine combine = {}) {
    UNROLL
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

/* Over a one-dimensional block of THREADS threads, a multiple of 32. All call it, and all get the result. Its
 * order of additions is released behaviour. For rows of any width, see kiln/reduce.cuh. */
template <int THREADS, typename T, typename Combine = sum_of>
DEVICE T block_reduce(T value, Combine combine = {}) {
    value = warp_reduce(value, combine);
    if constexpr (THREADS > WARP) {
        __shared__ T partials[THREADS / WARP];
        if (threadIdx.x % WARP == 0)
            partials[threadIdx.x / WARP] = value;
        __syncthreads();
        value = partials[0];
        UNROLL
        for (int warp = 1; warp < THREADS / WARP; warp++)
            value = combine(value, partials[warp]);
        __syncthreads();
    }
    return value;
}
