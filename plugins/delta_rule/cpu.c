/* The reference: the recurrence token by token, in double. */
#include "delta_rule.h"

#include "common/cpu.h"

#include <string.h>

/* The backward pass keeps the state before every segment of this many tokens, and recomputes the rest. */
enum { SEGMENT = 64 };

/* One value head of one sequence. A state is `rows` x `columns`, row-major. */
typedef struct head_job {
    const rule_args *rule;
    const kiln_tensor *gk, *gv;
    int64_t sequence, batch, start, end, head, key_head, rows, columns;
} head_job;

/* A token's inputs, after the options. q includes `scale`. */
typedef struct token {
    double q[MAX_KEY_DIM], k[MAX_KEY_DIM], g;
} token;

static head_job job_of(const rule_args *rule, int64_t sequence, int64_t head) {
    const bool is_packed = rule->cu_seqlens != NULL;
    const int64_t length = rule->q->shape[LENGTH];
    return (head_job){.rule = rule,
                      .sequence = sequence,
                      .batch = is_packed ? 0 : sequence,
                      .start = is_packed ? sequence_bound(rule->cu_seqlens, sequence, length) : 0,
                      .end = is_packed ? sequence_bound(rule->cu_seqlens, sequence + 1, length) : length,
                      .head = head,
                      .key_head = head / (rule->v->shape[HEADS] / rule->q->shape[HEADS]),
                      .rows = rule->q->shape[CHANNELS],
                      .columns = rule->v->shape[CHANNELS]};
}

/* A tensor with no axis of channels has one value for all of them. */
static line channels_of(const kiln_tensor *tensor, int64_t batch, int64_t t, int64_t head) {
    return (line){tensor,
                  batch * stride_or_zero(tensor, BATCH) + t * stride_or_zero(tensor, LENGTH) +
                      head * stride_or_zero(tensor, HEADS),
                  tensor && tensor->ndim > CHANNELS ? kiln_stride(tensor, CHANNELS) : 0};
}

static line value_line(const head_job *job, const kiln_tensor *tensor, int64_t t) {
    return channels_of(tensor, job->batch, t, job->head);
}

static line key_line(const head_job *job, const kiln_tensor *tensor, int64_t t) {
    return channels_of(tensor, job->batch, t, job->key_head);
}

static line state_row(const head_job *job, const kiln_tensor *state, int64_t row) {
    return (line){state,
                  job->sequence * stride_or_zero(state, 0) + job->head * stride_or_zero(state, 1) +
                      row * stride_or_zero(state, state_key_axis(job->rule)),
                  stride_or_zero(state, state_value_axis(job->rule))};
}

static void read_state(const head_job *job, const kiln_tensor *from, double *S) {
    for (int64_t i = 0; i < job->rows; i++)
        for (int64_t j = 0; j < job->columns; j++)
            S[i * job->columns + j] = get_along(state_row(job, from, i), j);
}

static void write_state(const head_job *job, const kiln_tensor *to, const double *S) {
    for (int64_t i = 0; i < job->rows; i++)
        for (int64_t j = 0; j < job->columns; j++)
            set_along(state_row(job, to, i), j, S[i * job->columns + j]);
}

/* Writes the vector, normalized if the call asks, and returns the factor that does so. */
static double read_vector(const head_job *job, line from, double *x) {
    double squares = 0;
    for (int64_t i = 0; i < job->rows; i++) {
        x[i] = get_along(from, i);
        squares += x[i] * x[i];
    }
    const double factor = job->rule->l2norm ? 1 / sqrt(squares + 1e-6) : 1;
    for (int64_t i = 0; i < job->rows; i++)
        x[i] *= factor;
    return factor;
}

static double biased_gate(const head_job *job, int64_t t) {
    return get_along(value_line(job, job->rule->g, t), 0) + get_element(job->rule->dt_bias, job->head);
}

static double gate_rate(const head_job *job) {
    return -exp(get_element(job->rule->a_log, job->head));
}

static void read_token(const head_job *job, int64_t t, token *x) {
    read_vector(job, key_line(job, job->rule->q, t), x->q);
    read_vector(job, key_line(job, job->rule->k, t), x->k);
    for (int64_t i = 0; i < job->rows; i++)
        x->q[i] *= scale_of(job->rule);
    const double g = biased_gate(job, t);
    x->g = job->rule->a_log ? gate_rate(job) * softplus(g) : g;
}

static double beta_at(const head_job *job, int64_t t, int64_t column) {
    const double beta = job->rule->beta ? get_along(value_line(job, job->rule->beta, t), column) : 1;
    return job->rule->beta_scale * (job->rule->beta_sigmoid ? sigmoid(beta) : beta);
}

