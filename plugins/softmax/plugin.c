#include "softmax.h"

/* Kernels count rows and keys in 32 bits. Offsets have 64. */
static kiln_status check_sizes(const kiln_call *call, const kiln_tensor *scores) {
    if (scores->ndim > SCORE_AXES)
        return kiln_fail(call, KILN_UNSUPPORTED, "the scores have %d axes, but may have at most 4",
                         scores->ndim);
    if (score_rows(scores) > 2000000000 || score_size(scores, KEYS) > 1000000000)
        return kiln_fail(call, KILN_UNSUPPORTED,
                         "the scores may have at most 2,000,000,000 rows of 1,000,000,000 keys");
    return KILN_OK;
}

static kiln_status check_forward(const kiln_call *call) {
    const forward_args args = forward_args_of(call);
    const kiln_tensor *x = args.x, *mask = args.mask;
    KILN_TRY(check_sizes(call, x));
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

static kiln_status check_backward(const kiln_call *call) {
    return check_sizes(call, backward_args_of(call).dy);
}

static const kiln_schema ops[] = {
    KILN_SCHEMA("softmax.forward", "The softmax of scaled scores, over the keys that are not hidden",
                PARAMS_OF(FORWARD_PARAMS), check_forward),
    KILN_SCHEMA("softmax.backward", "The gradient of softmax.forward", PARAMS_OF(BACKWARD_PARAMS),
                check_backward),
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
