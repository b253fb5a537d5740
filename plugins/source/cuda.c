/* One call of an op that a manifest describes. */
#include "source.h"

#include "common/tensors.h"

kiln_status check_input_axes(const kiln_call *call) {
    const scope context = {.call = call, .op = call->user};
    for (int32_t param = 0; param < context.op->param_count; param++) {
        const kiln_param *about = &context.op->params[param];
        const details *input = &context.op->details[param];
        const kiln_tensor *tensor = about->flags & KILN_OUT ? NULL : tensor_at(call, param);
        for (int32_t i = 0; i < input->axis_count && tensor; i++) {
            const int32_t axis = tensor->ndim - input->axis_count + i;
            int64_t size = tensor->shape[axis];
            if (input->axes[i].root)
                KILN_TRY(evaluate(&context, &input->axes[i], INT64_MIN, INT64_MAX, &size));
            if (size != tensor->shape[axis])
                return kiln_fail(call, KILN_INVALID,
                                 "axis %d of %s has %" PRId64 " elements, but must have %s = %" PRId64, axis,
                                 about->name, tensor->shape[axis], input->axes[i].text, size);
        }
    }
    return KILN_OK;
}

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

kiln_status blame(const kiln_call *call, const char *origin, kiln_status status) {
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

static kiln_status shape_scratch(const scope *context, int32_t slot) {
    const details *wanted = &context->op->details[slot];
    struct scratch_tensor *tensor = &context->scratch[slot - FIRST_SCRATCH];
    int64_t dtype;
    KILN_TRY(evaluate(context, &wanted->dtype, 0, UINT32_MAX, &dtype));
    /* That of an omitted tensor has no size, so the scratch is empty. */
    tensor->view = (kiln_tensor){
        NULL, context->call->frame->device, wanted->axis_count, (kiln_dtype)dtype, tensor->shape, NULL, 0};
    for (int64_t axis = 0, room = (int64_t)1 << 55; axis < wanted->axis_count;
         room /= max64(tensor->shape[axis++], 1))
        KILN_TRY(evaluate(context, &wanted->axes[axis], 0, room, &tensor->shape[axis]));
    return KILN_OK;
}

static kiln_status take_steps(scope *context) {
    for (const step *each = context->op->steps; each < context->op->steps + context->op->step_count; each++) {
        int64_t value;
        if (each->kind == SCRATCH_SHAPE) {
            KILN_TRY(shape_scratch(context, each->index));
        } else if (each->kind == CONSTANT_VALUE) {
            KILN_TRY(evaluate(context, &each->value, INT32_MIN, INT32_MAX, &value));
            context->constants[each->index] = (int32_t)value;
        } else {
            KILN_TRY(evaluate(context, &each->value, INT64_MIN, INT64_MAX, &value));
            if (!value)
                return refuse_call(context, &each->value);
        }
    }
    return KILN_OK;
}

/* A grid of 0 stands for a launch that is left out. */
static kiln_status shape_launch(const scope *context, const launch *wanted, kiln_launch *shape) {
    int64_t value = 1;
    *shape = (kiln_launch)KILN_LAUNCH(.flags = wanted->uses_pdl ? KILN_LAUNCH_EARLY : 0);
    if (wanted->condition.root)
        KILN_TRY(evaluate(context, &wanted->condition, INT64_MIN, INT64_MAX, &value));
    for (int32_t axis = 0; value && axis < 3 && wanted->grid[axis].root; axis++) {
        KILN_TRY(evaluate(context, &wanted->grid[axis], 0, axis ? 65535 : INT32_MAX, &value));
        shape->grid[axis] = value;
    }
    if (!value) {
        shape->grid[0] = 0;
        return KILN_OK;
    }
    for (int32_t axis = 0; axis < 3 && wanted->block[axis].root; axis++) {
        KILN_TRY(evaluate(context, &wanted->block[axis], 1, 1024, &value));
        shape->block[axis] = (int32_t)value;
    }
    if (wanted->shared.root) {
        KILN_TRY(evaluate(context, &wanted->shared, 0, context->call->gpu->shared_per_block, &value));
        shape->shared_bytes = (int32_t)value;
    }
    return KILN_OK;
}

/* One launch, ready to be queued. Each kernel has a module, and so globals, of its own. */
typedef struct prepared_launch {
    kiln_launch shape;
    uint64_t global_mask; /* a bit for each of `globals` that is set */
    void *globals[MAX_SLOTS];
    packed_arguments arguments;
} prepared_launch;

static kiln_status find_globals(const scope *context, const launch *wanted, prepared_launch *ready) {
    const kiln_call *call = context->call;
    for (int32_t slot = 0; wanted->has_global >> slot; slot++) {
        const kiln_tensor *tensor = wanted->has_global >> slot & 1 ? tensor_in(context, slot) : NULL;
        const char *name = context->op->details[slot].global;
        uint64_t size;
        if (!tensor)
            continue;
        const kiln_status status =
            call->host->global(call, &wanted->kernel, context->constants, name, &ready->globals[slot], &size);
        if (status != KILN_OK)
            return blame(call, wanted->origin, status);
        if (ready->globals[slot] && size != bytes_of(tensor))
            return kiln_fail(call, KILN_INVALID, "%s has %" PRIu64 " bytes, but the global %s has %" PRIu64,
                             context->op->params[slot].name, bytes_of(tensor), name, size);
        ready->global_mask |= (uint64_t)(ready->globals[slot] != NULL) << slot;
    }
    return KILN_OK;
}

/* With an empty grid, a lone kernel's globals are still copied. */
static kiln_status prepare_launch(const scope *context, launch *wanted, const staging *staged,
                                  prepared_launch *ready) {
    ready->global_mask = 0;
    KILN_TRY(shape_launch(context, wanted, &ready->shape));
    if (ready->shape.grid[0])
        KILN_TRY(pack_arguments(context, wanted, staged, &ready->arguments));
    return ready->shape.grid[0] || context->op->launch_count == 1 ? find_globals(context, wanted, ready)
                                                                  : KILN_OK;
}

/* The outputs and scratch that stand for globals, as they pass from kernel to kernel. */
typedef struct carried_globals {
    uint64_t filled;          /* a bit for each that an earlier kernel has given a value */
    void *origins[MAX_SLOTS]; /* the variable whose own value each started with, if any */
    uint64_t moved;           /* a bit for each that a later kernel has had */
} carried_globals;

static kiln_status queue_launch(const scope *context, const launch *wanted, const staging *staged,
                                prepared_launch *ready, carried_globals *carried) {
    const kiln_call *call = context->call;
    const source_op *op = context->op;
    for (int32_t slot = 0; ready->global_mask >> slot; slot++) {
        if (!(ready->global_mask >> slot & 1))
            continue;
        if (op->params[slot].flags & KILN_OUT && !op->details[slot].is_zeroed &&
            !(carried->filled >> slot & 1))
            carried->origins[slot] = ready->globals[slot];
        else
            KILN_TRY(call->host->copy(call, ready->globals[slot], staged->addresses[slot],
                                      bytes_of(tensor_in(context, slot))));
    }
    const kiln_status status = call->host->launch(call, &wanted->kernel, context->constants, &ready->shape,
                                                  ready->arguments.pointers, wanted->argument_count);
    if (status != KILN_OK)
        return blame(call, wanted->origin, status);
    for (int32_t slot = 0; ready->global_mask >> slot; slot++)
        if (ready->global_mask >> slot & 1 && op->params[slot].flags & (KILN_OUT | KILN_INOUT))
            KILN_TRY(call->host->copy(call, staged->addresses[slot], ready->globals[slot],
                                      bytes_of(tensor_in(context, slot))));
    carried->moved |= carried->filled & ready->global_mask;
    carried->filled |= ready->global_mask;
    return KILN_OK;
}

/* The next call must start with what the last kernel left, such as a counter that it has reset. */
static kiln_status return_globals(const scope *context, const staging *staged,
                                  const carried_globals *carried) {
    for (int32_t slot = 0; carried->moved >> slot; slot++)
        if (carried->moved >> slot & 1 && carried->origins[slot])
            KILN_TRY(context->call->host->copy(context->call, carried->origins[slot], staged->addresses[slot],
                                               bytes_of(tensor_in(context, slot))));
    return KILN_OK;
}

/* All that the arguments can get wrong is found before anything is written, so several launches are prepared
 * twice. */
kiln_status run_kernels(const kiln_call *call) {
    struct scratch_tensor scratch[MAX_SCRATCH];
    scope context = {.call = call, .op = call->user, .scratch = scratch};
    const source_op *op = context.op;
    prepared_launch ready; /* too large to clear */
    ready.global_mask = 0;
    staging staged;
    carried_globals carried = {0};
    KILN_TRY(take_steps(&context));
    KILN_TRY(place_tensors(&context, &staged));
    for (int32_t i = 0; i < op->launch_count; i++)
        KILN_TRY(prepare_launch(&context, op->launches[i], &staged, &ready));

    KILN_TRY(stage_tensors(&context, &staged));
    for (int32_t i = 0; i < op->launch_count; i++) {
        if (op->launch_count > 1)
            KILN_TRY(prepare_launch(&context, op->launches[i], &staged, &ready));
        KILN_TRY(queue_launch(&context, op->launches[i], &staged, &ready, &carried));
    }
    KILN_TRY(return_globals(&context, &staged, &carried));
    return return_tensors(&context, &staged);
}
