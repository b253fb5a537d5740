/* Devices, layouts and TensorOptions. */
#pragma once

#include "scalar_type.h"

namespace c10 {

enum class DeviceType : int8_t { CPU = 0, CUDA = 1, HIP = 6, Meta = 9, XPU = 12, MPS = 13 };
constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA, kHIP = DeviceType::HIP,
                     kMeta = DeviceType::Meta, kXPU = DeviceType::XPU, kMPS = DeviceType::MPS;
using DeviceIndex = int8_t;
std::string DeviceTypeName(DeviceType type, bool lower_case = false);
inline std::ostream &operator<<(std::ostream &to, DeviceType type) {
    return to << DeviceTypeName(type, true);
}

class Device {
    DeviceType type_;
    DeviceIndex index_;

  public:
    using Type = DeviceType;
    Device(DeviceType type, DeviceIndex index = -1) : type_(type), index_(index) {}
    Device(const std::string &name);
    DeviceType type() const { return type_; }
    DeviceIndex index() const { return index_; }
    void set_index(DeviceIndex index) { index_ = index; }
    bool has_index() const { return index_ != -1; }
    bool is_cpu() const { return type_ == kCPU; }
    bool is_cuda() const { return type_ == kCUDA; }
    bool is_meta() const { return type_ == kMeta; }
    std::string str() const { return has_index() ? c10::str(type_, ":", +index_) : c10::str(type_); }
    bool operator==(const Device &other) const { return type_ == other.type_ && index_ == other.index_; }
    bool operator!=(const Device &other) const { return !(*this == other); }
};
inline std::ostream &operator<<(std::ostream &to, const Device &device) { return to << device.str(); }

enum class Layout : int8_t { Strided, Sparse, SparseCsr };
constexpr Layout kStrided = Layout::Strided, kSparse = Layout::Sparse, kSparseCsr = Layout::SparseCsr;
enum class MemoryFormat : int8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };
std::ostream &operator<<(std::ostream &to, Layout layout);
std::ostream &operator<<(std::ostream &to, MemoryFormat format);
#define LEGACY_CONTIGUOUS_MEMORY_FORMAT ::c10::MemoryFormat::Contiguous

class TensorOptions {
    optional<ScalarType> dtype_;
    optional<Device> device_;
    optional<Layout> layout_;
    optional<bool> requires_grad_, pinned_memory_;
    optional<MemoryFormat> memory_format_;

    template <class T> TensorOptions with(optional<T> TensorOptions::*member, optional<T> value) const {
        TensorOptions copy = *this;
        copy.*member = value;
        return copy;
    }

  public:
    TensorOptions() = default;
    TensorOptions(ScalarType dtype) : dtype_(dtype) {}
    TensorOptions(caffe2::TypeMeta dtype) : dtype_(dtype.toScalarType()) {}
    TensorOptions(Layout layout) : layout_(layout) {}
    TensorOptions(MemoryFormat format) : memory_format_(format) {}
    template <class... Parts, std::enable_if_t<std::is_constructible_v<Device, Parts &&...>, int> = 0>
    TensorOptions(Parts &&...parts) : device_(Device(parts...)) {}

    TensorOptions dtype(optional<ScalarType> value) const { return with(&TensorOptions::dtype_, value); }
    TensorOptions dtype(caffe2::TypeMeta value) const { return dtype(value.toScalarType()); }
    template <class T> TensorOptions dtype() const { return dtype(CppTypeToScalarType<T>::value); }
    TensorOptions device(optional<Device> value) const { return with(&TensorOptions::device_, value); }
    TensorOptions device(DeviceType type, DeviceIndex index) const { return device(Device(type, index)); }
    TensorOptions device_index(DeviceIndex index) const { return device(kCUDA, index); }
    TensorOptions layout(optional<Layout> value) const { return with(&TensorOptions::layout_, value); }
    TensorOptions requires_grad(optional<bool> value) const {
        return with(&TensorOptions::requires_grad_, value);
    }
    TensorOptions pinned_memory(optional<bool> value) const {
        return with(&TensorOptions::pinned_memory_, value);
    }
    TensorOptions memory_format(optional<MemoryFormat> value) const {
        return with(&TensorOptions::memory_format_, value);
    }

    caffe2::TypeMeta dtype() const { return dtype_ ? scalarTypeToTypeMeta(*dtype_) : get_default_dtype(); }
    Device device() const { return device_.value_or(kCPU); }
    DeviceIndex device_index() const { return device().index(); }
    Layout layout() const { return layout_.value_or(kStrided); }
    bool requires_grad() const { return requires_grad_.value_or(false); }
    bool pinned_memory() const { return pinned_memory_.value_or(false); }
    bool has_dtype() const { return dtype_.has_value(); }
    bool has_device() const { return device_.has_value(); }
    bool type_equal(const TensorOptions &other) const {
        return dtype() == other.dtype() && device().type() == other.device().type() &&
               layout() == other.layout();
    }

    optional<ScalarType> scalar_type_opt() const { return dtype_; }
    optional<Device> device_opt() const { return device_; }
    optional<Layout> layout_opt() const { return layout_; }
    optional<bool> pinned_memory_opt() const { return pinned_memory_; }
    optional<MemoryFormat> memory_format_opt() const { return memory_format_; }
};
std::ostream &operator<<(std::ostream &to, const TensorOptions &options);

inline TensorOptions dtype(ScalarType value) { return value; }
inline TensorOptions dtype(caffe2::TypeMeta value) { return value; }
template <class T> TensorOptions dtype() { return CppTypeToScalarType<T>::value; }
inline TensorOptions device(Device value) { return value; }
inline TensorOptions layout(Layout value) { return value; }
inline TensorOptions memory_format(MemoryFormat value) { return value; }
inline TensorOptions requires_grad(bool value = true) { return TensorOptions().requires_grad(value); }

}
