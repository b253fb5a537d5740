/* PyTorch's macros for device code, and its namespaces.
 *
 * Serves: c10/macros/Macros.h c10/macros/... torch/headeronly/macros/... */
#ifndef KILN_STAND_IN_C10_MACROS
#define KILN_STAND_IN_C10_MACROS

#include <cuda_runtime.h>
#include <vector>

#define C10_HOST __host__
#define C10_DEVICE __device__
#define C10_HOST_DEVICE __host__ __device__
#define C10_ALWAYS_INLINE __forceinline__
#define C10_RESTRICT __restrict__
#define C10_UNUSED [[maybe_unused]]
#define C10_LIKELY(condition) (condition)
#define C10_UNLIKELY(condition) (condition)
#define C10_WARP_SIZE 32
#define C10_LAUNCH_BOUNDS_0 __launch_bounds__(256, 4)
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__((threads) <= 1024 ? (threads) : 256)
#define C10_LAUNCH_BOUNDS_2(threads, blocks)                                                                 \
    __launch_bounds__((threads) <= 1024 ? (threads) : 256,                                                   \
                      (threads) * (blocks) <= KILN_THREADS_PER_SM                                            \
                          ? (blocks)                                                                         \
                          : (KILN_THREADS_PER_SM + (threads)-1) / (threads))
#define KILN_THREADS_PER_SM                                                                                  \
    (__CUDA_ARCH__ == 750                                                    ? 1024                          \
     : (__CUDA_ARCH__ > 800 && __CUDA_ARCH__ < 900) || __CUDA_ARCH__ >= 1200 ? 1536                          \
                                                                             : 2048)
/* As in PyTorch, NDEBUG does not turn these off. */
#define CUDA_KERNEL_ASSERT(condition) CUDA_KERNEL_ASSERT_MSG(condition, #condition)
#define CUDA_KERNEL_ASSERT_MSG(condition, message)                                                           \
    if (!(condition)) {                                                                                      \
        assert(!message);                                                                                    \
        __trap();                                                                                            \
    }

/* clang-format off */
namespace c10 { namespace cuda {} }
namespace at { using namespace c10; namespace cuda { using namespace c10::cuda; namespace detail {} } namespace indexing {} namespace native {} }
namespace torch { using namespace at; namespace autograd {} namespace nn { namespace functional {} } }
/* clang-format on */

#endif
