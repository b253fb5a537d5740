/* What the parts of the runtime share. They are compiled as one file, and linked into every extension. */
#pragma once

#include <kiln_torch/torch.h>

namespace py = pybind11;

namespace kiln {

/* All of these are in Python's stable ABI from 3.9 on. */
#define PYTHON_FUNCTIONS(F)                                                                                  \
    F(int, Py_AddPendingCall, (int (*)(void *), void *))                                                     \
    F(void, Py_DecRef, (PyObject *))                                                                         \
    F(void, Py_IncRef, (PyObject *))                                                                         \
    F(int, Py_IsInitialized, ())                                                                             \
    F(int, PyBytes_AsStringAndSize, (PyObject *, char **, ptrdiff_t *))                                      \
    F(PyObject *, PyBytes_FromStringAndSize, (const char *, ptrdiff_t))                                      \
    F(void *, PyCapsule_GetPointer, (PyObject *, const char *))                                              \
    F(PyObject *, PyCapsule_New, (void *, const char *, void (*)(PyObject *)))                               \
    F(PyObject *, PyCFunction_NewEx, (const void *, PyObject *, PyObject *))                                 \
    F(PyObject *, PyDict_New, ())                                                                            \
    F(void, PyErr_Clear, ())                                                                                 \
    F(void, PyErr_Fetch, (PyObject **, PyObject **, PyObject **))                                            \
    F(void, PyErr_NormalizeException, (PyObject **, PyObject **, PyObject **))                               \
    F(PyObject *, PyErr_Occurred, ())                                                                        \
    F(void, PyErr_SetObject, (PyObject *, PyObject *))                                                       \
    F(void, PyEval_RestoreThread, (void *))                                                                  \
    F(void *, PyEval_SaveThread, ())                                                                         \
    F(int, PyException_SetTraceback, (PyObject *, PyObject *))                                               \
    F(double, PyFloat_AsDouble, (PyObject *))                                                                \
    F(PyObject *, PyFloat_FromDouble, (double))                                                              \
    F(void *, PyGILState_GetThisThreadState, ())                                                             \
    F(PyObject *, PyImport_ImportModule, (const char *))                                                     \
    F(PyObject *, PyIter_Next, (PyObject *))                                                                 \
    F(long long, PyLong_AsLongLong, (PyObject *))                                                            \
    F(unsigned long long, PyLong_AsUnsignedLongLong, (PyObject *))                                           \
    F(PyObject *, PyLong_FromLongLong, (long long))                                                          \
    F(PyObject *, PyLong_FromUnsignedLongLong, (unsigned long long))                                         \
    F(PyObject *, PyModule_Create2, (void *, int))                                                           \
    F(int, PyNumber_Check, (PyObject *))                                                                     \
    F(PyObject *, PyNumber_Index, (PyObject *))                                                              \
    F(PyObject *, PyNumber_Long, (PyObject *))                                                               \
    F(PyObject *, PyObject_Call, (PyObject *, PyObject *, PyObject *))                                       \
    F(PyObject *, PyObject_CallFunctionObjArgs, (PyObject *, ...))                                           \
    F(PyObject *, PyObject_GetAttr, (PyObject *, PyObject *))                                                \
    F(PyObject *, PyObject_GetAttrString, (PyObject *, const char *))                                        \
    F(PyObject *, PyObject_GetItem, (PyObject *, PyObject *))                                                \
    F(PyObject *, PyObject_GetIter, (PyObject *))                                                            \
    F(int, PyObject_HasAttrString, (PyObject *, const char *))                                               \
    F(int, PyObject_IsTrue, (PyObject *))                                                                    \
    F(int, PyObject_SetAttr, (PyObject *, PyObject *, PyObject *))                                           \
    F(int, PyObject_SetItem, (PyObject *, PyObject *, PyObject *))                                           \
    F(ptrdiff_t, PyObject_Size, (PyObject *))                                                                \
    F(int, PySequence_Check, (PyObject *))                                                                   \
    F(PyObject *, PyTuple_GetItem, (PyObject *, ptrdiff_t))                                                  \
    F(PyObject *, PyTuple_New, (ptrdiff_t))                                                                  \
    F(int, PyTuple_SetItem, (PyObject *, ptrdiff_t, PyObject *))                                             \
    F(int, PyType_IsSubtype, (PyObject *, PyObject *))                                                       \
    F(PyObject *, PyUnicode_AsUTF8String, (PyObject *))                                                      \
    F(PyObject *, PyUnicode_DecodeUTF8, (const char *, ptrdiff_t, const char *))
#define PYTHON_OBJECTS(O)                                                                                    \
    O(none, _Py_NoneStruct)                                                                                  \
    O(yes, _Py_TrueStruct)                                                                                   \
    O(no, _Py_FalseStruct)                                                                                   \
    O(int_type, PyLong_Type)                                                                                 \
    O(float_type, PyFloat_Type)                                                                              \
    O(str_type, PyUnicode_Type)                                                                              \
    O(bytes_type, PyBytes_Type)

struct Python {
#define DECLARE_FUNCTION(result, name, parameters) result(*name) parameters;
#define DECLARE_OBJECT(name, symbol) PyObject *name;
    PYTHON_FUNCTIONS(DECLARE_FUNCTION)
    PYTHON_OBJECTS(DECLARE_OBJECT)
    Python();
};
extern const Python python;

struct ObjectHead {
    ptrdiff_t references;
    PyObject *type;
};
inline PyObject *type_of(py::handle value) { return reinterpret_cast<ObjectHead *>(value.ptr())->type; }

/* Takes over a new reference. Null means that Python raised. */
inline py::object owned(PyObject *result) {
    return result ? py::object(result, py::object::stolen()) : throw py::error_already_set();
}

/* A thread that Python knows came in from Python, and so holds the GIL. */
inline bool is_pythons_thread() {
    return python.Py_IsInitialized() && python.PyGILState_GetThisThreadState();
}
void require_pythons_thread();

/* A name in kiln.extension._bridge, looked up once. Only the GIL guards it: a lock could deadlock with that.
 */
#define BRIDGE(name)                                                                                         \
    [] {                                                                                                     \
        static PyObject *found;                                                                              \
        return py::handle(found ? found : found = py::detail::bridge(#name).release().ptr());                \
    }()

/* A call with no keywords, after which tensors need not be read again. */
template <class... Arguments> Value ask(py::handle function, const Arguments &...arguments) {
    require_pythons_thread();
    return Value(owned(python.PyObject_CallFunctionObjArgs(
        function.ptr(), py::detail::to_python(arguments).ptr()..., nullptr)));
}

/* C++ never meets a subclass's __torch_function__. Turning that off costs time, so it starts with the first
 * one. */
inline bool has_seen_subclass;
inline std::optional<With> without_torch_function() {
    return has_seen_subclass ? std::optional<With>(ask(BRIDGE(without_torch_function))) : std::nullopt;
}

template <class T> T *address_in(const py::object &number) {
    return reinterpret_cast<T *>(number.cast<uintptr_t>());
}

/* An object whose end deletes `content`. */
template <class T> py::object capsule_of(T *content) {
    return owned(python.PyCapsule_New(content, nullptr, [](PyObject *self) {
        delete static_cast<T *>(python.PyCapsule_GetPointer(self, nullptr));
    }));
}

std::string demangled(const char *symbol);

/* Sets Python's error from the exception that is being handled. */
void raise_in_python();
void throw_unchecked_launch_error();

/* Under pybind11 the GIL keeps other threads out of an extension. Here ATen runs through Python, which hands
 * the GIL on: a second thread would see half-made state, or wait for the first one's lock while it holds the
 * GIL. So threads take turns. */
class Turn {
    const bool was_held_;
    static bool exchange(bool is_wanted);

  public:
    explicit Turn(bool is_wanted) : was_held_(exchange(is_wanted)) {}
    ~Turn() { exchange(was_held_); }
};

/* Runs C++ for Python. */
template <class Body> PyObject *enter(Body body) noexcept {
    const Turn turn(true);
    try {
        epoch++;
        py::object result = body();
        throw_unchecked_launch_error();
        return result.release().ptr();
    } catch (...) {
        raise_in_python();
        return nullptr;
    }
}

/* Binds NVIDIA's functions, and runs what at_start has queued. */
void start();

}
