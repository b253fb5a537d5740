#include "delta_rule.h"

#include <string.h>

static void state_shape(const rule_args *rule, int64_t shape[4]) {
    shape[0] = count_sequences(rule);
    shape[1] = rule->v->shape[HEADS];
    shape[state_key_axis(rule)] = rule->q->shape[CHANNELS];
    shape[state_value_axis(rule)] = rule->v->shape[CHANNELS];
}

static bool has_shape(const kiln_tensor *tensor, int32_t ndim, const int64_t *shape) {
    return tensor->ndim == ndim && memcmp(tensor->shape, shape, (size_t)ndim * sizeof *shape) == 0;
}

static kiln_status check_state(const kiln_call *call, const rule_args *rule, const kiln_tensor *state,
                               const char *name) {
    int64_t shape[4];
    state_shape(rule, shape);
    if (!state || has_shape(state, 4, shape))
        return KILN_OK;
    return kiln_fail(call, KILN_INVALID,
                     "%s must have the shape (%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64
                     "), which is (sequences, heads, %s)",
                     name, shape[0], shape[1], shape[2], shape[3],
                     rule->state_v_first ? "value_dim, key_dim" : "key_dim, value_dim");
}

/* Kernels count tokens and blocks in 32 bits. Offsets have 64. */
static kiln_status check_sizes(const kiln_call *call, const rule_args *rule) {
    const int64_t *q = rule->q->shape, *v = rule->v->shape;
    if (q[HEADS] < 1 || v[HEADS] < 1 || v[HEADS] % q[HEADS] != 0)
        return kiln_fail(call, KILN_INVALID,
                         "v has %" PRId64 " heads, which is not a positive multiple of the %" PRId64 " of q",
                         v[HEADS], q[HEADS]);
    if (q[CHANNELS] < 1 || q[CHANNELS] > MAX_KEY_DIM || v[CHANNELS] < 1 || v[CHANNELS] > MAX_VALUE_DIM)
        return kiln_fail(call, KILN_UNSUPPORTED,
                         "the heads of q are %" PRId64 " wide and those of v %" PRId64
                         ", but the limits are 1 to 256 and 1 to 65,536",
                         q[CHANNELS], v[CHANNELS]);
    const double rows = (double)q[BATCH] * (double)q[LENGTH] + (double)count_sequences(rule);
    if (fmax(rows, (double)q[LENGTH]) * (double)v[HEADS] * (double)divide_up(v[CHANNELS], 128) > 1e9)
        return kiln_fail(call, KILN_UNSUPPORTED,
                         "(tokens + sequences) x heads may be at most 1,000,000,000, where a head counts "
                         "once for every 128 of value_dim");
    return KILN_OK;
}

static kiln_status check_rule(const kiln_call *call, bool allows_channel_beta) {
    const rule_args rule = rule_args_of(call);
    const int64_t *v = rule.v->shape;
    if (rule.cu_seqlens && v[BATCH] != 1)
        return kiln_fail(call, KILN_INVALID,
                         "the batch is %" PRId64
                         ", but must be 1 with cu_seqlens: join the sequences end to end",
                         v[BATCH]);
    if (rule.beta && !has_shape(rule.beta, 3, v) && !(allows_channel_beta && has_shape(rule.beta, 4, v)))
        return kiln_fail(call, KILN_INVALID,
                         "beta must have the shape (%" PRId64 ", %" PRId64 ", %" PRId64
                         "), which is (batch, length, heads)%s",
                         v[BATCH], v[LENGTH], v[HEADS], allows_channel_beta ? ", or that of v" : "");
    if (rule.a_log && !rule.g)
        return kiln_fail(call, KILN_INVALID, "a_log needs g");
    if (rule.dt_bias && !rule.a_log)
        return kiln_fail(call, KILN_INVALID, "dt_bias needs a_log");
    if (rule.beta_sigmoid && !rule.beta)
        return kiln_fail(call, KILN_INVALID, "beta_sigmoid needs beta");
    KILN_TRY(check_sizes(call, &rule));
    return check_state(call, &rule, rule.initial_state, "initial_state");
}

static kiln_status check_forward(const kiln_call *call) {
    return check_rule(call, false);
}

static kiln_status check_recurrent(const kiln_call *call) {
    return check_rule(call, true);
}

static kiln_status check_backward(const kiln_call *call) {
    const rule_args rule = rule_args_of(call);
    const backward_args args = backward_args_of(call);
    KILN_TRY(check_rule(call, false));
    if ((args.da_log || args.ddt_bias) && !args.a_log)
        return kiln_fail(call, KILN_INVALID, "da_log and ddt_bias need a_log");
    return check_state(call, &rule, args.dfinal_state, "dfinal_state");
}

static kiln_status describe_state(const kiln_call *call, kiln_layout *layout) {
    const rule_args rule = rule_args_of(call);
    state_shape(&rule, layout->shape);
    return lay_out_row_major(layout, layout->shape, 4);
}

static kiln_status describe_forward(const kiln_call *call, int32_t param, uint32_t item,
                                    kiln_layout *layout) {
    (void)item;
    return param == POSITION_OF(forward_args, final_state) ? describe_state(call, layout) : KILN_OK;
}

static kiln_status describe_backward(const kiln_call *call, int32_t param, uint32_t item,
                                     kiln_layout *layout) {
    (void)item;
    return param == POSITION_OF(backward_args, dinitial_state) ? describe_state(call, layout) : KILN_OK;
}

static const kiln_schema ops[] = {
    KILN_SCHEMA("delta_rule.forward", "The gated delta rule, in chunks on tensor cores",
                PARAMS_OF(FORWARD_PARAMS), check_forward, describe_forward),
    KILN_SCHEMA("delta_rule.backward", "The gradients of delta_rule.forward", PARAMS_OF(BACKWARD_PARAMS),
                check_backward, describe_backward),
    KILN_SCHEMA("delta_rule.recurrent",
                "The gated delta rule token by token, for decoding. Here beta may also have the shape of v",
                PARAMS_OF(RECURRENT_PARAMS), check_recurrent, describe_forward),
    {0}};

static const kiln_provider providers[] = {
    KILN_PROVIDER("delta_rule.forward", "delta_rule.cpu", KILN_CPU, cpu_forward),
    KILN_PROVIDER("delta_rule.backward", "delta_rule.cpu", KILN_CPU, cpu_backward),
    KILN_PROVIDER("delta_rule.recurrent", "delta_rule.cpu", KILN_CPU, cpu_recurrent),
    KILN_PROVIDER("delta_rule.forward", "delta_rule.cuda", KILN_CUDA, cuda_forward, forward_tuning),
    KILN_PROVIDER("delta_rule.backward", "delta_rule.cuda", KILN_CUDA, cuda_backward, backward_tuning),
    KILN_PROVIDER("delta_rule.recurrent", "delta_rule.cuda", KILN_CUDA, cuda_recurrent),
    {0}};

const kiln_plugin *kiln_plugin_entry(const kiln_host *host) {
    static const kiln_plugin plugin = KILN_PLUGIN("delta_rule", ops, providers, delta_rule_cases);
    (void)host;
    return &plugin;
}
