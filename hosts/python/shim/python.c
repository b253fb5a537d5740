#include "python.h"

#include <string.h>

python py;

static bool find_function(void *(*find)(const char *name), const char *name, void *slot) {
    void *address = find(name);
    memcpy(slot, &address, sizeof address);
    return address != NULL;
}

bool python_start(void *(*find)(const char *name)) {
    bool found = true;
#define FIND_FUNCTION(result, name, parameters) found = found && find_function(find, #name, &py.name);
    PYTHON_FUNCTIONS(FIND_FUNCTION)
    if (!found)
        return false;
#define INTERN_NAME(name) py.name = py.PyUnicode_InternFromString(#name);
    PYTHON_NAMES(INTERN_NAME)
    py.dlpack_method = py.PyUnicode_InternFromString("__dlpack__");
    py.forward_ad_level = py.PyUnicode_InternFromString("_current_level");
    py.none = py.Py_BuildValue("");
    return !py.PyErr_Occurred();
}

bool discard(object *result) {
    py.Py_DecRef(result);
    return result != NULL;
}

int take_truth(object *result) {
    int truth = result ? py.PyObject_IsTrue(result) : -1;
    py.Py_DecRef(result);
    return truth;
}

bool take_integer(object *result, int64_t *integer) {
    *integer = result ? py.PyLong_AsLongLong(result) : -1;
    return discard(result) && (*integer != -1 || !py.PyErr_Occurred());
}

bool take_address(object *result, void **address) {
    *address = result ? py.PyLong_AsVoidPtr(result) : NULL;
    return discard(result) && (*address || !py.PyErr_Occurred());
}

object *call_with(object *function, int64_t argument) {
    object *number = py.PyLong_FromLongLong(argument);
    object *result = number ? py.PyObject_CallFunctionObjArgs(function, number, NULL) : NULL;
    py.Py_DecRef(number);
    return result;
}

object *item_at(object *mapping, int64_t key) {
    object *number = py.PyLong_FromLongLong(key);
    object *item = number ? py.PyObject_GetItem(mapping, number) : NULL;
    py.Py_DecRef(number);
    return item;
}

object *tuple_of(object *const *items, ptrdiff_t count) {
    object *tuple = py.PyTuple_New(count);
    for (ptrdiff_t i = 0; tuple && i < count; i++)
        py.PyTuple_SetItem(tuple, i, shared(items[i]));
    return tuple;
}

object *tuple_of_integers(const int64_t *integers, int32_t count) {
    object *tuple = py.PyTuple_New(count);
    for (int32_t i = 0; tuple && i < count; i++) {
        object *item = py.PyLong_FromLongLong(integers[i]);
        if (!item || py.PyTuple_SetItem(tuple, i, item) != 0) {
            py.Py_DecRef(tuple);
            return NULL;
        }
    }
    return tuple;
}

bool read_integers(object *tuple, int64_t *integers, ptrdiff_t count) {
    for (ptrdiff_t i = 0; i < count; i++) {
        object *item = py.PyTuple_GetItem(tuple, i);
        if (!item || !take_integer(py.PyNumber_Index(item), &integers[i]))
            return false;
    }
    return true;
}

bool read_attribute(object *owner, const char *name, object **attribute) {
    object *value = py.PyObject_GetAttrString(owner, name);
    *attribute = value == py.none ? NULL : value;
    return *attribute || discard(value);
}
