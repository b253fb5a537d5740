#include "ssm.h"

/* Kernels count channels, steps and blocks in 32 bits. Offsets have 64. */
enum { MAX_COUNT = 2000000000, MAX_STATES = 1000000 };

static kiln_status check_counts(const kiln_call *call, int64_t sequences, int64_t dim, int64_t states) {
    if (sequences > MAX_COUNT || dim > MAX_COUNT || sequences * dim > MAX_COUNT || states > MAX_STATES)
        return kiln_fail(call, KILN_UNSUPPORTED,
                         "a call may have at most 2,000,000,000 channels in all its sequences, with "
                         "1,000,000 states each");
    return KILN_OK;
}

static kiln_status check_divides(const kiln_call *call, const char *name, const char *unit, int64_t parts,
                                 int64_t whole) {
    if (parts ? whole % parts != 0 || (!whole && parts > 1) : whole != 0)
        return kiln_fail(call, KILN_INVALID, "%s has %" PRId64 " %s, which cannot share %" PRId64 " equally",
                         name, parts, unit, whole);
    return KILN_OK;
}

/* ---- The scan ---- */

static kiln_status check_sequences(const kiln_call *call, const char *name, const kiln_tensor *state,
                                   int64_t sequences) {
    if (state && state->shape[0] != sequences)
        return kiln_fail(call, KILN_INVALID, "%s has %" PRId64 " sequences, but u has %" PRId64, name,
                         state->shape[0], sequences);
    return KILN_OK;
}

static kiln_status check_scan(const kiln_call *call) {
    const scan_inputs in = scan_inputs_of(call);
    if (in.u->shape[2] > MAX_COUNT)
        return kiln_fail(call, KILN_UNSUPPORTED, "u may have at most 2,000,000,000 steps");
    if (in.b->ndim < 3 || in.b->ndim > 4 || in.b->shape[0] != in.u->shape[0])
        return kiln_fail(
            call, KILN_INVALID,
            "b must be (batch, states, length) or (batch, groups, states, length), with the batch of u");
    const scan_sizes size = sizes_of(&in);
    if (in.cu_seqlens && (size.batch != 1 || size.sequences < 1))
        return kiln_fail(call, KILN_INVALID,
                         "cu_seqlens packs one or more sequences into a batch of 1, but there are %" PRId64
                         " and u has a batch of %" PRId64,
                         size.sequences, size.batch);
    KILN_TRY(check_divides(call, "b", "groups", size.groups, size.dim));
    KILN_TRY(check_divides(call, "delta", "rows", size.delta_dim, size.dim));
    KILN_TRY(check_sequences(call, "initial_state", in.initial_state, size.sequences));
    return check_counts(call, size.sequences, size.dim, size.states);
}

static kiln_status check_backward(const kiln_call *call) {
    KILN_TRY(check_scan(call));
    const scan_inputs in = scan_inputs_of(call);
    const backward_args args = backward_args_of(call);
    const scan_sizes size = sizes_of(&in);
    if (args.dz && !args.z)
        return kiln_fail(call, KILN_INVALID, "dz needs z");
    if (args.checkpoints && args.checkpoints->shape[2] != size.chunks)
        return kiln_fail(call, KILN_INVALID,
                         "checkpoints has %" PRId64 " chunks, but ssm.forward saves %" PRId64
                         " for these inputs",
                         args.checkpoints->shape[2], size.chunks);
    return check_sequences(call, "dlast_state", args.dlast_state, size.sequences);
}

static void lay_out_state(const kiln_call *call, kiln_layout *layout) {
    const scan_inputs in = scan_inputs_of(call);
    const scan_sizes size = sizes_of(&in);
    lay_out_row_major(layout, (int64_t[]){size.sequences, size.dim, size.states}, 3);
}

/* The channels of one chunk lie together, as a block writes them. */
static void lay_out_checkpoints(const kiln_call *call, kiln_layout *layout) {
    const scan_inputs in = scan_inputs_of(call);
    const scan_sizes size = sizes_of(&in);
    const uint64_t chunk = (uint64_t)(size.dim * size.states);
    *layout = (kiln_layout){layout->dtype,
                            4,
                            {size.batch, size.dim, size.chunks, size.states},
                            {(int64_t)(chunk * (uint64_t)size.chunks), size.states, (int64_t)chunk, 1}};
}

