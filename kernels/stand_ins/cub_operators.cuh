/* The operators that CUB had until CUDA 13. A project's own definitions in namespace cub come before these.
 *
 * Serves: stand_ins/cub_operators.cuh */
#if CUB_VERSION >= 300000 && !defined(KILN_STAND_IN_CUB_OPERATORS)
#define KILN_STAND_IN_CUB_OPERATORS

#include <cuda/functional>
#include <cuda/std/functional>

namespace kiln_cub {
using Equality = ::cuda::std::equal_to<>;
using Inequality = ::cuda::std::not_equal_to<>;
using Sum = ::cuda::std::plus<>;
using Difference = ::cuda::std::minus<>;
using Division = ::cuda::std::divides<>;
using Max = ::cuda::maximum<>;
using Min = ::cuda::minimum<>;
} // namespace kiln_cub

namespace cub {
using namespace kiln_cub;
}

#endif
