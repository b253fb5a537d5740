/* The shim's entry point, and the functions that it gives to Python. Only the kiln package calls them. */
#include "shim.h"

#include <kiln/plugin.h>

#include <stdlib.h>

shim_state shim;

/* The `self` of a bound function. */
typedef struct binding {
    object *make_plan;
    const call_plan *plan;
    /* For a routed function alone; see bind_routed. */
    object *otherwise, *with_gradients, *on_cpu, *takes_cpu;
    int64_t argument_count, tensor_positions[KILN_MAX_PARAMS];
    ptrdiff_t tensor_count;
    bool with_autograd;
} binding;

static bool read_exchange(object *source, array_framework *framework) {
    object *capsule = NULL;
    if (!read_attribute(source, "exchange", &capsule))
        return false;
    const dlpack_exchange *exchange = capsule && py.PyCapsule_IsValid(capsule, "dlpack_exchange_api")
                                          ? py.PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
                                          : NULL;
    py.Py_DecRef(capsule);
    while (exchange && exchange->major_version != 1)
        exchange = exchange->older;
    framework->exchange = exchange && exchange->view ? exchange : NULL;
    return true;
}

static bool read_framework(object *source, array_framework *framework) {
    const int pools_scratch = take_truth(py.PyObject_GetAttrString(source, "pools_scratch"));
    framework->pools_scratch = pools_scratch > 0;
    return pools_scratch >= 0 && read_exchange(source, framework) &&
           read_attribute(source, "tensor_type", &framework->tensor_type) &&
           read_attribute(source, "parameter_type", &framework->parameter_type) &&
           read_attribute(source, "export_array", &framework->export_array) &&
           read_attribute(source, "allocators", &framework->allocators) &&
           read_attribute(source, "dtypes", &framework->dtypes) &&
           read_attribute(source, "dtype_codes", &framework->dtype_codes) &&
           read_attribute(source, "current_stream", &framework->current_stream) &&
           read_attribute(source, "mark_written", &framework->mark_written) &&
           read_attribute(source, "mark_own_written", &framework->mark_own_written);
}

static bool read_results(object *source, call_plan *plan) {
    int64_t positions[KILN_MAX_PARAMS];
    object *results = NULL;
    if (!read_attribute(source, "results", &results))
        return false;
    const ptrdiff_t count = results ? py.PyTuple_Size(results) : -1;
    const bool is_read =
        count <= KILN_MAX_PARAMS ? read_integers(results, positions, count) : reject("too many results");
    py.Py_DecRef(results);
    plan->result_count = (int32_t)count;
    for (ptrdiff_t i = 0; is_read && i < count; i++)
        plan->results[i] = (int32_t)positions[i];
    return is_read;
}

static bool read_by_parameter(object *source, const char *name, int64_t *integers) {
    object *tuple = py.PyObject_GetAttrString(source, name);
    const bool is_read = tuple && read_integers(tuple, integers, py.PyTuple_Size(tuple));
    py.Py_DecRef(tuple);
    return is_read;
}

static bool read_sources(object *source, call_plan *plan) {
    int64_t argument_count = 0, is_flag = 0;
    const bool is_read = take_integer(py.PyObject_GetAttrString(source, "argument_count"), &argument_count) &&
                         take_integer(py.PyObject_GetAttrString(source, "is_flag"), &is_flag) &&
                         read_by_parameter(source, "sources", plan->sources) &&
                         read_by_parameter(source, "dtype_sources", plan->dtype_sources);
    plan->argument_count = (int32_t)argument_count;
    plan->is_flag = (uint32_t)is_flag;
    return is_read;
}

/* `source` is a kiln._binding.Plan. */
static bool read_plan(object *source, call_plan *plan) {
    void *op = NULL;
    int64_t lacks_last_axis = 0, full_ndim = 0, is_unversioned = 0, only_checks = 0;
    if (!take_address(py.PyObject_GetAttrString(source, "op"), &op) ||
        !take_integer(py.PyObject_GetAttrString(source, "lacks_last_axis"), &lacks_last_axis) ||
        !take_integer(py.PyObject_GetAttrString(source, "full_ndim"), &full_ndim) ||
        !take_integer(py.PyObject_GetAttrString(source, "is_unversioned"), &is_unversioned) ||
        !take_integer(py.PyObject_GetAttrString(source, "only_checks"), &only_checks))
        return false;
    const kiln_schema *schema = shim.api->schema(op);
    plan->op = op;
    plan->only_checks = only_checks != 0;
    plan->name = schema->name;
    plan->lacks_last_axis = (uint32_t)lacks_last_axis;
    plan->full_ndim = (int32_t)full_ndim;
    plan->is_unversioned = (uint32_t)is_unversioned;
    for (; plan->param_count < KILN_MAX_PARAMS && kiln_param_at(schema, plan->param_count);
         plan->param_count++)
        plan->params[plan->param_count] = kiln_param_at(schema, plan->param_count);
    object *framework = py.PyObject_GetAttrString(source, "framework");
    const bool is_read = framework && read_framework(framework, &plan->framework) &&
                         read_results(source, plan) && read_sources(source, plan) &&
                         read_attribute(source, "positions", &plan->positions) &&
                         read_attribute(source, "refuse", &plan->refuse) &&
                         read_attribute(source, "allows_tf32", &plan->allows_tf32);
    py.Py_DecRef(framework);
    return is_read;
}

