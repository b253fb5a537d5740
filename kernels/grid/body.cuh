/* What users' text sees on the GPU: the counterpart of kiln/grid.h, and of the C headers that it includes.
 * It declares no other name, so it does without the prelude. */
#pragma once

#include "kiln/libc/float_limits.cuh"
#include "kiln/libc/math_constants.cuh"

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;

template <typename T> struct kiln_view {
    T *data; /* where cell (0, 0, 0) would be */
    int32_t lo[3], hi[3], components, strides[3];
    int64_t component_stride;
    __device__ __forceinline__ T &operator()(int i, int j = 0, int k = 0, int component = 0) const {
        return data[(int64_t)i * strides[0] + (int64_t)j * strides[1] + (int64_t)k * strides[2] +
                    component * component_stride];
    }
};

typedef kiln_view<const float> kiln_in_float;
typedef kiln_view<const double> kiln_in_double;
typedef kiln_view<const int> kiln_in_int;
typedef kiln_view<const int64_t> kiln_in_int64_t;
typedef kiln_view<float> kiln_out_float;
typedef kiln_view<double> kiln_out_double;
typedef kiln_view<int> kiln_out_int;
typedef kiln_view<int64_t> kiln_out_int64_t;

#define KILN_AT(array, i, j, k, component) ((array)(i, j, k, component))
#define KILN_REDUCE(reduction, value) ((reduction).add(value))

#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif
#ifndef NAN
#define NAN __int_as_float(0x7fc00000)
#endif
#ifndef INT_MAX
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#endif
#ifndef INT64_MAX
#define INT64_MAX 9223372036854775807ll
#define INT64_MIN (-INT64_MAX - 1)
#endif
#define restrict __restrict__
