/* Each op's steps on the GPU: view the tensors as matrices, run the layers, and copy back the results that
 * were staged. */
#include "job.h"

static kiln_status view_parameters(dense_job *job, const kiln_tensor *weight, const kiln_tensor *bias,
                                   layer *dense) {
    KILN_TRY(view_input(job, weight, 0, &dense->weight));
    return view_input(job, bias, fuses(job, FUSE_BIAS) ? ROW_MAJOR | ALIGNED : ANY_STRIDE, &dense->bias);
}

static gradients view_gradients(dense_job *job, const kiln_tensor *dx, const kiln_tensor *dweight,
                                const kiln_tensor *dbias) {
    gradients views = {.dx = view_output(job, dx, ROW_MAJOR)};
    views.dweight = view_output(job, dweight, 0);
    views.dbias = view_output(job, dbias, ANY_STRIDE);
    return views;
}

static kiln_status backward_and_copy_back(dense_job *job, const layer *dense, const gradients *wanted) {
    KILN_TRY(layer_backward(job, dense, wanted));
    KILN_TRY(copy_back(job, &wanted->dweight));
    return copy_back(job, &wanted->dx);
}

static kiln_status gemm(dense_job *job) {
    const gemm_args args = gemm_args_of(job->call);
    const kiln_tensor *c = args.c, *out = args.out;
    product whole = {.alpha = args.alpha, .beta = c ? args.beta : 0};
    KILN_TRY(view_input(job, args.a, BATCHED, &whole.a));
    KILN_TRY(view_input(job, args.b, BATCHED, &whole.b));
    whole.d = view_output(job, args.out, BATCHED);
    /* Tensors that are only being prepared may all have the same address. */
    if (c && whole.beta != 0 && (whole.d.original || !is_same_view(c, out) || is_preparing(job->call)))
        KILN_TRY(whole.d.original ? fill_staging(job, &whole.d, c) : copy_tensor(job, out, c, 1));
    KILN_TRY(multiply(job, &whole));
    return copy_back(job, &whole.d);
}

static kiln_status accumulate_dweight(dense_job *job) {
    const accumulate_dweight_args args = accumulate_dweight_args_of(job->call);
    product sum = {.alpha = 1, .beta = 1};
    KILN_TRY(view_input(job, args.dout, 0, &sum.a));
    KILN_TRY(view_input(job, args.x, 0, &sum.b));
    KILN_TRY(view_input(job, args.dweight, 0, &sum.d));
    sum.a = transpose(sum.a);
    KILN_TRY(multiply(job, &sum));
    return copy_back(job, &sum.d);
}

static kiln_status linear_forward(dense_job *job) {
    const linear_forward_args args = linear_forward_args_of(job->call);
    layer only = {.y = view_output(job, args.out, ROW_MAJOR)};
    KILN_TRY(view_input(job, args.x, 0, &only.x));
    KILN_TRY(view_parameters(job, args.weight, args.bias, &only));
    KILN_TRY(layer_forward(job, &only));
    return copy_back(job, &only.y);
}

static kiln_status linear_backward(dense_job *job) {
    const linear_backward_args args = linear_backward_args_of(job->call);
    layer only = {0};
    gradients wanted = view_gradients(job, args.dx, args.dweight, args.dbias);
    KILN_TRY(view_input(job, args.x, 0, &only.x));
    KILN_TRY(view_input(job, args.weight, 0, &only.weight));
    KILN_TRY(view_input(job, args.dout, ROW_MAJOR, &wanted.dy));
    return backward_and_copy_back(job, &only, &wanted);
}

static kiln_status gelu_forward(dense_job *job) {
    const gelu_forward_args args = gelu_forward_args_of(job->call);
    layer first = {.activation = GELU, .z = view_output(job, args.gelu_input, ROW_MAJOR)};
    layer second = {.y = view_output(job, args.out, ROW_MAJOR)};
    KILN_TRY(view_input(job, args.x, 0, &first.x));
    KILN_TRY(view_parameters(job, args.weight1, args.bias1, &first));
    KILN_TRY(view_parameters(job, args.weight2, args.bias2, &second));
    second.x = first.y = args.hidden ? view_output(job, args.hidden, ROW_MAJOR)
                                     : new_matrix(job, first.x.dtype, first.x.rows, first.weight.rows);
    KILN_TRY(layer_forward(job, &first));
    KILN_TRY(layer_forward(job, &second));
    KILN_TRY(copy_back(job, &first.z));
    KILN_TRY(copy_back(job, &first.y));
    return copy_back(job, &second.y);
}

