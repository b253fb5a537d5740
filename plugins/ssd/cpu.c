/* The reference: the recurrence step by step, in double, for one channel at a time. */
#include "ssd.h"

#include "common/cpu.h"

#include <math.h>

/* One row of the batch, and the group, head and channel in turn. The arrays have an entry, or a vector of
 * states, for each step. */
typedef struct scan {
    scan_inputs in;
    scan_sizes n;
    int64_t row, group, head, channel;
    double rate;
    double *b, *c, *delta, *decay;
    double *before, *after;                              /* the channel's states around each step */
    double *db, *dc, *ddelta, *dstate, *da, *dd, *dbias; /* sums; the last three are over the batch */
} scan;

/* Axis `along` of a tensor whose other axes, as far as it has them, stand at i, j and k. */
static line line_of(const kiln_tensor *tensor, int32_t along, int64_t i, int64_t j, int64_t k) {
    const int64_t others[] = {i, j, k};
    line result = {tensor, 0, stride_or_zero(tensor, along)};
    for (int32_t axis = 0; tensor && axis < tensor->ndim; axis++)
        result.start += axis == along ? 0 : others[axis - (axis > along)] * kiln_stride(tensor, axis);
    return result;
}

static line steps_of(const scan *s, const kiln_tensor *tensor) {
    return line_of(tensor, 1, s->row, s->head, s->channel);
}

static line states_of(const scan *s, const kiln_tensor *tensor, int64_t entry) {
    return line_of(tensor, 3, entry, s->head, s->channel);
}

static int64_t index_in_d(const scan *s) {
    return s->in.d && s->in.d->ndim == 2 ? s->head * s->n.width + s->channel : s->head;
}

static double biased_dt(const scan *s, int64_t t) {
    return get_along(steps_of(s, s->in.dt), t) + get_element(s->in.dt_bias, s->head);
}

static double unclamped_delta(const scan *s, int64_t t) {
    const double dt = biased_dt(s, t);
    return s->in.dt_softplus ? softplus(dt) : dt;
}

/* A double would not tell all 64-bit ids apart. */
static int64_t id_at(const scan *s, int64_t t) {
    const line ids = steps_of(s, s->in.seq_idx);
    return ids.tensor && ids.tensor->dtype == KILN_I64
               ? ((const int64_t *)kiln_data(ids.tensor))[ids.start + t * ids.stride]
               : (int64_t)get_along(ids, t);
}

static bool id_changes_at(const scan *s, int64_t t) {
    return id_at(s, t) != (t ? id_at(s, t - 1) : 0);
}

/* `states` are those that the call writes, if any. */
static kiln_status start_scan(const kiln_call *call, const kiln_tensor *states, scan *s) {
    s->in = scan_inputs_of(call);
    s->n = sizes_of(&s->in);
    if (!has_elements(s->in.dt) && !has_elements(s->in.b) && !has_elements(states))
        s->n.batch = s->n.states = 0;
    const int64_t steps = s->n.batch ? s->n.length : 0, vectors = steps * s->n.states, heads = s->n.heads;
    const struct {
        double **array;
        int64_t count;
    } parts[] = {{&s->b, vectors},
                 {&s->c, vectors},
                 {&s->before, vectors},
                 {&s->after, vectors},
                 {&s->db, vectors},
                 {&s->dc, vectors},
                 {&s->delta, steps},
                 {&s->decay, steps},
                 {&s->ddelta, steps},
                 {&s->dstate, s->n.states},
                 {&s->da, heads},
                 {&s->dbias, heads},
                 {&s->dd, s->in.d ? max64(kiln_elements(s->in.d), heads) : heads}};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        KILN_TRY(acquire_zeros(call, parts[i].count, parts[i].array));
    return KILN_OK;
}

static void load_group(scan *s) {
    for (int64_t t = 0, i = 0; t < s->n.length; t++) {
        const line b = line_of(s->in.b, 3, s->row, t, s->group), c = line_of(s->in.c, 3, s->row, t, s->group);
        for (int64_t k = 0; k < s->n.states; k++, i++) {
            s->b[i] = get_along(b, k);
            s->c[i] = get_along(c, k);
            s->db[i] = s->dc[i] = 0;
        }
    }
}

