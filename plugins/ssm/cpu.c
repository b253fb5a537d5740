/* The reference: the recurrence as it is written, one state at a time, in double. */
#include "ssm.h"

#include "common/cpu.h"

#include <math.h>

static double gate_of(line z, int64_t t) {
    return z.tensor ? get_along(z, t) * sigmoid(get_along(z, t)) : 1;
}

/* A tensor's last axis, from `begin` on. `row` counts through its other axes. */
static line line_of(const kiln_tensor *tensor, int64_t row, int64_t begin) {
    if (!tensor || !kiln_elements(tensor))
        return (line){0};
    const int32_t last = tensor->ndim - 1;
    const int64_t stride = stride_or_zero(tensor, last);
    return (line){tensor, kiln_offset(tensor, row * tensor->shape[last]) + begin * stride, stride};
}

/* One channel of one sequence. Rows count as line_of does: `row` in u, and `first_state_row` in B and C. */
typedef struct channel {
    int64_t index, row, delta_row, first_state_row, begin, length, first_chunk;
    line u, delta, z, A, initial_state;
    double D, bias;
} channel;

/* `which` counts through the channels of all sequences. */
static channel channel_of(const scan_inputs *in, int64_t which) {
    const scan_sizes size = sizes_of(in);
    const int64_t sequence = which / size.dim, batch = in->cu_seqlens ? 0 : sequence;
    channel c = {.index = which % size.dim, .length = size.length};
    if (in->cu_seqlens) {
        c.begin = sequence_bound(in->cu_seqlens, sequence, size.length);
        c.length = sequence_bound(in->cu_seqlens, sequence + 1, size.length) - c.begin;
        c.first_chunk = FIRST_PACKED_CHUNK(sequence, c.begin);
    }
    c.row = batch * size.dim + c.index;
    c.delta_row = c.row / (size.dim / size.delta_dim);
    c.first_state_row = c.row / (size.dim / size.groups) * size.states;
    c.u = line_of(in->u, c.row, c.begin);
    c.delta = line_of(in->delta, c.delta_row, c.begin);
    c.z = line_of(in->z, c.row, c.begin);
    c.A = line_of(in->a, c.index, 0);
    c.initial_state = line_of(in->initial_state, which, 0);
    c.D = get_element(in->d, c.index);
    c.bias = get_element(in->delta_bias, c.delta_row % size.delta_dim);
    return c;
}

/* Channels with no steps matter only to an output of states. */
static int64_t channels_to_visit(scan_sizes size, const kiln_tensor *state_output) {
    return size.length || (state_output && size.states) ? size.sequences * size.dim : 0;
}

/* One channel's values at each step. s[t] and a[t] are for the state at hand, and s[-1] is its first value.
 */
typedef struct steps {
    double *dt, *y, *a, *s;
} steps;

static kiln_status make_steps(const kiln_call *call, int64_t length, steps *at) {
    double *all;
    KILN_TRY(acquire_zeros(call, 4 * length + 1, &all));
    *at = (steps){all, all + length, all + 2 * length, all + 3 * length + 1};
    return KILN_OK;
}

static void start_channel(const scan_inputs *in, const channel *c, steps at) {
    for (int64_t t = 0; t < c->length; t++) {
        const double raw = get_along(c->delta, t) + c->bias;
        at.dt[t] = in->delta_softplus ? softplus(raw) : raw;
        at.y[t] = in->d ? c->D * get_along(c->u, t) : 0;
    }
}

static void scan_state(const scan_inputs *in, const channel *c, int64_t n, steps at) {
    const line B = line_of(in->b, c->first_state_row + n, c->begin),
               C = line_of(in->c, c->first_state_row + n, c->begin);
    at.s[-1] = get_along(c->initial_state, n);
    for (int64_t t = 0; t < c->length; t++) {
        at.a[t] = exp(at.dt[t] * get_along(c->A, n));
        at.s[t] = at.a[t] * at.s[t - 1] + at.dt[t] * get_along(c->u, t) * get_along(B, t);
        at.y[t] += get_along(C, t) * at.s[t];
    }
}

