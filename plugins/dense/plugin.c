#include "dense.h"

#include "common/overlaps.h"

#define INPUT(name, shape, doc) KILN_PARAM(name, KILN_TENSOR, 0, "=x", shape, doc)
#define BIAS(name, shape, doc) KILN_PARAM(name, KILN_TENSOR, KILN_OPTIONAL, "=x", shape, doc)
#define RESULT(name, shape, doc) KILN_PARAM(name, KILN_TENSOR, KILN_OUT, "=x", shape, doc)
#define ON_REQUEST(name, shape, doc) KILN_PARAM(name, KILN_TENSOR, KILN_OUT | KILN_OPTIONAL, "=x", shape, doc)
#define X_PARAM KILN_PARAM("x", KILN_TENSOR, 0, FLOATS " f64", "... inputs", "The input, with any strides")
#define DOUT_PARAM INPUT("dout", "... outputs", "The gradient of out")
#define DX_PARAM ON_REQUEST("dx", "... inputs", "The gradient of x")

static const kiln_param gemm_params[] = {
    KILN_PARAM("a", KILN_TENSOR, 0, FLOATS " f64", "... m k", "The left factors. Transpose through strides"),
    KILN_PARAM("b", KILN_TENSOR, 0, "=a", "... k n", "The right factors. A stride of 0 shares one matrix"),
    KILN_PARAM("c", KILN_TENSOR, KILN_OPTIONAL, "=a f32", "... m n",
               "Added to the product, with out's dtype"),
    KILN_PARAM("alpha", KILN_FLOAT, KILN_OPTIONAL, .doc = "Scales the product. At 0, a and b are not read",
               .fallback = "1"),
    KILN_PARAM("beta", KILN_FLOAT, KILN_OPTIONAL, .doc = "Scales c. At 0, c is not read", .fallback = "1"),
    KILN_PARAM("out", KILN_TENSOR, KILN_OUT | KILN_IN_PLACE, "=c =a f32", "... m n",
               "The result, which may be c itself. It may be f32 for 16-bit factors"),
    {0}};

#define LINEAR_INPUTS X_PARAM, INPUT("weight", "outputs inputs", "One row for each output")

static const kiln_param linear_forward_params[] = {LINEAR_INPUTS,
                                                   BIAS("bias", "outputs", "Added to each row"),
                                                   RESULT("out", "... outputs", "The result"),
                                                   {0}};

static const kiln_param linear_backward_params[] = {
    LINEAR_INPUTS,
    DOUT_PARAM,
    DX_PARAM,
    ON_REQUEST("dweight", "=weight", "The gradient of weight"),
    ON_REQUEST("dbias", "outputs", "The gradient of bias"),
    {0}};

#define GELU_INPUTS                                                                                          \
    X_PARAM, INPUT("weight1", "width inputs", "The first layer's weight"),                                   \
        INPUT("weight2", "outputs width", "The second layer's weight")

static const kiln_param gelu_forward_params[] = {
    GELU_INPUTS,
    BIAS("bias1", "width", "The first layer's bias"),
    BIAS("bias2", "outputs", "The second layer's bias"),
    RESULT("out", "... outputs", "The result"),
    ON_REQUEST("hidden", "... width", "GELU's output, for the backward op"),
    ON_REQUEST("gelu_input", "... width", "GELU's input, for the backward op"),
    {0}};

static const kiln_param gelu_backward_params[] = {
    GELU_INPUTS,
    INPUT("hidden", "... width", "From the forward op"),
    INPUT("gelu_input", "... width", "From the forward op"),
    DOUT_PARAM,
    DX_PARAM,
    ON_REQUEST("dweight1", "=weight1", "The gradient of weight1"),
    ON_REQUEST("dweight2", "=weight2", "The gradient of weight2"),
    ON_REQUEST("dbias1", "width", "The gradient of bias1"),
    ON_REQUEST("dbias2", "outputs", "The gradient of bias2"),
    {0}};

