/* The CUDA providers of the ops that decoding uses. */
#include "launch.h"

const kiln_tuning update_tuning[] = {
    KILN_TUNING("channels", 4, "1 2 4 8", "The most channels that a thread owns"), {0}};

static const kiln_kernel update_kernel =
    CONV1D_KERNEL("update", TAP_NAMES " VECTOR DENSE_TAPS SLOTS DENSE_STATE");
static const kiln_kernel varlen_kernel = CONV1D_KERNEL("varlen_states", "BYTES BOUNDS");

enum { MAX_HELD_SLOTS = 8 };

kiln_status cuda_update(const kiln_call *call) {
    const kiln_tensor *x = tensor_at(call, X), *state = tensor_at(call, STATE),
                      *out = tensor_at(call, UPDATE_OUT);
    if (!kiln_elements(x))
        return KILN_OK;
    const view states = view_of(state);
    const int64_t slots = state->shape[2];
    const int32_t held = slots <= MAX_HELD_SLOTS && !tensor_at(call, CACHE_SEQLENS) ? (int32_t)slots : 0;
    int32_t channels = vector_along(out, 1, vector_along(x, 1, channels_for(call, call->tuning[0])));
    const bool has_dense_state = held && states.step == 1 && states.channel == slots &&
                                 is_aligned_for(state, channels * slots, states.row);
    channels = has_dense_state ? channels : vector_along(state, 1, channels);

    const int64_t column_blocks = divide_up(x->shape[1] / channels, THREADS);
    const update_args args = {view_of(x),
                              view_by(tensor_at(call, WEIGHT), -1, 0, 1),
                              view_by(tensor_at(call, BIAS), -1, 0, -1),
                              states,
                              view_by(tensor_at(call, CACHE_SEQLENS), 0, -1, -1),
                              view_by(tensor_at(call, STATE_INDICES), 0, -1, -1),
                              view_of(out),
                              (int32_t)x->shape[1],
                              (int32_t)x->shape[2],
                              (int32_t)state->shape[0],
                              (int32_t)slots,
                              divisor_of(column_blocks)};
    const int32_t constants[] = {FILTER_VALUES(call, UPDATE_SILU), false, false,          channels,
                                 has_dense_taps(call, channels),   held,  has_dense_state};
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {column_blocks * x->shape[0]}, {THREADS});
    return kiln_launch_with(call, &update_kernel, constants, &shape, &args);
}

kiln_status cuda_varlen_states(const kiln_call *call) {
    const kiln_tensor *x = tensor_at(call, X), *bounds = tensor_at(call, CU_SEQLENS),
                      *states = tensor_at(call, VARLEN_STATES);
    if (!kiln_elements(states))
        return KILN_OK;
    const varlen_args args = {
        view_by(x, -1, 1, 0),      view_by(bounds, 0, -1, -1), view_of(states),          x->shape[0],
        (int32_t)states->shape[0], (int32_t)states->shape[1],  (int32_t)states->shape[2]};
    const int32_t constants[] = {(int32_t)kiln_dtype_bytes(x->dtype), (int32_t)bounds->dtype};
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY,
                                          {divide_up(args.dim, THREADS), min64(args.batch, MAX_GRID_Y),
                                           min64(divide_up(args.slots, 4), MAX_GRID_Y)},
                                          {THREADS});
    return kiln_launch_with(call, &varlen_kernel, constants, &shape, &args);
}
