#include "conv1d.h"

/* Kernels count steps and channels in 32 bits. Offsets have 64. */
static kiln_status check_sizes(const kiln_call *call, const char *name, int64_t batch, int64_t dim,
                               int64_t length) {
    const int64_t limit = 2000000000;
    if (dim > limit || batch > limit || length > limit || batch * length > limit)
        return kiln_fail(call, KILN_UNSUPPORTED,
                         "%s may have at most 2,000,000,000 channels, and as many steps in all", name);
    return KILN_OK;
}

static kiln_status check_taps(const kiln_call *call, const kiln_tensor *x, const kiln_tensor *weight) {
    const int64_t width = weight->shape[1];
    if (width < MIN_WIDTH || width > MAX_WIDTH)
        return kiln_fail(call, KILN_INVALID, "weight has width %" PRId64 ", but the width must be 2 to 8",
                         width);
    return check_sizes(call, "x", x->shape[0], x->shape[1], x->shape[2]);
}

static kiln_status check_sequences(const kiln_call *call, const kiln_tensor *final, const char *name) {
    const sequence_args args = sequence_args_of(call);
    if (args.seq_idx && final)
        return kiln_fail(
            call, KILN_INVALID,
            "seq_idx cannot be used with %s; conv1d.varlen_states gives the states of packed sequences",
            name);
    return check_taps(call, args.x, args.weight);
}

static kiln_status check_forward(const kiln_call *call) {
    return check_sequences(call, forward_args_of(call).final_states, "final_states");
}

static kiln_status check_backward(const kiln_call *call) {
    return check_sequences(call, backward_args_of(call).dfinal_states, "dfinal_states");
}

static kiln_status check_update(const kiln_call *call) {
    const update_args args = update_args_of(call);
    KILN_TRY(check_taps(call, args.x, args.weight));
    const int64_t *state = args.state->shape;
    const int64_t batch = args.x->shape[0], width = args.weight->shape[1];
    if (state[2] < width - 1)
        return kiln_fail(call, KILN_INVALID,
                         "state holds %" PRId64 " steps, but width %" PRId64 " needs %" PRId64, state[2],
                         width, width - 1);
    if (!args.state_indices && state[0] != batch)
        return kiln_fail(call, KILN_INVALID,
                         "state has %" PRId64 " entries, but x has a batch of %" PRId64
                         " and there are no state_indices",
                         state[0], batch);
    return check_sizes(call, "state", state[0], state[1], state[2]);
}

static kiln_status check_varlen(const kiln_call *call) {
    const varlen_args args = varlen_args_of(call);
    if (args.state_len < 0)
        return kiln_fail(call, KILN_INVALID, "state_len is %" PRId64 ", but cannot be negative",
                         args.state_len);
    return check_sizes(call, "states", args.cu_seqlens->shape[0] - 1, args.x->shape[1], args.state_len);
}

static const kiln_schema ops[] = {
    KILN_SCHEMA("conv1d.forward", "Depthwise causal convolution", PARAMS_OF(FORWARD_PARAMS), check_forward),
    KILN_SCHEMA("conv1d.backward", "The gradients of conv1d.forward", PARAMS_OF(BACKWARD_PARAMS),
                check_backward),
    KILN_SCHEMA("conv1d.update", "The convolution of new steps, with a state that it advances",
                PARAMS_OF(UPDATE_PARAMS), check_update),
    KILN_SCHEMA("conv1d.varlen_states", "The last steps of each packed sequence", PARAMS_OF(VARLEN_PARAMS),
                check_varlen),
    {0}};

static const kiln_provider providers[] = {
    KILN_PROVIDER("conv1d.forward", "conv1d.cpu", KILN_CPU, cpu_forward),
    KILN_PROVIDER("conv1d.backward", "conv1d.cpu", KILN_CPU, cpu_backward),
    KILN_PROVIDER("conv1d.update", "conv1d.cpu", KILN_CPU, cpu_update),
    KILN_PROVIDER("conv1d.varlen_states", "conv1d.cpu", KILN_CPU, cpu_varlen_states),
    KILN_PROVIDER("conv1d.forward", "conv1d.cuda", KILN_CUDA, cuda_forward, forward_tuning),
    KILN_PROVIDER("conv1d.backward", "conv1d.cuda", KILN_CUDA, cuda_backward, backward_tuning),
    KILN_PROVIDER("conv1d.update", "conv1d.cuda", KILN_CUDA, cuda_update, update_tuning),
    KILN_PROVIDER("conv1d.varlen_states", "conv1d.cuda", KILN_CUDA, cuda_varlen_states),
    {0}};

const kiln_plugin *kiln_plugin_entry(const kiln_host *host) {
    static const kiln_plugin plugin = KILN_PLUGIN("conv1d", ops, providers, conv1d_cases);
    (void)host;
    return &plugin;
}
