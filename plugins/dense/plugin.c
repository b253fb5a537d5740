#include "dense.h"

#include "common/overlaps.h"

static const kiln_param mlp_forward_params[] = PARAM_ARRAY(MLP_FORWARD_PARAMS);
static const kiln_param mlp_backward_params[] = PARAM_ARRAY(MLP_BACKWARD_PARAMS);

/* cuBLAS counts rows and columns in 32 bits. Offsets have 64. */
static kiln_status check_size(const kiln_call *call, const char *name, int64_t rows, int64_t columns) {
    if (max64(rows, columns) > INT32_MAX)
        return kiln_fail(call, KILN_UNSUPPORTED,
                         "%s has %" PRId64 " rows and %" PRId64 " columns, but the limit of each is 2^31 - 1",
                         name, rows, columns);
    return KILN_OK;
}

static kiln_status check_matrix(const kiln_call *call, const char *name, const kiln_tensor *tensor) {
    return check_size(call, name, rows_of(tensor), columns_of(tensor));
}

/* The core limits the tensors that it sees, but hidden layers may live in scratch memory alone. */
static kiln_status check_hidden_size(const kiln_call *call, const kiln_tensor *x, int64_t width) {
    if ((double)rows_of(x) * (double)width >= 0x1p56)
        return kiln_fail(call, KILN_UNSUPPORTED, "the hidden layers must have under 2^56 elements");
    return KILN_OK;
}

static kiln_status check_sum_dtype(const kiln_call *call, const kiln_tensor *factor, const char *name,
                                   const kiln_tensor *sum) {
    if (sum && factor->dtype == KILN_F64 && sum->dtype != KILN_F64)
        return kiln_fail(call, KILN_INVALID, "%s is f32, but must be f64, as the factors are", name);
    return KILN_OK;
}

static kiln_status check_factor(const kiln_call *call, const char *name, const kiln_tensor *factor,
                                const kiln_tensor *out) {
    if (out && kiln_elements(out) && kiln_elements(factor) && kiln_data(out) &&
        kiln_data(out) == kiln_data(factor) && !is_preparing(call))
        return kiln_fail(call, KILN_INVALID, "out overlaps %s; it may share memory only with c", name);
    return check_size(call, name, factor->shape[factor->ndim - 2], columns_of(factor));
}

static kiln_status check_gemm(const kiln_call *call) {
    const gemm_args args = gemm_args_of(call);
    const kiln_tensor *c = args.c, *out = args.out;
    if (c && out && c->dtype != out->dtype)
        return kiln_fail(call, KILN_INVALID, "out is %s, but must be %s, as c is",
                         kiln_dtype_name(out->dtype), kiln_dtype_name(c->dtype));
    KILN_TRY(check_sum_dtype(call, args.a, c ? "c" : "out", c ? c : out));
    KILN_TRY(check_factor(call, "a", args.a, out));
    return check_factor(call, "b", args.b, out);
}

static kiln_status check_linear(const kiln_call *call) {
    const linear_inputs args = linear_inputs_of(call);
    KILN_TRY(check_matrix(call, "x", args.x));
    return check_matrix(call, "weight", args.weight);
}

static kiln_status check_gelu(const kiln_call *call) {
    const gelu_inputs args = gelu_inputs_of(call);
    KILN_TRY(check_matrix(call, "x", args.x));
    KILN_TRY(check_matrix(call, "weight1", args.weight1));
    KILN_TRY(check_matrix(call, "weight2", args.weight2));
    return check_hidden_size(call, args.x, args.weight1->shape[0]);
}

static kiln_status check_accumulate(const kiln_call *call) {
    const accumulate_dweight_args args = accumulate_dweight_args_of(call);
    KILN_TRY(check_sum_dtype(call, args.x, "dweight", args.dweight));
    KILN_TRY(check_matrix(call, "x", args.x));
    return check_matrix(call, "dout", args.dout);
}

static int64_t last_width(tensor_list weights) {
    return weights.items[weights.count - 1].shape[0];
}

