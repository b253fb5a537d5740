#include "tiling.h"

#define TILING_KEYS(steps, width, waves, all_waves)                                                          \
    KILN_TUNING("steps", steps, "2 4 8", "Vectors of a tensor that a thread loads at a time"),               \
        KILN_TUNING("width", width, "128 256 512",                                                           \
                    "Most bytes of neighbouring channels that a block takes"),                               \
        KILN_TUNING("waves", waves, all_waves, "How many times the blocks may fill the GPU")

const kiln_tuning statistics_tuning[] = {TILING_KEYS(4, 128, 1, "1 2 4"), {0}};
const kiln_tuning reduce_tuning[] = {TILING_KEYS(4, 128, 1, "1 2 4"), {0}};
const kiln_tuning forward_tuning[] = {TILING_KEYS(4, 512, 16, "1 4 16 64"), {0}};
const kiln_tuning backward_tuning[] = {TILING_KEYS(4, 512, 16, "1 4 16 64"), {0}};

#define FINISH_CONSTANTS(K)                                                                                  \
    K(GRADIENTS)                                                                                             \
    K(WEIGHT)
typedef CONSTANTS_OF(FINISH_CONSTANTS) finish_constants;

#define BATCH_NORM_KERNEL(name, constants)                                                                   \
    KILN_KERNEL("batch_norm_" name, "batch_norm/" name ".cu", batch_norm_sources, constants)

static const kiln_kernel sum_kernel = BATCH_NORM_KERNEL("sum", NAMES_OF(TILED_CONSTANTS));
static const kiln_kernel finish_kernel = BATCH_NORM_KERNEL("finish", NAMES_OF(FINISH_CONSTANTS));
static const kiln_kernel apply_kernel = BATCH_NORM_KERNEL("apply", NAMES_OF(TILED_CONSTANTS));
static const kiln_kernel merge_kernel = BATCH_NORM_KERNEL("merge", NULL);

/* Along the tensor's last axis. */
static channel_view view_of(const kiln_tensor *tensor) {
    return (channel_view){data_or_null(tensor), tensor ? stride_or_zero(tensor, tensor->ndim - 1) : 0};
}

/* The dtype of two optional tensors, which the schema has found to agree. */
static int32_t dtype_of(const kiln_tensor *first, const kiln_tensor *second) {
    return (int32_t)(first ? first->dtype : second ? second->dtype : KILN_F32);
}

static kiln_status sum(const kiln_call *call, const kiln_tensor *dy, int32_t weight, sum_results results) {
    if (channel_count(call) == 0)
        return KILN_OK;
    const kiln_tensor *tensors[ACTIVATIONS] = {input_args_of(call).x, dy};
    tiled_constants constants = {.K_GRADIENTS = dy != NULL, .K_WEIGHT = weight};
    sum_arguments arguments = {.results = results};
    kiln_launch shape;
    KILN_TRY(plan_tiling(call, tensors, true, &sum_kernel, &constants, &arguments.tiles, &shape));
    const int64_t parts = shape.grid[1] * arguments.tiles.per_channel.value, channels = channel_count(call);
    arguments.results.parts = (uint32_t)parts;
    if (parts == 1)
        return kiln_launch_with(call, &sum_kernel, constants.values, &shape, &arguments);

    void *partials = NULL;
    KILN_TRY(call->host->scratch(call, (uint64_t)(channels * parts) * sizeof(partial_sums), &partials));
    arguments.results.partials = partials;
    KILN_TRY(kiln_launch_with(call, &sum_kernel, constants.values, &shape, &arguments));
    const finish_constants finishing = {.K_GRADIENTS = constants.K_GRADIENTS, .K_WEIGHT = weight};
    const kiln_launch finish = KILN_LAUNCH(KILN_LAUNCH_EARLY, {channels}, {FINISH_THREADS});
    return kiln_launch_with(call, &finish_kernel, finishing.values, &finish, &arguments.results);
}

