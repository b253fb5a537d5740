#include "norm.h"

#include "common/gpu.h"

#include <math.h>

typedef struct shape_text {
    char text[160];
} shape_text;

static const char *spelled(shape_text *to, const int64_t *shape, int64_t ndim) {
    size_t length = 0;
    to->text[0] = '\0';
    for (int64_t axis = 0; axis < ndim && length < sizeof to->text; axis++)
        length += (size_t)snprintf(to->text + length, sizeof to->text - length, "%s%" PRId64,
                                   axis ? ", " : "", shape[axis]);
    return to->text;
}

static bool ends_with(const kiln_tensor *x, const int64_t *shape, int64_t ndim) {
    return ndim >= 1 && ndim <= x->ndim &&
           memcmp(x->shape + x->ndim - ndim, shape, (size_t)ndim * sizeof *shape) == 0;
}

static kiln_status check_normalized_shape(const kiln_call *call, const kiln_tensor *x, kiln_value shape) {
    shape_text given, wanted;
    if (!x->ndim || (shape.kind != KILN_NONE && !shape.count))
        return kiln_fail(call, KILN_INVALID, "%s must have at least one axis",
                         x->ndim ? "normalized_shape" : "x");
    if (shape.count && !ends_with(x, shape.as.ints, shape.count))
        return kiln_fail(call, KILN_INVALID, "x has shape (%s), which must end with normalized_shape, (%s)",
                         spelled(&given, x->shape, x->ndim), spelled(&wanted, shape.as.ints, shape.count));
    return KILN_OK;
}

static kiln_status check_group_size(const kiln_call *call, const kiln_tensor *x, int64_t group_size) {
    const int64_t width = x->shape[x->ndim - 1];
    if (group_size < 0 || (group_size && width % group_size))
        return kiln_fail(call, KILN_INVALID,
                         "group_size is %" PRId64 ", but must divide x's %" PRId64 " columns, or be 0",
                         group_size, width);
    /* The backward kernel may need a block along y for each group. */
    if (group_size && width / group_size > MAX_GRID_Y)
        return kiln_fail(call, KILN_UNSUPPORTED,
                         "a row of x has %" PRId64 " groups, but may have at most 65,535",
                         width / group_size);
    return KILN_OK;
}

static kiln_status check_parameter(const kiln_call *call, const norm_inputs *in, const kiln_tensor *tensor,
                                   const char *name) {
    const kiln_tensor *x = in->x;
    const int32_t axes = in->size.axes;
    shape_text given, wanted;
    if (!tensor || (tensor->ndim == axes && ends_with(x, tensor->shape, axes)))
        return KILN_OK;
    return kiln_fail(call, KILN_INVALID, "%s has shape (%s), but the normalized shape is (%s)", name,
                     spelled(&given, tensor->shape, tensor->ndim),
                     spelled(&wanted, x->shape + x->ndim - axes, axes));
}

static kiln_status check_inputs(const kiln_call *call, const norm_inputs *in) {
    if (!(in->eps >= 0 && isfinite(in->eps)))
        return kiln_fail(call, KILN_INVALID, "eps is %g, but must be finite and not negative", in->eps);
    /* Kernels count rows and columns in 32 bits. Offsets have 64. */
    if (max64(in->size.rows, in->size.width) > 2000000000)
        return kiln_fail(call, KILN_UNSUPPORTED,
                         "x may have at most 2,000,000,000 %s, and as many elements in each",
                         in->size.groups > 1 ? "groups" : "rows");
    KILN_TRY(check_parameter(call, in, in->weight, "weight"));
    return check_parameter(call, in, in->bias, "bias");
}

static kiln_status check_statistic(const kiln_call *call, matrix size, const kiln_tensor *tensor,
                                   const char *name, kiln_dtype dtype) {
    if (!tensor)
        return KILN_OK;
    if (tensor->shape[0] != size.rows)
        return kiln_fail(call, KILN_INVALID, "%s has %" PRId64 " elements, but x has %" PRId64 " %s", name,
                         tensor->shape[0], size.rows, size.groups > 1 ? "groups in all its rows" : "rows");
    if (tensor->dtype != dtype)
        return kiln_fail(call, KILN_INVALID, "%s is %s, but must be %s", name, kiln_dtype_name(tensor->dtype),
                         kiln_dtype_name(dtype));
    return KILN_OK;
}

static kiln_dtype statistics_dtype(const kiln_tensor *x) {
    return x->dtype == KILN_F64 ? KILN_F64 : KILN_F32;
}

static kiln_status check_forward_job(const kiln_call *call) {
    const forward_job job = forward_job_of(call);
    KILN_TRY(check_inputs(call, &job.in));
    KILN_TRY(check_statistic(call, job.in.size, job.mean, "mean", statistics_dtype(job.in.x)));
    return check_statistic(call, job.in.size, job.rstd, "rstd", statistics_dtype(job.in.x));
}

static kiln_status check_backward_job(const kiln_call *call, const char *instead_of_mean) {
    const backward_job job = backward_job_of(call);
    KILN_TRY(check_inputs(call, &job.in));
    if (!job.mean && !job.in.rms && !job.from_output)
        return kiln_fail(call, KILN_INVALID, "mean is required, unless %s is set", instead_of_mean);
    if (job.dz && !job.in.z)
        return kiln_fail(call, KILN_INVALID, "dz needs z");
    KILN_TRY(check_statistic(call, job.in.size, job.mean, "mean", job.rstd->dtype));
    return check_statistic(call, job.in.size, job.rstd, "rstd", job.rstd->dtype);
}

