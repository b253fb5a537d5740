/* Python objects as the tagged values of a call. The core checks everything but their Python types. */
#include "shim.h"

static bool append_axis(holdings *all, kiln_tensor *tensor) {
    const int32_t ndim = tensor->ndim + 1;
    int64_t *axes = hold_memory(all, 2 * (size_t)ndim * sizeof *axes);
    if (!axes)
        return false;
    for (int32_t axis = 0; axis < ndim; axis++) {
        axes[axis] = axis < tensor->ndim ? tensor->shape[axis] : 1;
        axes[ndim + axis] = axis < tensor->ndim ? kiln_stride(tensor, axis) : 1;
    }
    tensor->ndim = ndim;
    tensor->shape = axes;
    tensor->strides = axes + ndim;
    return true;
}

static bool read_one(const call_plan *plan, holdings *all, int32_t index, object *array, kiln_value *value) {
    kiln_tensor *tensor = hold_memory(all, sizeof *tensor);
    *value = kiln_one(tensor);
    if (!tensor || !read_array(&plan->framework, all, array, is_written(plan->params[index]), tensor))
        return false;
    if (!(plan->lacks_last_axis >> index & 1))
        return true;
    all->has_last_axis |= tensor->ndim == plan->full_ndim;
    return tensor->ndim == plan->full_ndim || append_axis(all, tensor);
}

static bool fits(ptrdiff_t count) {
    return count <= INT32_MAX || reject("it has over 2^31 - 1 items");
}

static bool read_items(holdings *all, object **argument, ptrdiff_t *count) {
    object *items = hold(all, py.PySequence_Tuple(*argument));
    if (!items)
        return false;
    *argument = items;
    *count = py.PyTuple_Size(items);
    return fits(*count);
}

static bool read_list(const call_plan *plan, holdings *all, int32_t index, object **argument,
                      kiln_value *value) {
    ptrdiff_t count = 0;
    if (py.PyObject_HasAttr(*argument, py.dlpack_method))
        return reject("it is a single array");
    kiln_tensor *tensors =
        read_items(all, argument, &count) ? hold_memory(all, (size_t)count * sizeof *tensors) : NULL;
    const bool written = is_written(plan->params[index]);
    for (ptrdiff_t i = 0; tensors && i < count; i++)
        if (!read_array(&plan->framework, all, py.PyTuple_GetItem(*argument, i), written, &tensors[i]))
            return false;
    *value = kiln_list(tensors, (uint32_t)count);
    return tensors != NULL;
}

static bool read_ints(holdings *all, object **argument, kiln_value *value) {
    ptrdiff_t count = 0;
    int64_t *ints = read_items(all, argument, &count) ? hold_memory(all, (size_t)count * sizeof *ints) : NULL;
    *value = kiln_ints(ints, (uint32_t)count);
    return ints && read_integers(*argument, ints, count);
}

static bool read_number(int32_t kind, object *number, kiln_value *value) {
    *value = kiln_tagged(kind, 0, 0);
    if (kind == KILN_INT)
        return take_integer(py.PyNumber_Index(number), &value->as.integer);
    /* A bool is read as a number too, so that the text "false" is not taken for true. */
    const double real = py.PyFloat_AsDouble(number);
    *value = kind == KILN_BOOL ? kiln_bool(real != 0) : kiln_float(real);
    return real != -1 || !py.PyErr_Occurred();
}

static bool read_string(object *text, kiln_value *value) {
    ptrdiff_t length = 0;
    const char *string = py.PyUnicode_AsUTF8AndSize(text, &length);
    *value = kiln_string(string);
    return string && (strlen(string) == (size_t)length || reject("it holds a NUL"));
}

static bool read_bytes(holdings *all, object *buffer, kiln_value *value) {
    char *data = NULL;
    ptrdiff_t count = 0;
    object *bytes = hold(all, py.PyBytes_FromObject(buffer));
    if (!bytes || py.PyBytes_AsStringAndSize(bytes, &data, &count) != 0)
        return false;
    *value = kiln_tagged(KILN_BYTES, (uint32_t)count, 0);
    value->as.bytes = data;
    return fits(count);
}

static bool read_callback(holdings *all, object *function, kiln_value *value) {
    void *address = NULL;
    kiln_callback *callback = hold_memory(all, sizeof *callback);
    if (!callback ||
        !take_address(py.PyObject_CallFunctionObjArgs(shim.address_of, function, NULL), &address))
        return false;
    memcpy(&callback->function, &address, sizeof address);
    callback->user = NULL;
    *value = kiln_tagged(KILN_CALLBACK, 0, 0);
    value->as.callback = callback;
    return true;
}

static bool read_by_kind(const call_plan *plan, holdings *all, int32_t index, object **argument,
                         kiln_value *value) {
    const kiln_param *param = plan->params[index];
    switch (param->kind) {
    case KILN_TENSOR:
        return read_one(plan, all, index, *argument, value);
    case KILN_TENSORS:
        return read_list(plan, all, index, argument, value);
    case KILN_BOOL:
    case KILN_INT:
    case KILN_FLOAT:
        if (param->dtypes && py.PyObject_HasAttr(*argument, py.dlpack_method))
            return read_one(plan, all, index, *argument, value);
        return read_number(param->kind, *argument, value);
    case KILN_INTS:
        return read_ints(all, argument, value);
    case KILN_STRING:
        return read_string(*argument, value);
    case KILN_BYTES:
        return read_bytes(all, *argument, value);
    case KILN_CALLBACK:
        return read_callback(all, *argument, value);
    default:
        return reject("Python cannot pass that kind of argument");
    }
}

bool read_argument(const call_plan *plan, holdings *all, int32_t index, object **argument,
                   kiln_value *value) {
    object *const given = *argument, *type = NULL, *cause = NULL, *traceback = NULL;
    if (read_by_kind(plan, all, index, argument, value))
        return true;
    py.PyErr_Fetch(&type, &cause, &traceback);
    py.PyErr_NormalizeException(&type, &cause, &traceback);
    discard(py.PyObject_CallFunction(plan->refuse, "iOO", index, given, cause));
    py.Py_DecRef(type);
    py.Py_DecRef(cause);
    py.Py_DecRef(traceback);
    return false;
}
