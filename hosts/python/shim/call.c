/* One call of an op: read the arguments, make the missing outputs, run, and return the results. */
#include "shim.h"

typedef struct op_call {
    const call_plan *plan;
    object *arguments[KILN_MAX_PARAMS]; /* NULL if omitted */
    object *const *given;               /* the caller's own arguments */
    kiln_value values[KILN_MAX_PARAMS];
    uint32_t to_make; /* a bit for each output that the caller did not bring */
    kiln_frame frame;
    holdings all;
} op_call;

static bool place_in_order(op_call *call, object *const *args, ptrdiff_t count) {
    const call_plan *plan = call->plan;
    if (count > plan->param_count) {
        py.PyErr_Format(error_class(KILN_INVALID), "%s: takes at most %d arguments, but got %zd", plan->name,
                        plan->param_count, count);
        return false;
    }
    for (int32_t i = 0; i < plan->param_count; i++)
        call->arguments[i] = i < count ? args[i] : NULL;
    return true;
}

static bool place_by_source(op_call *call, object *const *args, ptrdiff_t count) {
    const call_plan *plan = call->plan;
    if (count != plan->argument_count) {
        py.PyErr_Format(error_class(KILN_INVALID), "%s: takes %d arguments, but got %zd", plan->name,
                        plan->argument_count, count);
        return false;
    }
    for (int32_t i = 0; i < plan->param_count; i++) {
        object *argument = plan->sources[i] < 0 ? NULL : args[plan->sources[i]];
        if (argument && plan->params[i]->flags & KILN_OUT) {
            const int wanted = plan->is_flag >> i & 1 ? py.PyObject_IsTrue(argument) : argument != py.none;
            if (wanted < 0)
                return false;
            argument = wanted ? shim.new_output : NULL;
        }
        call->arguments[i] = argument;
    }
    return true;
}

static bool place_arguments(op_call *call, object *const *args, ptrdiff_t count, object *keywords) {
    const call_plan *plan = call->plan;
    const bool is_in_order = plan->argument_count < 0;
    if (!(is_in_order ? place_in_order(call, args, count) : place_by_source(call, args, count)))
        return false;
    for (ptrdiff_t i = 0, named = keywords ? py.PyTuple_Size(keywords) : 0; i < named; i++) {
        object *name = py.PyTuple_GetItem(keywords, i), *position = py.PyDict_GetItem(plan->positions, name);
        const int64_t index = position ? py.PyLong_AsLongLong(position) : -1;
        if (index < (is_in_order ? count : 0)) {
            py.PyErr_Format(error_class(KILN_INVALID),
                            position ? "%s: %U is given twice" : "%s: there is no parameter named %U",
                            plan->name, name);
            return false;
        }
        if (args[count + i] != py.none)
            call->arguments[index] = args[count + i];
    }
    return true;
}

static bool read_arguments(op_call *call) {
    for (int32_t i = 0; i < call->plan->param_count; i++) {
        const uint32_t flags = call->plan->params[i]->flags;
        const bool omitted = !call->arguments[i] || call->arguments[i] == py.none;
        const bool to_make =
            flags & KILN_OUT && (omitted ? !(flags & KILN_OPTIONAL) : call->arguments[i] == shim.new_output);
        call->to_make |= (uint32_t)to_make << i;
        call->values[i] = kiln_none();
        if (omitted || to_make)
            call->arguments[i] = NULL;
        else if (!read_argument(call->plan, &call->all, i, &call->arguments[i], &call->values[i]))
            return false;
    }
    return true;
}

/* The device of the first tensor. A number passed as a tensor counts last, since it may stay on the CPU. */
static kiln_device device_of(const op_call *call) {
    kiln_device device = {KILN_CPU, 0};
    for (int32_t i = 0; i < call->plan->param_count; i++) {
        const kiln_param *param = call->plan->params[i];
        if (!kiln_tensor_count(&call->values[i]) || param->flags & KILN_ON_HOST)
            continue;
        if (param->kind == KILN_TENSOR || param->kind == KILN_TENSORS)
            return call->values[i].as.tensor->device;
        if (device.type == KILN_CPU)
            device = call->values[i].as.tensor->device;
    }
    return device;
}

static kiln_status describe(const op_call *call, int32_t index, uint32_t item, kiln_layout *layout) {
    return shim.api->describe(call->plan->op, call->values, call->plan->param_count, index, item, layout);
}

static bool choose_dtype(const op_call *call, int32_t index, kiln_layout *layout) {
    const int64_t chooser = call->plan->dtype_sources[index];
    return chooser < 0 || call->given[chooser] == py.none ||
           find_dtype(&call->plan->framework, call->given[chooser], &layout->dtype);
}

static kiln_device device_of_output(const op_call *call, int32_t index) {
    return call->plan->params[index]->flags & KILN_ON_HOST ? (kiln_device){KILN_CPU, 0} : call->frame.device;
}

