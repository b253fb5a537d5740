/* The first half of gradients.cu: the sums over the value channels, a slice at a time. Only one warp needs
 * each fragment of S and dS, so those go straight to its registers. */
#pragma once

#include "delta_rule/gradient_sums.cuh"

struct state_fragments {
    fragment<T> S[OWN_TILES], dS[OWN_TILES];

    /* Zeros past the last channel. */
    DEVICE void fetch(const gradient_arguments &a, int64_t entry, int32_t column) {
        const int64_t first = saved_state_index(a.in, entry, column) + warp_id() * OWN_TILES * WARP;
        UNROLL
        for (int m = 0; m < OWN_TILES; m++) {
            S[m] = dS[m] = {};
            if (column < a.in.value_dim) {
                S[m] = load<8>((const T *)((const fragment<T> *)a.states + first + m * WARP));
                dS[m] = load<8>((const T *)((const fragment<T> *)a.dstates + first + m * WARP));
            }
        }
    }
};

DEVICE void add_channels(sums &to, const slice_tile (&slice)[SLICED], int column,
                         const state_fragments &states) {
    UNROLL
    for (int m = 0; m < OWN_TILES; m++) {
        const fragment<T> S = transposed(states.S[m]), dS = transposed(states.dS[m]);
        mma(to.states, S, dS);
        UNROLL
        for (int n = 0; n < TOKEN_TILES; n++) {
            mma(to.parts[DQ][n][m], load_a(slice[DOUT], 16 * n, column), S);
            mma(to.parts[DK_READ][n][m], load_a(slice[D], 16 * n, column), S);
            mma(to.parts[DK_WRITE][n][m], load_a(slice[E], 16 * n, column), dS);
        }
    }
    UNROLL
    for (int own = 0; own < OWN_BLOCKS; own++) {
        const pair_block block(own);
        mma(to.pairs[own], load_a(slice[block.is_C ? D : DOUT], 16 * block.i, column),
            load_b(slice[E], 16 * block.j, column));
    }
}

DEVICE void store_dv(const global_tile<T> &dv, const slice_tile &from, const token_factors *tokens) {
    constexpr int VECTOR = slice_tile::VECTOR, ACROSS = SLICE / VECTOR;
    ROLLED
    for (int index = threadIdx.x; index < dv.rows * ACROSS; index += THREADS) {
        const int row = index / ACROSS, column = index % ACROSS * VECTOR;
        T *to = dv.data + row * dv.row_stride + column * dv.column_stride;
        if (column >= dv.columns)
            continue;
        if (dv.is_aligned) {
            const packed<T, VECTOR> vector = load<VECTOR>(&from.at(row, column));
            float scaled[VECTOR];
            UNROLL
            for (int e = 0; e < VECTOR; e++)
                scaled[e] = item(vector, e) * tokens[row].beta;
            store(to, pack<T, VECTOR>(scaled));
        } else {
            ROLLED
            for (int e = 0; e < min(VECTOR, dv.columns - column); e++)
                to[e * dv.column_stride] = narrow<T>(widen(from.at(row, column + e)) * tokens[row].beta);
        }
    }
}

DEVICE void sum_over_values(sums &to, const gradient_arguments &a, const token_range &chunk, int32_t head,
                            int64_t entry, gradient_shared &shared) {
    const int32_t width = a.in.value_dim;
    state_fragments states[SLICE_TILES];
    UNROLL
    for (int n = 0; n < SLICE_TILES; n++)
        states[n].fetch(a, entry, 16 * n);
    /* The first turn only starts the first slice's copy. */
    ROLLED
    for (int32_t first = -SLICE; first < width; first += SLICE) {
        const int32_t next = first + SLICE, next_stage = next / SLICE % 2;
        if (first >= 0) {
            cp_async_wait_group<0>();
            __syncthreads();
        }
        if (next < width) {
            slice_tile(&slice)[SLICED] = shared.slices[next_stage];
            load_tile_async<THREADS>(slice[DOUT], tile_of(a.dout, chunk, head, width, next));
            load_tile_async<THREADS>(slice[D], tile_of(a.dv, chunk, head, width, next));
            load_tile_async<THREADS>(slice[E], tile_of(a.errors, chunk, head, width, next));
            cp_async_commit_group();
        }
        if (first < 0)
            continue;
        const slice_tile(&slice)[SLICED] = shared.slices[1 - next_stage];
        UNROLL
        for (int n = 0; n < SLICE_TILES; n++) {
            add_channels(to, slice, 16 * n, states[n]);
            states[n].fetch(a, entry, next + 16 * n);
        }
        store_dv(tile_of<T>(a.dv, chunk, head, width, first), slice[D], shared.tokens);
    }
}
