/* The names and sizes of dtypes, devices and layouts. */
#include "runtime.h"

namespace c10 {

const char *toString(ScalarType type) {
#define X(T, name, number, in_python)                                                                        \
    if (type == k##name)                                                                                     \
        return #name;
    KILN_SCALAR_TYPES(X)
#undef X
    return "UNKNOWN_SCALAR";
}

size_t elementSize(ScalarType type) {
#define X(T, name, number, in_python)                                                                        \
    if (type == k##name)                                                                                     \
        return sizeof(T);
    KILN_SCALAR_TYPES(X)
#undef X
    AT_ERROR("Unknown ScalarType");
}

ScalarType promoteTypes(ScalarType a, ScalarType b) { return at::promote_types(a, b); }
ScalarType get_default_dtype_as_scalartype() {
    return kiln::ask(BRIDGE(torch).attr("get_default_dtype").get()).dtype();
}

Scalar Scalar::operator-() const {
    TORCH_CHECK(!isBoolean(), "torch boolean negative, the `-` operator, is not supported.");
    return isComplex() ? Scalar(-toComplexDouble()) : isIntegral() ? Scalar(-integer_) : Scalar(-real_);
}

std::ostream &operator<<(std::ostream &to, const Scalar &value) {
    if (value.isComplex())
        return to << std::complex(value.toComplexDouble().real(), value.toComplexDouble().imag());
    return value.isBoolean()    ? to << (value.toBool() ? "true" : "false")
           : value.isIntegral() ? to << value.toLong()
                                : to << value.toDouble();
}

static const struct {
    DeviceType type;
    const char *name, *lower_name;
} device_types[] = {{kCPU, "CPU", "cpu"},    {kCUDA, "CUDA", "cuda"}, {kHIP, "HIP", "hip"},
                    {kMeta, "META", "meta"}, {kXPU, "XPU", "xpu"},    {kMPS, "MPS", "mps"}};

std::string DeviceTypeName(DeviceType type, bool lower_case) {
    for (const auto &each : device_types)
        if (each.type == type)
            return lower_case ? each.lower_name : each.name;
    AT_ERROR("Unknown device: ", int(type));
}

Device::Device(const std::string &name) : index_(-1) {
    const size_t colon = name.find(':');
    const auto found = std::find_if(std::begin(device_types), std::end(device_types), [&](const auto &each) {
        return name.substr(0, colon) == each.lower_name;
    });
    TORCH_CHECK(found != std::end(device_types), "Invalid device string: '", name, "'");
    type_ = found->type;
    if (colon != name.npos)
        index_ = std::abs(atoi(name.c_str() + colon + 1));
    TORCH_CHECK(str() == name, "Invalid device string: '", name, "'");
}

std::ostream &operator<<(std::ostream &to, Layout layout) {
    return to << std::array{"Strided", "Sparse", "SparseCsr"}[size_t(layout)];
}

std::ostream &operator<<(std::ostream &to, MemoryFormat format) {
    return to << std::array{"Contiguous", "Preserve", "ChannelsLast", "ChannelsLast3d"}[size_t(format)];
}

std::ostream &operator<<(std::ostream &to, const TensorOptions &options) {
    return to << "TensorOptions(dtype=" << options.dtype() << ", device=" << options.device()
              << ", layout=" << options.layout() << ")";
}

}

std::string_view caffe2::TypeMeta::name() const {
#define X(T, name, number, in_python)                                                                        \
    if (type_ == k##name)                                                                                    \
        return #T;
    KILN_SCALAR_TYPES(X)
#undef X
    return "nullptr (uninitialized)";
}
