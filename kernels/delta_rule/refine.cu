/* Redoes the backward sweeps token by token in fp32, for a sequence and head whose every chunk repeats its
 * keys. There each token undoes the last one's write. dg is then far smaller than what rounding S and dS adds
 * to it, and the error of D grows with the length. For any other sequence a block reads one mark, and exits.
 *
 *     forward    S' = exp(g) S        E = v - S'^T k       S = S' + beta k E^T
 *     reverse    dS' = dS + q dO^T    D = dS'^T k          dS = exp(g) (dS' - beta k D^T)
 *     dg = <S, dS> at the sequence's end, plus the sum of dO . O - beta D . v from this token on
 *
 * D replaces the sweep's, and gradients.cu adds up the strips' shares of dg. The sweep's E stays, since it
 * makes up for the rounding of the saved S. This kernel seldom has work, so it reads dtypes and widths at run
 * time, and compiles once.
 *
 * A block takes strips of one head in turn. A group of lanes shares a value channel, and each keeps LANE_KEYS
 * of its key channels. */
#include "delta_rule/slots.cuh"

/* Shared memory holds this many tokens, so that each group of lanes loads one row of q or of k. */
constexpr int WINDOW = STRIP / 2, MAX_KEYS = MAX_REFINE_THREADS / STRIP * LANE_KEYS;

struct window {
    alignas(16) float q[WINDOW][MAX_KEYS], k[WINDOW][MAX_KEYS]; /* normalized, and q scaled */
    float v[WINDOW][STRIP], dout[WINDOW][STRIP];
    float decay[WINDOW], beta[WINDOW];
    float dg[WINDOW][STRIP + 1];
};

typedef float key_part[LANE_KEYS];

struct lane_group {
    int32_t lanes, index;
    uint32_t member; /* forget_derived keeps the offsets that follow from it out of registers */

    DEVICE explicit lane_group(int32_t count)
        : lanes(count), index(threadIdx.x / count), member(threadIdx.x % count) {}

    /* The lane's key channel `i`. Lanes take runs of four in turn. */
    DEVICE int32_t key(int i) const {
        return (i / 4 * lanes + member) * 4 + i % 4;
    }
    DEVICE void read(key_part &to, const float *row) const {
        UNROLL
        for (int i = 0; i < LANE_KEYS; i++)
            to[i] = item(load<4>(row + key(i & ~3)), i % 4);
    }
    DEVICE float dot(const key_part &x, const key_part &y) const {
        float sums[2] = {};
        UNROLL
        for (int i = 0; i < LANE_KEYS; i++)
            sums[i % 2] += x[i] * y[i];
        float sum = sums[0] + sums[1];
        ROLLED
        for (int distance = 1; distance < lanes; distance *= 2)
            sum += __shfl_xor_sync(ALL_LANES, sum, distance);
        return sum;
    }
    /* From `view`, where the key channels start at `offset`. The loads overlap. */
    template <typename View>
    DEVICE void fetch(key_part &to, const View &view, int64_t offset, int64_t stride, int32_t width) const {
        loaded_number numbers[LANE_KEYS];
        UNROLL
        for (int i = 0; i < LANE_KEYS; i++)
            numbers[i] = load_number(view, offset + key(i) * stride, key(i) < width);
        UNROLL
        for (int i = 0; i < LANE_KEYS; i++)
            to[i] = numbers[i].value();
    }
};

/* S = decay S + u x */
DEVICE void update(key_part &S, float decay, float u, const key_part &x) {
    UNROLL
    for (int i = 0; i < LANE_KEYS; i++)
        S[i] = decay * S[i] + u * x[i];
}

/* The host has made the channels of q and k neighbours. */
DEVICE void load_window(window &to, const refine_arguments &a, const lane_group &group,
                        const token_range &tokens, int32_t head, int32_t column) {
    const rule_inputs &in = a.in;
    const bool is_k = group.index >= WINDOW;
    const token_view &view = is_k ? in.k : in.q;
    const int row = group.index % WINDOW;
    key_part x;
    group.fetch(x, view, offset_of(view, tokens, row, divide(head, in.group)), 1,
                row < tokens.count ? in.key_dim : 0);
    const float factor = norm_factor(in, group.dot(x, x)) * (is_k ? 1 : in.scale);
    UNROLL
    for (int i = 0; i < LANE_KEYS; i++)
        (is_k ? to.k : to.q)[row][group.key(i)] = x[i] * factor;

    ROLLED
    for (int i = threadIdx.x; i < tokens.count * STRIP; i += blockDim.x) {
        const int t = i / STRIP, value = column + i % STRIP;
        const loaded_number v = load_number(in.v, offset_of(in.v, tokens, t, head, value),
                                            value < in.value_dim),
                            dout = load_number(a.dout, offset_of(a.dout, tokens, t, head, value),
                                               value < in.value_dim);
        to.v[t][i % STRIP] = v.value();
        to.dout[t][i % STRIP] = dout.value();
    }
    if (const int t = threadIdx.x; t < tokens.count) {
        const loaded_number g = load_number(in.g, offset_of(in.g, tokens, t, head)),
                            beta = load_number(in.beta, offset_of(in.beta, tokens, t, head));
        to.decay[t] = expf(gate(in, head).log_decay(g.value()));
        to.beta[t] = beta_of(in, beta.value());
    }
}

