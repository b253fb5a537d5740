/* What the core calls back. Python runs signal handlers between bytecodes, and an exception cannot pass
 * through the core, so Ctrl-C would be lost in a callback written in Python. */
#include "shim.h"

static object *text_of(const char *text) {
    return py.PyUnicode_DecodeUTF8(text ? text : "", text ? (ptrdiff_t)strlen(text) : 0, "replace");
}

static object *value_of(kiln_value value) {
    switch (value.kind) {
    case KILN_BOOL:
        return py.PyBool_FromLong(value.as.integer != 0);
    case KILN_INT:
        return py.PyLong_FromLongLong(value.as.integer);
    case KILN_FLOAT:
        return py.PyFloat_FromDouble(value.as.real);
    case KILN_INTS:
        return tuple_of_integers(value.as.ints, (int32_t)value.count);
    case KILN_STRING:
        return text_of(value.as.string);
    default:
        return shared(py.none);
    }
}

static void append_row(object *rows, const kiln_field *fields, int32_t count) {
    object *row = py.PyDict_New();
    bool is_sound = row != NULL;
    for (int32_t i = 0; is_sound && i < count; i++) {
        object *value = value_of(fields[i].value);
        is_sound = value && py.PyDict_SetItemString(row, fields[i].name, value) == 0;
        py.Py_DecRef(value);
    }
    if (!is_sound || py.PyList_Append(rows, row) != 0)
        py.PyErr_WriteUnraisable(NULL);
    py.Py_DecRef(row);
}

void append_to_list(void *rows, const kiln_field *fields, int32_t count) {
    const int held = py.PyGILState_Ensure();
    append_row(rows, fields, count);
    py.PyGILState_Release(held);
}

void append_to_traces(void *user, const kiln_field *fields, int32_t count) {
    const int held = py.PyGILState_Ensure();
    object *traces = shared(shim.traces);
    (void)user;
    for (ptrdiff_t i = 0; traces && i < py.PyTuple_Size(traces); i++)
        append_row(py.PyTuple_GetItem(traces, i), fields, count);
    py.Py_DecRef(traces);
    py.PyGILState_Release(held);
}

/* Logging does run Python code, so an interrupt that it meets is sent again. */
void pass_to_log(void *log, int32_t level, const char *text) {
    const int held = py.PyGILState_Ensure();
    if (!discard(py.PyObject_CallFunction(log, "iy", (int)level, text))) {
        if (py.PyErr_ExceptionMatches(shim.keyboard_interrupt)) {
            py.PyErr_Clear();
            py.PyErr_SetInterrupt();
        } else {
            py.PyErr_WriteUnraisable(log);
        }
    }
    py.PyGILState_Release(held);
}
