#include "batch_norm.h"

#include "walk.h"

#define PER_CHANNEL(name, flags, dtypes, doc) KILN_PARAM(name, KILN_TENSOR, flags, dtypes, "channels", doc)
#define LIKE_X(name, flags, doc) KILN_PARAM(name, KILN_TENSOR, flags, "=x", "=x", doc)

#define INPUT                                                                                                \
    KILN_PARAM("x", KILN_TENSOR, 0, FLOATS, NULL, "The input, with up to 8 axes and any strides"),           \
        KILN_PARAM("channel_last", KILN_BOOL, KILN_OPTIONAL,                                                 \
                   .doc = "The channels are the last axis, not the second", .fallback = "false")
#define NORMALIZED_INPUT                                                                                     \
    INPUT, PER_CHANNEL("mean", 0, "f32", "Over all ranks"),                                                  \
        PER_CHANNEL("inv_std", 0, "f32", "1 / sqrt(biased variance + eps), over all ranks"),                 \
        PER_CHANNEL("weight", KILN_OPTIONAL, FLOATS, "Multiplies the normalized input")
#define FORWARD_INPUTS                                                                                       \
    NORMALIZED_INPUT, PER_CHANNEL("bias", KILN_OPTIONAL, FLOATS, "Added next. It has weight's dtype"),       \
        LIKE_X("z", KILN_OPTIONAL, "Added before the ReLU")
#define GRADIENT LIKE_X("dy", 0, "The gradient of y")
#define RANK_COUNTS_PARAM                                                                                    \
    KILN_PARAM("counts", KILN_TENSOR, 0, "i32", "ranks",                                                     \
               "Each rank's elements in a channel. A rank with none is passed over")

static const kiln_param statistics_params[] = {
    INPUT,
    KILN_PARAM("mean", KILN_TENSOR, KILN_OUT, "f32", NULL, "Each channel's mean, or 0 if it has no elements"),
    KILN_PARAM("var", KILN_TENSOR, KILN_OUT, "f32", NULL, "Each channel's biased variance, or 0 likewise"),
    {0}};

static const kiln_param merge_params[] = {
    KILN_PARAM("means", KILN_TENSOR, 0, "f32", "ranks channels", "Each rank's means"),
    KILN_PARAM("vars", KILN_TENSOR, 0, "f32", "=means", "Each rank's biased variances"),
    RANK_COUNTS_PARAM,
    KILN_PARAM("eps", KILN_FLOAT, KILN_OPTIONAL, .doc = "Added to the variance", .fallback = "1e-5"),
    PER_CHANNEL("mean", KILN_OUT, "f32", "The mean"),
    PER_CHANNEL("var", KILN_OUT, "f32", "The unbiased variance; NaN for fewer than two elements"),
    PER_CHANNEL("inv_std", KILN_OUT, "f32", "1 / sqrt(biased variance + eps)"),
    {0}};

static const kiln_param forward_params[] = {
    FORWARD_INPUTS,
    KILN_PARAM("relu", KILN_BOOL, KILN_OPTIONAL, .doc = "Apply ReLU", .fallback = "false"),
    LIKE_X("y", KILN_OUT | KILN_IN_PLACE, "The result"),
    {0}};

static const kiln_param relu_backward_params[] = {
    FORWARD_INPUTS,
    GRADIENT,
    LIKE_X("dz", KILN_OUT | KILN_IN_PLACE, "dy, with 0 where the ReLU gave 0"),
    {0}};

static const kiln_param reduce_params[] = {
    NORMALIZED_INPUT,
    GRADIENT,
    PER_CHANNEL("sum_dy", KILN_OUT, "f32", "The sum of dy"),
    PER_CHANNEL("sum_dy_xmu", KILN_OUT, "f32", "The sum of dy (x - mean)"),
    PER_CHANNEL("dweight", KILN_OUT | KILN_OPTIONAL, "=weight f32", "This rank's gradient of weight"),
    PER_CHANNEL("dbias", KILN_OUT | KILN_OPTIONAL, "=dweight =weight f32", "This rank's gradient of bias"),
    {0}};

