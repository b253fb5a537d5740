/* One step of a sweep: a warp takes 16 value channels of the state through a chunk. It holds the state, and
 * every other matrix, transposed, so that each product's result is the next one's operand. Warps share the
 * tiles and exchange nothing. */
#pragma once

#include "delta_rule/chunks.cuh"

/* What a sweep writes: O, E or D. */
enum pass { OUTPUTS, ERRORS, REVERSE };

typedef shared_tile<T, CHUNK, STRIP> strip_tile;

struct stage {
    key_tile q, k;
    strip_tile strips[MAX_STRIPS]; /* the input, until the output replaces it */
    chunk_record record;
};
static_assert(sizeof(stage) == STAGE_BYTES(CHUNK, sizeof(T), TERMS, KEYS), "the host sizes this");

typedef accumulator state[KEY_TILES];
typedef accumulator token_sums[TOKEN_TILES];
typedef fragment<T> token_fragments[TOKEN_TILES];

DEVICE void scale_tokens(token_sums &x, const float *factors) {
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++) {
        UNROLL
        for (int e = 0; e < 8; e++)
            x[n][e] *= item(load<2>(factors + 16 * n + column_of(e & 4)), e % 2);
    }
}

DEVICE void round_tokens(token_fragments &to, const token_sums &from) {
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++)
        to[n] = to_fragment<T>(from[n]);
}

/* y += A x, or in reverse A^T x, for a triangle A of the record. */
template <pass PASS> DEVICE void add_product(token_sums &y, const triangle &A, const token_fragments &x) {
    UNROLL
    for (int i = 0; i < TOKEN_TILES; i++) {
        UNROLL
        for (int j = 0; j <= i; j++) {
            if constexpr (PASS == REVERSE)
                mma(y[j], x[i], load_b(A, block_row(i, j), 0));
            else
                mma(y[i], x[j], load_b_transposed(A, block_row(i, j), 0));
        }
    }
}

/* S += (powers * keys)^T u, with u rounded. */
DEVICE void add_to_state(state &S, const key_tile &keys, const f16 *powers, const token_sums &u) {
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++) {
        const fragment<T> rounded = to_fragment<T>(u[n]);
        const uint32_t halves[] = {load<2>(powers + 16 * n + column_of(0)).words[0],
                                   load<2>(powers + 16 * n + column_of(4)).words[0]};
        UNROLL
        for (int m = 0; m < KEY_TILES; m++) {
            fragment<T> scaled = load_b_transposed(keys, 16 * n, 16 * m);
            if constexpr (IS_F16) {
                UNROLL
                for (int w = 0; w < 4; w++)
                    scaled.words[w] = mul_f16x2(scaled.words[w], halves[w / 2]);
            }
            mma(S[m], rounded, scaled);
        }
    }
}

DEVICE void keep_rounding_error(token_sums &x) {
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++)
        x[n] = rounding_error(x[n]);
}

/* Takes S through one chunk. A later chunk corrects what rounding has added along its keys, as it would any
 * error, so only a state that `is_result` needs a second term. */
template <pass PASS> DEVICE void advance(state &S, stage &from, fragment<T> *saved, bool is_result) {
    strip_tile &strip = from.strips[threadIdx.x / WARP * 16 / STRIP];
    const int column = threadIdx.x / WARP * 16 % STRIP;
    const chunk_record &record = from.record;
    token_sums x = {}, out = {}, solved = {}, input;
    token_fragments x_rounded, input_rounded;
    UNROLL
    for (int m = 0; m < KEY_TILES; m++) {
        const fragment<T> rounded = to_fragment<T>(S[m]);
        if constexpr (PASS != OUTPUTS)
            store((T *)(saved + m * WARP), rounded);
        UNROLL
        for (int n = 0; n < TOKEN_TILES; n++) {
            mma(x[n], rounded, load_b(from.k, 16 * n, 16 * m));
            if constexpr (PASS == OUTPUTS)
                mma(out[n], rounded, load_b(from.q, 16 * n, 16 * m));
        }
    }
    scale_tokens(x, record.read);
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++) {
        input_rounded[n] = load_a_transposed(strip, 16 * n, column);
        input[n] = to_accumulator(input_rounded[n]);
        UNROLL
        for (int e = 0; PASS != REVERSE && e < 8; e++)
            x[n][e] += input[n][e];
    }
    round_tokens(x_rounded, x);

    if constexpr (PASS == REVERSE)
        add_product<PASS>(solved, record.mix, input_rounded);
    UNROLL
    for (int term = 0; term < TERMS; term++)
        add_product<PASS>(solved, record.inverse[term], x_rounded);
    if constexpr (TERMS > 1 && PASS == REVERSE) {
        /* With near-equal keys, the rows of Y can be far larger than their differences, which make D. */
        keep_rounding_error(x);
        round_tokens(x_rounded, x);
        add_product<PASS>(solved, record.inverse[0], x_rounded);
    }
    if constexpr (PASS == OUTPUTS) {
        scale_tokens(out, record.query);
        add_product<PASS>(out, record.mix, x_rounded);
    }
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++)
        store_transposed(strip, 16 * n, column, to_fragment<T>(PASS == OUTPUTS ? out[n] : solved[n]));

    const float decay = record.decay[0];
    UNROLL
    for (int n = 0; n < KEY_TILES * 8; n++)
        S[n / 8][n % 8] *= decay;
    if constexpr (PASS == REVERSE) {
        scale_tokens(input, record.query);
        add_to_state(S, from.q, record.q_powers, input);
    }
    scale_tokens(solved, record.write);
    add_to_state(S, from.k, record.k_powers, solved);
    if (TERMS > 1 && PASS != ERRORS && is_result) {
        keep_rounding_error(solved);
        add_to_state(S, from.k, record.k_powers, solved);
        if constexpr (PASS == REVERSE) {
            keep_rounding_error(input);
            add_to_state(S, from.q, record.q_powers, input);
        }
    }
}
