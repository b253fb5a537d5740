/* PyTorch's macros and namespaces. */
#pragma once

#include "standard.h"

#ifdef __CUDACC__
#define C10_HOST __host__
#define C10_DEVICE __device__
#else
#define C10_HOST
#define C10_DEVICE
#endif
#define C10_HOST_DEVICE C10_HOST C10_DEVICE
#define C10_ALWAYS_INLINE __attribute__((always_inline)) inline
#define C10_NOINLINE __attribute__((noinline))
#define C10_RESTRICT __restrict__
#define C10_UNUSED [[maybe_unused]]
#define C10_LIKELY(condition) __builtin_expect(static_cast<bool>(condition), 1)
#define C10_UNLIKELY(condition) __builtin_expect(static_cast<bool>(condition), 0)
#define C10_CONCATENATE_IMPL(a, b) a##b
#define C10_CONCATENATE(a, b) C10_CONCATENATE_IMPL(a, b)
#define C10_STRINGIZE_IMPL(text) #text
#define C10_STRINGIZE(text) C10_STRINGIZE_IMPL(text)
#define C10_LOG_API_USAGE_ONCE(...)
#define C10_EXPORT
#define C10_API
#define TORCH_API

#define C10_WARP_SIZE 32
#define C10_LAUNCH_BOUNDS_0 __launch_bounds__(256, 4)
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__((threads) <= 1024 ? (threads) : 256)
#define C10_LAUNCH_BOUNDS_2(threads, blocks) C10_LAUNCH_BOUNDS_1(threads)
/* As in PyTorch, NDEBUG does not turn these off. */
#define CUDA_KERNEL_ASSERT(condition) CUDA_KERNEL_ASSERT_MSG(condition, #condition)
#define CUDA_KERNEL_ASSERT_MSG(condition, message)                                                           \
    if (!(condition)) {                                                                                      \
        assert(!message);                                                                                    \
        __builtin_trap();                                                                                    \
    }

/* clang-format off */
namespace c10 { namespace cuda {} }
namespace caffe2 { using namespace c10; }
namespace at { using namespace c10; namespace cuda { using namespace c10::cuda; namespace detail {} } namespace native {} }
namespace torch { using namespace at; namespace autograd {} }
/* clang-format on */

namespace c10 {
using std::make_optional, std::nullopt, std::nullopt_t, std::optional, std::string_view;
}