#define MLP_INPUTS                                                                                           \
    X_PARAM, KILN_PARAM("weights", KILN_TENSORS, 0, "=x", NULL, "Each layer's (outputs, inputs) matrix"),    \
        KILN_PARAM("activation", KILN_INT, 0,                                                                \
                   .doc = "After every layer, the last too: 0 for none, 1 for ReLU, 2 for sigmoid")

static const kiln_param mlp_forward_params[] = {
    MLP_INPUTS,
    KILN_PARAM("biases", KILN_TENSORS, KILN_OPTIONAL, "=weights", NULL, "Each layer's bias"),
    RESULT("out", NULL, "The result: x's leading axes, then the last layer's outputs"),
    ON_REQUEST("hidden", NULL, "For the backward op: the other layers' row-major results, on one axis"),
    {0}};

static const kiln_param mlp_backward_params[] = {MLP_INPUTS,
                                                 INPUT("out", "... outputs", "From the forward op"),
                                                 INPUT("hidden", "saved", "From the forward op"),
                                                 DOUT_PARAM,
                                                 DX_PARAM,
                                                 KILN_PARAM("dweights", KILN_TENSORS,
                                                            KILN_OUT | KILN_OPTIONAL, "=weights", "=weights",
                                                            "The gradients of weights"),
                                                 KILN_PARAM("dbiases", KILN_TENSORS, KILN_OUT | KILN_OPTIONAL,
                                                            "=weights", NULL, "The gradients of biases"),
                                                 {0}};

static const kiln_param accumulate_params[] = {
    X_PARAM,
    INPUT("dout", "... outputs", "The gradient of the layer's result"),
    KILN_PARAM("dweight", KILN_TENSOR, KILN_INOUT, "=x f32", "outputs inputs",
               "The running sum. It may be f32 for 16-bit x"),
    {0}};

/* cuBLAS counts rows and columns in 32 bits. Offsets have 64. */
static kiln_status check_size(const kiln_call *call, const char *name, int64_t rows, int64_t columns) {
    if (max64(rows, columns) > INT32_MAX)
        return kiln_fail(call, KILN_UNSUPPORTED,
                         "%s has %" PRId64 " rows and %" PRId64 " columns, but the limit of each is 2^31 - 1",
                         name, rows, columns);
    return KILN_OK;
}

/* The first `count` parameters give every size of the call. */
static kiln_status check_sizes(const kiln_call *call, const kiln_param *params, int32_t count) {
    for (int32_t param = 0; param < count; param++)
        KILN_TRY(check_size(call, params[param].name, rows_of(tensor_at(call, param)),
                            columns_of(tensor_at(call, param))));
    return KILN_OK;
}

/* The core limits the tensors that it sees, but hidden layers may live in scratch memory alone. */
static kiln_status check_hidden_size(const kiln_call *call, int64_t width) {
    if ((double)rows_of(tensor_at(call, X)) * (double)width >= 0x1p56)
        return kiln_fail(call, KILN_UNSUPPORTED, "the hidden layers must have under 2^56 elements");
    return KILN_OK;
}

static kiln_status check_sum_dtype(const kiln_call *call, const char *name, const kiln_tensor *sum) {
    if (sum && tensor_at(call, X)->dtype == KILN_F64 && sum->dtype != KILN_F64)
        return kiln_fail(call, KILN_INVALID, "%s is f32, but must be f64, as the factors are", name);
    return KILN_OK;
}

