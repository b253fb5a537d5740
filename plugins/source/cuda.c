/* One call of an op that a manifest describes. */
#include "source.h"

#include "common/tensors.h"

typedef union passed {
    void *address;
    int64_t i64;
    int32_t i32;
    bool truth;
    float f32;
    double f64;
} passed;

kiln_status describe_output(const kiln_call *call, int32_t param, uint32_t item, kiln_layout *layout) {
    const scope context = {.call = call, .op = call->user};
    const details *output = &context.op->details[param];
    (void)item;
    if (context.op->params[param].shape)
        return KILN_OK;
    layout->ndim = 0;
    for (int32_t other = 0; output->has_leading_axes && other < param; other++) {
        const kiln_tensor *input =
            context.op->details[other].has_leading_axes ? tensor_at(call, other) : NULL;
        if (input && !(context.op->params[other].flags & KILN_OUT)) {
            layout->ndim = input->ndim - context.op->details[other].axis_count;
            for (int32_t axis = 0; axis < layout->ndim; axis++)
                layout->shape[axis] = input->shape[axis];
        }
    }
    if (layout->ndim + output->axis_count > KILN_MAX_DIMS)
        return kiln_fail(call, KILN_INVALID, "%s would have more than %d axes",
                         context.op->params[param].name, KILN_MAX_DIMS);
    for (int32_t i = 0; i < output->axis_count; i++)
        KILN_TRY(evaluate(&context, &output->axes[i], 0, INT64_MAX, &layout->shape[layout->ndim++]));
    return KILN_OK;
}

/* Puts the manifest's line before an error of the core, which may hold a compiler's log. */
static kiln_status blame(const kiln_call *call, const char *origin, kiln_status status) {
    text message = TEXT_OF(8192);
    text_add(&message, "%s: %s", origin, call->host->api->error());
    call->host->fail(call, status, message.start);
    return status;
}

static kiln_status refuse_call(const scope *context, const formula *unmet) {
    text message = TEXT_OF(8192);
    text_add(&message, "%s requires %s", unmet->origin, unmet->text);
    for (int32_t i = 0; i < context->op->symbol_count; i++)
        text_add(&message, "%s%s = %" PRId64, i ? ", " : ", but this call has ", context->op->symbols[i],
                 symbol_value(context, i));
    context->call->host->fail(context->call, KILN_INVALID, message.start);
    return KILN_INVALID;
}

static kiln_status take_steps(scope *context) {
    for (const step *each = context->op->steps; each < context->op->steps + context->op->step_count; each++) {
        const bool is_constant = each->constant != REQUIREMENT;
        int64_t value;
        KILN_TRY(evaluate(context, &each->value, is_constant ? INT32_MIN : INT64_MIN,
                          is_constant ? INT32_MAX : INT64_MAX, &value));
        if (is_constant)
            context->constants[each->constant] = (int32_t)value;
        else if (!value)
            return refuse_call(context, &each->value);
    }
    return KILN_OK;
}

static kiln_status shape_launch(const scope *context, kiln_launch *shape) {
    const source_op *op = context->op;
    int64_t value;
    *shape = (kiln_launch)KILN_LAUNCH(.flags = op->uses_pdl ? KILN_LAUNCH_EARLY : 0);
    for (int32_t axis = 0; axis < 3 && op->grid[axis].root; axis++) {
        KILN_TRY(evaluate(context, &op->grid[axis], 0, axis ? 65535 : INT32_MAX, &shape->grid[axis]));
        if (!shape->grid[axis]) {
            shape->grid[0] = 0;
            return KILN_OK;
        }
    }
    for (int32_t axis = 0; axis < 3 && op->block[axis].root; axis++) {
        KILN_TRY(evaluate(context, &op->block[axis], 1, 1024, &value));
        shape->block[axis] = (int32_t)value;
    }
    if (op->shared.root) {
        KILN_TRY(evaluate(context, &op->shared, 0, context->call->gpu->shared_per_block, &value));
        shape->shared_bytes = (int32_t)value;
    }
    return KILN_OK;
}

static kiln_status pass_number(const scope *context, const argument *number, passed *into) {
    const bool is_narrow = number->type == KILN_I32;
    int64_t integer = 0;
    if (number->param == NO_PARAM)
        KILN_TRY(evaluate(context, &number->value, is_narrow ? INT32_MIN : INT64_MIN,
                          is_narrow ? INT32_MAX : INT64_MAX, &integer));
    const double real =
        number->param == NO_PARAM ? (double)integer : context->call->args[number->param].as.real;
    *into = is_narrow                  ? (passed){.i32 = (int32_t)integer}
            : number->type == KILN_B8  ? (passed){.truth = integer != 0}
            : number->type == KILN_F32 ? (passed){.f32 = (float)real}
            : number->type == KILN_F64 ? (passed){.f64 = real}
                                       : (passed){.i64 = integer};
    return KILN_OK;
}

static kiln_status find_globals(const scope *context, void **globals) {
    const kiln_call *call = context->call;
    for (int32_t param = 0; param < context->op->param_count; param++) {
        const char *name = context->op->details[param].global;
        const kiln_tensor *tensor = name ? tensor_at(call, param) : NULL;
        uint64_t size;
        if (!tensor)
            continue;
        const kiln_status status =
            call->host->global(call, &context->op->kernel, context->constants, name, &globals[param], &size);
        if (status != KILN_OK)
            return blame(call, context->op->kernel_origin, status);
        if (globals[param] && size != bytes_of(tensor))
            return kiln_fail(call, KILN_INVALID, "%s has %" PRIu64 " bytes, but the global %s has %" PRIu64,
                             context->op->params[param].name, bytes_of(tensor), name, size);
    }
    return KILN_OK;
}

static kiln_status copy_globals(const scope *context, void *const *globals, const staging *staged,
                                bool is_before) {
    const kiln_call *call = context->call;
    for (int32_t param = 0; param < context->op->param_count; param++) {
        const uint32_t flags = context->op->params[param].flags;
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
    scope context = {.call = call, .op = op};
    passed values[MAX_ARGUMENTS];
    void *arguments[MAX_ARGUMENTS], *globals[KILN_MAX_PARAMS] = {0};
    kiln_launch shape;
    staging staged;
    KILN_TRY(take_steps(&context));
    KILN_TRY(shape_launch(&context, &shape));
    for (int32_t i = 0; i < op->argument_count; i++) {
        arguments[i] =
            op->arguments[i].type ? (void *)&values[i] : (void *)&staged.addresses[op->arguments[i].param];
        if (op->arguments[i].type && shape.grid[0])
            KILN_TRY(pass_number(&context, &op->arguments[i], &values[i]));
    }
    KILN_TRY(find_globals(&context, globals));

    KILN_TRY(stage_tensors(call, op, &staged));
    KILN_TRY(copy_globals(&context, globals, &staged, true));
    const kiln_status status =
        call->host->launch(call, &op->kernel, context.constants, &shape, arguments, op->argument_count);
    if (status != KILN_OK)
        return blame(call, op->kernel_origin, status);
    KILN_TRY(copy_globals(&context, globals, &staged, false));
    return return_tensors(call, op, &staged);
}
