/* The commonest functions of torch::nn::functional. Each calls its namesake in Python, whose defaults it
 * shares. */
#pragma once

#include "cast.h"
#include "functions.h"

namespace torch {

constexpr std::string_view kConstant = "constant", kReflect = "reflect", kReplicate = "replicate",
                           kCircular = "circular", kNearest = "nearest", kLinear = "linear",
                           kBilinear = "bilinear", kBicubic = "bicubic", kTrilinear = "trilinear",
                           kArea = "area", kZeros = "zeros", kBorder = "border", kReflection = "reflection";

namespace nn::functional {

#define KILN_OPTION(name, ...)                                                                               \
    auto name(__VA_ARGS__ value) const {                                                                     \
        auto copy = *this;                                                                                   \
        return copy.keywords.insert_or_assign(#name, pybind11::detail::to_python(value)), copy;              \
    }
#define KILN_FUNCTION(name, Options, ...)                                                                    \
    struct Options {                                                                                         \
        std::map<std::string, pybind11::object> keywords;                                                    \
        __VA_ARGS__                                                                                          \
    };                                                                                                       \
    inline Tensor name(const Tensor &input, const Options &options) {                                        \
        return call_python(#name, {input}, options.keywords);                                                \
    }

inline Tensor call_python(const char *name, const std::vector<Tensor> &inputs,
                          const std::map<std::string, pybind11::object> &keywords) {
    return pybind11::detail::bridge("call_functional")(name, inputs, keywords).cast<Tensor>();
}

/* clang-format off */
KILN_FUNCTION(pad, PadFuncOptions,
    PadFuncOptions(std::vector<int64_t> sizes) : keywords{{"pad", pybind11::cast(sizes)}} {}
    KILN_OPTION(mode, std::string_view) KILN_OPTION(value, double))
KILN_FUNCTION(softmax, SoftmaxFuncOptions,
    SoftmaxFuncOptions(int64_t axis) : keywords{{"dim", pybind11::cast(axis)}} {}
    KILN_OPTION(dtype, optional<Dtype>))
KILN_FUNCTION(normalize, NormalizeFuncOptions, KILN_OPTION(p, double) KILN_OPTION(dim, int64_t) KILN_OPTION(eps, double))
KILN_FUNCTION(interpolate, InterpolateFuncOptions,
    KILN_OPTION(size, optional<std::vector<int64_t>>) KILN_OPTION(scale_factor, optional<std::vector<double>>)
    KILN_OPTION(mode, std::string_view) KILN_OPTION(align_corners, optional<bool>) KILN_OPTION(antialias, bool))
struct GridSampleFuncOptions {
    std::map<std::string, pybind11::object> keywords;
    KILN_OPTION(mode, std::string_view) KILN_OPTION(padding_mode, std::string_view) KILN_OPTION(align_corners, optional<bool>)
};
/* clang-format on */
#undef KILN_FUNCTION
#undef KILN_OPTION

inline Tensor normalize(const Tensor &input) { return normalize(input, {}); }
inline Tensor grid_sample(const Tensor &input, const Tensor &grid,
                          const GridSampleFuncOptions &options = {}) {
    return call_python("grid_sample", {input, grid}, options.keywords);
}
using at::gelu, at::linear, at::one_hot, at::relu, at::silu;

}
}