/* Takes S past token t. `out` may be NULL. */
static void advance(const head_job *job, int64_t t, double *S, const kiln_tensor *out) {
    token x;
    double row_decay[MAX_KEY_DIM];
    read_token(job, t, &x);
    for (int64_t i = 0; i < job->rows; i++)
        row_decay[i] = exp(x.g + get_along(value_line(job, job->gk, t), i));
    for (int64_t j = 0; j < job->columns; j++) {
        const double column_decay = exp(get_along(value_line(job, job->gv, t), j)), beta = beta_at(job, t, j);
        double e = get_along(value_line(job, job->rule->v, t), j), sum = 0;
        for (int64_t i = 0; i < job->rows; i++) {
            S[i * job->columns + j] *= row_decay[i] * column_decay;
            e -= S[i * job->columns + j] * x.k[i];
        }
        for (int64_t i = 0; i < job->rows; i++) {
            S[i * job->columns + j] += beta * x.k[i] * e;
            sum += S[i * job->columns + j] * x.q[i];
        }
        set_along(value_line(job, out, t), j, sum);
    }
}

static kiln_status run_forward(const kiln_call *call, const kiln_tensor *gk, const kiln_tensor *gv) {
    const rule_args rule = rule_args_of(call);
    const forward_args args = forward_args_of(call);
    double *S;
    KILN_TRY(check_cu_seqlens(call, rule.cu_seqlens, rule.q->shape[LENGTH]));
    if (!kiln_elements(args.out) && !args.final_state)
        return KILN_OK;
    KILN_TRY(acquire_zeros(call, rule.q->shape[CHANNELS] * rule.v->shape[CHANNELS], &S));
    if (rule.cu_seqlens) /* for the tokens in no sequence */
        clear_elements(args.out);
    for (int64_t sequence = 0; sequence < count_sequences(&rule); sequence++)
        for (int64_t head = 0; head < rule.v->shape[HEADS]; head++) {
            head_job job = job_of(&rule, sequence, head);
            job.gk = gk;
            job.gv = gv;
            read_state(&job, rule.initial_state, S);
            for (int64_t t = job.start; t < job.end; t++)
                advance(&job, t, S, args.out);
            write_state(&job, args.final_state, S);
        }
    return KILN_OK;
}

kiln_status cpu_forward(const kiln_call *call) {
    return run_forward(call, NULL, NULL);
}

kiln_status cpu_recurrent(const kiln_call *call) {
    const recurrent_args args = recurrent_args_of(call);
    return run_forward(call, args.gk, args.gv);
}

/* ---- Backward ---- */

typedef struct workspace {
    double *checkpoints, *states, *dS;
    double *dq, *dk;           /* of the normalized vectors, for each token, summed over a key head's group */
    double *da_log, *ddt_bias; /* for each head */
} workspace;

static void write_gate_gradients(const head_job *job, const backward_args *args, int64_t t, double g,
                                 double dg, double dbeta, const workspace *work) {
    if (args->a_log) {
        work->da_log[job->head] += dg * g;
        dg *= gate_rate(job) * sigmoid(biased_gate(job, t));
        work->ddt_bias[job->head] += dg;
    }
    if (args->beta_sigmoid) {
        const double raw = get_along(value_line(job, args->beta, t), 0);
        dbeta *= sigmoid(raw) * sigmoid(-raw);
    }
    set_along(value_line(job, args->dg, t), 0, dg);
    set_along(value_line(job, args->dbeta, t), 0, dbeta * args->beta_scale);
}

/* Takes dS back past token t, given the state before it. */
static void retreat(const head_job *job, const backward_args *args, int64_t t, const double *S,
                    const workspace *work) {
    token x;
    read_token(job, t, &x);
    const double decay = exp(x.g), beta = beta_at(job, t, 0), scale = scale_of(job->rule);
    double *dq = work->dq + t * job->rows, *dk = work->dk + t * job->rows, dg = 0, dbeta = 0;
    for (int64_t j = 0; j < job->columns; j++) {
        const double dout = get_along(value_line(job, args->dout, t), j);
        double e = get_along(value_line(job, args->v, t), j), du = 0;
        for (int64_t i = 0; i < job->rows; i++) {
            work->dS[i * job->columns + j] += x.q[i] * dout;
            e -= decay * S[i * job->columns + j] * x.k[i];
            du += work->dS[i * job->columns + j] * x.k[i];
        }
        for (int64_t i = 0; i < job->rows; i++) {
            const double decayed = decay * S[i * job->columns + j];
            double *ds = &work->dS[i * job->columns + j];
            dq[i] += scale * (decayed + beta * x.k[i] * e) * dout;
            dk[i] += beta * (*ds * e - decayed * du);
            *ds -= beta * x.k[i] * du;
            dg += *ds * decayed;
            *ds *= decay;
        }
        dbeta += du * e;
        set_along(value_line(job, args->dv, t), j, beta * du);
    }
    write_gate_gradients(job, args, t, x.g, dg, dbeta, work);
}

