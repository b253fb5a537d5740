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

/* One channel of one batch row. Steps -1 and below are the initial states. */
typedef struct sequence {
    line x, initial, ids, weight;
    double bias;
    int64_t length, past;
    bool silu;
} sequence;

static sequence sequence_of(const sequence_args *args, int64_t row, int64_t channel) {
    return (sequence){line_of(args->x, row, channel),   line_of(args->initial_states, row, channel),
                      line_of(args->seq_idx, row, 0),   line_of(args->weight, channel, 0),
                      get_element(args->bias, channel), args->x->shape[2],
                      args->weight->shape[1] - 1,       args->silu};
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
    const forward_args args = forward_args_of(call);
    const sequence_args inputs = sequence_args_of(call);
    const int64_t *shape = args.x->shape;
    const int64_t rows = has_elements(args.out) || has_elements(args.final_states) ? shape[0] : 0;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t channel = 0; channel < shape[1]; channel++) {
            const sequence s = sequence_of(&inputs, row, channel);
            const line out = line_of(args.out, row, channel);
            const line final = line_of(args.final_states, row, channel);
            for (int64_t step = 0; step < s.length; step++) {
                double sum = reads(&s, step, step) ? preactivation(&s, step) : 0;
                set_along(out, step, args.silu ? sum * sigmoid(sum) : sum);
            }
            for (int64_t k = 0; k < s.past; k++)
                set_along(final, k, input(&s, s.length - s.past + k));
        }
    }
    return KILN_OK;
}

/* The gradient of z, the sum before the activation. */
static double dz_at(const sequence *s, line dout, int64_t step) {
    if (!reads(s, step, step))
        return 0;
    if (!s->silu)
        return get_along(dout, step);
    double z = preactivation(s, step), gate = sigmoid(z);
    return get_along(dout, step) * gate * (1 + z * (1 - gate));
}

/* Writes the gradients of one sequence's inputs, and adds to those of its taps and, last, its bias. */
static void backward_sequence(const backward_args *args, sequence s, int64_t row, int64_t channel,
                              double *sums) {
    const line dout = line_of(args->dout, row, channel), dx = line_of(args->dx, row, channel);
    const line dfinal = line_of(args->dfinal_states, row, channel);
    const line dinitial = line_of(args->dinitial_states, row, channel);
    double pending[MAX_WIDTH + 1] = {0}; /* the gradients so far of the inputs in the window */
    for (int64_t step = 0; step < s.length + s.past; step++) {
        const int64_t oldest = step - s.past;
        if (step < s.length) {
            const double dz = dz_at(&s, dout, step);
            sums[MAX_WIDTH] += dz;
            for (int64_t k = 0; k <= s.past; k++) {
                if (reads(&s, step, oldest + k)) {
                    pending[k] += dz * get_along(s.weight, k);
                    sums[k] += dz * input(&s, oldest + k);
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
    const backward_args args = backward_args_of(call);
    const sequence_args inputs = sequence_args_of(call);
    const int64_t *shape = args.x->shape, width = args.weight->shape[1];
    const int64_t rows = has_elements(args.dx) || has_elements(args.dinitial_states) ? shape[0] : 0;
    for (int64_t channel = 0; channel < shape[1]; channel++) {
        double sums[MAX_WIDTH + 1] = {0};
        for (int64_t row = 0; row < rows; row++)
            backward_sequence(&args, sequence_of(&inputs, row, channel), row, channel, sums);
        for (int64_t k = 0; k < width; k++)
            set_along(line_of(args.dweight, channel, 0), k, sums[k]);
        set_element(args.dbias, channel, sums[MAX_WIDTH]);
    }
    return KILN_OK;
}

static int64_t wrapped(int64_t slot, int64_t slots) {
    return (slot % slots + slots) % slots;
}

static void update_sequence(const update_args *args, int64_t row, int64_t entry, int64_t channel) {
    const line x = line_of(args->x, row, channel), out = line_of(args->out, row, channel);
    const line state = line_of(args->state, entry, channel), weight = line_of(args->weight, channel, 0);
    const line ring = line_of(args->cache_seqlens, 0, 0);
    const int64_t length = args->x->shape[2], slots = args->state->shape[2],
                  past = args->weight->shape[1] - 1;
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
        double sum = get_element(args->bias, channel);
        window[past] = get_along(x, step);
        for (int64_t k = 0; k <= past; k++)
            sum += get_along(weight, k) * window[k];
        set_along(out, step, args->silu ? sum * sigmoid(sum) : sum);
        memmove(window, window + 1, MAX_WIDTH * sizeof *window);
    }
}

kiln_status cpu_update(const kiln_call *call) {
    const update_args args = update_args_of(call);
    const int64_t *shape = args.x->shape;
    const line indices = line_of(args.state_indices, 0, 0);
    const int64_t rows = has_elements(args.x) ? shape[0] : 0;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t entry = indices.tensor ? (int64_t)get_along(indices, row) : row;
        for (int64_t channel = 0; channel < shape[1]; channel++) {
            if (entry >= 0 && entry < args.state->shape[0])
                update_sequence(&args, row, entry, channel);
            else
                for (int64_t step = 0; step < shape[2]; step++)
                    set_along(line_of(args.out, row, channel), step, 0);
        }
    }
    return KILN_OK;
}

kiln_status cpu_varlen_states(const kiln_call *call) {
    const varlen_args args = varlen_args_of(call);
    const kiln_tensor *x = args.x, *states = args.states;
    const line bounds = line_of(args.cu_seqlens, 0, 0);
    for (int64_t row = 0; has_elements(states) && row < states->shape[0]; row++) {
        const int64_t start = (int64_t)fmin(fmax(get_along(bounds, row), 0), (double)x->shape[0]);
        const int64_t end = (int64_t)fmin(fmax(get_along(bounds, row + 1), 0), (double)x->shape[0]);
        for (int64_t slot = 0, token = end - states->shape[2]; token < end; slot++, token++)
            for (int64_t channel = 0; channel < states->shape[1]; channel++)
                set_along(line_of(states, row, channel), slot,
                          token < start ? 0 : get_along(line_of(x, token, 0), channel));
    }
    return KILN_OK;
}
