#include "norm.h"

#include <math.h>

#define REALS FLOATS " f64"

#define INPUTS(about_x)                                                                                      \
    KILN_PARAM("x", KILN_TENSOR, 0, REALS, .doc = (about_x)),                                                \
        KILN_PARAM("weight", KILN_TENSOR, KILN_OPTIONAL, REALS, .doc = "The scale, of normalized_shape"),    \
        KILN_PARAM("bias", KILN_TENSOR, KILN_OPTIONAL, REALS, .doc = "The shift, of normalized_shape"),      \
        KILN_PARAM("normalized_shape", KILN_INTS, KILN_OPTIONAL,                                             \
                   .doc = "The last axes of x, which make up a row. By default the last axis alone"),        \
        KILN_PARAM("eps", KILN_FLOAT, KILN_OPTIONAL, .doc = "Added to the variance", .fallback = "1e-5"),    \
        KILN_PARAM("rms", KILN_BOOL, KILN_OPTIONAL, .doc = "RMSNorm: take 0 for the mean",                   \
                   .fallback = "false")

static const kiln_param forward_params[] = {
    INPUTS("The input, with any strides"),
    KILN_PARAM("residual", KILN_TENSOR, KILN_OPTIONAL, "=x f32", "=x",
               "Added to x. The sum is rounded to this dtype, and then normalized"),
    KILN_PARAM("out", KILN_TENSOR, KILN_OUT | KILN_IN_PLACE, "=x " REALS, "=x", "The result"),
    KILN_PARAM("mean", KILN_TENSOR, KILN_OUT | KILN_OPTIONAL, "f32 f64", "rows",
               "Each row's mean; f64 if x is, and otherwise f32"),
    KILN_PARAM("rstd", KILN_TENSOR, KILN_OUT | KILN_OPTIONAL, "f32 f64", "rows",
               "Each row's 1 / sqrt(variance + eps); f64 if x is, and otherwise f32"),
    KILN_PARAM("sum", KILN_TENSOR, KILN_OUT | KILN_OPTIONAL | KILN_IN_PLACE, "=residual", "=x",
               "x + residual"),
    {0}};

static const kiln_param backward_params[] = {
    INPUTS("What was normalized: x, or sum if there was a residual. With from_output, out"),
    KILN_PARAM("dout", KILN_TENSOR, 0, REALS, "=x", "The gradient of out"),
    KILN_PARAM("mean", KILN_TENSOR, KILN_OPTIONAL, "f32 f64", "rows",
               "From norm.forward. Not read with rms or from_output"),
    KILN_PARAM("rstd", KILN_TENSOR, 0, "f32 f64", "rows", "From norm.forward"),
    KILN_PARAM("from_output", KILN_BOOL, KILN_OPTIONAL,
               .doc = "Work back from out, dividing by a weight of magnitude at least eps",
               .fallback = "false"),
    KILN_PARAM("dsum", KILN_TENSOR, KILN_OPTIONAL, REALS, "=x", "The gradient of sum, which is added to dx"),
    KILN_PARAM("dx", KILN_TENSOR, KILN_OUT | KILN_IN_PLACE, "=x " REALS, "=x", "The gradient of x"),
    KILN_PARAM("dweight", KILN_TENSOR, KILN_OUT | KILN_OPTIONAL, "=weight =x " REALS,
               .doc = "The gradient of weight"),
    KILN_PARAM("dbias", KILN_TENSOR, KILN_OUT | KILN_OPTIONAL, "=bias =weight =x " REALS,
               .doc = "The gradient of bias"),
    KILN_PARAM("dresidual", KILN_TENSOR, KILN_OUT | KILN_OPTIONAL | KILN_IN_PLACE, "=x " REALS, "=x",
               "dx once more, for a residual of another dtype"),
    {0}};

matrix matrix_of(const kiln_call *call) {
    const kiln_tensor *x = tensor_at(call, X);
    const kiln_value *shape = &call->args[NORMALIZED_SHAPE];
    matrix size = {shape->kind == KILN_NONE ? 1 : (int32_t)shape->count, 1, 1};
    for (int32_t axis = 0; axis < x->ndim; axis++)
        *(axis < x->ndim - size.axes ? &size.rows : &size.width) *= x->shape[axis];
    return size;
}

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

static kiln_status check_row_shaped(const kiln_call *call, int32_t param, const char *name, int32_t axes) {
    const kiln_tensor *x = tensor_at(call, X), *tensor = tensor_at(call, param);
    shape_text given, wanted;
    if (!tensor || (tensor->ndim == axes && ends_with(x, tensor->shape, axes)))
        return KILN_OK;
    return kiln_fail(call, KILN_INVALID, "%s has shape (%s), but the normalized shape is (%s)", name,
                     spelled(&given, tensor->shape, tensor->ndim),
                     spelled(&wanted, x->shape + x->ndim - axes, axes));
}