static const kiln_param backward_params[] = {
    NORMALIZED_INPUT,
    GRADIENT,
    PER_CHANNEL("sum_dy", 0, "f32", "From batch_norm.reduce, added over all ranks"),
    PER_CHANNEL("sum_dy_xmu", 0, "f32", "Likewise"),
    RANK_COUNTS_PARAM,
    LIKE_X("dx", KILN_OUT | KILN_IN_PLACE, "The gradient of x"),
    {0}};

static kiln_status check_count(const kiln_call *call, int64_t count, const char *what) {
    if (count > MAX_COUNTED)
        return kiln_fail(call, KILN_UNSUPPORTED, "there may be at most 2,000,000,000 %s", what);
    return KILN_OK;
}

static kiln_status check_input(const kiln_call *call) {
    const int32_t axes = tensor_at(call, X)->ndim, fewest = flag_at(call, CHANNEL_LAST) ? 1 : 2;
    if (axes < fewest || axes > MAX_POSITION_AXES + 1)
        return kiln_fail(call, axes < fewest ? KILN_INVALID : KILN_UNSUPPORTED,
                         "x must have %d to 8 axes, but has %d", fewest, axes);
    KILN_TRY(check_count(call, channel_count(call), "channels"));
    return check_count(call, position_count(call), "elements in a channel");
}

static kiln_status check_normalized(const kiln_call *call) {
    KILN_TRY(check_input(call));
    const int64_t means = tensor_at(call, MEAN)->shape[0];
    if (means != channel_count(call))
        return kiln_fail(call, KILN_INVALID,
                         "mean has shape (%" PRId64 "), but x has %" PRId64 " channels on axis %d", means,
                         channel_count(call), channel_axis(call));
    return KILN_OK;
}

static kiln_status check_alike(const kiln_call *call, int32_t first, int32_t second, const char *names) {
    const kiln_tensor *a = tensor_at(call, first), *b = tensor_at(call, second);
    if (a && b && a->dtype != b->dtype)
        return kiln_fail(call, KILN_INVALID, "%s must have one dtype, but are %s and %s", names,
                         kiln_dtype_name(a->dtype), kiln_dtype_name(b->dtype));
    return check_normalized(call);
}

static kiln_status check_forward(const kiln_call *call) {
    return check_alike(call, WEIGHT, BIAS, "weight and bias");
}

static kiln_status check_reduce(const kiln_call *call) {
    return check_alike(call, DWEIGHT, DBIAS, "dweight and dbias");
}

static kiln_status check_backward(const kiln_call *call) {
    KILN_TRY(check_normalized(call));
    return check_count(call, tensor_at(call, COUNTS)->shape[0], "ranks");
}

static kiln_status check_merge(const kiln_call *call) {
    KILN_TRY(check_count(call, tensor_at(call, RANK_MEANS)->shape[0], "ranks"));
    return check_count(call, tensor_at(call, RANK_MEANS)->shape[1], "channels");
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
    KILN_SCHEMA("batch_norm.statistics", "Each channel's mean and variance", statistics_params, check_input,
                describe_statistics),
    KILN_SCHEMA("batch_norm.merge", "The statistics of several ranks' batches together", merge_params,
                check_merge),
    KILN_SCHEMA("batch_norm.forward", "y = (x - mean) inv_std weight + bias + z", forward_params,
                check_forward),
    KILN_SCHEMA("batch_norm.relu_backward", "The gradient before the ReLU of batch_norm.forward",
                relu_backward_params, check_forward),
    KILN_SCHEMA("batch_norm.reduce", "The sums that the gradients need", reduce_params, check_reduce),
    KILN_SCHEMA("batch_norm.backward", "The gradient of the input, through the statistics too",
                backward_params, check_backward),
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