static kiln_status gelu_backward(dense_job *job) {
    const gelu_backward_args args = gelu_backward_args_of(job->call);
    layer first = {.activation = GELU}, second = {0};
    gradients first_grads = view_gradients(job, args.dx, args.dweight1, args.dbias1);
    gradients second_grads = view_gradients(job, NULL, args.dweight2, args.dbias2);
    KILN_TRY(view_input(job, args.hidden, 0, &second.x));
    KILN_TRY(view_input(job, args.weight2, 0, &second.weight));
    KILN_TRY(view_input(job, args.dout, ROW_MAJOR, &second_grads.dy));
    if (!first_grads.dx.dtype && !first_grads.dweight.dtype && !first_grads.dbias.dtype)
        return backward_and_copy_back(job, &second, &second_grads);

    KILN_TRY(view_input(job, args.x, 0, &first.x));
    KILN_TRY(view_input(job, args.weight1, 0, &first.weight));
    KILN_TRY(view_input(job, args.gelu_input, ROW_MAJOR, &first.z));
    first_grads.dy = first_grads.dz = new_matrix(job, first.z.dtype, first.z.rows, first.z.columns);
    bool is_fused;
    KILN_TRY(try_fused_gelu_backward(job, &first, &second, &second_grads.dy, &first_grads, &is_fused));
    if (is_fused)
        first.activation = NO_ACTIVATION;
    else
        second_grads.dx = first_grads.dy;
    KILN_TRY(backward_and_copy_back(job, &second, &second_grads));
    return backward_and_copy_back(job, &first, &first_grads);
}

/* What passes between an MLP's layers, where it is not kept, takes turns in two buffers. */
typedef struct ping_pong {
    uintptr_t buffers[2];
} ping_pong;

/* Room for the results of the first `layers` layers. */
static ping_pong new_ping_pong(dense_job *job, const kiln_tensor *x, tensor_list weights, uint32_t layers) {
    int64_t widest[2] = {0};
    for (uint32_t i = 0; i < layers; i++)
        widest[i % 2] = max64(widest[i % 2], weights.items[i].shape[0]);
    ping_pong made;
    for (int i = 0; i < 2; i++)
        made.buffers[i] = new_matrix(job, x->dtype, rows_of(x), widest[i]).address;
    return made;
}

static kiln_status mlp_forward(dense_job *job) {
    const mlp_forward_args args = mlp_forward_args_of(job->call);
    const uint32_t last = args.weights.count - 1;
    const matrix hidden = view_output(job, args.hidden, ROW_MAJOR);
    const ping_pong passing = new_ping_pong(job, args.x, args.weights, hidden.dtype ? 0 : last);
    uintptr_t saved = hidden.address;
    layer each = {.activation = (int32_t)args.activation};
    KILN_TRY(view_input(job, args.x, 0, &each.x));
    for (uint32_t i = 0; i <= last; i++) {
        KILN_TRY(view_parameters(job, item_at(args.weights, i), item_at(args.biases, i), &each));
        each.y = i == last ? view_output(job, args.out, ROW_MAJOR)
                           : matrix_at(hidden.dtype ? saved : passing.buffers[i % 2], each.x.dtype,
                                       each.x.rows, each.weight.rows);
        KILN_TRY(layer_forward(job, &each));
        saved += (uintptr_t)(each.y.rows * each.y.columns * kiln_dtype_bytes(each.y.dtype));
        each.x = each.y;
    }
    KILN_TRY(copy_back(job, &hidden));
    return copy_back(job, &each.y);
}

static kiln_status mlp_backward(dense_job *job) {
    const mlp_backward_args args = mlp_backward_args_of(job->call);
    const uint32_t layers = args.weights.count;
    layer each = {.activation = (int32_t)args.activation};
    const ping_pong passing = new_ping_pong(job, args.x, args.weights, each.activation ? layers : layers - 1);
    matrix hidden, dy;
    KILN_TRY(view_input(job, args.hidden, ROW_MAJOR, &hidden));
    KILN_TRY(view_input(job, args.out, ROW_MAJOR, &each.y));
    KILN_TRY(view_input(job, args.dout, ROW_MAJOR, &dy));
    const int64_t bytes = kiln_dtype_bytes(dy.dtype);
    uintptr_t saved = hidden.address + (uintptr_t)(hidden.columns * bytes);
    for (uint32_t i = layers; i-- > 0;) {
        gradients wanted =
            view_gradients(job, i ? NULL : args.dx, item_at(args.dweights, i), item_at(args.dbiases, i));
        KILN_TRY(view_input(job, item_at(args.weights, i), 0, &each.weight));
        wanted.dy = dy;
        wanted.dz = matrix_at(passing.buffers[i % 2], dy.dtype, dy.rows, dy.columns);
        if (i) {
            saved -= (uintptr_t)(dy.rows * each.weight.columns * bytes);
            each.x = matrix_at(saved, dy.dtype, dy.rows, each.weight.columns);
            wanted.dx = matrix_at(passing.buffers[(i - 1) % 2], dy.dtype, dy.rows, each.weight.columns);
        } else {
            KILN_TRY(view_input(job, args.x, 0, &each.x));
        }
        KILN_TRY(backward_and_copy_back(job, &each, &wanted));
        dy = wanted.dx;
        each.y = each.x;
    }
    return KILN_OK;
}

const gpu_op gpu_gemm = {gemm}, gpu_accumulate_dweight = {accumulate_dweight};
const gpu_op gpu_linear_forward = {linear_forward}, gpu_linear_backward = {linear_backward};
const gpu_op gpu_gelu_forward = {gelu_forward}, gpu_gelu_backward = {gelu_backward};
const gpu_op gpu_mlp_forward = {mlp_forward}, gpu_mlp_backward = {mlp_backward};
