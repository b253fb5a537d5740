/* The host side of at::cuda::detail::TensorInfo. */
#pragma once

#include "cuda_context.h"

#include <stand_ins/aten_tensor_info.cuh>

namespace at::cuda::detail {

template <class T, class Index> TensorInfo<T, Index> getTensorInfo(const Tensor &tensor) {
    TORCH_CHECK(tensor.dim() < MAX_TENSORINFO_DIMS, "CUDA Tensors cannot have more than 25 dimensions");
    TensorInfo<T, Index> info = {tensor.data_ptr<T>(), {}, {}, int(tensor.dim())};
    std::copy_n(tensor.sizes().data(), info.dims, info.sizes);
    std::copy_n(tensor.strides().data(), info.dims, info.strides);
    return info;
}

}
