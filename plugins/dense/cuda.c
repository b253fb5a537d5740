/* Each op's steps on the GPU: view the tensors as matrices, run the layers, and deliver the results. */
#include "work.h"

static kiln_status input(work *job, int32_t param, uint32_t form, matrix *view) {
    return view_input(job, tensor_at(job->call, param), form, view);
}

static matrix output(work *job, int32_t param, uint32_t form) {
    return view_output(job, tensor_at(job->call, param), form);
}

static kiln_status view_parameters(work *job, const kiln_tensor *weight, const kiln_tensor *bias, layer *of) {
    KILN_TRY(view_input(job, weight, 0, &of->weight));
    return view_input(job, bias, fuses(job, FUSE_BIAS) ? ROW_MAJOR | ALIGNED : ANY_STRIDE, &of->bias);
}

static gradients view_gradients(work *job, const kiln_tensor *dx, const kiln_tensor *dweight,
                                const kiln_tensor *dbias) {
    gradients views = {.dx = view_output(job, dx, ROW_MAJOR)};
    views.dweight = view_output(job, dweight, 0);
    views.dbias = view_output(job, dbias, ANY_STRIDE);
    return views;
}

static kiln_status backward_and_deliver(work *job, const layer *of, const gradients *wanted) {
    KILN_TRY(layer_backward(job, of, wanted));
    KILN_TRY(deliver(job, &wanted->dweight));
    return deliver(job, &wanted->dx);
}

static kiln_status gemm(work *job) {
    const kiln_call *call = job->call;
    const kiln_tensor *c = tensor_at(call, GEMM_C), *out = tensor_at(call, GEMM_OUT);
    product whole = {.alpha = call->args[GEMM_ALPHA].as.real, .beta = c ? call->args[GEMM_BETA].as.real : 0};
    KILN_TRY(input(job, GEMM_A, BATCHED, &whole.a));
    KILN_TRY(input(job, GEMM_B, BATCHED, &whole.b));
    whole.d = output(job, GEMM_OUT, BATCHED);
    /* Tensors that are only being prepared may all have the same address. */
    if (c && whole.beta != 0 && (whole.d.home || !is_same_view(c, out) || is_preparing(call)))
        KILN_TRY(whole.d.home ? fill_stand_in(job, &whole.d, c) : copy_tensor(job, out, c, 1));
    KILN_TRY(multiply(job, &whole));
    return deliver(job, &whole.d);
}

static kiln_status accumulate_dweight(work *job) {
    product sum = {.alpha = 1, .beta = 1};
    KILN_TRY(input(job, ACCUMULATE_DOUT, 0, &sum.a));
    KILN_TRY(input(job, X, 0, &sum.b));
    KILN_TRY(input(job, ACCUMULATE_DWEIGHT, 0, &sum.d));
    sum.a = transpose(sum.a);
    KILN_TRY(multiply(job, &sum));
    return deliver(job, &sum.d);
}

static kiln_status linear_forward(work *job) {
    layer only = {.y = output(job, LINEAR_OUT, ROW_MAJOR)};
    KILN_TRY(input(job, X, 0, &only.x));
    KILN_TRY(view_parameters(job, tensor_at(job->call, WEIGHT), tensor_at(job->call, LINEAR_BIAS), &only));
    KILN_TRY(layer_forward(job, &only));
    return deliver(job, &only.y);
}

static kiln_status linear_backward(work *job) {
    const kiln_call *call = job->call;
    layer only = {0};
    gradients wanted = view_gradients(job, tensor_at(call, LINEAR_DX), tensor_at(call, LINEAR_DWEIGHT),
                                      tensor_at(call, LINEAR_DBIAS));
    KILN_TRY(input(job, X, 0, &only.x));
    KILN_TRY(input(job, WEIGHT, 0, &only.weight));
    KILN_TRY(input(job, LINEAR_DOUT, ROW_MAJOR, &wanted.dy));
    return backward_and_deliver(job, &only, &wanted);
}

static kiln_status gelu_forward(work *job) {
    const kiln_call *call = job->call;
    layer first = {.activation = GELU, .z = output(job, GELU_INPUT, ROW_MAJOR)};
    layer second = {.y = output(job, GELU_OUT, ROW_MAJOR)};
    KILN_TRY(input(job, X, 0, &first.x));
    KILN_TRY(view_parameters(job, tensor_at(call, WEIGHT1), tensor_at(call, BIAS1), &first));
    KILN_TRY(view_parameters(job, tensor_at(call, WEIGHT2), tensor_at(call, BIAS2), &second));
    second.x = first.y = tensor_at(call, GELU_HIDDEN)
                             ? output(job, GELU_HIDDEN, ROW_MAJOR)
                             : new_matrix(job, first.x.dtype, first.x.rows, first.weight.rows);
    KILN_TRY(layer_forward(job, &first));
    KILN_TRY(layer_forward(job, &second));
    KILN_TRY(deliver(job, &first.z));
    KILN_TRY(deliver(job, &first.y));
    return deliver(job, &second.y);
}

