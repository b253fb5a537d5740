/* One call of an op that a manifest describes. */
#include "source.h"

#include "common/tensors.h"

typedef union passed {
    void *address;
    int64_t wide;
    int32_t narrow;
    bool truth;
    float single;
    double twice;
} passed;

kiln_status describe_output(const kiln_call *call, int32_t param, uint32_t item, kiln_layout *layout) {
    const scope in = {.call = call, .op = call->user};
    const details *of = &in.op->details[param];
    (void)item;
    if (in.op->params[param].shape)
        return KILN_OK;
    layout->ndim = 0;
    for (int32_t other = 0; of->has_leading_axes && other < param; other++) {
        const kiln_tensor *input = in.op->details[other].has_leading_axes ? tensor_at(call, other) : NULL;
        if (input && !(in.op->params[other].flags & KILN_OUT)) {
            layout->ndim = input->ndim - in.op->details[other].axis_count;
            for (int32_t axis = 0; axis < layout->ndim; axis++)
                layout->shape[axis] = input->shape[axis];
        }
    }
    if (layout->ndim + of->axis_count > KILN_MAX_DIMS)
        return kiln_fail(call, KILN_INVALID, "%s would have more than %d axes", in.op->params[param].name,
                         KILN_MAX_DIMS);
    for (int32_t i = 0; i < of->axis_count; i++)
        KILN_TRY(evaluate(&in, &of->axes[i], 0, INT64_MAX, &layout->shape[layout->ndim++]));
    return KILN_OK;
}

/* Puts the manifest's line before an error of the core, which may hold a compiler's log. */
static kiln_status blame(const kiln_call *call, const char *origin, kiln_status status) {
    text message = TEXT_OF(8192);
    text_add(&message, "%s: %s", origin, call->host->api->error());
    call->host->fail(call, status, message.start);
    return status;
}

static kiln_status refuse_call(const scope *in, const formula *unmet) {
    text message = TEXT_OF(8192);
    text_add(&message, "%s requires %s", unmet->origin, unmet->text);
    for (int32_t i = 0; i < in->op->symbol_count; i++)
        text_add(&message, "%s%s = %" PRId64, i ? ", " : ", but this call has ", in->op->symbols[i],
                 symbol_value(in, i));
    in->call->host->fail(in->call, KILN_INVALID, message.start);
    return KILN_INVALID;
}

static kiln_status take_steps(scope *in) {
    for (const step *each = in->op->steps; each < in->op->steps + in->op->step_count; each++) {
        const bool is_constant = each->constant != REQUIREMENT;
        int64_t value;
        KILN_TRY(evaluate(in, &each->value, is_constant ? INT32_MIN : INT64_MIN,
                          is_constant ? INT32_MAX : INT64_MAX, &value));
        if (is_constant)
            in->constants[each->constant] = (int32_t)value;
        else if (!value)
            return refuse_call(in, &each->value);
    }
    return KILN_OK;
}

static kiln_status shape_launch(const scope *in, kiln_launch *shape) {
    const source_op *op = in->op;
    int64_t value;
    *shape = (kiln_launch)KILN_LAUNCH(.flags = op->is_early ? KILN_LAUNCH_EARLY : 0);
    for (int32_t axis = 0; axis < 3 && op->grid[axis].root; axis++) {
        KILN_TRY(evaluate(in, &op->grid[axis], 0, axis ? 65535 : INT32_MAX, &shape->grid[axis]));
        if (!shape->grid[axis]) {
            shape->grid[0] = 0;
            return KILN_OK;
        }
    }
    for (int32_t axis = 0; axis < 3 && op->block[axis].root; axis++) {
        KILN_TRY(evaluate(in, &op->block[axis], 1, 1024, &value));
        shape->block[axis] = (int32_t)value;
    }
    if (op->shared.root) {
        KILN_TRY(evaluate(in, &op->shared, 0, in->call->gpu->shared_per_block, &value));
        shape->shared_bytes = (int32_t)value;
    }
    return KILN_OK;
}

static kiln_status pass_number(const scope *in, const argument *of, passed *into) {
    const bool is_narrow = of->type == KILN_I32;
    int64_t integer = 0;
    if (of->param == NO_PARAM)
        KILN_TRY(evaluate(in, &of->value, is_narrow ? INT32_MIN : INT64_MIN,
                          is_narrow ? INT32_MAX : INT64_MAX, &integer));
    const double real = of->param == NO_PARAM ? (double)integer : in->call->args[of->param].as.real;
    *into = is_narrow              ? (passed){.narrow = (int32_t)integer}
            : of->type == KILN_B8  ? (passed){.truth = integer != 0}
            : of->type == KILN_F32 ? (passed){.single = (float)real}
            : of->type == KILN_F64 ? (passed){.twice = real}
                                   : (passed){.wide = integer};
    return KILN_OK;
}

static kiln_status find_globals(const scope *in, void **globals) {
    const kiln_call *call = in->call;
    for (int32_t param = 0; param < in->op->param_count; param++) {
        const char *name = in->op->details[param].global;
        const kiln_tensor *tensor = name ? tensor_at(call, param) : NULL;
        uint64_t size;
        if (!tensor)
            continue;
        const kiln_status status =
            call->host->global(call, &in->op->kernel, in->constants, name, &globals[param], &size);
        if (status != KILN_OK)
            return blame(call, in->op->kernel_origin, status);
        if (globals[param] && size != bytes_of(tensor))
            return kiln_fail(call, KILN_INVALID, "%s has %" PRIu64 " bytes, but the global %s has %" PRIu64,
                             in->op->params[param].name, bytes_of(tensor), name, size);
    }
    return KILN_OK;
}

static kiln_status copy_globals(const scope *in, void *const *globals, const staging *staged,
                                bool is_before) {
    const kiln_call *call = in->call;
    for (int32_t param = 0; param < in->op->param_count; param++) {
        const uint32_t flags = in->op->params[param].flags;
        void *tensor = staged->addresses[param];
        if (globals[param] && (is_before ? !(flags & KILN_OUT) : flags & (KILN_OUT | KILN_INOUT)))
            KILN_TRY(call->host->copy(call, is_before ? globals[param] : tensor,
                                      is_before ? tensor : globals[param], bytes_of(tensor_at(call, param))));
    }
    return KILN_OK;
}

/* All that the arguments can get wrong is found before anything is written. */
kiln_status run_kernel(const kiln_call *call) {
    const source_op *op = call->user;
    scope in = {.call = call, .op = op};
    passed values[MAX_ARGUMENTS];
    void *arguments[MAX_ARGUMENTS], *globals[KILN_MAX_PARAMS] = {0};
    kiln_launch shape;
    staging staged;
    KILN_TRY(take_steps(&in));
    KILN_TRY(shape_launch(&in, &shape));
    for (int32_t i = 0; i < op->argument_count; i++) {
        arguments[i] =
            op->arguments[i].type ? (void *)&values[i] : (void *)&staged.addresses[op->arguments[i].param];
        if (op->arguments[i].type && shape.grid[0])
            KILN_TRY(pass_number(&in, &op->arguments[i], &values[i]));
    }
    KILN_TRY(find_globals(&in, globals));

    KILN_TRY(stage_tensors(call, op, &staged));
    KILN_TRY(copy_globals(&in, globals, &staged, true));
    const kiln_status status =
        call->host->launch(call, &op->kernel, in.constants, &shape, arguments, op->argument_count);
    if (status != KILN_OK)
        return blame(call, op->kernel_origin, status);
    KILN_TRY(copy_globals(&in, globals, &staged, false));
    return return_tensors(call, op, &staged);
}