kiln_status cpu_forward(const kiln_call *call) {
    const scan_inputs in = scan_inputs_of(call);
    const forward_args args = forward_args_of(call);
    const scan_sizes size = sizes_of(&in);
    const int64_t channels = channels_to_visit(size, args.last_state);
    steps at;
    KILN_TRY(check_cu_seqlens(call, in.cu_seqlens, size.length));
    KILN_TRY(make_steps(call, channels ? size.length : 0, &at));
    if (in.cu_seqlens)
        clear_elements(args.out), clear_elements(args.y), clear_elements(args.checkpoints);
    for (int64_t which = 0; which < channels; which++) {
        const channel c = channel_of(&in, which);
        start_channel(&in, &c, at);
        for (int64_t n = 0; n < size.states; n++) {
            scan_state(&in, &c, n, at);
            set_element(args.last_state, which * size.states + n, at.s[c.length - 1]);
            for (int64_t chunk = 0; chunk * CHECKPOINT_STEPS < c.length; chunk++)
                set_element(args.checkpoints, (c.row * size.chunks + c.first_chunk + chunk) * size.states + n,
                            at.s[min64((chunk + 1) * CHECKPOINT_STEPS, c.length) - 1]);
        }
        const line y = line_of(args.y, c.row, c.begin), out = line_of(args.out, c.row, c.begin);
        for (int64_t t = 0; t < c.length; t++) {
            set_along(y, t, at.y[t]);
            set_along(out, t, at.y[t] * gate_of(c.z, t));
        }
    }
    return KILN_OK;
}

/* The gradients that add up over channels or sequences, row-major; then one channel's at each step. */
typedef struct gradients {
    double *ddelta, *dA, *dB, *dC, *dD, *dbias;
    double *dy, *du, *ddt;
} gradients;

/* Returns the gradient of the initial state, given that of the last. */
static double reverse_state(const scan_inputs *in, const channel *c, int64_t n, steps at,
                            const gradients *sums, double ds) {
    const scan_sizes size = sizes_of(in);
    const int64_t row = c->first_state_row + n, first = row * size.length + c->begin;
    const line B = line_of(in->b, row, c->begin), C = line_of(in->c, row, c->begin);
    for (int64_t t = c->length - 1; t >= 0; t--) {
        ds += get_along(C, t) * sums->dy[t];
        const double u = get_along(c->u, t), dexponent = ds * at.a[t] * at.s[t - 1];
        sums->du[t] += ds * at.dt[t] * get_along(B, t);
        sums->ddt[t] += ds * u * get_along(B, t) + dexponent * get_along(c->A, n);
        sums->dA[c->index * size.states + n] += dexponent * at.dt[t];
        sums->dB[first + t] += ds * at.dt[t] * u;
        sums->dC[first + t] += sums->dy[t] * at.s[t];
        ds *= at.a[t];
    }
    return ds;
}

static void reverse_channel(const kiln_call *call, int64_t which, steps at, const gradients *sums) {
    const scan_inputs in = scan_inputs_of(call);
    const backward_args args = backward_args_of(call);
    const scan_sizes size = sizes_of(&in);
    const channel c = channel_of(&in, which);
    const line dout = line_of(args.dout, c.row, c.begin), du = line_of(args.du, c.row, c.begin),
               dz = line_of(args.dz, c.row, c.begin), out = line_of(args.out, c.row, c.begin);
    start_channel(&in, &c, at);
    for (int64_t t = 0; t < c.length; t++) {
        sums->dy[t] = get_along(dout, t) * gate_of(c.z, t);
        sums->du[t] = in.d ? c.D * sums->dy[t] : 0;
        sums->ddt[t] = 0;
    }
    for (int64_t n = 0; n < size.states; n++) {
        const int64_t state = which * size.states + n;
        scan_state(&in, &c, n, at);
        set_element(args.dinitial_state, state,
                    reverse_state(&in, &c, n, at, sums, get_element(args.dlast_state, state)));
    }
    for (int64_t t = 0; t < c.length; t++) {
        const double z = get_along(c.z, t),
                     ddelta =
                         sums->ddt[t] * (in.delta_softplus ? sigmoid(get_along(c.delta, t) + c.bias) : 1);
        set_along(du, t, sums->du[t]);
        set_along(dz, t, get_along(dout, t) * at.y[t] * sigmoid(z) * (1 + z * sigmoid(-z)));
        set_along(out, t, at.y[t] * gate_of(c.z, t));
        sums->ddelta[c.delta_row * size.length + c.begin + t] += ddelta;
        sums->dbias[c.delta_row % size.delta_dim] += ddelta;
        sums->dD[c.index] += sums->dy[t] * get_along(c.u, t);
    }
}

