/* Comes before every emulated kernel: what NVRTC declares without a header. compile.py deals with __global__,
 * __launch_bounds__, __cluster_dims__, __grid_constant__ and __shared__. */
#include "emulator.h"

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __host__
#define __device__
#define __constant__
#define __forceinline__ inline
#define __noinline__
#define __INFINITY__ __builtin_inff()
#define __NAN__ __builtin_nanf("")
#define __align__(bytes) __attribute__((aligned(bytes)))

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
constexpr int warpSize = EMULATOR_LANES;

#define EMULATOR_VECTORS(name, T)                                                                            \
    struct alignas(2 * sizeof(T)) name##2 {                                                                  \
        T x, y;                                                                                              \
    };                                                                                                       \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 {                                             \
        T x, y, z, w;                                                                                        \
    };                                                                                                       \
    inline name##2 make_##name##2(T x, T y) {                                                                \
        return {x, y};                                                                                       \
    }                                                                                                        \
    inline name##4 make_##name##4(T x, T y, T z, T w) {                                                      \
        return {x, y, z, w};                                                                                 \
    }
EMULATOR_VECTORS(uchar, unsigned char)
EMULATOR_VECTORS(ushort, unsigned short)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(double, double)

struct float3 {
    float x, y, z;
};
struct dim3 {
    unsigned x = 1, y = 1, z = 1;
};

#define assert(truth) ((truth) ? void() : emulator_fault("an assertion failed: %s", #truth))

namespace std {
template <typename T> class initializer_list {
    const T *first;
    size_t count;
    constexpr initializer_list(const T *items, size_t length) : first(items), count(length) {}

  public:
    constexpr const T *begin() const {
        return first;
    }
    constexpr const T *end() const {
        return first + count;
    }
};
} // namespace std

extern "C" {
int printf(const char *format, ...);
void *memcpy(void *to, const void *from, size_t bytes);
void *memset(void *to, int byte, size_t bytes);
/* shared.ld lays these out: the static shared variables, then the dynamic shared memory. */
extern __attribute__((visibility("hidden"))) char emulator_static_shared[], emulator_dynamic_shared[];
}

inline size_t __cvta_generic_to_shared(const void *shared) {
    return (const char *)shared - emulator_static_shared;
}
inline void *__cvta_shared_to_generic(size_t address) {
    return emulator_static_shared + address;
}
inline void *__cvta_global_to_generic(size_t address) {
    return (void *)address;
}

inline void __syncthreads() {
    emulator_barrier(0, 0);
}
inline void __barrier_sync(unsigned barrier) {
    emulator_barrier(barrier, 0);
}
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __nanosleep(unsigned) {
    emulator_yield();
}
inline void __trap() {
    emulator_fault("it trapped");
}

template <typename T> T __ldg(const T *global) {
    return *global;
}

/* No other thread runs between the read and the write. */
#define EMULATOR_ATOMIC(name, result)                                                                        \
    template <typename T, typename Value> T name(T *address, Value given) {                                  \
        const T old = *address, value = given;                                                               \
        *address = result;                                                                                   \
        return old;                                                                                          \
    }
EMULATOR_ATOMIC(atomicAdd, old + value)
EMULATOR_ATOMIC(atomicMin, value < old ? value : old)
EMULATOR_ATOMIC(atomicMax, value > old ? value : old)
EMULATOR_ATOMIC(atomicAnd, (old & value))
EMULATOR_ATOMIC(atomicOr, old | value)
EMULATOR_ATOMIC(atomicExch, value)
EMULATOR_ATOMIC(atomicInc, old >= value ? 0 : old + 1)

template <typename T, typename A, typename B> T atomicCAS(T *address, A expected, B value) {
    const T old = *address;
    *address = old == (T)expected ? (T)value : old;
    return old;
}

#include "math.cuh"
#include "warp.cuh"

namespace emulator {

/* The .ftz of PTX. */
inline float flush_to_zero(float x) {
    return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x;
}

/* What `extern __shared__ T name[]` is bound to. */
struct dynamic_shared {
    template <typename Array> operator Array &() const {
        return *(Array *)emulator_dynamic_shared;
    }
};

template <int... I> struct indices {};
template <typename T> struct pointer_to { typedef T *type; };
template <typename T> struct pointer_to<T &> { typedef T *type; };

template <typename... Parameters, int... I>
void apply(void (*kernel)(Parameters...), void **parameters, indices<I...>) {
    kernel(*(typename pointer_to<Parameters>::type)parameters[I]...);
}

template <auto KERNEL, typename... Parameters> void run(void **parameters) {
    apply(KERNEL, parameters, indices<__integer_pack(sizeof...(Parameters))...>());
}

/* The arguments after the first are those of __launch_bounds__. */
template <auto KERNEL, unsigned CLUSTER, typename... Parameters>
constexpr emulated_kernel describe(void (*)(Parameters...), unsigned max_threads = 1024, unsigned = 0) {
    return {run<KERNEL, Parameters...>, max_threads, CLUSTER, sizeof...(Parameters), {sizeof(Parameters)...}};
}

} // namespace emulator