static kiln_status check_gemm(const kiln_call *call) {
    const kiln_tensor *c = tensor_at(call, GEMM_C), *out = tensor_at(call, GEMM_OUT);
    if (c && out && c->dtype != out->dtype)
        return kiln_fail(call, KILN_INVALID, "out is %s, but must be %s, as c is",
                         kiln_dtype_name(out->dtype), kiln_dtype_name(c->dtype));
    KILN_TRY(check_sum_dtype(call, c ? "c" : "out", c ? c : out));
    for (int32_t param = GEMM_A; param <= GEMM_B; param++) {
        const kiln_tensor *factor = tensor_at(call, param);
        const char *name = gemm_params[param].name;
        if (out && kiln_elements(out) && kiln_elements(factor) && kiln_data(out) &&
            kiln_data(out) == kiln_data(factor) && !is_preparing(call))
            return kiln_fail(call, KILN_INVALID, "out overlaps %s; it may share memory only with c", name);
        KILN_TRY(check_size(call, name, factor->shape[factor->ndim - 2], columns_of(factor)));
    }
    return KILN_OK;
}

static kiln_status check_linear(const kiln_call *call) {
    return check_sizes(call, linear_forward_params, WEIGHT + 1);
}

static kiln_status check_gelu(const kiln_call *call) {
    KILN_TRY(check_sizes(call, gelu_forward_params, WEIGHT2 + 1));
    return check_hidden_size(call, tensor_at(call, WEIGHT1)->shape[0]);
}

static kiln_status check_accumulate(const kiln_call *call) {
    KILN_TRY(check_sum_dtype(call, "dweight", tensor_at(call, ACCUMULATE_DWEIGHT)));
    return check_sizes(call, accumulate_params, ACCUMULATE_DOUT + 1);
}

static int64_t last_width(const kiln_call *call) {
    return item_at(call, WEIGHTS, call->args[WEIGHTS].count - 1)->shape[0];
}

static int64_t hidden_width(const kiln_call *call) {
    int64_t width = 0;
    for (uint32_t i = 0; i + 1 < call->args[WEIGHTS].count; i++)
        width += item_at(call, WEIGHTS, i)->shape[0];
    return width;
}

static kiln_status check_layers(const kiln_call *call) {
    const int64_t activation = call->args[ACTIVATION].as.integer;
    int64_t width = columns_of(tensor_at(call, X));
    if (activation < NO_ACTIVATION || activation > SIGMOID)
        return kiln_fail(call, KILN_INVALID,
                         "activation is %" PRId64 ", but must be 0 (none), 1 (ReLU) or 2 (sigmoid)",
                         activation);
    if (!call->args[WEIGHTS].count)
        return kiln_fail(call, KILN_INVALID, "weights must hold at least one layer");
    KILN_TRY(check_sizes(call, mlp_forward_params, X + 1));
    for (uint32_t i = 0; i < call->args[WEIGHTS].count; i++) {
        const kiln_tensor *weight = item_at(call, WEIGHTS, i);
        if (weight->ndim != 2 || weight->shape[1] != width)
            return kiln_fail(call, KILN_INVALID,
                             "weights[%" PRIu32 "] must have shape (outputs, %" PRId64 "), to follow %s", i,
                             width, i ? "the layer before it" : "x");
        width = weight->shape[0];
        KILN_TRY(check_size(call, "a weight", width, weight->shape[1]));
    }
    return check_hidden_size(call, hidden_width(call));
}

static kiln_status check_mlp_forward(const kiln_call *call) {
    KILN_TRY(check_layers(call));
    for (uint32_t i = 0; i < call->args[BIASES].count; i++) {
        const kiln_tensor *bias = item_at(call, BIASES, i);
        const int64_t outputs = item_at(call, WEIGHTS, i)->shape[0];
        if (bias->ndim != 1 || bias->shape[0] != outputs)
            return kiln_fail(call, KILN_INVALID,
                             "biases[%" PRIu32 "] must have shape (%" PRId64 "), to match its weight", i,
                             outputs);
    }
    return check_overlaps(call, mlp_forward_params);
}

