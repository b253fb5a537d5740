#include "conv1d.h"

#include "common/tensors.h"

#define TAPS                                                                                                 \
    KILN_PARAM("x", KILN_TENSOR, 0, FLOATS, "batch dim length", "The input, with any strides"),              \
        KILN_PARAM("weight", KILN_TENSOR, 0, FLOATS, "dim width", "2 to 8 taps a channel, oldest first"),    \
        KILN_PARAM("bias", KILN_TENSOR, KILN_OPTIONAL, "=weight", "dim", "Added before the activation")

#define ACTIVATION KILN_PARAM("silu", KILN_BOOL, KILN_OPTIONAL, .doc = "Apply SiLU", .fallback = "false")

#define SEQUENCE_INPUTS                                                                                      \
    TAPS,                                                                                                    \
        KILN_PARAM("seq_idx", KILN_TENSOR, KILN_OPTIONAL, "i32", "batch length",                             \
                   "A tap counts only if its id is the output's. A negative id is padding, and gives 0"),    \
        KILN_PARAM("initial_states", KILN_TENSOR, KILN_OPTIONAL, "=x", "batch dim width-1",                  \
                   "What precedes x, in place of zeros. It takes the id of the first step"),                 \
        ACTIVATION

static const kiln_param forward_params[] = {
    SEQUENCE_INPUTS,
    KILN_PARAM("out", KILN_TENSOR, KILN_OUT, "=x", "=x", "The result"),
    KILN_PARAM("final_states", KILN_TENSOR, KILN_OUT | KILN_OPTIONAL, "=x", "batch dim width-1",
               "The last steps of the initial states followed by x. Excludes seq_idx", "0 2 1"),
    {0}};

static const kiln_param backward_params[] = {
    SEQUENCE_INPUTS,
    KILN_PARAM("dout", KILN_TENSOR, 0, "=x", "=x", "The gradient of out"),
    KILN_PARAM("dfinal_states", KILN_TENSOR, KILN_OPTIONAL, "=x", "batch dim width-1",
               "The gradient of final_states. Excludes seq_idx"),
    KILN_PARAM("dx", KILN_TENSOR, KILN_OUT, "=x", "=x", "The gradient of x"),
    KILN_PARAM("dweight", KILN_TENSOR, KILN_OUT, "=weight f32", "dim width", "The gradient of weight"),
    KILN_PARAM("dbias", KILN_TENSOR, KILN_OUT | KILN_OPTIONAL, "=dweight", "dim", "The gradient of bias"),
    KILN_PARAM("dinitial_states", KILN_TENSOR, KILN_OUT | KILN_OPTIONAL, "=x", "batch dim width-1",
               "The gradient of initial_states", "0 2 1"),
    {0}};

static const kiln_param update_params[] = {
    TAPS,
    KILN_PARAM("state", KILN_TENSOR, KILN_INOUT, "=x", "pool dim state_len",
               "At least width-1 past steps. It shifts left, and x is appended"),
    KILN_PARAM("cache_seqlens", KILN_TENSOR, KILN_OPTIONAL, "i32", "batch",
               "Makes the state a ring, written from this position modulo state_len"),
    KILN_PARAM(
        "state_indices", KILN_TENSOR, KILN_OPTIONAL, "i32", "batch",
        "Each row's own entry in the pool. An index outside it is padding: out is 0, and no state changes"),
    ACTIVATION,
    KILN_PARAM("out", KILN_TENSOR, KILN_OUT | KILN_IN_PLACE, "=x", "=x", "The result"),
    {0}};

static const kiln_param varlen_params[] = {
    KILN_PARAM("x", KILN_TENSOR, 0, FLOATS " f64", "tokens dim", "Sequences, one after another"),
    KILN_PARAM("cu_seqlens", KILN_TENSOR, 0, "i32 i64", "batch+1",
               "Where each sequence starts, then where the last ends. Clamped to the tokens"),
    KILN_PARAM("state_len", KILN_INT, 0, .doc = "How many steps to keep"),
    KILN_PARAM("states", KILN_TENSOR, KILN_OUT, "=x", "batch dim state_len",
               "Each sequence's last steps, with zeros before a short one", "0 2 1"),
    {0}};

/* Kernels count steps and channels in 32 bits. Offsets have 64. */
static kiln_status check_sizes(const kiln_call *call, const char *name, int64_t batch, int64_t dim,
                               int64_t length) {
    const int64_t limit = 2000000000;
    if (dim > limit || batch > limit || length > limit || batch * length > limit)
        return kiln_fail(call, KILN_UNSUPPORTED,
                         "%s may have at most 2,000,000,000 channels, and as many steps in all", name);
    return KILN_OK;
}

static kiln_status check_taps(const kiln_call *call) {
    const int64_t *x = tensor_at(call, X)->shape, width = tensor_at(call, WEIGHT)->shape[1];
    if (width < MIN_WIDTH || width > MAX_WIDTH)
        return kiln_fail(call, KILN_INVALID, "weight has width %" PRId64 ", but the width must be 2 to 8",
                         width);
    return check_sizes(call, "x", x[0], x[1], x[2]);
}

static kiln_status check_sequences(const kiln_call *call, int32_t final, const char *name) {
    if (tensor_at(call, SEQ_IDX) && tensor_at(call, final))
        return kiln_fail(
            call, KILN_INVALID,
            "seq_idx cannot be used with %s; conv1d.varlen_states gives the states of packed sequences",
            name);
    return check_taps(call);
}

static kiln_status check_forward(const kiln_call *call) {
    return check_sequences(call, FINAL_STATES, "final_states");
}

static kiln_status check_backward(const kiln_call *call) {
    return check_sequences(call, DFINAL_STATES, "dfinal_states");
}

static kiln_status check_update(const kiln_call *call) {
    KILN_TRY(check_taps(call));
    const int64_t *state = tensor_at(call, STATE)->shape;
    const int64_t batch = tensor_at(call, X)->shape[0], width = tensor_at(call, WEIGHT)->shape[1];
    if (state[2] < width - 1)
        return kiln_fail(call, KILN_INVALID,
                         "state holds %" PRId64 " steps, but width %" PRId64 " needs %" PRId64, state[2],
                         width, width - 1);
    if (!tensor_at(call, STATE_INDICES) && state[0] != batch)
        return kiln_fail(call, KILN_INVALID,
                         "state has %" PRId64 " entries, but x has a batch of %" PRId64
                         " and there are no state_indices",
                         state[0], batch);
    return check_sizes(call, "state", state[0], state[1], state[2]);
}

static kiln_status check_varlen(const kiln_call *call) {
    if (call->args[STATE_LEN].as.integer < 0)
        return kiln_fail(call, KILN_INVALID, "state_len is %" PRId64 ", but cannot be negative",
                         call->args[STATE_LEN].as.integer);
    return check_sizes(call, "states", tensor_at(call, CU_SEQLENS)->shape[0] - 1,
                       tensor_at(call, X)->shape[1], call->args[STATE_LEN].as.integer);
}

static const kiln_schema ops[] = {
    KILN_SCHEMA("conv1d.forward", "Depthwise causal convolution", forward_params, check_forward),
    KILN_SCHEMA("conv1d.backward", "The gradients of conv1d.forward", backward_params, check_backward),
    KILN_SCHEMA("conv1d.update", "The convolution of new steps, with a state that it advances", update_params,
                check_update),
    KILN_SCHEMA("conv1d.varlen_states", "The last steps of each packed sequence", varlen_params,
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
