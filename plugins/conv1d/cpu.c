/* The reference: each sum as the definition gives it, in double. */
#include "conv1d.h"

#include "common/cpu.h"

#include <math.h>

/* The last axis of a tensor, at these places on the axes before it. */
static line line_of(const kiln_tensor *tensor, int64_t first, int64_t second) {
    if (!tensor)
        return (line){0};
    int64_t start =
        first * kiln_stride(tensor, 0) + (tensor->ndim == 3 ? second * kiln_stride(tensor, 1) : 0);
    return (line){tensor, start, kiln_stride(tensor, tensor->ndim - 1)};
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

/* One channel of one batch row. Steps -1 and below are the initial states. */
typedef struct sequence {
    line x, initial, ids, weight;
    double bias;
    int64_t length, past;
} sequence;

static sequence sequence_of(const kiln_call *call, int64_t row, int64_t channel) {
    return (sequence){
        line_of(tensor_at(call, X), row, channel),   line_of(tensor_at(call, INITIAL_STATES), row, channel),
        line_of(tensor_at(call, SEQ_IDX), row, 0),   line_of(tensor_at(call, WEIGHT), channel, 0),
        get_element(tensor_at(call, BIAS), channel), tensor_at(call, X)->shape[2],
        tensor_at(call, WEIGHT)->shape[1] - 1};
}

static double input(const sequence *s, int64_t step) {
    return step < 0 ? get_along(s->initial, s->past + step) : get_along(s->x, step);
}

/* Whether the output at `step` reads the input at `source`. */
static bool reads(const sequence *s, int64_t step, int64_t source) {
    double id = get_along(s->ids, step);
    return id >= 0 && id == get_along(s->ids, max64(source, 0));
}

static double preactivation(const sequence *s, int64_t step) {
    double sum = s->bias;
    for (int64_t k = 0; k <= s->past; k++)
        if (reads(s, step, step - s->past + k))
            sum += get_along(s->weight, k) * input(s, step - s->past + k);
    return sum;
}

kiln_status cpu_forward(const kiln_call *call) {
    const int64_t *shape = tensor_at(call, X)->shape;
    for (int64_t row = 0; row < shape[0]; row++) {
        for (int64_t channel = 0; channel < shape[1]; channel++) {
            const sequence s = sequence_of(call, row, channel);
            const line out = line_of(tensor_at(call, FORWARD_OUT), row, channel);
            const line final = line_of(tensor_at(call, FINAL_STATES), row, channel);
            for (int64_t step = 0; step < s.length; step++) {
                double sum = reads(&s, step, step) ? preactivation(&s, step) : 0;
                set_along(out, step, flag_at(call, SILU) ? sum * sigmoid(sum) : sum);
            }
            for (int64_t k = 0; k < s.past; k++)
                set_along(final, k, input(&s, s.length - s.past + k));
        }
    }
    return KILN_OK;
}

/* The gradient of the sum before the activation. */
static double slope(const kiln_call *call, const sequence *s, line dout, int64_t step) {
    if (!reads(s, step, step))
        return 0;
    if (!flag_at(call, SILU))
        return get_along(dout, step);
    double sum = preactivation(s, step), gate = sigmoid(sum);
    return get_along(dout, step) * gate * (1 + sum * (1 - gate));
}

/* Writes the gradients of one sequence's inputs, and adds to those of its taps and, last, its bias. */
static void backward_sequence(const kiln_call *call, int64_t row, int64_t channel, double *sums) {
    const sequence s = sequence_of(call, row, channel);
    const line dout = line_of(tensor_at(call, DOUT), row, channel),
               dx = line_of(tensor_at(call, DX), row, channel);
    const line dfinal = line_of(tensor_at(call, DFINAL_STATES), row, channel);
    const line dinitial = line_of(tensor_at(call, DINITIAL_STATES), row, channel);
    double pending[MAX_WIDTH + 1] = {0}; /* the gradients so far of the inputs in the window */
    for (int64_t step = 0; step < s.length + s.past; step++) {
        const int64_t oldest = step - s.past;
        if (step < s.length) {
            const double gradient = slope(call, &s, dout, step);
            sums[MAX_WIDTH] += gradient;
            for (int64_t k = 0; k <= s.past; k++) {
                if (reads(&s, step, oldest + k)) {
                    pending[k] += gradient * get_along(s.weight, k);
                    sums[k] += gradient * input(&s, oldest + k);
                }
            }
        } else {
            pending[0] += get_along(dfinal, step - s.length);
        }
        set_along(oldest < 0 ? dinitial : dx, oldest < 0 ? step : oldest, pending[0]);
        memmove(pending, pending + 1, MAX_WIDTH * sizeof *pending);
    }
}

kiln_status cpu_backward(const kiln_call *call) {
    const int64_t *shape = tensor_at(call, X)->shape, width = tensor_at(call, WEIGHT)->shape[1];
    for (int64_t channel = 0; channel < shape[1]; channel++) {
        double sums[MAX_WIDTH + 1] = {0};
        for (int64_t row = 0; row < shape[0]; row++)
            backward_sequence(call, row, channel, sums);
        for (int64_t k = 0; k < width; k++)
            set_along(line_of(tensor_at(call, DWEIGHT), channel, 0), k, sums[k]);
        set_element(tensor_at(call, DBIAS), channel, sums[MAX_WIDTH]);
    }
    return KILN_OK;
}

static int64_t wrapped(int64_t slot, int64_t slots) {
    return (slot % slots + slots) % slots;
}

static void update_sequence(const kiln_call *call, int64_t row, int64_t entry, int64_t channel) {
    const line x = line_of(tensor_at(call, X), row, channel),
               out = line_of(tensor_at(call, UPDATE_OUT), row, channel);
    const line state = line_of(tensor_at(call, STATE), entry, channel),
               weight = line_of(tensor_at(call, WEIGHT), channel, 0);
    const line ring = line_of(tensor_at(call, CACHE_SEQLENS), 0, 0);
    const int64_t length = tensor_at(call, X)->shape[2], slots = tensor_at(call, STATE)->shape[2],
                  past = tensor_at(call, WEIGHT)->shape[1] - 1;
    const int64_t position = wrapped((int64_t)get_along(ring, row), slots);
    double window[MAX_WIDTH + 1] = {0};
    for (int64_t k = 0; k < past; k++)
        window[k] = get_along(state, wrapped(position - past + k, slots));
    /* The state changes first, since out may be x. */
    if (ring.tensor)
        for (int64_t step = 0; step < length; step++)
            set_along(state, wrapped(position + step, slots), get_along(x, step));
    else
        for (int64_t slot = 0, source = length; slot < slots; slot++, source++)
            set_along(state, slot, source < slots ? get_along(state, source) : get_along(x, source - slots));
    for (int64_t step = 0; step < length; step++) {
        double sum = get_element(tensor_at(call, BIAS), channel);
        window[past] = get_along(x, step);
        for (int64_t k = 0; k <= past; k++)
            sum += get_along(weight, k) * window[k];
        set_along(out, step, flag_at(call, UPDATE_SILU) ? sum * sigmoid(sum) : sum);
        memmove(window, window + 1, MAX_WIDTH * sizeof *window);
    }
}

kiln_status cpu_update(const kiln_call *call) {
    const int64_t *shape = tensor_at(call, X)->shape;
    const line indices = line_of(tensor_at(call, STATE_INDICES), 0, 0);
    for (int64_t row = 0; row < shape[0]; row++) {
        const int64_t entry = indices.tensor ? (int64_t)get_along(indices, row) : row;
        for (int64_t channel = 0; channel < shape[1]; channel++) {
            if (entry >= 0 && entry < tensor_at(call, STATE)->shape[0])
                update_sequence(call, row, entry, channel);
            else
                for (int64_t step = 0; step < shape[2]; step++)
                    set_along(line_of(tensor_at(call, UPDATE_OUT), row, channel), step, 0);
        }
    }
    return KILN_OK;
}

kiln_status cpu_varlen_states(const kiln_call *call) {
    const kiln_tensor *x = tensor_at(call, X), *states = tensor_at(call, VARLEN_STATES);
    const line bounds = line_of(tensor_at(call, CU_SEQLENS), 0, 0);
    for (int64_t row = 0; row < states->shape[0]; row++) {
        const int64_t start = (int64_t)fmin(fmax(get_along(bounds, row), 0), (double)x->shape[0]);
        const int64_t end = (int64_t)fmin(fmax(get_along(bounds, row + 1), 0), (double)x->shape[0]);
        for (int64_t slot = 0, token = end - states->shape[2]; token < end; slot++, token++)
            for (int64_t channel = 0; channel < states->shape[1]; channel++)
                set_along(line_of(states, row, channel), slot,
                          token < start ? 0 : get_along(line_of(x, token, 0), channel));
    }
    return KILN_OK;
}
