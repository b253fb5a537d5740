#include "softmax.h"

#define OPTIONS                                                                                              \
    KILN_PARAM("scale", KILN_FLOAT, KILN_OPTIONAL, .doc = "Multiplies the scores", .fallback = "1"),         \
        KILN_PARAM("causal", KILN_BOOL, KILN_OPTIONAL,                                                       \
                   .doc = "Hide later keys. The last query sees every key", .fallback = "false")

static const kiln_param forward_params[] = {
    KILN_PARAM("x", KILN_TENSOR, 0, FLOATS, "... queries keys", "The scores, with 2 to 4 axes"),
    KILN_PARAM("mask", KILN_TENSOR, KILN_OPTIONAL, "bool u8", NULL,
               "Hides the keys where it is not 0. It is broadcast to x"),
    OPTIONS,
    KILN_PARAM("y", KILN_TENSOR, KILN_OUT | KILN_IN_PLACE, "=x", "... queries keys",
               "The result. A row with every key hidden, or at -infinity, is zeros"),
    {0}};

static const kiln_param backward_params[] = {
    KILN_PARAM("dy", KILN_TENSOR, 0, FLOATS, "... queries keys", "The gradient of y"),
    KILN_PARAM("y", KILN_TENSOR, 0, "=dy", "=dy", "The result of softmax.forward"),
    OPTIONS,
    KILN_PARAM("dx", KILN_TENSOR, KILN_OUT | KILN_IN_PLACE, "=dy", "... queries keys", "The gradient of x"),
    {0}};

/* Kernels count rows and keys in 32 bits. Offsets have 64. */
static kiln_status check_sizes(const kiln_call *call) {
    const kiln_tensor *scores = tensor_at(call, X);
    if (scores->ndim > SCORE_AXES)
        return kiln_fail(call, KILN_UNSUPPORTED, "the scores have %d axes, but may have at most 4",
                         scores->ndim);
    if (score_rows(scores) > 2000000000 || score_size(scores, KEYS) > 1000000000)
        return kiln_fail(call, KILN_UNSUPPORTED,
                         "the scores may have at most 2,000,000,000 rows of 1,000,000,000 keys");
    return KILN_OK;
}

static kiln_status check_forward(const kiln_call *call) {
    KILN_TRY(check_sizes(call));
    const kiln_tensor *x = tensor_at(call, X), *mask = tensor_at(call, MASK);
    if (!mask)
        return KILN_OK;
    if (mask->ndim > x->ndim)
        return kiln_fail(call, KILN_INVALID, "mask has %d axes, but x has only %d", mask->ndim, x->ndim);
    for (int32_t axis = 0; axis < SCORE_AXES; axis++)
        if (score_size(mask, axis) != 1 && score_size(mask, axis) != score_size(x, axis))
            return kiln_fail(call, KILN_INVALID,
                             "mask has size %" PRId64 " on axis %d, but must have 1 or, as x has, %" PRId64,
                             score_size(mask, axis), axis + mask->ndim - SCORE_AXES, score_size(x, axis));
    return KILN_OK;
}

static const kiln_schema ops[] = {
    KILN_SCHEMA("softmax.forward", "The softmax of scaled scores, over the keys that are not hidden",
                forward_params, check_forward),
    KILN_SCHEMA("softmax.backward", "The gradient of softmax.forward", backward_params, check_sizes),
    {0}};

static const kiln_provider providers[] = {
    KILN_PROVIDER("softmax.forward", "softmax.cpu", KILN_CPU, cpu_forward),
    KILN_PROVIDER("softmax.backward", "softmax.cpu", KILN_CPU, cpu_backward),
    KILN_PROVIDER("softmax.forward", "softmax.cuda", KILN_CUDA, cuda_forward, forward_tuning),
    KILN_PROVIDER("softmax.backward", "softmax.cuda", KILN_CUDA, cuda_backward, backward_tuning),
    {0}};

const kiln_plugin *kiln_plugin_entry(const kiln_host *host) {
    static const kiln_plugin plugin = KILN_PLUGIN("softmax", ops, providers, softmax_cases);
    (void)host;
    return &plugin;
}
