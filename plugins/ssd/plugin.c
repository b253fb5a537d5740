#include "ssd.h"

/* Kernels count each axis in 32 bits. Offsets have 64. */
static kiln_status check_inputs(const kiln_call *call, const scan_inputs *in) {
    const scan_sizes n = sizes_of(in);
    const kiln_tensor *d = in->d;
    if (n.heads && (!n.groups || n.heads % n.groups))
        return kiln_fail(call, KILN_INVALID,
                         "b has %" PRId64 " groups, which do not divide x's %" PRId64 " heads", n.groups,
                         n.heads);
    if (d &&
        (d->ndim < 1 || d->ndim > 2 || d->shape[0] != n.heads || (d->ndim == 2 && d->shape[1] != n.width)))
        return kiln_fail(call, KILN_INVALID, "d must have shape (%" PRId64 ") or (%" PRId64 ", %" PRId64 ")",
                         n.heads, n.heads, n.width);
    if (!(in->dt_min <= in->dt_max))
        return kiln_fail(call, KILN_INVALID, "dt_min is %g, but may be at most dt_max, which is %g",
                         in->dt_min, in->dt_max);
    const int64_t row = max64(max64(n.heads, n.groups), 1), columns = max64(max64(n.width, n.states), 1);
    if (max64(n.batch, n.length) > 1000000000 || row > 100000000 / columns)
        return kiln_fail(call, KILN_UNSUPPORTED,
                         "the batch and the length may be at most 1,000,000,000, and the heads times the "
                         "width or the states 100,000,000");
    return KILN_OK;
}

static kiln_status check_one_state_a_row(const kiln_call *call, const kiln_tensor *states, const char *name,
                                         int64_t batch) {
    if (states && states->shape[0] != batch)
        return kiln_fail(call, KILN_INVALID, "%s has %" PRId64 " entries, but x has a batch of %" PRId64,
                         name, states->shape[0], batch);
    return KILN_OK;
}

static kiln_status check_checkpoints(const kiln_call *call, const kiln_tensor *checkpoints) {
    if (checkpoints && kiln_elements(checkpoints) &&
        (!is_row_major(checkpoints) || (uintptr_t)kiln_data(checkpoints) % 16))
        return kiln_fail(call, KILN_INVALID,
                         "checkpoints must be row-major, and start at a multiple of 16 bytes");
    return KILN_OK;
}

static kiln_status check_forward(const kiln_call *call) {
    const scan_inputs in = scan_inputs_of(call);
    const forward_args args = forward_args_of(call);
    const int64_t batch = in.x->shape[0];
    KILN_TRY(check_inputs(call, &in));
    KILN_TRY(check_checkpoints(call, args.checkpoints));
    if (!args.cu_seqlens)
        return check_one_state_a_row(call, in.initial_states, "initial_states", batch);
    if (batch != 1)
        return kiln_fail(call, KILN_INVALID,
                         "x has a batch of %" PRId64 ", but cu_seqlens needs a batch of 1", batch);
    if (args.cu_seqlens->shape[0] > 1000000000)
        return kiln_fail(call, KILN_UNSUPPORTED, "there may be at most 1,000,000,000 sequences");
    return KILN_OK;
}

static kiln_status check_backward(const kiln_call *call) {
    const scan_inputs in = scan_inputs_of(call);
    const backward_args args = backward_args_of(call);
    const scan_sizes n = sizes_of(&in);
    KILN_TRY(check_inputs(call, &in));
    KILN_TRY(check_one_state_a_row(call, in.initial_states, "initial_states", n.batch));
    KILN_TRY(check_one_state_a_row(call, args.dfinal_states, "dfinal_states", n.batch));
    if (args.dz && !args.z)
        return kiln_fail(call, KILN_INVALID, "dz needs z");
    if (args.checkpoints &&
        (args.checkpoints->shape[1] != n.spans || args.checkpoints->shape[4] != n.padded_states))
        return kiln_fail(call, KILN_INVALID,
                         "checkpoints must come from ssd.forward, with %" PRId64 " spans and %" PRId64
                         " states",
                         n.spans, n.padded_states);
    return check_checkpoints(call, args.checkpoints);
}

static kiln_status describe_forward(const kiln_call *call, int32_t param, uint32_t item,
                                    kiln_layout *layout) {
    const scan_inputs in = scan_inputs_of(call);
    const scan_sizes n = sizes_of(&in);
    const kiln_tensor *cu_seqlens = forward_args_of(call).cu_seqlens;
    (void)item;
    if (param == POSITION_OF(forward_args, final_states))
        return lay_out_row_major(
            layout, (int64_t[]){cu_seqlens ? cu_seqlens->shape[0] - 1 : n.batch, n.heads, n.width, n.states},
            4);
    if (param == POSITION_OF(forward_args, checkpoints))
        return lay_out_row_major(layout, (int64_t[]){n.batch, n.spans, n.heads, n.width, n.padded_states}, 5);
    return KILN_OK;
}

static kiln_status describe_backward(const kiln_call *call, int32_t param, uint32_t item,
                                     kiln_layout *layout) {
    const kiln_tensor *d = scan_inputs_of(call).d;
    (void)item;
    if (param != POSITION_OF(backward_args, dd))
        return KILN_OK;
    return d ? lay_out_row_major(layout, d->shape, d->ndim) : kiln_fail(call, KILN_INVALID, "dd needs d");
}

static const kiln_schema ops[] = {KILN_SCHEMA("ssd.forward", "Mamba-2's chunked scan",
                                              PARAMS_OF(FORWARD_PARAMS), check_forward, describe_forward),
                                  KILN_SCHEMA("ssd.backward", "The gradients of ssd.forward",
                                              PARAMS_OF(BACKWARD_PARAMS), check_backward, describe_backward),
                                  {0}};

static const kiln_provider providers[] = {
    KILN_PROVIDER("ssd.forward", "ssd.cpu", KILN_CPU, cpu_forward),
    KILN_PROVIDER("ssd.backward", "ssd.cpu", KILN_CPU, cpu_backward),
    KILN_PROVIDER("ssd.forward", "ssd.cuda", KILN_CUDA, cuda_forward, forward_tuning),
    KILN_PROVIDER("ssd.backward", "ssd.cuda", KILN_CUDA, cuda_backward, backward_tuning),
    {0}};

const kiln_plugin *kiln_plugin_entry(const kiln_host *host) {
    static const kiln_plugin plugin = KILN_PLUGIN("ssd", ops, providers, ssd_cases);
    (void)host;
    return &plugin;
}
