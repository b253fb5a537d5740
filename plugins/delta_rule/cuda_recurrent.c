/* The CUDA provider that goes token by token. */
#include "launch.h"

#define RECURRENT_CONSTANTS(K)                                                                               \
    K(DTYPE)                                                                                                 \
    K(KEYS)                                                                                                  \
    K(INITIAL)                                                                                               \
    K(VECTORS)                                                                                               \
    K(CHANNELS)                                                                                              \
    K(ONE_TOKEN)
typedef CONSTANTS_OF(RECURRENT_CONSTANTS) recurrent_constants;

static const kiln_kernel recurrent_kernel = RULE_KERNEL("recurrent", NAMES_OF(RECURRENT_CONSTANTS));

static bool has_vectors(const kiln_tensor *state, int32_t axis) {
    return !state || (state->shape[axis] % 4 == 0 && vector_along(state, axis, 4) == 4);
}

static int32_t vector_axis(const rule_args *rule, const kiln_tensor *final) {
    const int32_t key = state_key_axis(rule), value = state_value_axis(rule);
    if (has_vectors(rule->initial_state, value) && has_vectors(final, value))
        return VECTORS_ALONG_VALUE;
    return has_vectors(rule->initial_state, key) && has_vectors(final, key) ? VECTORS_ALONG_KEY
                                                                            : VECTORS_NONE;
}

kiln_status launch_recurrent(const kiln_call *call, const kiln_tensor *gk, const kiln_tensor *gv) {
    const rule_args rule = rule_args_of(call);
    const forward_args args = forward_args_of(call);
    if (!kiln_elements(args.out) && !args.final_state)
        return KILN_OK;
    const int64_t strips = divide_up(args.v->shape[CHANNELS], STRIP);
    const recurrent_arguments arguments = {inputs_of(&rule),
                                           token_view_of(gk),
                                           token_view_of(gv),
                                           token_view_of(args.out),
                                           state_view_of(&rule, args.initial_state),
                                           state_view_of(&rule, args.final_state),
                                           divisor_of(strips)};
    const recurrent_constants constants = {
        .K_DTYPE = (int32_t)args.q->dtype,
        .K_KEYS = (int32_t)round_up(args.q->shape[CHANNELS], WARP),
        .K_INITIAL = (int32_t)(args.initial_state ? args.initial_state->dtype : KILN_F32),
        .K_VECTORS = vector_axis(&rule, args.final_state),
        .K_CHANNELS = gk || gv,
        .K_ONE_TOKEN = args.q->shape[LENGTH] == 1 && !args.cu_seqlens};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {count_sequences(&rule) * args.v->shape[HEADS] * strips},
                    {WARP, constants.K_KEYS / WARP});
    KILN_TRY(clear_unused_tokens(call, &rule, &args.out, 1));
    return kiln_launch_with(call, &recurrent_kernel, constants.values, &shape, &arguments);
}

kiln_status cuda_recurrent(const kiln_call *call) {
    const recurrent_args args = recurrent_args_of(call);
    return launch_recurrent(call, args.gk, args.gv);
}
