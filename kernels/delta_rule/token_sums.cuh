/* The second half of gradients.cu: the sums over the chunk's tokens. Here dQ and dK are gradients of q and k
 * as their tiles hold them, as if the norms' factors were constants. */
#pragma once

#include "delta_rule/gradient_sums.cuh"

/* In f16, gives the warp's columns of q and k the powers of two of their norms. */
DEVICE void apply_powers(gradient_shared &shared) {
    const int row = lane_id();
    if (!IS_F16 || row >= CHUNK)
        return;
    ROLLED
    for (int i = 0; i < 2 * WARP_KEYS; i += 8) {
        const bool is_k = i >= WARP_KEYS;
        const float power = split_factor(is_k ? shared.tokens[row].k : shared.tokens[row].q).power;
        f16 *place = (f16 *)&(is_k ? shared.k : shared.q).at(row, own_key(0) + i % WARP_KEYS);
        packed<f16, 8> vector = load<8>(place);
        UNROLL
        for (uint32_t &word : vector.words)
            word = mul_f16x2(word, floats_to_f16_bits(power, power));
        store(place, vector);
    }
}

/* A token's factors for the tiles as apply_powers leaves them, with the scale in that of q. */
DEVICE token_factors factors_at(const gradient_shared &shared, int token, float scale) {
    const token_factors whole = shared.tokens[token];
    return {split_factor(whole.q).rest * scale, split_factor(whole.k).rest, whole.beta, whole.c};
}

DEVICE void weigh_pairs(sums &of_warp, gradient_shared &shared, float scale) {
    UNROLL
    for (int own = 0; own < OWN_BLOCKS; own++) {
        const pair_block block(own);
        if (!block.exists)
            continue;
        accumulator &x = of_warp.pairs[own];
        UNROLL
        for (int e = 0; e < 8; e++) {
            const int i = 16 * block.i + row_of(e), j = 16 * block.j + column_of(e);
            const token_factors row = factors_at(shared, i, scale), column = factors_at(shared, j, scale);
            if (block.is_C && i == j)
                shared.tail.dbeta[i] = x[e];
            const float weight = fast_exp2(row.c - column.c) * (column.k * column.beta);
            x[e] = i >= j + block.is_C ? x[e] * weight * (block.is_C ? -row.k * row.beta : row.q) : 0;
        }
    }
}

/* A and C have the size of dO times v, which f16 may not hold where it holds each. This power of two brings
 * their largest entry to the top of its range. */
DEVICE float gain_of_pairs(const sums &x) {
    if constexpr (!IS_F16)
        return 1;
    float largest = 0x1p-48f;
    UNROLL
    for (int n = 0; n < OWN_BLOCKS * 8; n++)
        largest = fmaxf(largest, pair_block(n / 8).exists ? fabsf(x.pairs[n / 8][n % 8]) : 0);
    return 0x1p15f / split_factor(block_reduce<THREADS>(largest, max_of())).power;
}

DEVICE void share_pairs(const sums &from, gradient_shared &shared, float gain) {
    UNROLL
    for (int own = 0; own < OWN_BLOCKS; own++) {
        const pair_block block(own);
        if (!block.exists)
            continue;
        accumulator x;
        UNROLL
        for (int e = 0; e < 8; e++)
            x[e] = from.pairs[own][e] * gain;
        UNROLL
        for (int term = 0; term < TERMS; term++)
            store_fragment(shared.tail.pairs[block.is_C][term], block_row(block.i, block.j), 0,
                           to_fragment<T>(term ? rounding_error(x) : x));
    }
}

/* The lane's share of rowsum(x * dx), for its two rows of each tile. It takes x as the tensor cores do, so
 * that the terms of dc that should cancel do. */