static void load_head(scan *s) {
    s->rate = get_element(s->in.a, s->head);
    for (int64_t t = 0; t < s->n.length; t++) {
        const double delta = unclamped_delta(s, t);
        s->delta[t] = delta < s->in.dt_min ? s->in.dt_min : delta > s->in.dt_max ? s->in.dt_max : delta;
        s->decay[t] = exp(s->delta[t] * s->rate);
        s->ddelta[t] = 0;
    }
}

/* Fills `before` and `after` from step `begin` to `end`. */
static void run_steps(scan *s, int64_t begin, int64_t end, line initial) {
    const line x = steps_of(s, s->in.x);
    for (int64_t t = begin; t < end; t++) {
        const double input = s->delta[t] * get_along(x, t);
        const bool restarts = t > begin && id_changes_at(s, t);
        for (int64_t k = 0, i = t * s->n.states; k < s->n.states; k++, i++) {
            s->before[i] = restarts ? 0 : t == begin ? get_along(initial, k) : s->after[i - s->n.states];
            s->after[i] = s->decay[t] * s->before[i] + input * s->b[i];
        }
    }
}

static line initial_of_row(const scan *s) {
    return states_of(s, s->n.length && id_changes_at(s, 0) ? NULL : s->in.initial_states, s->row);
}

static double ungated_output(const scan *s, int64_t t) {
    double y = s->in.d ? get_element(s->in.d, index_in_d(s)) * get_along(steps_of(s, s->in.x), t) : 0;
    for (int64_t i = t * s->n.states; i < (t + 1) * s->n.states; i++)
        y += s->after[i] * s->c[i];
    return y;
}

static double gate_at(const scan *s, int64_t t) {
    const double z = get_along(steps_of(s, s->in.z), t);
    return s->in.z ? z * sigmoid(z) : 1;
}

static void run_sequence(scan *s, int64_t begin, int64_t end, line initial, line final) {
    run_steps(s, begin, end, initial);
    for (int64_t k = 0; k < s->n.states; k++)
        set_along(final, k, begin < end ? s->after[(end - 1) * s->n.states + k] : get_along(initial, k));
}

static void forward_channel(scan *s, const forward_args *args) {
    if (args->cu_seqlens) {
        const int64_t sequences = args->cu_seqlens->shape[0] - 1;
        int64_t begin = 0;
        for (int64_t i = -1; i <= sequences; i++) {
            const int64_t end =
                i < sequences ? sequence_bound(args->cu_seqlens, i + 1, s->n.length) : s->n.length;
            const bool is_listed = i >= 0 && i < sequences;
            run_sequence(s, begin, end, states_of(s, is_listed ? args->initial_states : NULL, i),
                         states_of(s, is_listed ? args->final_states : NULL, i));
            begin = end;
        }
    } else {
        run_sequence(s, 0, s->n.length, initial_of_row(s), states_of(s, args->final_states, s->row));
    }
    for (int64_t t = 0; t < s->n.length; t++)
        set_along(steps_of(s, args->out), t, ungated_output(s, t) * gate_at(s, t));
    for (int64_t span = 0; args->checkpoints && span < s->n.spans; span++) {
        const int64_t row = ((s->row * s->n.spans + span) * s->n.heads + s->head) * s->n.width + s->channel;
        for (int64_t k = 0; k < s->n.padded_states; k++)
            kiln_set(args->checkpoints, row * s->n.padded_states + k,
                     k < s->n.states ? s->before[span * SPAN * s->n.states + k] : 0);
    }
}