static int64_t hidden_width(tensor_list weights) {
    int64_t width = 0;
    for (uint32_t i = 0; i + 1 < weights.count; i++)
        width += weights.items[i].shape[0];
    return width;
}

static kiln_status check_layers(const kiln_call *call) {
    const mlp_inputs args = mlp_inputs_of(call);
    const int64_t activation = args.activation;
    int64_t width = columns_of(args.x);
    if (activation < NO_ACTIVATION || activation > SIGMOID)
        return kiln_fail(call, KILN_INVALID,
                         "activation is %" PRId64 ", but must be 0 (none), 1 (ReLU) or 2 (sigmoid)",
                         activation);
    if (!args.weights.count)
        return kiln_fail(call, KILN_INVALID, "weights must hold at least one layer");
    KILN_TRY(check_matrix(call, "x", args.x));
    for (uint32_t i = 0; i < args.weights.count; i++) {
        const kiln_tensor *weight = item_at(args.weights, i);
        if (weight->ndim != 2 || weight->shape[1] != width)
            return kiln_fail(call, KILN_INVALID,
                             "weights[%" PRIu32 "] must have shape (outputs, %" PRId64 "), to follow %s", i,
                             width, i ? "the layer before it" : "x");
        width = weight->shape[0];
        KILN_TRY(check_size(call, "a weight", width, weight->shape[1]));
    }
    return check_hidden_size(call, args.x, hidden_width(args.weights));
}

static kiln_status check_mlp_forward(const kiln_call *call) {
    const mlp_forward_args args = mlp_forward_args_of(call);
    KILN_TRY(check_layers(call));
    for (uint32_t i = 0; i < args.biases.count; i++) {
        const kiln_tensor *bias = item_at(args.biases, i);
        const int64_t outputs = item_at(args.weights, i)->shape[0];
        if (bias->ndim != 1 || bias->shape[0] != outputs)
            return kiln_fail(call, KILN_INVALID,
                             "biases[%" PRIu32 "] must have shape (%" PRId64 "), to match its weight", i,
                             outputs);
    }
    return check_overlaps(call, mlp_forward_params);
}

static kiln_status check_mlp_backward(const kiln_call *call) {
    const mlp_backward_args args = mlp_backward_args_of(call);
    KILN_TRY(check_layers(call));
    const int64_t outputs = columns_of(args.out);
    const int64_t saved = columns_of(args.hidden);
    const int64_t expected = rows_of(args.x) * hidden_width(args.weights);
    if (outputs != last_width(args.weights))
        return kiln_fail(call, KILN_INVALID, "out has %" PRId64 " columns, but the last layer gives %" PRId64,
                         outputs, last_width(args.weights));
    if (saved != expected)
        return kiln_fail(call, KILN_INVALID,
                         "hidden has %" PRId64 " elements, but these layers give %" PRId64, saved, expected);
    return check_overlaps(call, mlp_backward_params);
}

static kiln_status describe_mlp_forward(const kiln_call *call, int32_t param, uint32_t item,
                                        kiln_layout *layout) {
    const mlp_forward_args args = mlp_forward_args_of(call);
    const bool is_out = param == POSITION_OF(mlp_forward_args, out);
    const kiln_tensor *x = args.x;
    (void)item;
    layout->ndim = is_out ? x->ndim : 1;
    memcpy(layout->shape, x->shape, (size_t)(layout->ndim - 1) * sizeof *x->shape);
    layout->shape[layout->ndim - 1] =
        is_out ? last_width(args.weights) : rows_of(x) * hidden_width(args.weights);
    return KILN_OK;
}

static kiln_status describe_mlp_backward(const kiln_call *call, int32_t param, uint32_t item,
                                         kiln_layout *layout) {
    const mlp_backward_args args = mlp_backward_args_of(call);
    if (param != POSITION_OF(mlp_backward_args, dbiases))
        return KILN_OK;
    if (item >= args.weights.count)
        return KILN_MISSING;
    layout->ndim = 1;
    layout->shape[0] = item_at(args.weights, item)->shape[0];
    return KILN_OK;
}

