/* What users' text sees on the GPU: the counterpart of kiln/grid.h, and of the C headers that it includes.
 * It declares no other name, so it does without the prelude. */
#pragma once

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
#ifndef FLT_MAX
#define FLT_EPSILON 0x1p-23f
#define FLT_MIN 0x1p-126f
#define FLT_MAX 0x1.fffffep127f
#define DBL_EPSILON 0x1p-52
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
#endif
#ifndef INT_MAX
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#endif
#ifndef INT64_MAX
#define INT64_MAX 9223372036854775807ll
#define INT64_MIN (-INT64_MAX - 1)
#endif
#ifndef M_PI
#define M_E 2.718281828459045
#define M_LOG2E 1.4426950408889634
#define M_LOG10E 0.4342944819032518
#define M_LN2 0.6931471805599453
#define M_LN10 2.302585092994046
#define M_PI 3.141592653589793
#define M_PI_2 1.5707963267948966
#define M_PI_4 0.7853981633974483
#define M_1_PI 0.3183098861837907
#define M_2_PI 0.6366197723675814
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476
#endif
#define restrict __restrict__
