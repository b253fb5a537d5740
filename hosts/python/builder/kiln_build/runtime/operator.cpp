/* ATen's arguments and results as Python's values, and the call of an op. */
#include "runtime.h"

namespace kiln {

Value::Value(int64_t value) : py::object(owned(python.PyLong_FromLongLong(value))) {}
Value::Value(const at::Tensor &tensor) : py::object(tensor.defined() ? tensor.python() : python.none) {}
Value::Value(at::Layout layout) : py::object(BRIDGE(LAYOUTS)[int(layout)].get()) {}
Value::Value(at::MemoryFormat format) : py::object(BRIDGE(MEMORY_FORMATS)[int(format)].get()) {}

Value::Value(const at::Scalar &value)
    : py::object(value.isBoolean()    ? Value(value.toBool())
                 : value.isIntegral() ? Value(value.toLong())
                 : value.isFloatingPoint()
                     ? Value(value.toDouble())
                     : ask(py::detail::builtin("complex"), value.toComplexDouble().real(),
                           value.toComplexDouble().imag())) {}

static py::handle python_dtype(at::ScalarType dtype) {
    static PyObject *known[size_t(at::ScalarType::Undefined) + 1];
    PyObject *&found = known[size_t(dtype)];
#define X(T, name, number, in_python)                                                                        \
    if (!found && dtype == at::k##name)                                                                      \
        found = BRIDGE(torch).attr(#in_python).get().ptr();
    KILN_SCALAR_TYPES(X)
#undef X
    TORCH_CHECK(found, "the dtype is undefined");
    return found;
}
Value::Value(at::ScalarType dtype) : py::object(python_dtype(dtype)) {}

static py::handle python_device(at::Device device) {
    static auto &known = *new std::map<std::pair<at::DeviceType, at::DeviceIndex>, py::object>;
    py::object &found = known[{device.type(), device.index()}];
    return found ? found : found = ask(BRIDGE(device), device.str());
}
Value::Value(at::Device device) : py::object(python_device(device)) {}

Value Value::item(size_t index) const { return Value(py::object((*this)[index])); }
at::Tensor Value::tensor() const { return is_none() ? at::Tensor() : cast<at::Tensor>(); }
at::Scalar Value::scalar() const { return cast<at::Scalar>(); }
at::Device Value::device() const { return std::string(py::str(*this)); }
int64_t Value::integer() const { return cast<int64_t>(); }
double Value::real() const { return cast<double>(); }
bool Value::truth() const { return cast<bool>(); }

std::vector<at::Tensor> Value::tensors() const {
    std::vector<at::Tensor> all;
    for (const py::handle each : *this)
        all.push_back(Value(py::object(each)).tensor());
    return all;
}

/* An op gives a dtype as its number. */
at::ScalarType Value::dtype() const {
#define X(T, name, number, in_python)                                                                        \
    if (type_of(*this) == python.int_type ? integer() == number : is(python_dtype(at::k##name)))             \
        return at::k##name;
    KILN_SCALAR_TYPES(X)
#undef X
    throw c10::TypeError("Kiln's extensions lack the dtype " + std::string(py::str(*this)));
}

py::object Value::blank_tuple(size_t size) { return owned(python.PyTuple_New(size)); }
void Value::fill(size_t index, py::object item) const {
    python.PyTuple_SetItem(ptr(), index, item.release().ptr());
}

Value Operator::operator()(std::initializer_list<Value> arguments) {
    require_pythons_thread();
    if (!function) {
        keyword_tuple = py::tuple(py::str(keywords).attr("split")()).release().ptr();
        function = ask(BRIDGE(aten_operator), name).release().ptr();
    }
    const size_t first_keyword = arguments.size() - python.PyObject_Size(keyword_tuple);
    const Value positional(Value::blank_tuple(first_keyword));
    const py::object named = keywords[0] ? owned(python.PyDict_New()) : py::object();
    for (size_t i = 0; i < arguments.size(); i++) {
        if (i < first_keyword)
            positional.fill(i, arguments.begin()[i]);
        else
            python.PyObject_SetItem(named.ptr(), python.PyTuple_GetItem(keyword_tuple, i - first_keyword),
                                    arguments.begin()[i].ptr());
    }
    const auto plainly = without_torch_function();
    PyObject *result = python.PyObject_Call(function, positional.ptr(), named.ptr());
    epoch += writes;
    return Value(owned(result));
}

at::Tensor allocate(at::IntArrayRef sizes, const at::TensorOptions &options,
                    std::optional<at::MemoryFormat> format) {
    static PyObject *allocators[INT8_MAX + 2];
    const at::Device device = options.device();
    int64_t strides[16], span = 1;
    if (!options.has_dtype() || !(device.is_cpu() || device.is_cuda()) || options.layout() != at::kStrided ||
        options.pinned_memory() || sizes.size() > std::size(strides) ||
        one_format(options, format).value_or(at::MemoryFormat::Contiguous) != at::MemoryFormat::Contiguous ||
        ask(BRIDGE(count_dispatch_modes)).integer())
        return {};
    for (size_t axis = sizes.size(); axis--;)
        if (strides[axis] = span;
            sizes[axis] < 0 || __builtin_mul_overflow(span, std::max<int64_t>(sizes[axis], 1), &span))
            return {};
    const int gpu = device.is_cpu()       ? -1
                    : device.index() >= 0 ? device.index()
                                          : ask(BRIDGE(current_gpu)).integer();
    PyObject *&allocator = allocators[gpu + 1];
    allocator = allocator ? allocator : ask(BRIDGE(allocator), gpu).release().ptr();
    return ask(allocator, Value(sizes), Value(at::IntArrayRef(strides, sizes.size())),
               *options.scalar_type_opt())
        .tensor();
}

/* The result keeps the model's strides, even those of axes with one element. */
at::Tensor allocate_like(const at::Tensor &model, const at::TensorOptions &options,
                         std::optional<at::MemoryFormat> format) {
    if (!model.defined() || model.layout() != at::kStrided ||
        type_of(model.python()) != BRIDGE(Tensor).ptr() || one_format(options, format))
        return {};
    for (int64_t axis = model.dim(), span = 1; axis--; span *= std::max<int64_t>(model.size(axis), 1))
        if (model.stride(axis) != span)
            return {};
    return allocate(model.sizes(), options.dtype(options.scalar_type_opt().value_or(model.scalar_type()))
                                       .device(options.device_opt().value_or(model.device())));
}

at::Tensor zeroed(at::Tensor tensor) {
    if (tensor.defined())
        ask(BRIDGE(zero), tensor);
    return tensor;
}

std::optional<at::MemoryFormat> one_format(const at::TensorOptions &options,
                                           std::optional<at::MemoryFormat> format) {
    TORCH_CHECK(!format || !options.memory_format_opt(),
                "Cannot set memory_format both in TensorOptions and explicit argument");
    return format ? format : options.memory_format_opt();
}

With::With(py::object manager) : manager_(std::move(manager)) { manager_.attr("__enter__")(); }
With::~With() { manager_.attr("__exit__")(nullptr, nullptr, nullptr); }

}
