/* Launches the update. Mamba-1's groups count as heads, so that one kernel serves both forms. */
#include "ssm.h"

#include "common/gpu.h"
#include "kiln/divisor.h"
#include "ssm/arguments.h"

enum { CHANNELS };

const kiln_tuning update_tuning[] = {
    KILN_TUNING("channels", 2, "1 2 4", "Channels that a thread updates, in a large batch"), {0}};

#define UPDATE_CONSTANTS(K)                                                                                  \
    K(STATE)                                                                                                 \
    K(X)                                                                                                     \
    K(DT)                                                                                                    \
    K(A)                                                                                                     \
    K(B)                                                                                                     \
    K(C)                                                                                                     \
    K(D)                                                                                                     \
    K(Z)                                                                                                     \
    K(BIAS)                                                                                                  \
    K(INDICES)                                                                                               \
    K(SOFTPLUS)                                                                                              \
    K(ONE_DECAY)                                                                                             \
    K(ONE_STEP)                                                                                              \
    K(ALIGNED)                                                                                               \
    K(VECTOR)                                                                                                \
    K(LANES)                                                                                                 \
    K(CHANNELS)                                                                                              \
    K(LONG)
typedef CONSTANTS_OF(UPDATE_CONSTANTS) update_constants;

static const kiln_kernel kernel =
    KILN_KERNEL("ssm_update", "ssm/update.cu", ssm_sources, NAMES_OF(UPDATE_CONSTANTS));

/* Under this many vectors of state, the call waits on latency, and one channel a thread is quickest. */
enum { LARGE_BATCH_VECTORS = 1 << 18 };

typedef struct head_shape {
    bool has_axis;
    int64_t heads, width;
} head_shape;

/* A tensor with channels, which follow its batch if it has one, and may be followed by states. */
static update_view view_of(const kiln_tensor *tensor, head_shape shape, bool has_batch) {
    if (!tensor)
        return (update_view){0};
    const int32_t last_channel_axis = has_batch + shape.has_axis;
    const int64_t channel = stride_or_zero(tensor, last_channel_axis);
    return (update_view){kiln_data(tensor), has_batch ? stride_or_zero(tensor, 0) : 0,
                         shape.has_axis ? stride_or_zero(tensor, has_batch) : channel * shape.width, channel,
                         tensor->ndim > last_channel_axis + 1 ? stride_or_zero(tensor, tensor->ndim - 1) : 0};
}

static update_view weights_view(const kiln_tensor *tensor) {
    return (update_view){kiln_data(tensor), stride_or_zero(tensor, 0),
                         tensor->ndim > 2 ? stride_or_zero(tensor, 1) : 0, 0,
                         stride_or_zero(tensor, tensor->ndim - 1)};
}

static bool has_vectors(const kiln_tensor *tensor, int32_t vector) {
    const int32_t needed = (int32_t)min64(vector, 16 / kiln_dtype_bytes(tensor->dtype));
    return stride_or_zero(tensor, tensor->ndim - 1) == 1 &&
           vector_along(tensor, tensor->ndim - 1, needed) == needed;
}

kiln_status cuda_update(const kiln_call *call) {
    const update_args args = update_args_of(call);
    if (!kiln_elements(args.x))
        return KILN_OK;
    const int32_t state_axis = args.state->ndim - 1;
    const int64_t *x = args.x->shape, states = args.state->shape[state_axis],
                  groups = args.b->ndim > 2 ? args.b->shape[1] : 1;
    const head_shape shape =
        args.x->ndim == 3 ? (head_shape){true, x[1], x[2]} : (head_shape){false, groups, x[1] / groups};
    const int32_t vector =
        vector_along(args.state, state_axis,
                     (int32_t)lowest_bit((uint64_t)(states | 16 / kiln_dtype_bytes(args.state->dtype))));
    const int64_t vectors = states / vector, lanes = min64(power_of_two_from(vectors), WARP);
    const bool is_large = kiln_elements(args.x) * vectors >= LARGE_BATCH_VECTORS;
    const int64_t channels =
        is_large ? min64(call->tuning[CHANNELS], divide_up(shape.width, WARP / lanes)) : 1;
    const int64_t head_warps = divide_up(shape.width, WARP / lanes * channels),
                  warps = x[0] * shape.heads * head_warps;

    const update_arguments a = {
        .state = view_of(args.state, shape, true),
        .x = view_of(args.x, shape, true),
        .dt = view_of(args.dt, shape, true),
        .A = view_of(args.a, shape, false),
        .B = weights_view(args.b),
        .C = weights_view(args.c),
        .D = view_of(args.d, shape, false),
        .z = view_of(args.z, shape, true),
        .bias = view_of(args.dt_bias, shape, false),
        .out = view_of(args.out, shape, true),
        .indices = {data_or_null(args.state_indices), stride_or_zero(args.state_indices, 0)},
        .head_warps = divisor_of(head_warps),
        .heads = divisor_of(shape.heads),
        .group_heads = divisor_of(shape.heads / groups),
        .pool = args.state->shape[0],
        .warps = (uint32_t)warps,
        .width = (int32_t)shape.width,
        .states = (int32_t)states};
    const bool has_one_decay = states && !a.A.state;
    const update_constants constants = {
        .K_STATE = dtype_or_zero(args.state),
        .K_X = dtype_or_zero(args.x),
        .K_DT = dtype_or_zero(args.dt),
        .K_A = dtype_or_zero(args.a),
        .K_B = dtype_or_zero(args.b),
        .K_C = dtype_or_zero(args.c),
        .K_D = dtype_or_zero(args.d),
        .K_Z = dtype_or_zero(args.z),
        .K_BIAS = dtype_or_zero(args.dt_bias),
        .K_INDICES = dtype_or_zero(args.state_indices),
        .K_SOFTPLUS = args.dt_softplus,
        .K_ONE_DECAY = has_one_decay,
        .K_ONE_STEP = has_one_decay && !(a.A.channel | a.dt.channel | a.D.channel | a.bias.channel),
        .K_ALIGNED = has_vectors(args.b, vector) && has_vectors(args.c, vector) &&
                     (has_one_decay || has_vectors(args.a, vector)),
        .K_VECTOR = vector,
        .K_LANES = (int32_t)lanes,
        .K_CHANNELS = (int32_t)channels,
        .K_LONG = vectors > lanes};
    const kiln_launch launch =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {divide_up(warps, UPDATE_THREADS / WARP)}, {UPDATE_THREADS});
    return kiln_launch_with(call, &kernel, constants.values, &launch, &a);
}
