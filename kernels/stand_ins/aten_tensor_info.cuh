/* A tensor with any number of axes, as a kernel's parameter.
 *
 * Serves: ATen/cuda/detail/IndexUtils.cuh ATen/cuda/detail/TensorInfo.cuh */
#ifndef KILN_STAND_IN_ATEN_TENSOR_INFO
#define KILN_STAND_IN_ATEN_TENSOR_INFO

#include <ATen/ATen.h>

#define MAX_TENSORINFO_DIMS 25

namespace at::cuda::detail {

template <class _T, class _Index> struct TensorInfo {
    _T *data;
    _Index sizes[MAX_TENSORINFO_DIMS], strides[MAX_TENSORINFO_DIMS];
    int dims;
};

/* From a position in row-major order. _DIMS is -1 where the count of axes is known only at run time. */
template <class _T, class _Index, int _DIMS> struct IndexToOffset {
    static __host__ __device__ _Index get(_Index __position, const TensorInfo<_T, _Index> &__info) {
        _Index __offset = 0;
        for (int __axis = (_DIMS < 0 ? __info.dims : _DIMS) - 1; __axis > 0; __axis--) {
            __offset += __position % __info.sizes[__axis] * __info.strides[__axis];
            __position /= __info.sizes[__axis];
        }
        return __offset + __position * __info.strides[0];
    }
};

} // namespace at::cuda::detail

#endif
