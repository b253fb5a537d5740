/* Bound functions: their arguments, and the choice among overloads. */
#include "runtime.h"

namespace pybind11::detail {

using kiln::python;

struct Function {
    struct { /* PyMethodDef */
        const char *name;
        PyObject *(*call)(PyObject *, PyObject *const *, ptrdiff_t, PyObject *);
        int flags;
        const char *doc;
    } method;
    std::string name, doc;
    std::vector<Overload> overloads;

    void add(Overload overload) {
        doc += (doc.empty() ? "" : "\n\n") + name + ": " + kiln::demangled(overload.signature->name()) +
               "\n\n" + overload.doc;
        method.doc = doc.c_str();
        overloads.push_back(std::move(overload));
    }
};

struct Call {
    PyObject *const *values;
    size_t count;
    PyObject *keywords;

    size_t keyword_count() const { return keywords ? python.PyObject_Size(keywords) : 0; }
    std::string keyword(size_t index) const {
        return handle(python.PyTuple_GetItem(keywords, index)).cast<std::string>();
    }
};

/* The names belong to the last parameters, since a method's `self` has none. */
static bool place_arguments(const Overload &callee, const Call &call, PyObject **placed, Leniency *how) {
    const size_t first_named = callee.count - callee.parameters.size();
    if (call.count > callee.count || call.count > first_named + callee.max_positional)
        return false;
    std::fill(std::copy_n(call.values, call.count, placed), placed + callee.count, nullptr);
    for (size_t given = 0; given < call.keyword_count(); given++) {
        const std::string keyword = call.keyword(given);
        const auto found = std::find_if(callee.parameters.begin(), callee.parameters.end(),
                                        [&](const arg_v &each) { return each.name && keyword == each.name; });
        const size_t position = first_named + (found - callee.parameters.begin());
        if (position == callee.count || std::exchange(placed[position], call.values[call.count + given]))
            return false;
    }
    for (size_t i = first_named; i < callee.count; i++) {
        const arg_v &parameter = callee.parameters[i - first_named];
        placed[i] = placed[i] ? placed[i] : parameter.value.ptr();
        how[i] = parameter.converts ? how[i] : EXACT;
    }
    return std::find(placed, placed + callee.count, nullptr) == placed + callee.count;
}

static object try_overload(const Overload &callee, const Call &call, bool converts) {
    PyObject *placed[MAX_PARAMETERS];
    Leniency how[MAX_PARAMETERS];
    std::fill_n(how, callee.count, converts ? callee.leniency : EXACT);
    object result =
        place_arguments(callee, call, placed, how) ? callee.invoke(callee, placed, how) : object();
    const auto at = [&](size_t number) { return number ? handle(placed[number - 1]) : result; };
    for (const auto &[nurse, patient] : callee.kept_alive)
        if (result)
            kiln::ask(BRIDGE(keep_alive), at(nurse), at(patient));
    return result;
}

static object refuse(const Function &function, const Call &call) {
    if (function.overloads[0].is_operator)
        return builtin("NotImplemented");
    std::string message =
        function.name + "(): incompatible function arguments. The following argument types are supported:\n";
    for (const Overload &each : function.overloads)
        message += "    " + kiln::demangled(each.signature->name()) + "\n";
    message += "\nInvoked with:";
    for (size_t i = 0; i < call.count + call.keyword_count(); i++)
        message += (i ? ", " : " ") + (i < call.count ? "" : call.keyword(i - call.count) + "=") +
                   handle(kiln::type_of(call.values[i])).attr("__name__").cast<std::string>();
    throw type_error(message);
}

static PyObject *call_function(PyObject *self, PyObject *const *values, ptrdiff_t count, PyObject *keywords) {
    const Function &function = *static_cast<Function *>(python.PyCapsule_GetPointer(self, nullptr));
    const Call call = {values, size_t(count), keywords};
    return kiln::enter([&] {
        for (int converts = function.overloads.size() == 1; converts < 2; converts++)
            for (const Overload &each : function.overloads)
                if (object result = try_overload(each, call, converts))
                    return result;
        return refuse(function, call);
    });
}

static object expose(Function *function, const char *name, Overload overload, handle module_name) {
    enum { FAST_CALL_WITH_KEYWORDS = 0x82 };
    const object owner = kiln::capsule_of(function);
    function->name = name;
    function->method = {function->name.c_str(), call_function, FAST_CALL_WITH_KEYWORDS};
    function->add(std::move(overload));
    return kiln::owned(python.PyCFunction_NewEx(&function->method, owner.ptr(), module_name.ptr()));
}

object new_function(const char *name, Overload overload) {
    return expose(new Function, name, std::move(overload), {});
}

void add_overload(handle scope, const char *name, Overload overload, bool is_method) {
    static std::map<std::pair<PyObject *, std::string>, Function *> known;
    TORCH_CHECK(overload.parameters.size() + is_method == overload.count || overload.parameters.empty(), name,
                " needs a py::arg for each of its parameters, or for none");
    Function *&function = known[{scope.inc_ref().ptr(), name}];
    if (function)
        return function->add(std::move(overload));
    const object made =
        expose(function = new Function, name, std::move(overload), object(scope.attr("__name__")));
    scope.attr(name) = is_method ? object(kiln::ask(BRIDGE(as_method), made)) : made;
}

}