/* The old plan stays, because another thread may be in the middle of a call. */
static bool renew_plan(binding *self) {
    call_plan *plan = calloc(1, sizeof *plan);
    if (!plan)
        return py.PyErr_NoMemory() != NULL;
    plan->generation = shim.generation;
    object *source = py.PyObject_CallFunctionObjArgs(self->make_plan, NULL);
    const bool is_read = source && read_plan(source, plan);
    py.Py_DecRef(source);
    if (is_read)
        self->plan = plan;
    else
        free(plan);
    return is_read;
}

static object *call_with_plan(binding *self, object *const *args, ptrdiff_t count, object *keywords) {
    if ((!self->plan || self->plan->generation != shim.generation) && !renew_plan(self))
        return NULL;
    return call_op(self->plan, args, count, keywords);
}

static object *call_bound(object *capsule, object *const *args, ptrdiff_t count, object *keywords) {
    return call_with_plan(py.PyCapsule_GetPointer(capsule, NULL), args, count, keywords);
}

/* Clears the exception that is set, and returns it. */
static object *take_exception(void) {
    object *type = NULL, *error = NULL, *traceback = NULL;
    py.PyErr_Fetch(&type, &error, &traceback);
    py.PyErr_NormalizeException(&type, &error, &traceback);
    py.Py_DecRef(type);
    py.Py_DecRef(traceback);
    return error;
}

static object *call_python(object *function, object *const *args, ptrdiff_t count) {
    object *tuple = tuple_of(args, count);
    object *result = tuple ? py.PyObject_CallObject(function, tuple) : NULL;
    py.Py_DecRef(tuple);
    return result;
}

/* Takes over `reason`. */
static object *call_otherwise(const binding *self, object *reason, object *const *args, ptrdiff_t count) {
    object *tuple = reason ? tuple_of(args, count) : NULL;
    object *result = tuple ? py.PyObject_CallFunctionObjArgs(self->otherwise, reason, tuple, NULL) : NULL;
    py.Py_DecRef(tuple);
    py.Py_DecRef(reason);
    return result;
}

static object *call_routed(object *capsule, object *const *args, ptrdiff_t count) {
    binding *self = py.PyCapsule_GetPointer(capsule, NULL);
    if (count != self->argument_count)
        return call_otherwise(self, py.PyLong_FromLongLong(DISPATCHER), args, count);
    object *tensors[KILN_MAX_PARAMS];
    for (ptrdiff_t i = 0; i < self->tensor_count; i++)
        tensors[i] = args[self->tensor_positions[i]];
    const int way = find_route(tensors, self->tensor_count, self->with_autograd);
    const bool may_be_cpu = self->on_cpu && (way == DIRECT || way == AUTOGRAD);
    const int is_on_cpu = may_be_cpu ? ask_first(tensors, self->tensor_count, py.is_cpu) : 0;
    if (way < 0 || is_on_cpu < 0)
        return NULL;
    const int takes_cpu = is_on_cpu ? ask(self->takes_cpu) : 0;
    if (takes_cpu)
        return takes_cpu < 0 ? NULL : call_python(self->on_cpu, args, count);
    if (way != DIRECT && (way != AUTOGRAD || !self->with_gradients))
        return call_otherwise(self, py.PyLong_FromLongLong(way == DISPATCHER ? way : AUTOGRAD), args, count);
    object *result = way == DIRECT ? call_with_plan(self, args, count, NULL)
                                   : call_python(self->with_gradients, args, count);
    const bool is_refused = !result && py.PyErr_ExceptionMatches(py.PyTuple_GetItem(shim.errors, 0));
    return is_refused ? call_otherwise(self, take_exception(), args, count) : result;
}

