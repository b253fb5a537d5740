/* The second half of gradients.cu: the sums over the chunk's tokens. Here dQ and dK are gradients of q and k
 * as they are stored, as if the norms' factors were constants. */
#pragma once

#include "delta_rule/gradient_sums.cuh"

DEVICE void share_pairs(sums &from, gradient_shared &shared) {
    UNROLL
    for (int own = 0; own < OWN_BLOCKS; own++) {
        const pair_block block(own);
        if (!block.exists)
            continue;
        accumulator &x = from.pairs[own];
        UNROLL
        for (int e = 0; e < 8; e++) {
            const int i = 16 * block.i + row_of(e), j = 16 * block.j + column_of(e);
            const token_factors row = shared.tokens[i], column = shared.tokens[j];
            if (block.is_C && i == j)
                shared.tail.dbeta[i] = x[e];
            const float weight = fast_exp2(row.c - column.c) * (column.k * column.beta);
            x[e] = i >= j + block.is_C ? x[e] * weight * (block.is_C ? -row.k * row.beta : row.q) : 0;
        }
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
DEVICE void scale_by_decays(sums &x, gradient_shared &shared) {
    const float c_last = shared.tokens[WARP - 1].c;
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++) {
        UNROLL
        for (int e = 0; e < 8; e++) {
            const token_factors row = shared.tokens[16 * n + row_of(e)];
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

DEVICE void add_pairs(sums &to, const gradient_shared &shared) {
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