/* Takes the channel's S, or its dS, past token t, and returns E or D. Forward, `sum` gathers dO . O, and a
 * token's dg starts as minus that of the earlier ones. The reverse pass adds the total. */
DEVICE float advance(key_part &S, float &sum, window &shared, const lane_group &group, int t,
                     bool is_reverse) {
    const float decay = shared.decay[t], beta = shared.beta[t], v = shared.v[t][group.index],
                dout = shared.dout[t][group.index];
    key_part q, k;
    group.read(q, shared.q[t]);
    group.read(k, shared.k[t]);
    float result, dg = -sum;
    if (is_reverse) {
        update(S, 1, dout, q);
        result = group.dot(S, k);
        update(S, decay, -decay * beta * result, k);
        dg = sum -= beta * result * v;
    } else {
        result = v - decay * group.dot(S, k);
        update(S, decay, beta * result, k);
        sum += dout * group.dot(S, q);
    }
    if (group.member == 0)
        shared.dg[t][group.index] = dg;
    return result;
}

/* `dg_shares` is that of the strip's first chunk, and `pitch` leads to the next chunk's. */
DEVICE void refine_strip(const refine_arguments &a, int32_t sequence, int32_t head, int32_t column,
                         float *dg_shares, int64_t pitch) {
    __shared__ window shared;
    lane_group group(a.lanes);
    const token_range whole = sequence_at(a.in, sequence);
    const int32_t value = column + group.index, windows = (whole.count + WINDOW - 1) / WINDOW;
    const bool has_value = value < a.in.value_dim;
    key_part S = {};
    float sum = 0;
    ROLLED
    for (int is_reverse = 0; is_reverse < 2; is_reverse++) {
        const state_view &first = is_reverse ? a.dfinal : a.initial;
        forget_derived(group.member);
        key_part start;
        group.fetch(start, first, offset_of(first, sequence, head, 0, value), first.key,
                    has_value ? a.in.key_dim : 0);
        sum += group.dot(S, start);
        UNROLL
        for (int i = 0; i < LANE_KEYS; i++)
            S[i] = start[i];
        ROLLED
        for (int32_t turn = 0; turn < windows; turn++) {
            const int32_t before = (is_reverse ? windows - 1 - turn : turn) * WINDOW;
            const token_range tokens = {whole.batch, whole.start + before, min(whole.count - before, WINDOW)};
            forget_derived(group.member);
            load_window(shared, a, group, tokens, head, column);
            __syncthreads();
            ROLLED
            for (int step = 0; step < tokens.count; step++) {
                const int t = is_reverse ? tokens.count - 1 - step : step;
                const float result = advance(S, sum, shared, group, t, is_reverse);
                if (is_reverse && group.member == 0 && has_value)
                    store_float(a.dv, offset_of(a.dv, tokens, t, head, value), result);
            }
            __syncthreads();
            if (const int t = threadIdx.x; t < tokens.count) {
                float &share = dg_shares[before / CHUNK * pitch + before % CHUNK + t];
                float dg = is_reverse ? share : 0;
                UNROLL
                for (int channel = 0; channel < STRIP; channel++)
                    dg += shared.dg[t][channel];
                share = dg;
            }
        }
    }
}

KERNEL(MAX_REFINE_THREADS, 1) delta_rule_refine(const __grid_constant__ refine_arguments a) {
    const rule_inputs &in = a.in;
    uint32_t sequence = blockIdx.x;
    const int32_t head = take_axis(sequence, in.heads), strips = (in.value_dim + STRIP - 1) / STRIP;
    const int64_t heads = in.heads.value;
    await_earlier_kernels();
    admit_later_kernels();
    const token_range tokens = sequence_at(in, sequence);
    const int32_t chunks = (tokens.count + CHUNK - 1) / CHUNK;
    const int64_t entry = first_slot(in, sequence, tokens.start) * heads + head;
    if (tokens.count < 2)
        return;
    ROLLED
    for (int32_t first = 0; first < chunks; first += WARP) {
        const int32_t index = first + threadIdx.x % WARP;
        if (__ballot_sync(ALL_LANES, index < chunks && !a.marks[entry + index * heads].repeats_keys))
            return;
    }
    ROLLED
    for (int32_t index = threadIdx.x; blockIdx.y == 0 && index < chunks; index += blockDim.x)
        a.marks[entry + index * heads].is_refined = true;
    ROLLED
    for (int32_t strip = blockIdx.y; strip < strips; strip += gridDim.y)
        refine_strip(a, sequence, head, strip * STRIP, a.dg_shares + (entry * strips + strip) * CHUNK,
                     heads * strips * CHUNK);
}