static kiln_status describe_forward(const kiln_call *call, int32_t param, uint32_t item,
                                    kiln_layout *layout) {
    (void)item;
    if (param == POSITION_OF(forward_args, last_state))
        lay_out_state(call, layout);
    if (param == POSITION_OF(forward_args, checkpoints))
        lay_out_checkpoints(call, layout);
    return KILN_OK;
}

static kiln_status describe_backward(const kiln_call *call, int32_t param, uint32_t item,
                                     kiln_layout *layout) {
    (void)item;
    if (param == POSITION_OF(backward_args, dinitial_state))
        lay_out_state(call, layout);
    return KILN_OK;
}

/* ---- The update. Its tensors have one axis of channels or two, which a schema cannot state. ---- */

static kiln_status check_shape(const kiln_call *call, const char *name, const kiln_tensor *tensor,
                               const int64_t *shape, int32_t ndim) {
    if (!tensor)
        return KILN_OK;
    if (tensor->ndim != ndim)
        return kiln_fail(call, KILN_INVALID, "%s has %d axes, but needs %d", name, tensor->ndim, ndim);
    for (int32_t axis = 0; axis < ndim; axis++)
        if (tensor->shape[axis] != shape[axis])
            return kiln_fail(call, KILN_INVALID, "%s has size %" PRId64 " on axis %d, but needs %" PRId64,
                             name, tensor->shape[axis], axis, shape[axis]);
    return KILN_OK;
}

static kiln_status check_update(const kiln_call *call) {
    const update_args args = update_args_of(call);
    const int32_t axes = args.state->ndim - 2;
    if (axes != 1 && axes != 2)
        return kiln_fail(call, KILN_INVALID,
                         "state has %d axes, but must be (pool, dim, states) or (pool, heads, width, states)",
                         args.state->ndim);
    const int64_t *channels = args.state->shape + 1, states = channels[axes],
                  width = axes == 2 ? channels[1] : 1;
    const int64_t batch = args.state_indices && args.x->ndim ? args.x->shape[0] : args.state->shape[0];
    const bool has_groups = args.b->ndim > 2;
    const int64_t groups = has_groups ? args.b->shape[1] : 1;
    KILN_TRY(check_shape(call, "x", args.x, (const int64_t[]){batch, channels[0], width}, 1 + axes));
    KILN_TRY(check_shape(call, "a", args.a, channels, axes + 1));
    KILN_TRY(check_shape(call, "b", args.b, (const int64_t[]){batch, has_groups ? groups : states, states},
                         2 + has_groups));
    KILN_TRY(check_shape(call, "d", args.d, channels, axes));
    KILN_TRY(check_shape(call, "dt_bias", args.dt_bias, channels, axes));
    KILN_TRY(check_shape(call, "state_indices", args.state_indices, &batch, 1));
    KILN_TRY(check_divides(call, "b", "groups", groups, channels[0]));
    KILN_TRY(check_counts(call, channels[0], width, states));
    return check_counts(call, batch, channels[0] * width, states);
}

static const kiln_schema ops[] = {KILN_SCHEMA("ssm.forward", "Mamba's selective scan",
                                              PARAMS_OF(FORWARD_PARAMS), check_scan, describe_forward),
                                  KILN_SCHEMA("ssm.backward", "The gradients of ssm.forward",
                                              PARAMS_OF(BACKWARD_PARAMS), check_backward, describe_backward),
                                  KILN_SCHEMA("ssm.update",
                                              "One step of Mamba-1 or Mamba-2, with a state that it advances",
                                              PARAMS_OF(UPDATE_PARAMS), check_update),
                                  {0}};

static const kiln_provider providers[] = {
    KILN_PROVIDER("ssm.forward", "ssm.cpu", KILN_CPU, cpu_forward),
    KILN_PROVIDER("ssm.backward", "ssm.cpu", KILN_CPU, cpu_backward),
    KILN_PROVIDER("ssm.update", "ssm.cpu", KILN_CPU, cpu_update),
    KILN_PROVIDER("ssm.forward", "ssm.cuda", KILN_CUDA, cuda_forward),
    KILN_PROVIDER("ssm.backward", "ssm.cuda", KILN_CUDA, cuda_backward),
    KILN_PROVIDER("ssm.update", "ssm.cuda", KILN_CUDA, cuda_update, update_tuning),
    {0}};

const kiln_plugin *kiln_plugin_entry(const kiln_host *host) {
    static const kiln_plugin plugin = KILN_PLUGIN("ssm", ops, providers, ssm_cases);
    (void)host;
    return &plugin;
}
