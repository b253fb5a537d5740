/* torch::autograd::Function, as a torch.autograd.Function. */
#pragma once

#include "module.h"

namespace c10 {

/* What AutogradContext::saved_data holds. */
class IValue {
    pybind11::object value_ = pybind11::none();

  public:
    IValue() = default;
    template <class T> IValue(const T &value) : value_(pybind11::detail::to_python(value)) {}
    template <class T> T to() const { return value_.cast<T>(); }
    bool isNone() const { return value_.is_none(); }
    int64_t toInt() const { return to<int64_t>(); }
    int64_t toSymInt() const { return toInt(); }
    double toDouble() const { return to<double>(); }
    bool toBool() const { return to<bool>(); }
    at::Tensor toTensor() const { return kiln::Value(value_).tensor(); }
    std::string toStringRef() const { return to<std::string>(); }
    List<int64_t> toIntList() const { return to<List<int64_t>>(); }
    std::vector<int64_t> toIntVector() const { return toIntList(); }
    std::vector<double> toDoubleVector() const { return to<std::vector<double>>(); }
    std::vector<at::Tensor> toTensorVector() const { return kiln::Value(value_).tensors(); }
    Device toDevice() const { return to<Device>(); }
    ScalarType toScalarType() const { return to<ScalarType>(); }
};

}

namespace torch::autograd {

using Variable = Tensor;
using variable_list = std::vector<Tensor>;
using tensor_list = variable_list;

void increment_version(const Tensor &tensor);
inline bool any_variable_requires_grad(const variable_list &tensors) {
    return std::any_of(tensors.begin(), tensors.end(),
                       [](const Tensor &each) { return each.requires_grad(); });
}

struct AutogradContext {
    std::unordered_map<std::string, IValue> saved_data;
    pybind11::handle python;
    std::vector<size_t> tensor_positions; /* among the arguments */

    void save_for_backward(const variable_list &tensors);
    variable_list get_saved_variables() const;
    void mark_dirty(const variable_list &tensors);
    void mark_non_differentiable(const variable_list &tensors);
    void set_materialize_grads(bool value);
    bool needs_input_grad(size_t tensor_index) const;
};

/* An absent input stands for an argument that is no tensor. */
using input_list = std::vector<optional<Tensor>>;
variable_list apply_function(const std::type_info &type, const input_list &inputs,
                             const std::function<variable_list(AutogradContext *)> &forward,
                             variable_list (*backward)(AutogradContext *, variable_list));

template <class T> struct Function {
    template <class... Arguments> static auto apply(Arguments &&...arguments) {
        using Result = decltype(T::forward(nullptr, std::forward<Arguments>(arguments)...));
        input_list inputs;
        (add_input(inputs, arguments), ...);
        const variable_list outputs = apply_function(
            typeid(T), inputs,
            [&](AutogradContext *context) {
                return variable_list{T::forward(context, std::forward<Arguments>(arguments)...)};
            },
            [](AutogradContext *context, variable_list gradients) -> variable_list {
                return T::backward(context, gradients);
            });
        if constexpr (std::is_same_v<Result, Tensor>)
            return outputs[0];
        else
            return outputs;
    }

  private:
    /* As in PyTorch, a vector of tensors is no tensor, but a TensorList is several. */
    template <class Argument> static void add_input(input_list &inputs, const Argument &argument) {
        if constexpr (std::is_same_v<Argument, Tensor>)
            inputs.push_back(argument);
        else if constexpr (std::is_same_v<Argument, optional<Tensor>>)
            inputs.push_back(argument && argument->defined() ? argument : nullopt);
        else if constexpr (std::is_same_v<Argument, TensorList>)
            inputs.insert(inputs.end(), argument.begin(), argument.end());
        else
            inputs.emplace_back();
    }
};

}
