/* grid.set_global and grid.get_global, on either device. */
#include "program.h"

static kiln_status locate(const kiln_call *call, const program *shared, void **address, uint64_t *bytes) {
    const global_args args = global_args_of(call);
    const char *name = args.name;
    const kiln_tensor *variable = args.variable;
    int32_t number = 0;
    while (number < shared->global_count && strcmp(global_name(shared, number), name) != 0)
        number++;
    if (number == shared->global_count)
        return fail_in(call, shared, KILN_MISSING, "the text has no KILN_GLOBAL named %s", name);
    if (call->gpu)
        return call->host->global(call, &shared->kernel, NULL, shared->globals[number], address, bytes);
    if (!variable || kiln_stride(variable, 0) != 1)
        return fail_in(call, shared, KILN_UNSUPPORTED, "the globals of a string exist only on a GPU");
    *address = kiln_data(variable);
    *bytes = (uint64_t)variable->shape[0];
    return KILN_OK;
}

static kiln_status copy_global(const kiln_call *call, bool sets) {
    const global_args args = global_args_of(call);
    const kiln_tensor *on_device = args.value, *on_host = args.host_value;
    const kiln_tensor *value = on_device ? on_device : on_host;
    const program *shared;
    void *address = NULL;
    uint64_t bytes = 0;
    if (!on_device == !on_host)
        return kiln_fail(call, KILN_INVALID, "give either value or host_value");
    if (!is_row_major(value))
        return kiln_fail(call, KILN_INVALID, "the value must be row-major, without gaps");
    KILN_TRY(find_shared(call, text_of(args.shared, args.shared_file, args.shared_line),
                         args.variable != NULL, &shared));
    KILN_TRY(locate(call, shared, &address, &bytes));
    if (is_preparing(call))
        return KILN_OK;
    const uint64_t given = (uint64_t)(kiln_elements(value) * kiln_dtype_bytes(value->dtype));
    if (given != bytes)
        return fail_in(call, shared, KILN_INVALID, "%s has %" PRIu64 " bytes, but the value has %" PRIu64,
                       args.name, bytes, given);
    return copy_and_wait(call, sets ? address : kiln_data(value), sets ? kiln_data(value) : address, bytes);
}

kiln_status set_global(const kiln_call *call) {
    return copy_global(call, true);
}

kiln_status get_global(const kiln_call *call) {
    return copy_global(call, false);
}
