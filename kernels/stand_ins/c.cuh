/* The integer types and limits of C. NVRTC itself has printf, assert, malloc, memcpy and memset.
 *
 * Serves: assert.h cassert cfloat cinttypes climits cstdarg cstddef cstdint cstdio cstdlib cstring float.h
 * inttypes.h limits.h memory.h stdarg.h stdbool.h stddef.h stdint.h stdio.h stdlib.h string.h sys/types.h */
#ifndef KILN_STAND_IN_C
#define KILN_STAND_IN_C

#include "kiln/libc/float_limits.cuh"

/* As in the prelude and in NVIDIA's headers. `long` has 32 bits on Windows. */
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
typedef int64_t intptr_t, intmax_t, ssize_t;
typedef uint64_t uintptr_t, uintmax_t;
typedef unsigned short ushort;
typedef unsigned int uint;

namespace std {
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;
using ::intptr_t, ::uintptr_t, ::intmax_t, ::uintmax_t, ::size_t, ::ptrdiff_t;
using ::memcpy, ::memset, ::printf;
typedef decltype(nullptr) nullptr_t;
} // namespace std

/* CCCL's headers define some of these macros again, in other words. */
#pragma nv_diag_suppress 47

#ifndef NULL
#define NULL 0
#endif
#ifndef offsetof
#define offsetof(type, member) ((size_t)__INTADDR__(&((type *)0)->member))
#endif

/* NVIDIA's headers define these groups too. */
#ifndef INT_MAX
#define CHAR_BIT 8
#define SCHAR_MIN (-128)
#define SCHAR_MAX 127
#define UCHAR_MAX 255
#define CHAR_MIN SCHAR_MIN
#define CHAR_MAX SCHAR_MAX
#define SHRT_MIN (-SHRT_MAX - 1)
#define SHRT_MAX 0x7fff
#define USHRT_MAX 0xffff
#define INT_MIN (-INT_MAX - 1)
#define INT_MAX 0x7fffffff
#define UINT_MAX 0xffffffff
#define LLONG_MIN (-LLONG_MAX - 1)
#define LLONG_MAX 0x7fffffffffffffffLL
#define ULLONG_MAX 0xffffffffffffffffULL
#ifdef __LP64__
#define LONG_MAX 0x7fffffffffffffffL
#define ULONG_MAX 0xffffffffffffffffUL
#else
#define LONG_MAX 0x7fffffffL
#define ULONG_MAX 0xffffffffUL
#endif
#define LONG_MIN (-LONG_MAX - 1)
#endif

#ifndef INT32_MAX
#define INT8_MIN SCHAR_MIN
#define INT8_MAX SCHAR_MAX
#define UINT8_MAX UCHAR_MAX
#define INT16_MIN SHRT_MIN
#define INT16_MAX SHRT_MAX
#define UINT16_MAX USHRT_MAX
#define INT32_MIN INT_MIN
#define INT32_MAX INT_MAX
#define UINT32_MAX UINT_MAX
#define UINT64_MAX ULLONG_MAX
#define SIZE_MAX UINT64_MAX
#define INT32_C(X) X
#define UINT32_C(X) X##U
#define INT64_C(X) X##LL
#define UINT64_C(X) X##ULL
#endif
#ifndef INT64_MAX
#define INT64_MIN LLONG_MIN
#define INT64_MAX LLONG_MAX
#endif

#endif
