/* ATen's free functions and operators, and indexing. */
#pragma once

#include "operator.h"

#include <generated/functions.h>

namespace at {

inline int64_t numel(const Tensor &tensor) { return tensor.numel(); }
inline int64_t size(const Tensor &tensor, int64_t axis) { return tensor.size(axis); }
inline int64_t stride(const Tensor &tensor, int64_t axis) { return tensor.stride(axis); }
inline bool is_floating_point(const Tensor &tensor) { return tensor.is_floating_point(); }
inline bool is_complex(const Tensor &tensor) { return tensor.is_complex(); }
inline Tensor var(const Tensor &tensor, int axis) { return tensor.var(axis); }
inline Tensor std(const Tensor &tensor, int axis) { return tensor.std(axis); }
inline optional<Device> device_of(const Tensor &tensor) {
    return tensor.defined() ? optional<Device>(tensor.device()) : nullopt;
}
inline optional<Device> device_of(const optional<Tensor> &tensor) {
    return tensor ? device_of(*tensor) : nullopt;
}
inline optional<Device> device_of(TensorList all) { return all.empty() ? nullopt : device_of(all[0]); }

/* A number on the left takes the tensor's dtype first, where the operator does not commute. */
#define KILN_OPERATOR(op, method, reversed)                                                                  \
    inline Tensor operator op(const Tensor &x, const Tensor &y) { return x.method(y); }                      \
    inline Tensor operator op(const Tensor &x, const Scalar &y) { return x.method(y); }                      \
    inline Tensor operator op(const Scalar &x, const Tensor &y) { return reversed; }
KILN_OPERATOR(+, add, y.add(x))
KILN_OPERATOR(*, mul, y.mul(x))
KILN_OPERATOR(-, sub, at::empty_like(y).fill_(x).sub_(y))
KILN_OPERATOR(/, div, at::empty_like(y).fill_(x).div_(y))
KILN_OPERATOR(%, remainder, at::empty_like(y).fill_(x).remainder_(y))
KILN_OPERATOR(&, bitwise_and, y.bitwise_and(x))
KILN_OPERATOR(|, bitwise_or, y.bitwise_or(x))
KILN_OPERATOR(^, bitwise_xor, y.bitwise_xor(x))
KILN_OPERATOR(<, lt, y.gt(x))
KILN_OPERATOR(<=, le, y.ge(x))
KILN_OPERATOR(>, gt, y.lt(x))
KILN_OPERATOR(>=, ge, y.le(x))
KILN_OPERATOR(==, eq, y.eq(x))
KILN_OPERATOR(!=, ne, y.ne(x))
#undef KILN_OPERATOR

Tensor from_blob(void *data, IntArrayRef sizes, optional<IntArrayRef> strides,
                 std::function<void(void *)> deleter, const TensorOptions &options = {});
inline Tensor from_blob(void *data, IntArrayRef sizes, const TensorOptions &options = {}) {
    return from_blob(data, sizes, nullopt, nullptr, options);
}
inline Tensor from_blob(void *data, IntArrayRef sizes, IntArrayRef strides,
                        const TensorOptions &options = {}) {
    return from_blob(data, sizes, strides, nullptr, options);
}
inline Tensor from_blob(void *data, IntArrayRef sizes, std::function<void(void *)> deleter,
                        const TensorOptions &options = {}) {
    return from_blob(data, sizes, nullopt, deleter, options);
}

namespace indexing {

constexpr std::nullopt_t None = std::nullopt;
constexpr struct EllipsisIndexType {
} Ellipsis;

struct Slice {
    optional<int64_t> start, stop, step;
    Slice(optional<int64_t> from = None, optional<int64_t> to = None, optional<int64_t> by = None)
        : start(from), stop(to), step(by) {}
};

struct TensorIndex {
    kiln::Value value;
    TensorIndex(std::nullopt_t) : value(None) {}
    TensorIndex(EllipsisIndexType) : value(pybind11::detail::builtin("Ellipsis")) {}
    TensorIndex(const char *dots) : TensorIndex(Ellipsis) {
        TORCH_CHECK_VALUE(std::string_view(dots) == "...", "Expected \"...\" as an index, but got \"", dots,
                          "\"");
    }
    template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0>
    TensorIndex(T index) : value(std::conditional_t<std::is_same_v<T, bool>, bool, int64_t>(index)) {}
    TensorIndex(const Slice &slice);
    TensorIndex(const Tensor &indices) : value(indices) {}
};

}
}

namespace kiln {

/* What torch::tensor takes: a number, a vector, or lists of those in braces. */
struct TensorData {
    std::vector<at::Scalar> values;
    std::vector<int64_t> sizes;
    std::optional<at::ScalarType> dtype; /* none for the default one */
    TensorData() : sizes{0} {}
    template <class T, std::enable_if_t<std::is_convertible_v<T, at::Scalar>, int> = 0>
    TensorData(T value) : values{at::Scalar(value)}, dtype(dtype_for<T>()) {}
    template <class T>
    TensorData(at::ArrayRef<T> items)
        : values(items.begin(), items.end()), sizes{int64_t(items.size())}, dtype(dtype_for<T>()) {}
    template <class T> TensorData(const std::vector<T> &items) : TensorData(at::ArrayRef<T>(items)) {}
    TensorData(std::initializer_list<TensorData> rows);

    template <class T> static std::optional<at::ScalarType> dtype_for() {
        if constexpr (std::is_floating_point_v<T>)
            return std::nullopt;
        else if constexpr (std::is_integral_v<T> && sizeof(T) >= sizeof(int))
            return at::kLong;
        else
            return c10::CppTypeToScalarType<T>::value;
    }
};

}

namespace torch {
Tensor tensor(const kiln::TensorData &data, const TensorOptions &options = {});
namespace indexing = at::indexing;
namespace utils {
inline Tensor flatten_dense_tensors(TensorList all) { return at::flatten_dense_tensors(all); }
inline std::vector<Tensor> unflatten_dense_tensors(const Tensor &flat, TensorList all) {
    return at::unflatten_dense_tensors(flat, all);
}
}
}
