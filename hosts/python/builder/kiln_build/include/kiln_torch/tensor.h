/* at::Tensor: a counted handle to a tensor of Python's, which keeps a copy of its address, sizes and strides.
 * Most methods are generated from PyTorch's schemas. */
#pragma once

#include "accessors.h"
#include "object.h"
#include "options.h"

namespace kiln {

/* It moves on whenever a tensor may have changed: as Python calls in, and after an op that writes. */
extern std::atomic<uint64_t> epoch;

struct TensorState {
    std::atomic<int32_t> uses{1};
    PyObject *object = nullptr;
    uint64_t read_at = 0;
    void *data = nullptr;
    bool has_data = false;
    c10::ScalarType dtype = c10::ScalarType::Undefined;
    c10::Device device = c10::kCPU;
    c10::Layout layout = c10::kStrided;
    int64_t numel = 0, dim = 0, capacity = 6;
    int64_t *sizes = room, *strides = room + 6;
    int64_t room[12];
};

}

namespace c10::cuda {
class CUDAStream;
}

namespace at {

class Tensor;
class Generator {
  public:
    pybind11::object python;
    bool defined() const { return bool(python); }
};
using TensorList = ArrayRef<Tensor>;
using TensorBase = Tensor;
namespace indexing {
struct TensorIndex;
}
namespace Reduction {
enum Reduction { None, Mean, Sum };
}

/* What Tensor::type() gives. */
struct DeprecatedTypeProperties {
    DeviceType device;
    ScalarType dtype;
    bool is_cuda() const { return device == kCUDA; }
    DeviceType device_type() const { return device; }
    ScalarType scalarType() const { return dtype; }
    TensorOptions options(int16_t index = -1) const { return TensorOptions(dtype).device(device, index); }
    operator TensorOptions() const { return options(); }
    std::string toString() const { return str(DeviceTypeName(device), dtype, "Type"); }
    bool operator==(const DeprecatedTypeProperties &b) const {
        return device == b.device && dtype == b.dtype;
    }
    bool operator!=(const DeprecatedTypeProperties &b) const { return !(*this == b); }
    friend std::ostream &operator<<(std::ostream &to, const DeprecatedTypeProperties &type) {
        return to << type.toString();
    }
};
inline DeprecatedTypeProperties CPU(ScalarType dtype) { return {kCPU, dtype}; }
inline DeprecatedTypeProperties CUDA(ScalarType dtype) { return {kCUDA, dtype}; }

class Tensor {
    kiln::TensorState *state_ = nullptr;

    const kiln::TensorState &read_again() const;
    const kiln::TensorState &state() const {
        return C10_LIKELY(state_ && state_->read_at == kiln::epoch.load(std::memory_order_relaxed))
                   ? *state_
                   : read_again();
    }
    void release();
    void *data_of_type(ScalarType wanted) const;
    void require_axes(size_t count) const;
    size_t wrap(int64_t axis) const;