static kiln_status check_mlp_backward(const kiln_call *call) {
    KILN_TRY(check_layers(call));
    const int64_t outputs = columns_of(tensor_at(call, SAVED_OUT));
    const int64_t saved = columns_of(tensor_at(call, SAVED_LAYERS));
    const int64_t expected = rows_of(tensor_at(call, X)) * hidden_width(call);
    if (outputs != last_width(call))
        return kiln_fail(call, KILN_INVALID, "out has %" PRId64 " columns, but the last layer gives %" PRId64,
                         outputs, last_width(call));
    if (saved != expected)
        return kiln_fail(call, KILN_INVALID,
                         "hidden has %" PRId64 " elements, but these layers give %" PRId64, saved, expected);
    return check_overlaps(call, mlp_backward_params);
}

static kiln_status describe_mlp_forward(const kiln_call *call, int32_t param, uint32_t item,
                                        kiln_layout *layout) {
    const kiln_tensor *x = tensor_at(call, X);
    (void)item;
    layout->ndim = param == MLP_OUT ? x->ndim : 1;
    memcpy(layout->shape, x->shape, (size_t)(layout->ndim - 1) * sizeof *x->shape);
    layout->shape[layout->ndim - 1] = param == MLP_OUT ? last_width(call) : rows_of(x) * hidden_width(call);
    return KILN_OK;
}

static kiln_status describe_mlp_backward(const kiln_call *call, int32_t param, uint32_t item,
                                         kiln_layout *layout) {
    if (param != DBIASES)
        return KILN_OK;
    if (item >= call->args[WEIGHTS].count)
        return KILN_MISSING;
    layout->ndim = 1;
    layout->shape[0] = item_at(call, WEIGHTS, item)->shape[0];
    return KILN_OK;
}

static const kiln_schema ops[] = {
    KILN_SCHEMA("dense.gemm", "alpha a b + beta c, for each matrix of a batch", gemm_params, check_gemm),
    KILN_SCHEMA("dense.linear_forward", "x weight^T + bias", linear_forward_params, check_linear),
    KILN_SCHEMA("dense.linear_backward", "The gradients of dense.linear_forward", linear_backward_params,
                check_linear),
    KILN_SCHEMA("dense.gelu_forward", "A linear layer, GELU in its tanh form, and another linear layer",
                gelu_forward_params, check_gelu),
    KILN_SCHEMA("dense.gelu_backward", "The gradients of dense.gelu_forward", gelu_backward_params,
                check_gelu),
    KILN_SCHEMA("dense.mlp_forward", "Linear layers, each followed by an activation", mlp_forward_params,
                check_mlp_forward, describe_mlp_forward),
    KILN_SCHEMA("dense.mlp_backward", "The gradients of dense.mlp_forward", mlp_backward_params,
                check_mlp_backward, describe_mlp_backward),
    KILN_SCHEMA("dense.accumulate_dweight", "dweight += dout^T x, over all rows", accumulate_params,
                check_accumulate),
    {0}};

#define FUSE_KEY(key, fallback, what)                                                                        \
    KILN_TUNING(key, fallback, "0 1", "1 leaves " what " to cuBLASLt's epilogue, where it has one")
#define FORWARD_BIAS_KEY FUSE_KEY("fuse_bias", 1, "the bias")
#define BACKWARD_BIAS_KEY FUSE_KEY("fuse_bias", 0, "the gradient of the bias")

static const kiln_tuning linear_forward_keys[] = {FORWARD_BIAS_KEY, {0}};
static const kiln_tuning activated_forward_keys[] = {
    FORWARD_BIAS_KEY, FUSE_KEY("fuse_activation", 1, "the activation"), {0}};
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
                                          PROVIDERS(gelu_forward, activated_forward_keys),
                                          PROVIDERS(gelu_backward, gelu_backward_keys),
                                          PROVIDERS(mlp_forward, activated_forward_keys),
                                          PROVIDERS(mlp_backward, backward_keys),
                                          PROVIDERS(accumulate_dweight, NULL),
                                          {0}};

const kiln_plugin *kiln_plugin_entry(const kiln_host *host) {
    static const kiln_plugin plugin = KILN_PLUGIN("dense", ops, providers, dense_cases);
    (void)host;
    return &plugin;
}
