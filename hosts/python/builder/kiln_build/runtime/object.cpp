/* Python's functions, found as the library loads, and pybind11's objects on top of them. */
#include "runtime.h"

#include <cxxabi.h>

#ifdef _WIN32
extern "C" __declspec(dllimport) void *LoadLibraryA(const char *name);
extern "C" __declspec(dllimport) void *GetProcAddress(void *library, const char *name);
static void *find_in_python(const char *name) { return GetProcAddress(LoadLibraryA("python3.dll"), name); }
#else
#include <dlfcn.h>
static void *find_in_python(const char *name) { return dlsym(RTLD_DEFAULT, name); }
#endif

namespace kiln {

Python::Python() {
#define FIND_FUNCTION(result, name, parameters)                                                              \
    name = reinterpret_cast<decltype(name)>(find_in_python(#name));
#define FIND_OBJECT(name, symbol) name = static_cast<PyObject *>(find_in_python(#symbol));
    PYTHON_FUNCTIONS(FIND_FUNCTION)
    PYTHON_OBJECTS(FIND_OBJECT)
}
const Python python __attribute__((init_priority(101)));

void require_pythons_thread() {
    TORCH_CHECK(is_pythons_thread(), "Kiln cannot call PyTorch from a thread that the extension started");
}

bool Turn::exchange(bool is_wanted) {
    static auto &lock = *new std::mutex;
    static thread_local bool is_held;
    if (is_held && !is_wanted)
        lock.unlock();
    if (is_wanted && !is_held && !lock.try_lock()) {
        void *const thread = python.PyEval_SaveThread();
        lock.lock();
        python.PyEval_RestoreThread(thread);
    }
    return std::exchange(is_held, is_wanted);
}

std::string demangled(const char *symbol) {
    const std::unique_ptr<char, void (*)(void *)> text(abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr),
                                                       free);
    return text ? text.get() : symbol;
}

template <class... Exceptions> static bool is_any(const std::exception &error) {
    return (dynamic_cast<const Exceptions *>(&error) || ...);
}

static const char *python_class_of(const std::exception &error) {
    if (const auto *ours = dynamic_cast<const c10::Error *>(&error))
        return ours->python_class();
    if (is_any<std::invalid_argument, std::domain_error, std::length_error, std::range_error>(error))
        return "ValueError";
    return is_any<std::out_of_range>(error)     ? "IndexError"
           : is_any<std::overflow_error>(error) ? "OverflowError"
           : is_any<std::bad_alloc>(error)      ? "MemoryError"
                                                : "RuntimeError";
}

static void set_error(const char *type, const char *message) {
    const py::object text(python.PyUnicode_DecodeUTF8(message, strlen(message), "replace"),
                          py::object::stolen());
    python.PyErr_SetObject(py::detail::builtin(type).ptr(), text.ptr());
}

void raise_in_python() {
    try {
        throw;
    } catch (const py::error_already_set &error) {
        error.restore();
    } catch (const std::exception &error) {
        set_error(python_class_of(error), error.what());
    } catch (...) {
        set_error("RuntimeError", "Caught an unknown exception!");
    }
}

}

namespace pybind11 {

using kiln::owned, kiln::python;

static void succeed(ptrdiff_t status) {
    if (status < 0)
        throw error_already_set();
}

const handle &handle::inc_ref() const { return python.Py_IncRef(pointer_), *this; }

/* A static object outlives Python. */
const handle &handle::dec_ref() const {
    if (pointer_ && python.Py_IsInitialized())
        python.Py_DecRef(pointer_);
    return *this;
}

bool handle::is_none() const { return pointer_ == python.none; }
accessor handle::attr(const char *name) const { return {*this, str(name), true}; }
accessor handle::doc() const { return attr("__doc__"); }
iterator handle::begin() const { return iterator(*this); }
iterator handle::end() const { return {}; }

iterator accessor::begin() const { return get().begin(); }
iterator accessor::end() const { return {}; }

object accessor::get() const {
    return owned(
        (is_attribute_ ? python.PyObject_GetAttr : python.PyObject_GetItem)(owner_.ptr(), key_.ptr()));
}

void accessor::set(handle value) const {
    succeed((is_attribute_ ? python.PyObject_SetAttr : python.PyObject_SetItem)(owner_.ptr(), key_.ptr(),
                                                                                value.ptr()));
}

iterator::iterator(handle iterable) : source_(owned(python.PyObject_GetIter(iterable.ptr()))) { ++*this; }

iterator &iterator::operator++() {
    current_ = object(python.PyIter_Next(source_.ptr()), object::stolen());
    succeed(-!!python.PyErr_Occurred());
    return *this;
}

std::pair<handle, handle> dict::item_iterator::operator*() const {
    PyObject *pair = iterator::operator*().ptr();
    return {python.PyTuple_GetItem(pair, 0), python.PyTuple_GetItem(pair, 1)};
}

static object fetch_exception() {
    PyObject *type, *value, *traceback;
    python.PyErr_Fetch(&type, &value, &traceback);
    python.PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback)
        python.PyException_SetTraceback(value, traceback);
    python.Py_DecRef(type);
    python.Py_DecRef(traceback);
    return value ? object(value, object::stolen())
                 : detail::builtin("RuntimeError")("an empty py::object was used");
}

error_already_set::error_already_set() : error_already_set(fetch_exception()) {}
error_already_set::error_already_set(object exception) : Error(str(exception)), exception_(exception) {}
void error_already_set::restore() const {
    python.PyErr_SetObject(kiln::type_of(exception_), exception_.ptr());
}

size_t len(const object &value) {
    const ptrdiff_t size = python.PyObject_Size(value.ptr());
    return succeed(size), size;
}

bool hasattr(const object &owner, const char *name) {
    return python.PyObject_HasAttrString(owner.ptr(), name);
}

none::none() : object(python.none) {}
bool_::bool_(bool value) : object(value ? python.yes : python.no) {}
bool_::operator bool() const { return pointer_ == python.yes; }
float_::float_(double value) : object(owned(python.PyFloat_FromDouble(value))) {}
float_::operator double() const { return python.PyFloat_AsDouble(pointer_); }
str::str(const std::string &text)
    : object(owned(python.PyUnicode_DecodeUTF8(text.data(), text.size(), nullptr))) {}
str::operator std::string() const { return cast<std::string>(); }
bytes::bytes(const char *data, size_t size) : object(owned(python.PyBytes_FromStringAndSize(data, size))) {}
bytes::operator std::string() const { return cast<std::string>(); }
list::list(size_t size)
    : object(detail::builtin("list")(pybind11::make_tuple(none())).attr("__mul__")(size)) {}

tuple::tuple(std::initializer_list<object> items, stolen) : object(owned(python.PyTuple_New(items.size()))) {
    for (const object &item : items)
        python.PyTuple_SetItem(pointer_, &item - items.begin(), item.inc_ref().ptr());
}

module_ module_::import(const char *name) {
    kiln::require_pythons_thread();
    return owned(python.PyImport_ImportModule(name));
}

namespace detail {

object builtin(const char *name) {
    static PyObject *builtins;
    builtins = builtins ? builtins : module_::import("builtins").release().ptr();
    return owned(python.PyObject_GetAttrString(builtins, name));
}

object bridge(const char *name) { return module_::import("kiln.extension._bridge").attr(name); }

bool is_instance(handle value, handle type) {
    return type && python.PyType_IsSubtype(kiln::type_of(value), type.ptr());
}

object convert(const char *type, handle value) {
    const object wanted = builtin(type);
    return is_instance(value, wanted) ? object(value) : wanted(value);
}

/* Such a function may wait for a thread that calls the extension, as a backward pass on a GPU does. */
static bool is_callback(handle function) {
    std::string module;
    if (!load_value(getattr(function, "__module__", python.none), EXACT, module))
        return false;
    const std::string package = module.substr(0, module.find('.'));
    return package != "kiln" && package != "torch" && package != "builtins";
}

object call(handle function, std::initializer_list<arg_v> arguments) {
    kiln::require_pythons_thread();
    const auto is_positional = [](const arg_v &each) { return !each.name; };
    const kiln::Value positional(
        kiln::Value::blank_tuple(std::count_if(arguments.begin(), arguments.end(), is_positional)));
    object keywords;
    size_t index = 0;
    for (const arg_v &each : arguments) {
        if (each.name)
            (keywords ? keywords : keywords = owned(python.PyDict_New()))[each.name] = each.value;
        else
            positional.fill(index++, each.value);
    }
    const kiln::Turn turn(!is_callback(function));
    PyObject *result = python.PyObject_Call(function.ptr(), positional.ptr(), keywords.ptr());
    kiln::epoch++;
    return owned(result);
}

}
}