kiln_status cpu_backward(const kiln_call *call) {
    const scan_inputs in = scan_inputs_of(call);
    const backward_args args = backward_args_of(call);
    const scan_sizes size = sizes_of(&in);
    const int64_t channels = channels_to_visit(size, args.dinitial_state),
                  length = channels ? size.length : 0;
    gradients sums;
    steps at;
    const struct {
        double **sums;
        int64_t count;
        const kiln_tensor *output;
    } arrays[] = {{&sums.ddelta, kiln_elements(args.ddelta), args.ddelta},
                  {&sums.dA, kiln_elements(args.da), args.da},
                  {&sums.dB, kiln_elements(args.db), args.db},
                  {&sums.dC, kiln_elements(args.dc), args.dc},
                  {&sums.dD, size.dim, args.dd},
                  {&sums.dbias, size.delta_dim, args.ddelta_bias},
                  {&sums.dy, length, NULL},
                  {&sums.du, length, NULL},
                  {&sums.ddt, length, NULL}};
    const size_t count = sizeof arrays / sizeof *arrays;
    KILN_TRY(check_cu_seqlens(call, in.cu_seqlens, size.length));
    KILN_TRY(make_steps(call, length, &at));
    for (size_t i = 0; i < count; i++)
        KILN_TRY(acquire_zeros(call, arrays[i].count, arrays[i].sums));
    if (in.cu_seqlens)
        clear_elements(args.du), clear_elements(args.dz), clear_elements(args.out);
    for (int64_t which = 0; which < channels; which++)
        reverse_channel(call, which, at, &sums);
    for (size_t i = 0; i < count; i++)
        for (int64_t element = 0; element < arrays[i].count; element++)
            set_element(arrays[i].output, element, (*arrays[i].sums)[element]);
    return KILN_OK;
}

kiln_status cpu_update(const kiln_call *call) {
    const update_args args = update_args_of(call);
    const int64_t rows = kiln_elements(args.x), dim = rows ? rows / args.x->shape[0] : 0,
                  states = args.state->shape[args.state->ndim - 1],
                  groups = args.b->ndim > 2 ? args.b->shape[1] : 1;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t batch = row / dim, c = row % dim, group = row / (dim / groups);
        const double entry = args.state_indices ? get_element(args.state_indices, batch) : (double)batch;
        if (entry < 0 || entry >= (double)args.state->shape[0]) {
            set_element(args.out, row, 0);
            continue;
        }
        const line state = line_of(args.state, (int64_t)entry * dim + c, 0), A = line_of(args.a, c, 0),
                   B = line_of(args.b, group, 0), C = line_of(args.c, group, 0);
        const double x = get_element(args.x, row), z = get_element(args.z, row),
                     raw = get_element(args.dt, row) + get_element(args.dt_bias, c),
                     dt = args.dt_softplus ? softplus(raw) : raw;
        double y = args.d ? get_element(args.d, c) * x : 0;
        for (int64_t n = 0; n < states; n++) {
            const double s = exp(dt * get_along(A, n)) * get_along(state, n) + dt * x * get_along(B, n);
            set_along(state, n, s);
            y += get_along(C, n) * s;
        }
        set_element(args.out, row, args.z ? y * z * sigmoid(z) : y);
    }
    return KILN_OK;
}
