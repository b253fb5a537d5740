/* y = exp(s - max s) / sum exp(s - max s), where s = scale x, or -infinity at a hidden key.
 * row.cuh has the constants, and says who owns which elements. */
#include "softmax/row.cuh"

typedef float scores[PIECES][VECTOR];

/* It may drop a NaN, which reaches the result through the sum. */
struct larger_of {
    DEVICE float operator()(float a, float b) const {
        return fmaxf(a, b);
    }
};

/* The mask bytes of one load, which stay in their words. A broadcast mask's rows start elsewhere in a vector
 * than ragged scores' do, so there they load one by one. */
constexpr int MASK_RUN = K_RAGGED ? 1 : VECTOR;
typedef either<MASK_RUN == 8, uint64_t, access<MASK_RUN>> mask_bytes;

/* Returns the thread's largest score. */
DEVICE float read_scores(const softmax_arguments &a, const score_row &row, int32_t start, scores &s) {
    packed<T, VECTOR> x[PIECES];
    mask_bytes mask[PIECES][VECTOR / MASK_RUN] = {};
    UNROLL
    for (int piece = 0; piece < PIECES; piece++) {
        x[piece] = row.read(row.input, start, piece);
        UNROLL
        for (int i = 0; K_MASKED && i < keys_in(piece); i += MASK_RUN) {
            if (row.sees(start, piece))
                mask[piece][i / MASK_RUN] = *(const mask_bytes *)(row.other.at(row.key_of(start, piece)) + i);
        }
    }
    float top = -infinity();
    UNROLL
    for (int piece = 0; piece < PIECES; piece++) {
        UNROLL
        for (int i = 0; i < keys_in(piece); i++) {
            const uint32_t word = mask[piece][i / MASK_RUN] >> (i % MASK_RUN / 4 * 32);
            const bool counts = row.sees(start, piece, i) && !(word & 0xffu << (i % MASK_RUN % 4 * 8));
            /* Fused into the subtraction, the product's rounding error could overflow the exponential. */
            s[piece][i] = counts ? __fmul_rn(item(x[piece], i), a.scale) : -infinity();
            top = fmaxf(top, s[piece][i]);
        }
    }
    return top;
}

/* exp(score - top), and 0 if both are -infinity. */
DEVICE float weight_of(float score, float top) {
    return fast_exp2((score - fmaxf(top, -3.402823466e38f)) * 1.4426950408889634f);
}

/* Returns the thread's sum. */
DEVICE float exponentiate(scores &s, float top) {
    float sum = 0;
    UNROLL
    for (int piece = 0; piece < PIECES; piece++) {
        UNROLL
        for (int i = 0; i < keys_in(piece); i++)
            sum += s[piece][i] = weight_of(s[piece][i], top);
    }
    return sum;
}

DEVICE void write_probabilities(const score_row &row, int32_t start, scores &s, float sum) {
    const float factor = sum == 0 ? 0.0f : fast_reciprocal(sum);
    UNROLL
    for (int piece = 0; piece < PIECES; piece++) {
        UNROLL
        for (int i = 0; i < keys_in(piece); i++)
            s[piece][i] *= factor;
        row.write(start, piece, s[piece]);
    }
}

KERNEL(MAX_ROW_THREADS, 1) softmax_forward(const softmax_arguments a) {
    const score_row row(a);
    row_reducer row_reduce;
    await_earlier_kernels();
    admit_later_kernels();
    scores s;
    if constexpr (K_LONG) {
        float own_top = -infinity(), sum = 0;
        for (int32_t start = 0; start < row.visible; start += span()) {
            const float raised = fmaxf(own_top, read_scores(a, row, start, s));
            sum = sum * weight_of(own_top, raised) + exponentiate(s, raised);
            own_top = raised;
        }
        const float top = row_reduce(own_top, larger_of(), -infinity());
        sum = row_reduce(sum * weight_of(own_top, top));
        for (int32_t start = 0; start < row.keys; start += span()) {
            read_scores(a, row, start, s);
            exponentiate(s, top);
            write_probabilities(row, start, s, sum);
        }
    } else {
        const float top = row_reduce(read_scores(a, row, my_span(), s), larger_of(), -infinity());
        write_probabilities(row, my_span(), s, row_reduce(exponentiate(s, top)));
    }
}