static void differentiate_head(const head_job *job, const backward_args *args, const workspace *work) {
    const int64_t size = job->rows * job->columns, segments = divide_up(job->end - job->start, SEGMENT);
    const size_t bytes = (size_t)size * sizeof(double);
    read_state(job, args->initial_state, work->checkpoints);
    for (int64_t segment = 1; segment < segments; segment++) {
        double *S =
            memcpy(work->checkpoints + segment * size, work->checkpoints + (segment - 1) * size, bytes);
        for (int64_t step = 0; step < SEGMENT; step++)
            advance(job, job->start + (segment - 1) * SEGMENT + step, S, NULL);
    }
    read_state(job, args->dfinal_state, work->dS);
    for (int64_t segment = segments - 1; segment >= 0; segment--) {
        const int64_t first = job->start + segment * SEGMENT, steps = min64(job->end - first, SEGMENT);
        memcpy(work->states, work->checkpoints + segment * size, bytes);
        for (int64_t step = 1; step < steps; step++)
            advance(job, first + step - 1,
                    memcpy(work->states + step * size, work->states + (step - 1) * size, bytes), NULL);
        for (int64_t step = steps - 1; step >= 0; step--)
            retreat(job, args, first + step, work->states + step * size, work);
    }
    write_state(job, args->dinitial_state, work->dS);
}

/* Passes the sums for a key head through the norm of x, and clears them for the next. */
static void write_key_gradients(const head_job *job, const kiln_tensor *x, double *sums,
                                const kiln_tensor *dx) {
    for (int64_t t = job->start; t < job->end; t++) {
        double x_hat[MAX_KEY_DIM], *sum = sums + t * job->rows, along = 0;
        const double factor = read_vector(job, key_line(job, x, t), x_hat);
        for (int64_t i = 0; i < job->rows; i++)
            along += x_hat[i] * sum[i];
        for (int64_t i = 0; i < job->rows; i++) {
            set_along(key_line(job, dx, t), i,
                      job->rule->l2norm ? factor * (sum[i] - along * x_hat[i]) : sum[i]);
            sum[i] = 0;
        }
    }
}

kiln_status cpu_backward(const kiln_call *call) {
    const rule_args rule = rule_args_of(call);
    const backward_args args = backward_args_of(call);
    const int64_t length = args.q->shape[BATCH] ? args.q->shape[LENGTH] : 0, heads = args.v->shape[HEADS],
                  group = heads / args.q->shape[HEADS], rows = args.q->shape[CHANNELS],
                  size = rows * args.v->shape[CHANNELS], sums = 2 * (length * rows + heads);
    workspace work;
    KILN_TRY(check_cu_seqlens(call, rule.cu_seqlens, rule.q->shape[LENGTH]));
    KILN_TRY(acquire_zeros(call, (length / SEGMENT + 1) * size, &work.checkpoints));
    KILN_TRY(acquire_zeros(call, clamped(length, 1, SEGMENT) * size, &work.states));
    KILN_TRY(acquire_zeros(call, size, &work.dS));
    KILN_TRY(acquire_zeros(call, sums, &work.dq));
    work.dk = work.dq + length * rows;
    work.da_log = work.dk + length * rows;
    work.ddt_bias = work.da_log + heads;

    const kiln_tensor *for_tokens[] = {args.dq, args.dk, args.dv, args.dg, args.dbeta};
    for (int32_t i = 0; rule.cu_seqlens && i < 5; i++)
        clear_elements(for_tokens[i]);
    for (int64_t sequence = 0; (length || args.dinitial_state) && sequence < count_sequences(&rule);
         sequence++)
        for (int64_t head = 0; head < heads; head++) {
            const head_job job = job_of(&rule, sequence, head);
            differentiate_head(&job, &args, &work);
            if (head % group == group - 1) {
                write_key_gradients(&job, args.q, work.dq, args.dq);
                write_key_gradients(&job, args.k, work.dk, args.dk);
            }
        }
    for (int64_t head = 0; head < heads; head++) {
        set_element(args.da_log, head, work.da_log[head]);
        set_element(args.ddt_bias, head, work.ddt_bias[head]);
    }
    return KILN_OK;
}