/* Python keeps each such function for good. */
static object *new_function(const method *definition, const binding *content) {
    binding *self = malloc(sizeof *self);
    if (!self)
        return py.PyErr_NoMemory();
    object *capsule = py.PyCapsule_New(self, NULL, NULL);
    if (!capsule) {
        free(self);
        return NULL;
    }
    *self = *content;
    object *const kept[] = {self->make_plan, self->otherwise, self->with_gradients, self->on_cpu,
                            self->takes_cpu};
    for (size_t i = 0; i < sizeof kept / sizeof(object *); i++)
        py.Py_IncRef(kept[i]);
    object *function = py.PyCFunction_NewEx(definition, capsule, NULL);
    py.Py_DecRef(capsule);
    return function;
}

/* bind(make_plan) */
static object *bind_op(object *module, object *const *args, ptrdiff_t count) {
    static const method definition = {"op", (void (*)(void))call_bound, WITH_KEYWORDS, "Calls a Kiln op."};
    (void)module, (void)count;
    return new_function(&definition, &(binding){.make_plan = args[0]});
}

static object *unless_none(object *value) {
    return value == py.none ? NULL : value;
}

/* bind_routed(make_plan, otherwise, argument_count, tensor_positions, with_autograd, with_gradients, on_cpu,
 * takes_cpu). The function runs the op if the route is DIRECT, and with_gradients if it is AUTOGRAD. Instead
 * of either, CPU tensors go to on_cpu while takes_cpu() is true. Those three may be None. For anything else,
 * and for a KilnError, it gives otherwise(route or error, arguments). */
static object *bind_routed(object *module, object *const *args, ptrdiff_t count) {
    static const method definition = {"op", (void (*)(void))call_routed, POSITIONAL, "Routes a Kiln op."};
    (void)module, (void)count;
    binding content = {.make_plan = args[0],
                       .otherwise = args[1],
                       .tensor_count = py.PyTuple_Size(args[3]),
                       .with_autograd = py.PyObject_IsTrue(args[4]) > 0,
                       .with_gradients = unless_none(args[5]),
                       .on_cpu = unless_none(args[6]),
                       .takes_cpu = args[7]};
    const bool is_read = (content.tensor_count <= KILN_MAX_PARAMS || reject("too many tensors")) &&
                         take_integer(shared(args[2]), &content.argument_count) &&
                         read_integers(args[3], content.tensor_positions, content.tensor_count);
    return is_read ? new_function(&definition, &content) : NULL;
}

static object *forget_plans(object *module, object *const *args, ptrdiff_t count) {
    (void)module, (void)args, (void)count;
    shim.generation++;
    return shared(py.none);
}

/* set_traces(a tuple of lists) */
static object *set_traces(object *module, object *const *args, ptrdiff_t count) {
    object *former = shim.traces;
    (void)module, (void)count;
    shim.traces = py.PyTuple_Size(args[0]) > 0 ? shared(args[0]) : NULL;
    py.Py_DecRef(former);
    return shared(py.none);
}

/* The addresses of append_to_list and pass_to_log. */
static object *callbacks(object *module, object *const *args, ptrdiff_t count) {
    (void)module, (void)args, (void)count;
    return py.Py_BuildValue("KK", (unsigned long long)(uintptr_t)append_to_list,
                            (unsigned long long)(uintptr_t)pass_to_log);
}

static const method methods[] = {
    {"bind", (void (*)(void))bind_op, POSITIONAL, NULL},
    {"bind_routed", (void (*)(void))bind_routed, POSITIONAL, NULL},
    {"forget_plans", (void (*)(void))forget_plans, POSITIONAL, NULL},
    {"set_traces", (void (*)(void))set_traces, POSITIONAL, NULL},
    {"callbacks", (void (*)(void))callbacks, POSITIONAL, NULL},
    {"new_route", (void (*)(void))new_route, POSITIONAL, NULL},
};

/* Appends the shim's functions to a list, and gives 0 on failure. `find` gives the address of a function of
 * the running Python. Call it with the GIL, once. */
KILN_EXPORT int32_t kiln_shim_start(void *(*find)(const char *name), const kiln_api *api, object *errors,
                                    object *new_output, object *address_of, object *keyboard_interrupt,
                                    object *functions) {
    if (!python_start(find))
        return 0;
    shim.api = api;
    shim.errors = shared(errors);
    shim.new_output = shared(new_output);
    shim.address_of = shared(address_of);
    shim.keyboard_interrupt = shared(keyboard_interrupt);
    for (size_t i = 0; i < sizeof methods / sizeof *methods; i++) {
        object *function = py.PyCFunction_NewEx(&methods[i], NULL, NULL);
        const bool added = function && py.PyList_Append(functions, function) == 0;
        py.Py_DecRef(function);
        if (!added)
            return 0;
    }
    return 1;
}