DEVICE void row_dots(float (&dots)[TOKEN_TILES][2], const key_tile &x, const own_columns &dx) {
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++) {
        dots[n][0] = dots[n][1] = 0;
        UNROLL
        for (int m = 0; m < OWN_TILES; m++) {
            const fragment<T> values = load_a(x, 16 * n, own_key(m));
            UNROLL
            for (int e = 0; e < 8; e++)
                dots[n][e / 2 % 2] += as_operand<T>(item(values, e)) * dx[n][m][e];
        }
    }
}

/* Gives the products with S and dS their factors, and shares the warp's part of <dS, the next S>. */
DEVICE void scale_by_decays(sums &x, gradient_shared &shared, float scale) {
    const float c_last = shared.tokens[WARP - 1].c;
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++) {
        UNROLL
        for (int e = 0; e < 8; e++) {
            const token_factors row = factors_at(shared, 16 * n + row_of(e), scale);
            const float from_start = fast_exp2(row.c), to_end = fast_exp2(c_last - row.c);
            UNROLL
            for (int m = 0; m < OWN_TILES; m++) {
                x.parts[DQ][n][m][e] *= from_start * row.q;
                x.parts[DK_READ][n][m][e] *= -from_start * (row.k * row.beta);
                x.parts[DK_WRITE][n][m][e] *= to_end * (row.k * row.beta);
            }
        }
    }
    float dots[TOKEN_TILES][2], at_end = 0;
    UNROLL
    for (int e = 0; e < 8; e++)
        at_end += row_of(e) == column_of(e) ? x.states[e] : 0;
    at_end *= fast_exp2(c_last);
    row_dots(dots, shared.k, x.parts[DK_WRITE]);
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++)
        at_end += dots[n][0] + dots[n][1];
    at_end = warp_reduce(at_end);
    if (lane_id() == 0)
        shared.tail.at_end[warp_id()] = at_end;
}

DEVICE void scale_parts(sums &x, float factor) {
    UNROLL
    for (own_columns &part : x.parts) {
        UNROLL
        for (int n = 0; n < TOKEN_TILES * OWN_TILES * 8; n++)
            part[n / 8 / OWN_TILES][n / 8 % OWN_TILES][n % 8] *= factor;
    }
}

DEVICE void add_pairs(sums &to, const gradient_shared &shared, float gain) {
    scale_parts(to, gain);
    UNROLL
    for (int m = 0; m < OWN_TILES; m++) {
        fragment<T> q[TOKEN_TILES], k[TOKEN_TILES];
        UNROLL
        for (int n = 0; n < TOKEN_TILES; n++) {
            q[n] = load_b_transposed(shared.q, 16 * n, own_key(m));
            k[n] = load_b_transposed(shared.k, 16 * n, own_key(m));
        }
        ROLLED
        for (int term = 0; term < TERMS; term++) {
            const triangle &A = shared.tail.pairs[0][term], &C = shared.tail.pairs[1][term];
            UNROLL
            for (int i = 0; i < TOKEN_TILES; i++) {
                UNROLL
                for (int j = 0; j <= i; j++) {
                    mma(to.parts[DQ][i][m], load_a(A, block_row(i, j), 0), k[j]);
                    mma(to.parts[DK_READ][i][m], load_a(C, block_row(i, j), 0), k[j]);
                    mma(to.parts[DK_WRITE][j][m], load_a_transposed(A, block_row(i, j), 0), q[i]);
                    mma(to.parts[DK_WRITE][j][m], load_a_transposed(C, block_row(i, j), 0), k[i]);
                }
            }
        }
    }
    scale_parts(to, 1 / gain);
}

DEVICE void share_row_dots(const sums &from, gradient_shared &shared) {
    UNROLL
    for (int part = 0; part < PARTS; part++) {
        float dots[TOKEN_TILES][2];
        row_dots(dots, part == DQ ? shared.q : shared.k, from.parts[part]);
        UNROLL
        for (int n = 0; n < 2 * TOKEN_TILES; n++) {
            const float dot = warp_reduce<4>(dots[n / 2][n % 2]);
            if (lane_id() % 4 == 0)
                shared.tail.dots[warp_id()][part][8 * n + row_of(0)] = dot;
        }
    }
}
