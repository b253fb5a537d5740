/* The reference: each rule as its formula gives it, in double. */
#include "multi_tensor.h"

#include "common/cpu.h"

#include <math.h>

/* A pass at one item. */
typedef struct visit {
    const pass *work;
    uint32_t item;
    double first_bias, second_bias;
    double sums[2];
    double x[LISTS]; /* one element of each list */
} visit;

static double entry(column values, uint32_t item) {
    return values.data[item * values.stride];
}

static void flag_unless_finite(int32_t *overflow, double value) {
    if (overflow && !isfinite(value))
        *overflow = 1;
}

static double bias_of(const settings *o, const averaging *average_rule) {
    return o->corrects_bias ? 1 - pow(average_rule->keep.value, o->step.value) : 1;
}

static double blend(const averaging *average_rule, double average, double sample) {
    return average_rule->keep.value * average + average_rule->gain.value * sample;
}

/* 0 without decay, even for an infinite parameter. */
static double decay_of(double rate, const double *x) {
    return rate == 0 ? 0 : rate * x[PARAM];
}

static double max_or_nan(double a, double b) {
    return a > b || isnan(a) ? a : b;
}

static double as_stored(const visit *at, int32_t list, double value) {
    return rounded_to(at->work->lists[list][at->item].dtype, value);
}

static void axpby(visit *at, const settings *o, double *x) {
    if (o->checks_grad)
        flag_unless_finite(o->overflow, x[GRAD]);
    if (o->checks_param)
        flag_unless_finite(o->overflow, x[PARAM]);
    x[RESULT] = o->scale.value * x[GRAD];
    if (at->work->lists[PARAM])
        x[RESULT] += o->other_scale.value * x[PARAM];
}

static void squares(visit *at, const settings *o, double *x) {
    at->sums[0] += x[GRAD] * x[GRAD];
    x[RESULT] = o->scale.value * x[GRAD];
}

static void max_abs(visit *at, const settings *o, double *x) {
    (void)o;
    at->sums[0] = max_or_nan(at->sums[0], fabs(x[GRAD]));
}

static void descend(const settings *o, double *x, double update) {
    x[PARAM] -= o->lr.value * (update + decay_of(o->late_decay.value, x));
}

static void sgd(visit *at, const settings *o, double *x) {
    double update = o->scale.value * x[GRAD] + decay_of(o->early_decay.value, x);
    if (at->work->lists[FIRST]) {
        x[FIRST] = as_stored(at, FIRST, o->first_step ? update : blend(&o->first, x[FIRST], update));
        update = o->nesterov ? update + o->first.keep.value * x[FIRST] : x[FIRST];
    }
    descend(o, x, update);
}

static double adam_update(const visit *at, const settings *o, double *x, double grad) {
    grad += decay_of(o->early_decay.value, x);
    x[FIRST] = blend(&o->first, x[FIRST], grad);
    x[SECOND] = blend(&o->second, x[SECOND], grad * grad);
    return x[FIRST] / at->first_bias / (sqrt(x[SECOND] / at->second_bias) + o->eps.value);
}

static void adam(visit *at, const settings *o, double *x) {
    x[RESULT] = o->scale.value * x[GRAD];
    descend(o, x, adam_update(at, o, x, x[RESULT]));
}

static void adagrad(visit *at, const settings *o, double *x) {
    const double grad = x[GRAD] + decay_of(o->early_decay.value, x);
    (void)at;
    x[SECOND] += grad * grad;
    descend(o, x, grad / (sqrt(x[SECOND]) + o->eps.value));
}

static void novograd(visit *at, const settings *o, double *x) {
    const double q = entry(o->norms[0], at->item) / sqrt(at->second_bias) + o->eps.value;
    const double grad = o->normalizes_early ? x[GRAD] / q + decay_of(o->early_decay.value, x) : x[GRAD];
    x[FIRST] = blend(&o->first, x[FIRST], grad);
    descend(o, x, x[FIRST] / at->first_bias / (o->normalizes_early ? 1 : q));
}

static void lamb_update(visit *at, const settings *o, double *x) {
    const double norm = o->grad_norm.value, limit = o->max_grad_norm.value;
    const double decay = o->decays.data ? entry(o->decays, at->item) : o->late_decay.value;
    const double grad = o->scale.value * x[GRAD] / (norm > limit ? norm / limit : 1);
    x[RESULT] = as_stored(at, RESULT, adam_update(at, o, x, grad) + decay_of(decay, x));
    at->sums[0] += x[PARAM] * x[PARAM];
    at->sums[1] += x[RESULT] * x[RESULT];
}

static void lamb_apply(visit *at, const settings *o, double *x) {
    const double param = entry(o->norms[0], at->item), update = entry(o->norms[1], at->item);
    x[PARAM] -= o->lr.value * (o->adapts && param != 0 && update != 0 ? param / update : 1) * x[GRAD];
}

