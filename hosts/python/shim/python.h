/* The parts of CPython that the shim calls. They are found by name as it starts, and it reads no object's
 * memory, so one binary serves every version of Python 3. */
#ifndef KILN_SHIM_PYTHON_H
#define KILN_SHIM_PYTHON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct object object;

/* PyMethodDef, for functions that take their arguments as an array. */
typedef struct method {
    const char *name;
    void (*function)(void);
    int flags;
    const char *doc;
} method;
enum { POSITIONAL = 0x80, WITH_KEYWORDS = 0x82 };

#define PYTHON_FUNCTIONS(F)                                                                                  \
    F(void, Py_IncRef, (object *))                                                                           \
    F(void, Py_DecRef, (object *))                                                                           \
    F(object *, Py_BuildValue, (const char *, ...))                                                          \
    F(object *, PyBool_FromLong, (long))                                                                     \
    F(object *, PyBytes_FromObject, (object *))                                                              \
    F(int, PyBytes_AsStringAndSize, (object *, char **, ptrdiff_t *))                                        \
    F(object *, PyCapsule_New, (void *, const char *, void (*)(object *)))                                   \
    F(void *, PyCapsule_GetPointer, (object *, const char *))                                                \
    F(int, PyCapsule_IsValid, (object *, const char *))                                                      \
    F(object *, PyCFunction_NewEx, (const method *, object *, object *))                                     \
    F(object *, PyDict_GetItem, (object *, object *))                                                        \
    F(object *, PyDict_New, (void))                                                                          \
    F(int, PyDict_SetItemString, (object *, const char *, object *))                                         \
    F(void, PyErr_Clear, (void))                                                                             \
    F(int, PyErr_ExceptionMatches, (object *))                                                               \
    F(void, PyErr_Fetch, (object **, object **, object **))                                                  \
    F(object *, PyErr_Format, (object *, const char *, ...))                                                 \
    F(object *, PyErr_NoMemory, (void))                                                                      \
    F(void, PyErr_NormalizeException, (object **, object **, object **))                                     \
    F(object *, PyErr_Occurred, (void))                                                                      \
    F(void, PyErr_SetInterrupt, (void))                                                                      \
    F(void, PyErr_WriteUnraisable, (object *))                                                               \
    F(void, PyEval_RestoreThread, (void *))                                                                  \
    F(void *, PyEval_SaveThread, (void))                                                                     \
    F(double, PyFloat_AsDouble, (object *))                                                                  \
    F(object *, PyFloat_FromDouble, (double))                                                                \
    F(int, PyGILState_Ensure, (void))                                                                        \
    F(void, PyGILState_Release, (int))                                                                       \
    F(int, PyList_Append, (object *, object *))                                                              \
    F(object *, PyList_New, (ptrdiff_t))                                                                     \
    F(long long, PyLong_AsLongLong, (object *))                                                              \
    F(void *, PyLong_AsVoidPtr, (object *))                                                                  \
    F(object *, PyLong_FromLongLong, (long long))                                                            \
    F(object *, PyNumber_Index, (object *))                                                                  \
    F(object *, PyObject_CallObject, (object *, object *))                                                   \
    F(object *, PyObject_CallFunction, (object *, const char *, ...))                                        \
    F(object *, PyObject_CallFunctionObjArgs, (object *, ...))                                               \
    F(object *, PyObject_CallMethodObjArgs, (object *, object *, ...))                                       \
    F(object *, PyObject_GetAttr, (object *, object *))                                                      \
    F(object *, PyObject_GetAttrString, (object *, const char *))                                            \
    F(object *, PyObject_GetItem, (object *, object *))                                                      \
    F(int, PyObject_HasAttr, (object *, object *))                                                           \
    F(int, PyObject_IsTrue, (object *))                                                                      \
    F(object *, PyObject_Type, (object *))                                                                   \
    F(object *, PySequence_Tuple, (object *))                                                                \
    F(object *, PyTuple_GetItem, (object *, ptrdiff_t))                                                      \
    F(object *, PyTuple_New, (ptrdiff_t))                                                                    \
    F(object *, PyTuple_Pack, (ptrdiff_t, ...))                                                              \
    F(int, PyTuple_SetItem, (object *, ptrdiff_t, object *))                                                 \
    F(ptrdiff_t, PyTuple_Size, (object *))                                                                   \
    F(const char *, PyUnicode_AsUTF8AndSize, (object *, ptrdiff_t *))                                        \
    F(object *, PyUnicode_DecodeUTF8, (const char *, ptrdiff_t, const char *))                               \
    F(object *, PyUnicode_InternFromString, (const char *))

#define PYTHON_NAMES(N)                                                                                      \
    N(data_ptr)                                                                                              \
    N(dtype)                                                                                                 \
    N(get_device)                                                                                            \
    N(is_cpu)                                                                                                \
    N(is_cuda)                                                                                               \
    N(is_meta)                                                                                               \
    N(is_conj)                                                                                               \
    N(is_neg)                                                                                                \
    N(requires_grad)                                                                                         \
    N(shape)                                                                                                 \
    N(storage_offset)                                                                                        \
    N(stride)

typedef struct python {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define DECLARE_FUNCTION(result, name, parameters) result(*name) parameters;
    PYTHON_FUNCTIONS(DECLARE_FUNCTION)
#define DECLARE_NAME(name) object *name; // NOLINT(bugprone-macro-parentheses)
    PYTHON_NAMES(DECLARE_NAME)
    object *dlpack_method, *forward_ad_level;
    object *none;
} python;
extern python py;

/* False if `find` lacks a function. */
bool python_start(void *(*find)(const char *name));

/* Valid for as long as `value` is. */
static inline object *type_of(object *value) {
    object *type = py.PyObject_Type(value);
    py.Py_DecRef(type);
    return type;
}

static inline object *shared(object *value) {
    py.Py_IncRef(value);
    return value;
}

/* These take over `result`, which is NULL if it raised. They give false, or -1, with an exception set. */
bool discard(object *result);
int take_truth(object *result);
bool take_integer(object *result, int64_t *integer);
bool take_address(object *result, void **address);

/* Calls a predicate of no arguments. */
static inline int ask(object *predicate) {
    return take_truth(py.PyObject_CallFunctionObjArgs(predicate, NULL));
}

/* Calls a function of one integer, or indexes by one. */
object *call_with(object *function, int64_t argument);
object *item_at(object *mapping, int64_t key);

object *tuple_of(object *const *items, ptrdiff_t count);
object *tuple_of_integers(const int64_t *integers, int32_t count);
bool read_integers(object *tuple, int64_t *integers, ptrdiff_t count);

/* Sets `attribute` to a new reference, or to NULL for None. */
bool read_attribute(object *owner, const char *name, object **attribute);

#endif