  public:
    Tensor() = default;
    Tensor(const Tensor &other) : state_(other.state_) {
        if (state_)
            state_->uses.fetch_add(1, std::memory_order_relaxed);
    }
    Tensor(Tensor &&other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
    ~Tensor() {
        if (state_)
            release();
    }
    Tensor &operator=(Tensor other) &noexcept {
        std::swap(state_, other.state_);
        return *this;
    }
    /* As in x[0] = 1, these write into the view. */
    Tensor &operator=(Tensor other) && { return copy_(other); }
    Tensor &operator=(const Scalar &value) && { return fill_(value); }

    static Tensor from_python(PyObject *tensor);
    PyObject *python() const { return state_ ? state_->object : nullptr; }

    bool defined() const { return state_; }
    void reset() { *this = Tensor(); }
    bool is_same(const Tensor &other) const { return python() == other.python(); }
    int64_t dim() const { return state().dim; }
    int64_t ndimension() const { return dim(); }
    int64_t numel() const { return state().numel; }
    IntArrayRef sizes() const { return {state().sizes, size_t(dim())}; }
    IntArrayRef strides() const;
    int64_t size(int64_t axis) const {
        return state().sizes[uint64_t(axis) < uint64_t(dim()) ? axis : wrap(axis)];
    }
    int64_t stride(int64_t axis) const { return strides()[wrap(axis)]; }
    int64_t sym_size(int64_t axis) const { return size(axis); }
    int64_t sym_stride(int64_t axis) const { return stride(axis); }
    int64_t sym_numel() const { return numel(); }
    IntArrayRef sym_sizes() const { return sizes(); }
    int64_t storage_offset() const;
    bool is_contiguous(MemoryFormat format = MemoryFormat::Contiguous) const;
    bool is_non_overlapping_and_dense() const;
    MemoryFormat suggest_memory_format(bool exact_match = false) const;
    Tensor contiguous(MemoryFormat format = MemoryFormat::Contiguous) const;

    ScalarType scalar_type() const { return state().dtype; }
    caffe2::TypeMeta dtype() const { return scalarTypeToTypeMeta(scalar_type()); }
    int64_t element_size() const { return elementSize(scalar_type()); }
    size_t itemsize() const { return element_size(); }
    size_t nbytes() const { return numel() * itemsize(); }
    bool is_floating_point() const { return isFloatingType(scalar_type()); }
    bool is_complex() const { return isComplexType(scalar_type()); }
    Device device() const;
    DeviceIndex get_device() const { return device().index(); }
    bool is_cuda() const { return state().device.is_cuda(); }
    bool is_cpu() const { return defined() && state().device.is_cpu(); }
    bool is_meta() const { return state().device.is_meta(); }
    Layout layout() const { return state().layout; }
    bool is_sparse() const { return layout() == kSparse; }
    TensorOptions options() const { return TensorOptions(scalar_type()).device(device()).layout(layout()); }
    DeprecatedTypeProperties type() const { return {device().type(), scalar_type()}; }
    std::string toString() const { return defined() ? type().toString() : "UndefinedType"; }

    void *data_ptr() const;
    void *mutable_data_ptr() const { return data_ptr(); }
    const void *const_data_ptr() const { return data_ptr(); }
    template <class T> T *data_ptr() const {
        return static_cast<T *>(data_of_type(CppTypeToScalarType<std::remove_const_t<T>>::value));
    }
    template <class T> T *mutable_data_ptr() const { return data_ptr<T>(); }
    template <class T> const T *const_data_ptr() const { return data_ptr<T>(); }
    template <class T> T *data() const { return data_ptr<T>(); }
    template <class T> T item() const { return item().template to<T>(); }

    template <class T, size_t N> TensorAccessor<T, N> accessor() const & {
        require_axes(N);
        return {data_ptr<T>(), sizes().data(), strides().data()};
    }
    template <class T, size_t N> TensorAccessor<T, N> accessor() && = delete;
    template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
    GenericPackedTensorAccessor<T, N, Traits, Index> generic_packed_accessor() const {
        require_axes(N);
        return {data_ptr<T>(), sizes().data(), strides().data()};
    }
    template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
    auto packed_accessor() const {
        return generic_packed_accessor<T, N, Traits, Index>();
    }
    template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
    auto packed_accessor32() const {
        TORCH_CHECK(numel() <= INT32_MAX,
                    "numel needs to be smaller than int32_t max; otherwise, please use packed_accessor64");
        return generic_packed_accessor<T, N, Traits, int32_t>();
    }
    template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
    auto packed_accessor64() const {
        return generic_packed_accessor<T, N, Traits, int64_t>();
    }

    bool requires_grad() const;
    const Tensor &set_requires_grad(bool value) const;
    const Tensor &requires_grad_(bool value = true) const { return set_requires_grad(value); }
    void backward(const optional<Tensor> &gradient) const;
    void backward() const;
    bool is_leaf() const;
    Tensor grad() const;
    Tensor data() const;

    bool has_storage() const { return state().has_data; }
    void record_stream(const c10::cuda::CUDAStream &stream) const;
    Tensor conj() const;
    Tensor cpu() const { return to(options().device(kCPU)); }
    Tensor cuda() const { return to(options().device(kCUDA)); }
    Tensor toType(ScalarType type) const { return to(type); }
    Tensor to(caffe2::TypeMeta type, bool non_blocking = false, bool copy = false) const {
        return to(type.toScalarType(), non_blocking, copy);
    }
    Tensor to(Device device, caffe2::TypeMeta type, bool non_blocking = false, bool copy = false) const {
        return to(device, type.toScalarType(), non_blocking, copy);
    }
    Tensor var(int axis) const { return var(IntArrayRef{axis}); }
    Tensor std(int axis) const { return std(IntArrayRef{axis}); }

    Tensor operator[](int64_t index) const { return select(0, index); }
    Tensor operator[](const Tensor &index) const;
    Tensor index(ArrayRef<indexing::TensorIndex> indices) const;
    Tensor index(std::initializer_list<indexing::TensorIndex> indices) const;
    Tensor &index_put_(ArrayRef<indexing::TensorIndex> indices, const Tensor &values);
    Tensor &index_put_(ArrayRef<indexing::TensorIndex> indices, const Scalar &value);
    Tensor &index_put_(std::initializer_list<indexing::TensorIndex> indices, const Tensor &values);
    Tensor &index_put_(std::initializer_list<indexing::TensorIndex> indices, const Scalar &value);

    Tensor operator-() const { return neg(); }
    Tensor operator~() const { return bitwise_not(); }
#define KILN_ASSIGNMENT(op, method)                                                                          \
    Tensor &operator op(const Tensor &other) { return method(other); }                                       \
    Tensor &operator op(const Scalar &other) { return method(other); }
    /* clang-format off */
    KILN_ASSIGNMENT(+=, add_) KILN_ASSIGNMENT(-=, sub_) KILN_ASSIGNMENT(*=, mul_) KILN_ASSIGNMENT(/=, div_)
    KILN_ASSIGNMENT(&=, bitwise_and_) KILN_ASSIGNMENT(|=, bitwise_or_) KILN_ASSIGNMENT(^=, bitwise_xor_)
    /* clang-format on */
#undef KILN_ASSIGNMENT

#include <generated/methods.h>
};

std::ostream &operator<<(std::ostream &to, const Tensor &tensor);

}
