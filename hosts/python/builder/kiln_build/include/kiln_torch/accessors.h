/* Accessors. A packed one is a kernel's parameter, so it has the layout that NVRTC's stand-in gives it. */
#pragma once

#include "array_ref.h"

namespace at {

template <class T> struct DefaultPtrTraits { using PtrType = T *; };
template <class T> struct RestrictPtrTraits { using PtrType = T *__restrict__; };

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
class TensorAccessor {
    T *data_;
    const Index *sizes_, *strides_;

  public:
    using PtrType = typename Traits<T>::PtrType;
    C10_HOST_DEVICE TensorAccessor(T *data, const Index *sizes, const Index *strides)
        : data_(data), sizes_(sizes), strides_(strides) {}
    IntArrayRef sizes() const { return {sizes_, N}; }
    IntArrayRef strides() const { return {strides_, N}; }
    C10_HOST_DEVICE T *data() const { return data_; }
    C10_HOST_DEVICE Index size(Index axis) const { return sizes_[axis]; }
    C10_HOST_DEVICE Index stride(Index axis) const { return strides_[axis]; }
    C10_HOST_DEVICE decltype(auto) operator[](Index i) const {
        if constexpr (N == 1)
            return data_[strides_[0] * i];
        else
            return TensorAccessor<T, N - 1, Traits, Index>(data_ + strides_[0] * i, sizes_ + 1, strides_ + 1);
    }
};

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
class GenericPackedTensorAccessor {
    typename Traits<T>::PtrType data_;
    Index sizes_[N], strides_[N];

  public:
    using PtrType = typename Traits<T>::PtrType;
    template <class Source>
    GenericPackedTensorAccessor(T *data, const Source *sizes, const Source *strides) : data_(data) {
        std::copy_n(sizes, N, sizes_);
        std::copy_n(strides, N, strides_);
    }
    C10_HOST_DEVICE T *data() const { return data_; }
    C10_HOST_DEVICE Index size(Index axis) const { return sizes_[axis]; }
    C10_HOST_DEVICE Index stride(Index axis) const { return strides_[axis]; }
    C10_HOST_DEVICE decltype(auto) operator[](Index i) const {
        return TensorAccessor<T, N, Traits, Index>(data_, sizes_, strides_)[i];
    }
};

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
using PackedTensorAccessor = GenericPackedTensorAccessor<T, N, Traits, Index>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, Traits, int32_t>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, Traits, int64_t>;

}