static kiln_status check_inputs(const kiln_call *call) {
    const kiln_tensor *x = tensor_at(call, X);
    const kiln_value *shape = &call->args[NORMALIZED_SHAPE];
    const double eps = call->args[EPS].as.real;
    shape_text given, wanted;
    if (!x->ndim || (shape->kind != KILN_NONE && !shape->count))
        return kiln_fail(call, KILN_INVALID, "%s must have at least one axis",
                         x->ndim ? "normalized_shape" : "x");
    if (shape->count && !ends_with(x, shape->as.ints, shape->count))
        return kiln_fail(call, KILN_INVALID, "x has shape (%s), which must end with normalized_shape, (%s)",
                         spelled(&given, x->shape, x->ndim), spelled(&wanted, shape->as.ints, shape->count));
    if (!(eps >= 0 && isfinite(eps)))
        return kiln_fail(call, KILN_INVALID, "eps is %g, but must be finite and not negative", eps);
    const matrix size = matrix_of(call);
    /* Kernels count rows and columns in 32 bits. Offsets have 64. */
    if (max64(size.rows, size.width) > 2000000000)
        return kiln_fail(call, KILN_UNSUPPORTED,
                         "x may have at most 2,000,000,000 rows, and as many elements in each");
    KILN_TRY(check_row_shaped(call, WEIGHT, "weight", size.axes));
    return check_row_shaped(call, BIAS, "bias", size.axes);
}

static kiln_status check_statistic(const kiln_call *call, int32_t param, const char *name, kiln_dtype dtype) {
    const kiln_tensor *tensor = tensor_at(call, param);
    if (!tensor)
        return KILN_OK;
    const int64_t rows = matrix_of(call).rows;
    if (tensor->shape[0] != rows)
        return kiln_fail(call, KILN_INVALID, "%s has %" PRId64 " elements, but x has %" PRId64 " rows", name,
                         tensor->shape[0], rows);
    if (tensor->dtype != dtype)
        return kiln_fail(call, KILN_INVALID, "%s is %s, but must be %s", name, kiln_dtype_name(tensor->dtype),
                         kiln_dtype_name(dtype));
    return KILN_OK;
}

static kiln_dtype statistics_dtype(const kiln_call *call) {
    return tensor_at(call, X)->dtype == KILN_F64 ? KILN_F64 : KILN_F32;
}

static kiln_status check_forward(const kiln_call *call) {
    KILN_TRY(check_inputs(call));
    if (tensor_at(call, SUM) && !tensor_at(call, RESIDUAL))
        return kiln_fail(call, KILN_INVALID, "sum needs a residual");
    KILN_TRY(check_statistic(call, FORWARD_MEAN, "mean", statistics_dtype(call)));
    return check_statistic(call, FORWARD_RSTD, "rstd", statistics_dtype(call));
}

static kiln_status check_backward(const kiln_call *call) {
    const kiln_dtype dtype = tensor_at(call, RSTD)->dtype;
    KILN_TRY(check_inputs(call));
    if (!tensor_at(call, MEAN) && !flag_at(call, RMS) && !flag_at(call, FROM_OUTPUT))
        return kiln_fail(call, KILN_INVALID, "mean is required, unless rms or from_output is set");
    KILN_TRY(check_statistic(call, MEAN, "mean", dtype));
    return check_statistic(call, RSTD, "rstd", dtype);
}

/* Outputs are row-major whatever x is: whole rows are then fast to write, and callers can reshape them. */
static kiln_status lay_out(kiln_layout *layout, const int64_t *shape, int32_t ndim) {
    int64_t stride = 1;
    layout->ndim = ndim;
    for (int32_t axis = ndim - 1; axis >= 0; axis--) {
        layout->shape[axis] = shape[axis];
        layout->strides[axis] = stride;
        stride *= max64(shape[axis], 1);
    }
    return KILN_OK;
}

static kiln_status describe_forward(const kiln_call *call, int32_t param, uint32_t item,
                                    kiln_layout *layout) {
    const kiln_tensor *x = tensor_at(call, X);
    (void)item;
    if (param == SUM && !tensor_at(call, RESIDUAL))
        return kiln_fail(call, KILN_INVALID, "sum needs a residual");
    if (param == FORWARD_OUT || param == SUM)
        return lay_out(layout, x->shape, x->ndim);
    const matrix size = matrix_of(call);
    layout->dtype = statistics_dtype(call);
    return lay_out(layout, &size.rows, 1);
}

static kiln_status describe_backward(const kiln_call *call, int32_t param, uint32_t item,
                                     kiln_layout *layout) {
    const kiln_tensor *x = tensor_at(call, X);
    const int32_t axes = param == DWEIGHT || param == DBIAS ? matrix_of(call).axes : x->ndim;
    (void)item;
    return lay_out(layout, x->shape + x->ndim - axes, axes);
}

static const kiln_schema ops[] = {KILN_SCHEMA("norm.forward", "LayerNorm or RMSNorm, of x or of x + residual",
                                              forward_params, check_forward, describe_forward),
                                  KILN_SCHEMA("norm.backward", "The gradients of norm.forward",
                                              backward_params, check_backward, describe_backward),
                                  {0}};

static const kiln_provider providers[] = {
    KILN_PROVIDER("norm.forward", "norm.cpu", KILN_CPU, cpu_forward),
    KILN_PROVIDER("norm.backward", "norm.cpu", KILN_CPU, cpu_backward),
    KILN_PROVIDER("norm.forward", "norm.cuda", KILN_CUDA, cuda_forward, forward_tuning),
    KILN_PROVIDER("norm.backward", "norm.cuda", KILN_CUDA, cuda_backward, backward_tuning),
    {0}};

const kiln_plugin *kiln_plugin_entry(const kiln_host *host) {
    static const kiln_plugin plugin = KILN_PLUGIN("norm", ops, providers, norm_cases);
    (void)host;
    return &plugin;
}
