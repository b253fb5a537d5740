/* How the generated functions reach PyTorch: each calls its op by name, with Python's values. */
#pragma once

#include "tensor.h"

namespace kiln {

namespace py = pybind11;

/* An argument or a result. */
struct Value : py::object {
    explicit Value(py::object value) : py::object(std::move(value)) {}
    Value(std::nullopt_t) : py::object(py::none()) {}
    Value(bool value) : py::object(py::bool_(value)) {}
    Value(double value) : py::object(py::float_(value)) {}
    Value(std::string_view text) : py::object(py::str(std::string(text))) {}
    Value(int64_t value);
    Value(const at::Tensor &tensor);
    Value(const at::Scalar &value);
    Value(const at::Generator &generator) : py::object(generator.defined() ? generator.python : py::none()) {}
    Value(at::ScalarType dtype);
    Value(at::Device device);
    Value(at::Layout layout);
    Value(at::MemoryFormat format);
    template <class T>
    Value(const std::optional<T> &value) : Value(value ? Value(*value) : Value(std::nullopt)) {}
    template <class T> Value(const c10::List<T> &items) : Value(at::ArrayRef<T>(items)) {}
    template <class T, size_t N> Value(const std::array<T, N> &items) : Value(at::ArrayRef<T>(items)) {}
    template <class T> Value(at::ArrayRef<T> items) : py::object(blank_tuple(items.size())) {
        for (size_t i = 0; i < items.size(); i++)
            fill(i, Value(items[i]));
    }

    Value item(size_t index) const;
    at::Tensor tensor() const;
    std::vector<at::Tensor> tensors() const;
    at::Scalar scalar() const;
    at::ScalarType dtype() const;
    at::Device device() const;
    int64_t integer() const;
    double real() const;
    bool truth() const;

    static py::object blank_tuple(size_t size);
    void fill(size_t index, py::object item) const;
};

struct Operator {
    const char *name;     /* such as "add.Tensor" */
    const char *keywords; /* of the last arguments, with blanks between them */
    bool writes;
    PyObject *function = nullptr, *keyword_tuple = nullptr;
    Value operator()(std::initializer_list<Value> arguments);
};

/* These skip the dispatcher for the usual new tensor. For any other they give an undefined one. */
at::Tensor allocate(at::IntArrayRef sizes, const at::TensorOptions &options,
                    std::optional<at::MemoryFormat> format = {});
at::Tensor allocate_like(const at::Tensor &model, const at::TensorOptions &options,
                         std::optional<at::MemoryFormat> format);
at::Tensor zeroed(at::Tensor tensor);

std::optional<at::MemoryFormat> one_format(const at::TensorOptions &options,
                                           std::optional<at::MemoryFormat> format);
inline at::Tensor with_grad(at::Tensor made, const at::TensorOptions &options) {
    return options.requires_grad() ? made.set_requires_grad(true) : made;
}

/* A `with` block of Python's, for as long as this lasts. */
class With {
    py::object manager_;

  public:
    explicit With(py::object manager);
    With(const With &) = delete;
    ~With();
};

}