static kiln_status gelu_backward(work *job) {
    const kiln_call *call = job->call;
    layer first = {.activation = GELU}, second = {0};
    gradients of_first =
        view_gradients(job, tensor_at(call, GELU_DX), tensor_at(call, DWEIGHT1), tensor_at(call, DBIAS1));
    gradients of_second = view_gradients(job, NULL, tensor_at(call, DWEIGHT2), tensor_at(call, DBIAS2));
    KILN_TRY(input(job, SAVED_HIDDEN, 0, &second.x));
    KILN_TRY(input(job, WEIGHT2, 0, &second.weight));
    KILN_TRY(input(job, GELU_DOUT, ROW_MAJOR, &of_second.dy));
    if (!of_first.dx.dtype && !of_first.dweight.dtype && !of_first.dbias.dtype)
        return backward_and_deliver(job, &second, &of_second);

    KILN_TRY(input(job, X, 0, &first.x));
    KILN_TRY(input(job, WEIGHT1, 0, &first.weight));
    KILN_TRY(input(job, SAVED_GELU_INPUT, ROW_MAJOR, &first.z));
    of_first.dy = of_first.dz = new_matrix(job, first.z.dtype, first.z.rows, first.z.columns);
    bool is_fused;
    KILN_TRY(try_fused_gelu_backward(job, &first, &second, &of_second.dy, &of_first, &is_fused));
    if (is_fused)
        first.activation = NO_ACTIVATION;
    else
        of_second.dx = of_first.dy;
    KILN_TRY(backward_and_deliver(job, &second, &of_second));
    return backward_and_deliver(job, &first, &of_first);
}

/* What passes between an MLP's layers, where it is not kept, takes turns in two buffers. */
typedef struct relay {
    uintptr_t buffers[2];
} relay;

/* Room for the results of the first `layers` layers. */
static relay new_relay(work *job, uint32_t layers) {
    const kiln_tensor *x = tensor_at(job->call, X);
    int64_t widest[2] = {0};
    for (uint32_t i = 0; i < layers; i++)
        widest[i % 2] = max64(widest[i % 2], item_at(job->call, WEIGHTS, i)->shape[0]);
    relay made;
    for (int i = 0; i < 2; i++)
        made.buffers[i] = new_matrix(job, x->dtype, rows_of(x), widest[i]).address;
    return made;
}

static kiln_status mlp_forward(work *job) {
    const kiln_call *call = job->call;
    const uint32_t last = call->args[WEIGHTS].count - 1;
    const matrix hidden = output(job, MLP_HIDDEN, ROW_MAJOR);
    const relay passing = new_relay(job, hidden.dtype ? 0 : last);
    uintptr_t saved = hidden.address;
    layer each = {.activation = (int32_t)call->args[ACTIVATION].as.integer};
    KILN_TRY(input(job, X, 0, &each.x));
    for (uint32_t i = 0; i <= last; i++) {
        KILN_TRY(view_parameters(job, item_at(call, WEIGHTS, i), item_at(call, BIASES, i), &each));
        each.y = i == last ? output(job, MLP_OUT, ROW_MAJOR)
                           : matrix_at(hidden.dtype ? saved : passing.buffers[i % 2], each.x.dtype,
                                       each.x.rows, each.weight.rows);
        KILN_TRY(layer_forward(job, &each));
        saved += (uintptr_t)(each.y.rows * each.y.columns * kiln_dtype_bytes(each.y.dtype));
        each.x = each.y;
    }
    KILN_TRY(deliver(job, &hidden));
    return deliver(job, &each.y);
}

static kiln_status mlp_backward(work *job) {
    const kiln_call *call = job->call;
    const uint32_t layers = call->args[WEIGHTS].count;
    layer each = {.activation = (int32_t)call->args[ACTIVATION].as.integer};
    const relay passing = new_relay(job, each.activation ? layers : layers - 1);
    matrix hidden, dy;
    KILN_TRY(input(job, SAVED_LAYERS, ROW_MAJOR, &hidden));
    KILN_TRY(input(job, SAVED_OUT, ROW_MAJOR, &each.y));
    KILN_TRY(input(job, MLP_DOUT, ROW_MAJOR, &dy));
    const int64_t bytes = kiln_dtype_bytes(dy.dtype);
    uintptr_t saved = hidden.address + (uintptr_t)(hidden.columns * bytes);
    for (uint32_t i = layers; i-- > 0;) {
        gradients wanted = view_gradients(job, i ? NULL : tensor_at(call, MLP_DX), item_at(call, DWEIGHTS, i),
                                          item_at(call, DBIASES, i));
        KILN_TRY(view_input(job, item_at(call, WEIGHTS, i), 0, &each.weight));
        wanted.dy = dy;
        wanted.dz = matrix_at(passing.buffers[i % 2], dy.dtype, dy.rows, dy.columns);
        if (i) {
            saved -= (uintptr_t)(dy.rows * each.weight.columns * bytes);
            each.x = matrix_at(saved, dy.dtype, dy.rows, each.weight.columns);
            wanted.dx = matrix_at(passing.buffers[(i - 1) % 2], dy.dtype, dy.rows, each.weight.columns);
        } else {
            KILN_TRY(input(job, X, 0, &each.x));
        }
        KILN_TRY(backward_and_deliver(job, &each, &wanted));
        dy = wanted.dx;
        each.y = each.x;
    }
    return KILN_OK;
}

const gpu_op gpu_gemm = {gemm}, gpu_accumulate_dweight = {accumulate_dweight};
const gpu_op gpu_linear_forward = {linear_forward}, gpu_linear_backward = {linear_backward};
const gpu_op gpu_gelu_forward = {gelu_forward}, gpu_gelu_backward = {gelu_backward};
const gpu_op gpu_mlp_forward = {mlp_forward}, gpu_mlp_backward = {mlp_backward};