kiln_status cpu_forward(const kiln_call *call) {
    const forward_args args = forward_args_of(call);
    scan s = {0};
    KILN_TRY(check_cu_seqlens(call, args.cu_seqlens, args.x->shape[1]));
    KILN_TRY(start_scan(call, args.final_states, &s));
    for (s.row = 0; s.row < s.n.batch; s.row++) {
        for (s.group = s.head = 0; s.group < s.n.groups; s.group++) {
            load_group(&s);
            for (; s.head < (s.group + 1) * (s.n.heads / s.n.groups); s.head++) {
                load_head(&s);
                for (s.channel = 0; s.channel < s.n.width; s.channel++)
                    forward_channel(&s, &args);
            }
        }
    }
    return KILN_OK;
}

static void backward_channel(scan *s, const backward_args *args) {
    const double d = get_element(args->d, index_in_d(s));
    run_steps(s, 0, s->n.length, initial_of_row(s));
    for (int64_t k = 0; k < s->n.states; k++)
        s->dstate[k] = get_along(states_of(s, args->dfinal_states, s->row), k);
    for (int64_t t = s->n.length - 1; t >= 0; t--) {
        const double x = get_along(steps_of(s, args->x), t), dout = get_along(steps_of(s, args->dout), t);
        const double z = get_along(steps_of(s, args->z), t), dy = dout * gate_at(s, t);
        const bool restarts = id_changes_at(s, t);
        double dinput = 0, dexponent = 0;
        if (args->dz)
            set_along(steps_of(s, args->dz), t,
                      dout * ungated_output(s, t) * sigmoid(z) * (1 + z * sigmoid(-z)));
        for (int64_t k = 0, i = t * s->n.states; k < s->n.states; k++, i++) {
            const double dafter = s->dstate[k] + dy * s->c[i];
            s->dc[i] += dy * s->after[i];
            s->db[i] += dafter * s->delta[t] * x;
            dinput += dafter * s->b[i];
            s->dstate[k] = restarts ? 0 : dafter * s->decay[t];
            dexponent += s->dstate[k] * s->before[i];
        }
        set_along(steps_of(s, args->dx), t, s->delta[t] * dinput + d * dy);
        s->ddelta[t] += dinput * x + dexponent * s->rate;
        s->da[s->head] += dexponent * s->delta[t];
        s->dd[index_in_d(s)] += dy * x;
    }
    for (int64_t k = 0; k < s->n.states; k++)
        set_along(states_of(s, args->dinitial_states, s->row), k, s->dstate[k]);
}

static void backward_head(scan *s, const backward_args *args) {
    load_head(s);
    for (s->channel = 0; s->channel < s->n.width; s->channel++)
        backward_channel(s, args);
    for (int64_t t = 0; t < s->n.length; t++) {
        const double delta = unclamped_delta(s, t), dt = biased_dt(s, t);
        const double ddt = delta < args->dt_min || delta > args->dt_max ? 0
                           : args->dt_softplus && dt <= 20              ? s->ddelta[t] * sigmoid(dt)
                                                                        : s->ddelta[t];
        set_along(steps_of(s, args->ddt), t, ddt);
        s->dbias[s->head] += ddt;
    }
}

static void store_group(const scan *s, const kiln_tensor *to, const double *sums) {
    for (int64_t i = 0; i < s->n.length * s->n.states; i++)
        set_along(line_of(to, 3, s->row, i / s->n.states, s->group), i % s->n.states, sums[i]);
}

static void store_all(const kiln_tensor *to, const double *sums) {
    for (int64_t i = 0; to && i < kiln_elements(to); i++)
        set_element(to, i, sums[i]);
}

kiln_status cpu_backward(const kiln_call *call) {
    const backward_args args = backward_args_of(call);
    scan s = {0};
    KILN_TRY(start_scan(call, args.dinitial_states, &s));
    for (s.row = 0; s.row < s.n.batch; s.row++) {
        for (s.group = s.head = 0; s.group < s.n.groups; s.group++) {
            load_group(&s);
            for (; s.head < (s.group + 1) * (s.n.heads / s.n.groups); s.head++)
                backward_head(&s, &args);
            store_group(&s, args.db, s.db);
            store_group(&s, args.dc, s.dc);
        }
    }
    store_all(args.da, s.da);
    store_all(args.dd, s.dd);
    store_all(args.ddt_bias, s.dbias);
    return KILN_OK;
}