static const kiln_schema ops[] = {
    KILN_SCHEMA("dense.gemm", "alpha a b + beta c, for each matrix of a batch", PARAMS_OF(GEMM_PARAMS),
                check_gemm),
    KILN_SCHEMA("dense.linear_forward", "x weight^T + bias", PARAMS_OF(LINEAR_FORWARD_PARAMS), check_linear),
    KILN_SCHEMA("dense.linear_backward", "The gradients of dense.linear_forward",
                PARAMS_OF(LINEAR_BACKWARD_PARAMS), check_linear),
    KILN_SCHEMA("dense.gelu_forward", "A linear layer, GELU in its tanh form, and another linear layer",
                PARAMS_OF(GELU_FORWARD_PARAMS), check_gelu),
    KILN_SCHEMA("dense.gelu_backward", "The gradients of dense.gelu_forward", PARAMS_OF(GELU_BACKWARD_PARAMS),
                check_gelu),
    KILN_SCHEMA("dense.mlp_forward", "Linear layers, each followed by an activation", mlp_forward_params,
                check_mlp_forward, describe_mlp_forward),
    KILN_SCHEMA("dense.mlp_backward", "The gradients of dense.mlp_forward", mlp_backward_params,
                check_mlp_backward, describe_mlp_backward),
    KILN_SCHEMA("dense.accumulate_dweight", "dweight += dout^T x, over all rows",
                PARAMS_OF(ACCUMULATE_DWEIGHT_PARAMS), check_accumulate),
    {0}};

#define FUSE_KEY(key, fallback, what)                                                                        \
    KILN_TUNING(key, fallback, "0 1", "1 leaves " what " to cuBLASLt's epilogue, where it has one")
#define FORWARD_BIAS_KEY FUSE_KEY("fuse_bias", 1, "the bias")
#define BACKWARD_BIAS_KEY FUSE_KEY("fuse_bias", 0, "the gradient of the bias")

static const kiln_tuning linear_forward_keys[] = {FORWARD_BIAS_KEY, {0}};
static const kiln_tuning mlp_forward_keys[] = {
    FORWARD_BIAS_KEY, FUSE_KEY("fuse_activation", 1, "the activation"), {0}};
static const kiln_tuning gelu_forward_keys[] = {
    FORWARD_BIAS_KEY,
    KILN_TUNING("fuse_activation", FUSE_UNLESS_GEFORCE, "0 1 2",
                "1 leaves GELU to cuBLASLt's epilogue, where it has one; 2 does so except on a GeForce"),
    {0}};
static const kiln_tuning backward_keys[] = {BACKWARD_BIAS_KEY, {0}};
static const kiln_tuning gelu_backward_keys[] = {
    BACKWARD_BIAS_KEY, FUSE_KEY("fuse_activation", 0, "the gradient of GELU"), {0}};

#define PROVIDERS(op, keys)                                                                                  \
    KILN_PROVIDER("dense." #op, "dense.cublaslt", KILN_CUDA, run_with_cublaslt, keys,                        \
                  .user = (void *)&gpu_##op),                                                                \
        KILN_PROVIDER("dense." #op, "dense.cublas", KILN_CUDA, run_with_cublas, .user = (void *)&gpu_##op),  \
        KILN_PROVIDER("dense." #op, "dense.cpu", KILN_CPU, cpu_##op)

static const kiln_provider providers[] = {PROVIDERS(gemm, NULL),
                                          PROVIDERS(linear_forward, linear_forward_keys),
                                          PROVIDERS(linear_backward, backward_keys),
                                          PROVIDERS(gelu_forward, gelu_forward_keys),
                                          PROVIDERS(gelu_backward, gelu_backward_keys),
                                          PROVIDERS(mlp_forward, mlp_forward_keys),
                                          PROVIDERS(mlp_backward, backward_keys),
                                          PROVIDERS(accumulate_dweight, NULL),
                                          {0}};

const kiln_plugin *kiln_plugin_entry(const kiln_host *host) {
    static const kiln_plugin plugin = KILN_PLUGIN("dense", ops, providers, dense_cases);
    (void)host;
    return &plugin;
}