static const struct {
    void (*apply)(visit *at, const settings *options, double *x);
    bool writes_param;
} rules[RULES] = {[AXPBY] = {axpby},
                  [SQUARES] = {squares},
                  [MAX_ABS] = {max_abs},
                  [SGD] = {sgd, true},
                  [ADAM] = {adam, true},
                  [ADAGRAD] = {adagrad, true},
                  [NOVOGRAD] = {novograd, true},
                  [LAMB_UPDATE] = {lamb_update},
                  [LAMB_APPLY] = {lamb_apply, true}};

static int64_t offset_of(const kiln_tensor *tensor, int64_t index) {
    return tensor->ndim == 1 ? index * kiln_stride(tensor, 0) : kiln_offset(tensor, index);
}

/* A double would hold neither every integer nor every NaN. */
static void copy_item(const kiln_tensor *to, const kiln_tensor *from) {
    const int64_t bytes = kiln_dtype_bytes(to->dtype);
    for (int64_t index = 0, size = kiln_elements(to); index < size; index++)
        memmove((char *)kiln_data(to) + offset_of(to, index) * bytes,
                (const char *)kiln_data(from) + offset_of(from, index) * bytes, (size_t)bytes);
}

static void visit_item(visit *at) {
    const pass *work = at->work;
    for (int64_t index = 0, size = kiln_elements(&work->lists[GRAD][at->item]); index < size; index++) {
        int64_t offsets[LISTS];
        for (int32_t list = 0; list < LISTS; list++) {
            const kiln_tensor *tensor = work->lists[list] ? &work->lists[list][at->item] : NULL;
            offsets[list] = tensor ? offset_of(tensor, index) : 0;
            at->x[list] = tensor && list < COPY ? kiln_get(tensor, offsets[list]) : 0;
        }
        rules[work->rule].apply(at, &work->options, at->x);
        if (work->lists[COPY])
            at->x[COPY] = as_stored(at, PARAM, at->x[PARAM]);
        for (int32_t list = rules[work->rule].writes_param ? PARAM : FIRST; list < LISTS; list++)
            if (work->lists[list])
                kiln_set(&work->lists[list][at->item], offsets[list], at->x[list]);
    }
}

static void store_norm(const pass *work, float *norm, double sum) {
    const finish_arguments *how = &work->norms;
    if (how->keep > 0)
        sum = how->keep * *norm * (work->rule == MAX_ABS ? 1.0 : *norm) + how->gain * sum;
    *norm = (float)(fabs(how->factor.value) * (work->rule == MAX_ABS ? sum : sqrt(sum)));
    flag_unless_finite(how->overflow, *norm);
}

kiln_status cpu_pass(const kiln_call *call, const pass *work) {
    const settings *o = &work->options;
    /* The only number that stays in memory on the CPU is the overflow flag, as `skip`. */
    const bool skips = o->skip.device ? *(const int32_t *)o->skip.device != 0 : o->skip.value != 0;
    const double first_bias = bias_of(o, &o->first), second_bias = bias_of(o, &o->second);
    double total = 0;
    (void)call;
    for (uint32_t item = 0; item < work->count; item++) {
        visit at = {work, item, first_bias, second_bias, {0}, {0}};
        if (work->rule == COPY_BITS)
            copy_item(&work->lists[RESULT][item], &work->lists[GRAD][item]);
        else if (!skips)
            visit_item(&at);
        total += at.sums[0];
        for (int32_t which = 0; which < work->sums && which < 2; which++) {
            const column norms = work->norms.norms[which];
            if (norms.data)
                store_norm(work, &norms.data[item * norms.stride], at.sums[which]);
        }
    }
    if (work->norms.total)
        store_norm(work, work->norms.total, total);
    return KILN_OK;
}

void cpu_loss_scale(const loss_scale_arguments *args) {
    const bool overflowed = *args->found_inf != 0;
    const int64_t clean_steps = overflowed ? 0 : (int64_t)*args->growth_tracker + 1;
    const int64_t overflows_left = overflowed ? (int64_t)*args->hysteresis_tracker - 1 : args->hysteresis;
    const bool grows = !overflowed && clean_steps == args->growth_interval;
    const float grown = (float)(*args->scale * args->growth_factor);
    const float shrunk = (float)(*args->scale * args->backoff_factor);
    if (overflowed && overflows_left <= 0)
        *args->scale = fabsf(shrunk) < 0x1p-126f ? 0 : shrunk;
    if (grows && isfinite(grown))
        *args->scale = grown;
    *args->growth_tracker = grows ? 0 : (int32_t)clean_steps;
    *args->hysteresis_tracker = (int32_t)overflows_left;
}