static object *make_one(op_call *call, int32_t index) {
    kiln_layout layout;
    if (!succeeded(describe(call, index, 0, &layout)) || !choose_dtype(call, index, &layout))
        return NULL;
    if (call->plan->lacks_last_axis >> index & 1 && !call->all.has_last_axis && layout.ndim > 0)
        layout.ndim--;
    return hold(&call->all, new_array(&call->plan->framework, device_of_output(call, index), &layout));
}

static object *make_list(op_call *call, int32_t index) {
    object *list = hold(&call->all, py.PyList_New(0));
    for (uint32_t item = 0; list; item++) {
        kiln_layout layout;
        const kiln_status status = describe(call, index, item, &layout);
        if (status == KILN_MISSING)
            break;
        object *array = succeeded(status)
                            ? new_array(&call->plan->framework, device_of_output(call, index), &layout)
                            : NULL;
        if (!array || py.PyList_Append(list, array) != 0)
            list = NULL;
        py.Py_DecRef(array);
    }
    return list;
}

static bool make_outputs(op_call *call) {
    for (int32_t i = 0; i < call->plan->param_count; i++) {
        if (!(call->to_make >> i & 1))
            continue;
        object *output = call->plan->params[i]->kind == KILN_TENSORS ? make_list(call, i) : make_one(call, i);
        call->arguments[i] = output;
        if (!output || !read_argument(call->plan, &call->all, i, &output, &call->values[i]))
            return false;
    }
    return true;
}

/* An output that has a layout but no memory, which is all that KILN_PREPARE needs. */
static bool imagine_output(op_call *call, int32_t index) {
    kiln_layout *layout = hold_memory(&call->all, sizeof *layout);
    kiln_tensor *tensor = layout ? hold_memory(&call->all, sizeof *tensor) : NULL;
    if (!tensor || !succeeded(describe(call, index, 0, layout)) || !choose_dtype(call, index, layout))
        return false;
    *tensor = (kiln_tensor){
        NULL, call->frame.device, layout->ndim, layout->dtype, layout->shape, layout->strides, 0};
    call->values[index] = kiln_one(tensor);
    return true;
}

/* Lists that the op would make are left out, so they must be optional. */
static bool check_only(op_call *call) {
    const call_plan *plan = call->plan;
    call->frame = (kiln_frame){.size = sizeof call->frame, .flags = KILN_PREPARE, .device = device_of(call)};
    for (int32_t i = 0; i < plan->param_count; i++)
        if (call->to_make >> i & 1 && plan->params[i]->kind == KILN_TENSOR && !imagine_output(call, i))
            return false;
    return succeeded(shim.api->call(plan->op, call->values, plan->param_count, &call->frame));
}

static bool fill_frame(op_call *call) {
    object *allows_tf32 = call->plan->allows_tf32;
    const int tf32 = allows_tf32 ? ask(allows_tf32) : 0;
    call->frame = (kiln_frame){.size = sizeof call->frame,
                               .flags = tf32 ? KILN_ALLOW_TF32 : 0,
                               .device = device_of(call),
                               .trace = shim.traces ? append_to_traces : NULL};
    return tf32 >= 0 && find_stream(&call->plan->framework, call->frame.device, &call->frame.stream);
}

static bool mark_written(op_call *call) {
    const array_framework *framework = &call->plan->framework;
    object *mark = call->all.has_capsules ? framework->mark_own_written : framework->mark_written;
    for (int32_t i = 0; mark && i < call->plan->param_count; i++) {
        object *arrays = call->arguments[i];
        if (!arrays || !is_written(call->plan->params[i]) ||
            (call->to_make | call->plan->is_unversioned) >> i & 1)
            continue;
        if (call->values[i].kind != KILN_TENSORS)
            arrays = hold(&call->all, py.PyTuple_Pack(1, arrays));
        if (!arrays || !discard(py.PyObject_CallFunctionObjArgs(mark, arrays, NULL)))
            return false;
    }
    return true;
}

static object *gather_results(const op_call *call) {
    const call_plan *plan = call->plan;
    object *results[KILN_MAX_PARAMS];
    int32_t count = 0;
    for (; count < plan->result_count; count++) {
        object *result = call->arguments[plan->results[count]];
        results[count] = result ? result : py.none;
    }
    for (int32_t i = 0; plan->result_count < 0 && i < plan->param_count; i++)
        if (call->arguments[i] && plan->params[i]->flags & KILN_OUT)
            results[count++] = call->arguments[i];
    return count <= 1 ? shared(count ? results[0] : py.none) : tuple_of(results, count);
}

static object *run(op_call *call) {
    const bool ran = fill_frame(call) && make_outputs(call) &&
                     run_op(call->plan, &call->all, call->values, &call->frame) && mark_written(call);
    return ran ? gather_results(call) : NULL;
}

object *call_op(const call_plan *plan, object *const *args, ptrdiff_t count, object *keywords) {
    op_call call; /* too large to clear on every call */
    call.plan = plan;
    call.given = args;
    call.to_make = 0;
    holdings_start(&call.all);
    object *results = NULL;
    if (place_arguments(&call, args, count, keywords) && read_arguments(&call))
        results = !plan->only_checks ? run(&call) : check_only(&call) ? shared(py.none) : NULL;
    holdings_end(&call.all);
    return results;
}
