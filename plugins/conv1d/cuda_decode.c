/* The CUDA providers of the ops that decoding uses. */
#include "launch.h"

const kiln_tuning update_tuning[] = {
    KILN_TUNING("channels", 4, "1 2 4 8", "The most channels that a thread owns"), {0}};

#define UPDATE_CONSTANTS(K)                                                                                  \
    TAP_CONSTANTS(K) K(VECTOR)                                                                               \
    K(DENSE_TAPS)                                                                                            \
    K(SLOTS)                                                                                                 \
    K(DENSE_STATE)
typedef CONSTANTS_OF(UPDATE_CONSTANTS) update_constants;

#define VARLEN_CONSTANTS(K)                                                                                  \
    K(BYTES)                                                                                                 \
    K(BOUNDS)
typedef CONSTANTS_OF(VARLEN_CONSTANTS) varlen_constants;

static const kiln_kernel update_kernel = CONV1D_KERNEL("update", UPDATE_CONSTANTS);
static const kiln_kernel varlen_kernel = CONV1D_KERNEL("varlen_states", VARLEN_CONSTANTS);

enum { MAX_HELD_SLOTS = 8 };

kiln_status cuda_update(const kiln_call *call) {
    const update_args args = update_args_of(call);
    const conv_job job = {call, args.x, args.weight, args.bias, .silu = args.silu};
    const kiln_tensor *x = args.x, *state = args.state, *out = args.out;
    if (!kiln_elements(x))
        return KILN_OK;
    const view states = view_of(state);
    const int64_t slots = state->shape[2];
    const int32_t held = slots <= MAX_HELD_SLOTS && !args.cache_seqlens ? (int32_t)slots : 0;
    int32_t channels = vector_along(out, 1, vector_along(x, 1, channels_for(&job, call->tuning[0])));
    const bool has_dense_state = held && states.step == 1 && states.channel == slots &&
                                 is_aligned_for(state, channels * slots, states.row);
    channels = has_dense_state ? channels : vector_along(state, 1, channels);

    const int64_t column_blocks = divide_up(x->shape[1] / channels, THREADS);
    const update_arguments arguments = {view_of(x),
                                        view_by(args.weight, -1, 0, 1),
                                        view_by(args.bias, -1, 0, -1),
                                        states,
                                        view_by(args.cache_seqlens, 0, -1, -1),
                                        view_by(args.state_indices, 0, -1, -1),
                                        view_of(out),
                                        (int32_t)x->shape[1],
                                        (int32_t)x->shape[2],
                                        (int32_t)state->shape[0],
                                        (int32_t)slots,
                                        divisor_of(column_blocks)};
    const update_constants constants = {TAP_VALUES(&job), .K_VECTOR = channels,
                                        .K_DENSE_TAPS = has_dense_taps(&job, channels), .K_SLOTS = held,
                                        .K_DENSE_STATE = has_dense_state};
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {column_blocks * x->shape[0]}, {THREADS});
    return kiln_launch_with(call, &update_kernel, constants.values, &shape, &arguments);
}

kiln_status cuda_varlen_states(const kiln_call *call) {
    const varlen_args args = varlen_args_of(call);
    const kiln_tensor *x = args.x, *bounds = args.cu_seqlens, *states = args.states;
    if (!kiln_elements(states))
        return KILN_OK;
    const varlen_arguments arguments = {
        view_by(x, -1, 1, 0),      view_by(bounds, 0, -1, -1), view_of(states),          x->shape[0],
        (int32_t)states->shape[0], (int32_t)states->shape[1],  (int32_t)states->shape[2]};
    const varlen_constants constants = {.K_BYTES = (int32_t)kiln_dtype_bytes(x->dtype),
                                        .K_BOUNDS = (int32_t)bounds->dtype};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY,
                    {divide_up(arguments.dim, THREADS), min64(arguments.batch, MAX_GRID_Y),
                     min64(divide_up(arguments.slots, 4), MAX_GRID_Y)},
                    {THREADS});
    return kiln_launch_with(call, &varlen_kernel, constants.values, &shape, &arguments);
}
