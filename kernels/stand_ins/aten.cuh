/* The device side of ATen's general headers: the scalar types, the types to accumulate in, and accessors.
 *
 * Serves: ATen/ATen.h ATen/... c10/... THC/... torch/... */
#ifndef KILN_STAND_IN_ATEN
#define KILN_STAND_IN_ATEN

#include <c10/util/complex.h>

namespace at {

class Tensor;

template <class _T> struct OpMathType { typedef _T type; };
#ifdef KILN_STAND_IN_C10_HALVES
template <> struct OpMathType<Half> { typedef float type; };
template <> struct OpMathType<BFloat16> { typedef float type; };
#endif
template <class _T> using opmath_type = typename OpMathType<_T>::type;

/* The second argument says that it is for CUDA. */
template <class _T, bool> struct AccumulateType;
template <class _T> struct AccumulateType<_T, true> {
    typedef std::conditional_t<std::is_integral_v<_T> && !std::is_same_v<_T, bool>, int64_t, opmath_type<_T>>
        type;
};
#ifdef KILN_STAND_IN_C10_HALVES
template <> struct AccumulateType<__half, true> { typedef float type; };
#endif
template <class _T, bool _IS_CUDA> using acc_type = typename AccumulateType<_T, _IS_CUDA>::type;

template <class _T> struct DefaultPtrTraits { typedef _T *PtrType; };
template <class _T> struct RestrictPtrTraits { typedef _T *__restrict__ PtrType; };

template <class _T, size_t _N, template <class> class _Traits = DefaultPtrTraits, class _Index = int64_t>
struct TensorAccessor {
    typedef typename _Traits<_T>::PtrType PtrType;
    PtrType data_;
    const _Index *sizes_, *strides_;

    __device__ TensorAccessor(PtrType __data, const _Index *__sizes, const _Index *__strides)
        : data_(__data), sizes_(__sizes), strides_(__strides) {}
    __device__ _T *data() const {
        return data_;
    }
    __device__ _Index size(_Index __axis) const {
        return sizes_[__axis];
    }
    __device__ _Index stride(_Index __axis) const {
        return strides_[__axis];
    }
    __device__ decltype(auto) operator[](_Index __i) const {
        if constexpr (_N == 1)
            return data_[strides_[0] * __i];
        else
            return TensorAccessor<_T, _N - 1, _Traits, _Index>(data_ + strides_[0] * __i, sizes_ + 1,
                                                               strides_ + 1);
    }
};

/* plugins/source/arguments.c fills this in, and source/signature.cuh knows it by kiln_axes. */
template <class _T, size_t _N, template <class> class _Traits = DefaultPtrTraits, class _Index = int64_t>
struct GenericPackedTensorAccessor {
    static constexpr int kiln_axes = _N;
    typedef _T kiln_element;
    typedef _Index kiln_index;
    typedef typename _Traits<_T>::PtrType PtrType;
    PtrType data_;
    _Index sizes_[_N], strides_[_N];

    __device__ _T *data() const {
        return data_;
    }
    __device__ _Index size(_Index __axis) const {
        return sizes_[__axis];
    }
    __device__ _Index stride(_Index __axis) const {
        return strides_[__axis];
    }
    __device__ decltype(auto) operator[](_Index __i) const {
        return TensorAccessor<_T, _N, _Traits, _Index>(data_, sizes_, strides_)[__i];
    }
};
template <class _T, size_t _N, template <class> class _Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<_T, _N, _Traits, int32_t>;
template <class _T, size_t _N, template <class> class _Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<_T, _N, _Traits, int64_t>;
template <class _T, size_t _N, template <class> class _Traits = DefaultPtrTraits, class _Index = int64_t>
using PackedTensorAccessor = GenericPackedTensorAccessor<_T, _N, _Traits, _Index>;

} // namespace at

#endif
