/* Python's values as C++'s. A value that does not fit is no error yet, since another overload may take it. */
#include "runtime.h"

namespace pybind11::detail {

using kiln::python, kiln::Value;

static bool went_well() {
    const bool has_raised = python.PyErr_Occurred();
    python.PyErr_Clear();
    return !has_raised;
}

template <class Integer>
static bool load_integer(handle from, Leniency how, Integer &value, Integer (*read)(PyObject *)) {
    if (kiln::type_of(from) == python.int_type)
        return (value = read(from.ptr())) != Integer(-1) || went_well();
    if (is_instance(from, python.float_type))
        return false;
    object whole(python.PyNumber_Index(from.ptr()), object::stolen());
    if (!went_well() && how != EXACT && python.PyNumber_Check(from.ptr()))
        whole = object(python.PyNumber_Long(from.ptr()), object::stolen());
    value = whole ? read(whole.ptr()) : 0;
    return went_well() && whole;
}

bool load_number(handle from, Leniency how, long long &value) {
    return load_integer(from, how, value, python.PyLong_AsLongLong);
}

bool load_number(handle from, Leniency how, unsigned long long &value) {
    return load_integer(from, how, value, python.PyLong_AsUnsignedLongLong);
}

bool load_number(handle from, Leniency how, double &value) {
    return (how != EXACT || is_instance(from, python.float_type)) &&
           ((value = python.PyFloat_AsDouble(from.ptr())) != -1 || went_well());
}

bool load_number(handle from, Leniency how, bool &value) {
    const bool is_bool = from.is(python.yes) || from.is(python.no);
    if (!is_bool && !(how == EXACT ? kiln::ask(BRIDGE(is_numpy_bool), from).truth()
                                   : from.is_none() || hasattr(from, "__bool__")))
        return false;
    value = python.PyObject_IsTrue(from.ptr()) > 0;
    return went_well();
}

object cast_number(long long value) { return kiln::owned(python.PyLong_FromLongLong(value)); }
object cast_number(unsigned long long value) {
    return kiln::owned(python.PyLong_FromUnsignedLongLong(value));
}

bool load_value(handle from, Leniency, std::string &value) {
    char *data;
    ptrdiff_t size;
    const object encoded = is_instance(from, python.str_type)
                               ? object(python.PyUnicode_AsUTF8String(from.ptr()), object::stolen())
                               : object(from);
    if (encoded && !python.PyBytes_AsStringAndSize(encoded.ptr(), &data, &size))
        value.assign(data, size);
    return went_well();
}

bool load_value(handle from, Leniency how, at::Tensor &value) {
    if (!is_instance(from, BRIDGE(Tensor)))
        return how == FROM_DISPATCHER && from.is_none();
    value = at::Tensor::from_python(from.ptr());
    return true;
}

bool load_value(handle from, Leniency, at::Scalar &value) {
    if (from.is(python.yes) || from.is(python.no))
        value = from.is(python.yes);
    else if (is_instance(from, python.int_type))
        value = from.cast<int64_t>();
    else if (is_instance(from, python.float_type))
        value = from.cast<double>();
    else if (is_instance(from, builtin("complex")))
        value = c10::complex<double>(from.attr("real").cast<double>(), from.attr("imag").cast<double>());
    else
        return false;
    return true;
}

bool load_value(handle from, Leniency, at::ScalarType &value) {
    return is_instance(from, BRIDGE(dtype)) && (value = Value(object(from)).dtype(), true);
}

bool load_value(handle from, Leniency, at::Device &value) {
    return is_instance(from, BRIDGE(device)) && (value = Value(object(from)).device(), true);
}

bool load_value(handle from, Leniency, at::MemoryFormat &value) {
    for (int format = 0; format <= int(at::MemoryFormat::ChannelsLast3d); format++)
        if (from.is(Value(value = at::MemoryFormat(format))))
            return true;
    return false;
}

bool load_value(handle from, Leniency, at::Generator &value) {
    value.python = from;
    return is_instance(from, BRIDGE(Generator));
}

bool load_items(handle from, std::vector<object> &items) {
    if (!python.PySequence_Check(from.ptr()) || is_instance(from, python.str_type) ||
        is_instance(from, python.bytes_type))
        return false;
    for (const handle item : from)
        items.push_back(item);
    return true;
}

void cannot_cast(handle from, const std::type_info &to) {
    throw cast_error(c10::str("Unable to cast Python instance of type ",
                              std::string(str(handle(kiln::type_of(from)))), " to C++ type ",
                              kiln::demangled(to.name())));
}

}