kiln_status cuda_statistics(const kiln_call *call) {
    const statistics_args args = statistics_args_of(call);
    return sum(call, NULL, KILN_F32, (sum_results){.first = view_of(args.mean), .second = view_of(args.var)});
}

kiln_status cuda_reduce(const kiln_call *call) {
    const reduce_args args = reduce_args_of(call);
    return sum(call, args.dy, dtype_of(args.dweight, args.dbias),
               (sum_results){.mean = view_of(args.mean),
                             .inv_std = view_of(args.inv_std),
                             .first = view_of(args.sum_dy),
                             .second = view_of(args.sum_dy_xmu),
                             .dweight = view_of(args.dweight),
                             .dbias = view_of(args.dbias)});
}

/* `tensors` are as plan_tiling takes them. `arguments` lacks the tiling, and what every mode reads. */
static kiln_status apply(const kiln_call *call, int32_t mode, const kiln_tensor *const *tensors,
                         const kiln_tensor *bias, apply_arguments *arguments) {
    const normalized_args args = normalized_args_of(call);
    if (kiln_elements(args.x) == 0)
        return KILN_OK;
    arguments->mean = view_of(args.mean);
    arguments->inv_std = view_of(args.inv_std);
    arguments->weight = view_of(args.weight);
    arguments->bias = view_of(bias);
    tiled_constants constants = {
        .K_MODE = mode, .K_RESIDUAL = tensors[ACTIVATION_Z] != NULL, .K_WEIGHT = dtype_of(args.weight, bias)};
    kiln_launch shape;
    KILN_TRY(plan_tiling(call, tensors, false, &apply_kernel, &constants, &arguments->tiles, &shape));
    return kiln_launch_with(call, &apply_kernel, constants.values, &shape, arguments);
}

kiln_status cuda_forward(const kiln_call *call) {
    const forward_args args = forward_args_of(call);
    const kiln_tensor *tensors[ACTIVATIONS] = {args.x, NULL, args.z, args.y};
    return apply(call, APPLY_FORWARD, tensors, args.bias, &(apply_arguments){.relu = args.relu});
}

kiln_status cuda_relu_backward(const kiln_call *call) {
    const relu_backward_args args = relu_backward_args_of(call);
    const kiln_tensor *tensors[ACTIVATIONS] = {args.x, args.dy, args.z, args.dz};
    return apply(call, APPLY_RELU_BACKWARD, tensors, args.bias, &(apply_arguments){.relu = false});
}

kiln_status cuda_backward(const kiln_call *call) {
    const backward_args args = backward_args_of(call);
    const kiln_tensor *tensors[ACTIVATIONS] = {args.x, args.dy, NULL, args.dx};
    apply_arguments arguments = {.sum_dy = view_of(args.sum_dy),
                                 .sum_dy_xmu = view_of(args.sum_dy_xmu),
                                 .counts = view_of(args.counts),
                                 .ranks = (int32_t)args.counts->shape[0]};
    return apply(call, APPLY_BACKWARD, tensors, NULL, &arguments);
}

kiln_status cuda_merge(const kiln_call *call) {
    const merge_args args = merge_args_of(call);
    const int64_t *sizes = args.means->shape;
    const merge_arguments arguments = {.means = view_of(args.means),
                                       .vars = view_of(args.vars),
                                       .counts = view_of(args.counts),
                                       .mean = view_of(args.mean),
                                       .var = view_of(args.var),
                                       .inv_std = view_of(args.inv_std),
                                       .means_rank = stride_or_zero(args.means, 0),
                                       .vars_rank = stride_or_zero(args.vars, 0),
                                       .eps = args.eps,
                                       .channels = (uint32_t)sizes[1],
                                       .ranks = (int32_t)sizes[0]};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {divide_up(sizes[1], MERGE_THREADS)}, {MERGE_THREADS});
    return kiln_launch_with(call, &merge_kernel, NULL, &shape, &arguments);
}
