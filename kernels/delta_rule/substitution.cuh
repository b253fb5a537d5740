/* Finds the triangles of a chunk's records from L and M. Lane j finds column j by forward substitution, in
 * fp32. A power series would be quicker, but its terms explode on near-equal keys. */
#pragma once

#include "delta_rule/chunks.cuh"

/* Rows this far apart let a fragment's lanes write pairs without a bank conflict. */
constexpr int PITCH = 40;

struct chunk_products {
    float L[CHUNK][PITCH], M[CHUNK][PITCH];
};

/* Rows `row` to `row` + 7 of the lane's column. */
template <int COUNT> DEVICE void store_column(triangle *to, int row, const float *column) {
    const int j = lane_id() / 16;
    if (j > row / 16)
        return;
    float rest[8];
    UNROLL
    for (int term = 0; term < COUNT; term++) {
        UNROLL
        for (int e = 0; e < 8; e += triangle::VECTOR) {
            const auto rounded = pack<T, triangle::VECTOR>((term ? rest : column) + e);
            store(&to[term].at(block_row(row / 16, j) + lane_id() % 16, row % 16 + e), rounded);
            UNROLL
            for (int n = 0; n < triangle::VECTOR; n++)
                rest[e + n] = column[e + n] - item(rounded, n);
        }
    }
}

/* sums[i] += the product of 8 entries of row i with x, or with IS_DIAGONAL those up to entry i. */
template <bool IS_DIAGONAL> DEVICE void add_rows(float (&sums)[8], const float *corner, const float *x) {
    UNROLL
    for (int i = 0; i < 8; i++) {
        const packed<float, 8> row = load<8>(corner + i * PITCH);
        UNROLL
        for (int m = 0; m < 8; m++)
            if (!IS_DIAGONAL || m <= i)
                sums[i] += item(row, m) * x[m];
    }
}

/* With N = L (I + B L)^-1, the two inverses are I - N B and I - B N. A turn finds 8 rows of the lane's
 * column. */
DEVICE void substitute(const chunk_products &products, const token_factors *tokens, chunk_record *forward,
                       chunk_record *reverse) {
    const float own_beta = tokens[lane_id()].beta;
    float above[CHUNK - 8] = {}; /* the rows of (I + B L)^-1 that earlier turns found, latest first */
    ROLLED
    for (int first = 0; first < CHUNK; first += 8) {
        const float *L = &products.L[first][first], *M = &products.M[first][first];
        float n[8] = {}, mix[8] = {}, inverse[8], forward_inverse[8];
        UNROLL
        for (int back = 8; back < CHUNK; back += 8) {
            if (back <= first) {
                add_rows<false>(n, L - back, above + back - 8);
                add_rows<false>(mix, M - back, above + back - 8);
            }
        }
        UNROLL
        for (int i = 0; i < 8; i++) {
            const packed<float, 8> row = load<8>(L + i * PITCH);
            UNROLL
            for (int m = 0; m < 8; m++)
                if (m < i)
                    n[i] += item(row, m) * inverse[m];
            const float identity = first + i == lane_id();
            inverse[i] = identity - tokens[first + i].beta * n[i];
            forward_inverse[i] = identity - n[i] * own_beta;
        }
        add_rows<true>(mix, M, inverse);
        UNROLL
        for (int i = CHUNK - 9; i >= 0; i--)
            above[i] = i < 8 ? inverse[i] : above[i - 8];
        UNROLL
        for (int i = 0; i < 8; i++)
            mix[i] *= reverse ? 1 : own_beta;

        store_column<TERMS>(forward->inverse, first, forward_inverse);
        store_column<1>(reverse ? &reverse->mix : &forward->mix, first, mix);
        if (reverse)
            store_column<TERMS>(reverse->inverse, first, inverse);
    }
}
