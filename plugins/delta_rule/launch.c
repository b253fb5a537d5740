#include "launch.h"

token_view token_view_of(const kiln_tensor *tensor) {
    if (!tensor)
        return (token_view){0};
    const bool has_channels = tensor->ndim > CHANNELS;
    const int32_t vector = (int32_t)(16 / kiln_dtype_bytes(tensor->dtype));
    return (token_view){kiln_data(tensor),
                        stride_or_zero(tensor, BATCH),
                        stride_or_zero(tensor, LENGTH),
                        stride_or_zero(tensor, HEADS),
                        has_channels ? stride_or_zero(tensor, CHANNELS) : 0,
                        (int32_t)tensor->dtype,
                        has_channels && tensor->shape[CHANNELS] % vector == 0 &&
                            vector_along(tensor, CHANNELS, vector) == vector};
}

state_view state_view_of(const rule_args *rule, const kiln_tensor *state) {
    return (state_view){data_or_null(state),
                        stride_or_zero(state, 0),
                        stride_or_zero(state, 1),
                        stride_or_zero(state, state_key_axis(rule)),
                        stride_or_zero(state, state_value_axis(rule)),
                        dtype_or_zero(state)};
}

static vector_view vector_view_of(const kiln_tensor *tensor) {
    return (vector_view){data_or_null(tensor), stride_or_zero(tensor, 0), dtype_or_zero(tensor)};
}

rule_inputs inputs_of(const rule_args *rule) {
    const int64_t *q = rule->q->shape, *v = rule->v->shape;
    return (rule_inputs){.q = token_view_of(rule->q),
                         .k = token_view_of(rule->k),
                         .v = token_view_of(rule->v),
                         .g = token_view_of(rule->g),
                         .beta = token_view_of(rule->beta),
                         .a_log = vector_view_of(rule->a_log),
                         .dt_bias = vector_view_of(rule->dt_bias),
                         .cu_seqlens = vector_view_of(rule->cu_seqlens),
                         .length = (int32_t)q[LENGTH],
                         .sequences = (int32_t)count_sequences(rule),
                         .key_dim = (int32_t)q[CHANNELS],
                         .value_dim = (int32_t)v[CHANNELS],
                         .heads = divisor_of(v[HEADS]),
                         .group = divisor_of(v[HEADS] / q[HEADS]),
                         .scale = (float)scale_of(rule),
                         .beta_scale = (float)rule->beta_scale,
                         .l2norm = rule->l2norm,
                         .beta_sigmoid = rule->beta_sigmoid};
}

kiln_status clear_unused_tokens(const kiln_call *call, const rule_args *rule,
                                const kiln_tensor *const *tensors, int32_t count) {
    static const kiln_kernel kernel = RULE_KERNEL("clear", NULL);
    if (!rule->cu_seqlens)
        return KILN_OK;
    clear_arguments arguments = {.cu_seqlens = vector_view_of(rule->cu_seqlens),
                                 .length = (int32_t)rule->q->shape[LENGTH],
                                 .sequences = (int32_t)count_sequences(rule)};
    for (int32_t i = 0; i < count; i++) {
        if (!tensors[i])
            continue;
        arguments.tensors[i] = token_view_of(tensors[i]);
        arguments.heads[i] = (int32_t)tensors[i]->shape[HEADS];
        arguments.channels[i] = tensors[i]->ndim > CHANNELS ? (int32_t)tensors[i]->shape[CHANNELS] : 1;
    }
    const kiln_launch shape = KILN_LAUNCH(
        KILN_LAUNCH_EARLY, {min64(arguments.length, 4 * call->gpu->multiprocessors), count}, {CLEAR_THREADS});
    return kiln_launch_with(call, &kernel, NULL, &shape, &arguments);
}
