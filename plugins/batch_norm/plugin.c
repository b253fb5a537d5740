#include "batch_norm.h"

#include "tiling.h"

static kiln_status check_count(const kiln_call *call, int64_t count, const char *what) {
    if (count > MAX_COUNTED)
        return kiln_fail(call, KILN_UNSUPPORTED, "there may be at most 2,000,000,000 %s", what);
    return KILN_OK;
}

static kiln_status check_input(const kiln_call *call) {
    const input_args args = input_args_of(call);
    const int32_t axes = args.x->ndim, min_axes = args.channel_last ? 1 : 2;
    if (axes < min_axes || axes > MAX_POSITION_AXES + 1)
        return kiln_fail(call, axes < min_axes ? KILN_INVALID : KILN_UNSUPPORTED,
                         "x must have %d to 8 axes, but has %d", min_axes, axes);
    KILN_TRY(check_count(call, channel_count(call), "channels"));
    return check_count(call, position_count(call), "elements in a channel");
}

static kiln_status check_normalized(const kiln_call *call) {
    KILN_TRY(check_input(call));
    const int64_t means = normalized_args_of(call).mean->shape[0];
    if (means != channel_count(call))
        return kiln_fail(call, KILN_INVALID,
                         "mean has shape (%" PRId64 "), but x has %" PRId64 " channels on axis %d", means,
                         channel_count(call), channel_axis(call));
    return KILN_OK;
}

static kiln_status check_alike(const kiln_call *call, const kiln_tensor *a, const kiln_tensor *b,
                               const char *names) {
    if (a && b && a->dtype != b->dtype)
        return kiln_fail(call, KILN_INVALID, "%s must have one dtype, but are %s and %s", names,
                         kiln_dtype_name(a->dtype), kiln_dtype_name(b->dtype));
    return check_normalized(call);
}

static kiln_status check_forward(const kiln_call *call) {
    const affine_args args = affine_args_of(call);
    return check_alike(call, args.weight, args.bias, "weight and bias");
}

static kiln_status check_reduce(const kiln_call *call) {
    const reduce_args args = reduce_args_of(call);
    return check_alike(call, args.dweight, args.dbias, "dweight and dbias");
}

static kiln_status check_backward(const kiln_call *call) {
    KILN_TRY(check_normalized(call));
    return check_count(call, backward_args_of(call).counts->shape[0], "ranks");
}

static kiln_status check_merge(const kiln_call *call) {
    const merge_args args = merge_args_of(call);
    KILN_TRY(check_count(call, args.means->shape[0], "ranks"));
    return check_count(call, args.means->shape[1], "channels");
}

static kiln_status describe_statistics(const kiln_call *call, int32_t param, uint32_t item,
                                       kiln_layout *layout) {
    (void)param, (void)item;
    layout->ndim = 1;
    layout->shape[0] = channel_count(call);
    layout->strides[0] = 1;
    return KILN_OK;
}

static const kiln_schema ops[] = {
    KILN_SCHEMA("batch_norm.statistics", "Each channel's mean and variance", PARAMS_OF(STATISTICS_PARAMS),
                check_input, describe_statistics),
    KILN_SCHEMA("batch_norm.merge", "The statistics of several ranks' batches together",
                PARAMS_OF(MERGE_PARAMS), check_merge),
    KILN_SCHEMA("batch_norm.forward", "y = (x - mean) inv_std weight + bias + z", PARAMS_OF(FORWARD_PARAMS),
                check_forward),
    KILN_SCHEMA("batch_norm.relu_backward", "The gradient before the ReLU of batch_norm.forward",
                PARAMS_OF(RELU_BACKWARD_PARAMS), check_forward),
    KILN_SCHEMA("batch_norm.reduce", "The sums that the gradients need", PARAMS_OF(REDUCE_PARAMS),
                check_reduce),
    KILN_SCHEMA("batch_norm.backward", "The gradient of the input, through the statistics too",
                PARAMS_OF(BACKWARD_PARAMS), check_backward),
    {0}};

#define PROVIDERS(op, tuning)                                                                                \
    KILN_PROVIDER("batch_norm." #op, "batch_norm.cpu", KILN_CPU, cpu_##op),                                  \
        KILN_PROVIDER("batch_norm." #op, "batch_norm.cuda", KILN_CUDA, cuda_##op, tuning)

static const kiln_provider providers[] = {PROVIDERS(statistics, statistics_tuning),
                                          PROVIDERS(merge, NULL),
                                          PROVIDERS(forward, forward_tuning),
                                          PROVIDERS(relu_backward, backward_tuning),
                                          PROVIDERS(reduce, reduce_tuning),
                                          PROVIDERS(backward, backward_tuning),
                                          {0}};

const kiln_plugin *kiln_plugin_entry(const kiln_host *host) {
    static const kiln_plugin plugin = KILN_PLUGIN("batch_norm", ops, providers, batch_norm_cases);
    (void)host;
    return &plugin;
}