static kiln_status check_forward(const kiln_call *call) {
    const forward_args args = forward_args_of(call);
    KILN_TRY(check_normalized_shape(call, args.x, args.normalized_shape));
    if (args.sum && !args.residual)
        return kiln_fail(call, KILN_INVALID, "sum needs a residual");
    if (args.rounded_x && !args.round_x)
        return kiln_fail(call, KILN_INVALID, "rounded_x needs round_x");
    if (args.round_x && args.residual)
        return kiln_fail(call, KILN_INVALID, "round_x and a residual exclude each other");
    return check_forward_job(call);
}

static kiln_status check_backward(const kiln_call *call) {
    const backward_args args = backward_args_of(call);
    KILN_TRY(check_normalized_shape(call, args.x, args.normalized_shape));
    return check_backward_job(call, "rms or from_output");
}

static kiln_status check_gated_forward(const kiln_call *call) {
    const gated_forward_args args = gated_forward_args_of(call);
    KILN_TRY(check_group_size(call, args.x, args.group_size));
    return check_forward_job(call);
}

static kiln_status check_gated_backward(const kiln_call *call) {
    const gated_backward_args args = gated_backward_args_of(call);
    KILN_TRY(check_group_size(call, args.x, args.group_size));
    return check_backward_job(call, "rms");
}

/* Outputs are row-major whatever x is: whole rows are then fast to write, and callers can reshape them. */
static kiln_status describe_result(const norm_inputs *in, bool is_statistic, kiln_layout *layout) {
    if (!is_statistic)
        return lay_out_row_major(layout, in->x->shape, in->x->ndim);
    layout->dtype = statistics_dtype(in->x);
    return lay_out_row_major(layout, &in->size.rows, 1);
}

static kiln_status describe_forward(const kiln_call *call, int32_t param, uint32_t item,
                                    kiln_layout *layout) {
    const forward_job job = forward_job_of(call);
    const bool is_statistic =
        param == POSITION_OF(forward_args, mean) || param == POSITION_OF(forward_args, rstd);
    (void)item;
    if (param == POSITION_OF(forward_args, sum) && !job.residual)
        return kiln_fail(call, KILN_INVALID, "sum needs a residual");
    return describe_result(&job.in, is_statistic, layout);
}

static kiln_status describe_gated_forward(const kiln_call *call, int32_t param, uint32_t item,
                                          kiln_layout *layout) {
    const forward_job job = forward_job_of(call);
    (void)item;
    return describe_result(&job.in, param != POSITION_OF(gated_forward_args, out), layout);
}

static kiln_status describe_backward(const kiln_call *call, int32_t param, uint32_t item,
                                     kiln_layout *layout) {
    const norm_inputs in = backward_job_of(call).in;
    const bool is_parameter =
        param == POSITION_OF(backward_args, dweight) || param == POSITION_OF(backward_args, dbias);
    const int32_t axes = is_parameter ? in.size.axes : in.x->ndim;
    (void)item;
    return lay_out_row_major(layout, in.x->shape + in.x->ndim - axes, axes);
}

static kiln_status describe_gated_backward(const kiln_call *call, int32_t param, uint32_t item,
                                           kiln_layout *layout) {
    (void)item;
    if (param == POSITION_OF(gated_backward_args, dz) && !gated_backward_args_of(call).z)
        return kiln_fail(call, KILN_INVALID, "dz needs z");
    return lay_out_row_major(layout, layout->shape, layout->ndim);
}

#define GATED .user = (void *)"gated"

static const kiln_schema ops[] = {
    KILN_SCHEMA("norm.forward", "LayerNorm or RMSNorm, of x or of x + residual", PARAMS_OF(FORWARD_PARAMS),
                check_forward, describe_forward),
    KILN_SCHEMA("norm.backward", "The gradients of norm.forward", PARAMS_OF(BACKWARD_PARAMS), check_backward,
                describe_backward),
    KILN_SCHEMA("norm.gated_forward",
                "LayerNorm or RMSNorm of each group of columns, with a gate before or after it",
                PARAMS_OF(GATED_FORWARD_PARAMS), check_gated_forward, describe_gated_forward, GATED),
    KILN_SCHEMA("norm.gated_backward", "The gradients of norm.gated_forward",
                PARAMS_OF(GATED_BACKWARD_PARAMS), check_gated_backward, describe_gated_backward, GATED),
    {0}};

static const kiln_provider providers[] = {
    KILN_PROVIDER("norm.forward", "norm.cpu", KILN_CPU, cpu_forward),
    KILN_PROVIDER("norm.backward", "norm.cpu", KILN_CPU, cpu_backward),
    KILN_PROVIDER("norm.forward", "norm.cuda", KILN_CUDA, cuda_forward, forward_tuning),
    KILN_PROVIDER("norm.backward", "norm.cuda", KILN_CUDA, cuda_backward, backward_tuning),
    KILN_PROVIDER("norm.gated_forward", "norm.cpu", KILN_CPU, cpu_forward, GATED),
    KILN_PROVIDER("norm.gated_backward", "norm.cpu", KILN_CPU, cpu_backward, GATED),
    KILN_PROVIDER("norm.gated_forward", "norm.cuda", KILN_CUDA, cuda_forward, forward_tuning, GATED),
    KILN_PROVIDER("norm.gated_backward", "norm.cuda", KILN_CUDA, cuda_backward, backward_tuning, GATED),
    {0}};

const kiln_plugin *kiln_plugin_entry(const kiln_host *host) {
    static const kiln_plugin plugin = KILN_PLUGIN("norm", ops, providers, norm_cases);
    (void)host;
    return &plugin;
}
