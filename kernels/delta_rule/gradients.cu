/* The gradients of all chunks at once, from what the sweeps saved. In the symbols of chunks.cuh, with
 * A = G * dO (B E)^T down from the diagonal and C = -G * B D (B E)^T below it:
 *
 *     dQ = exp(c) dO S^T + A K                                    dV = B D        dbeta = rowsum(D * E)
 *     dK = dK_read + dK_write       dK_read = -exp(c) B D S^T + C K
 *                                   dK_write = exp(c_last - c) B E dS^T + A^T Q + C^T K
 *     dc = rowsum(Q * dQ + K * (dK_read - dK_write)), and for the last token also <dS, the next S>
 *
 * dg sums dc from the chunk's end. D arrives in dv's memory, and is scaled there.
 *
 * K_WARP_KEYS   the key channels that a warp owns, for all tokens
 *
 * A block takes a chunk of one key head, and that head's value heads in turn. It walks the value channels in
 * slices. Only one warp needs each fragment of S and dS, so those go straight to its registers. */
#include "delta_rule/chunks.cuh"

constexpr int WARPS = KEYS / K_WARP_KEYS, THREADS = WARPS * WARP, OWN_TILES = K_WARP_KEYS / 16;
constexpr int SLICE = 128 / sizeof(T), SLICE_TILES = SLICE / 16;
/* The blocks of A and then of C are dealt out to the warps. */
constexpr int PAIR_BLOCKS = 2 * TRIANGLE_BLOCKS, OWN_BLOCKS = (PAIR_BLOCKS + WARPS - 1) / WARPS;
constexpr int MAX_WARPS = 8;

typedef shared_tile<T, CHUNK, SLICE> slice_tile;
enum { DOUT, D, E, SLICED };
enum { DQ, DK_READ, DK_WRITE, PARTS };

struct gradient_shared {
    key_tile q, k;
    slice_tile slices[2][SLICED];
    triangle pairs[2][TERMS]; /* A and C, with the norms' factors */
    token_factors tokens[WARP];
    float dots[MAX_WARPS][PARTS][WARP]; /* each warp's share of the row sums in dc */
    float at_end[WARP], dbeta[WARP];
};
static_assert(sizeof(gradient_shared) <= GRADIENT_SHARED_BYTES(CHUNK, sizeof(T), TERMS, KEYS),
              "the host sizes this");

typedef accumulator own_columns[TOKEN_TILES][OWN_TILES];

struct sums {
    own_columns parts[PARTS];
    accumulator pairs[OWN_BLOCKS];
    float states; /* the lane's share of <S, dS> */
};

DEVICE int warp_id() {
    return threadIdx.x / WARP;
}

DEVICE int own_key(int m) {
    return warp_id() * K_WARP_KEYS + 16 * m;
}

/* Block (i, j) of A or of C. */
struct pair_block {
    bool exists, is_C;
    int i, j;

    DEVICE explicit pair_block(int own) {
        const int index = warp_id() + own * WARPS, within = index % TRIANGLE_BLOCKS;
        exists = index < PAIR_BLOCKS;
        is_C = index >= TRIANGLE_BLOCKS;
        i = within > 0;
        j = within > 1;
    }
};

/* ---- Sums over the value channels ---- */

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
        UNROLL
        for (int e = 0; e < 8; e++)
            to.states += item(S, e) * item(dS, e);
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
        if (block.exists)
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
        if (dv.is_aligned && column < dv.columns) {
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
            load_tile_async<THREADS>(shared.slices[next_stage][DOUT],
                                     tile_of(a.dout, chunk, head, width, next));
            load_tile_async<THREADS>(shared.slices[next_stage][D], tile_of(a.dv, chunk, head, width, next));
            load_tile_async<THREADS>(shared.slices[next_stage][E],
                                     tile_of(a.errors, chunk, head, width, next));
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

/* ---- Sums over the chunk's tokens. From here on, dQ and dK are gradients of q and k as they are stored, as
 * if the norms' factors were constants. ---- */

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
                shared.dbeta[i] = x[e];
            const float weight = fast_exp2(row.c - column.c) * (column.k * column.beta);
            x[e] = i >= j + block.is_C ? x[e] * weight * (block.is_C ? -row.k * row.beta : row.q) : 0;
        }
        UNROLL
        for (int term = 0; term < TERMS; term++)
            store_fragment(shared.pairs[block.is_C][term], block_row(block.i, block.j), 0,
                           to_fragment<T>(term ? rounding_error(x) : x));
    }
}

/* An element as the tensor cores see it, so that the terms of dc that should cancel do. */
DEVICE float as_operand(float x) {
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(T) == 4)
        return __uint_as_float(cvt_rna_tf32(x));
#endif
    return x;
}

/* The lane's share of rowsum(x * dx), for its two rows of each tile. */
DEVICE void row_dots(float (&dots)[TOKEN_TILES][2], const key_tile &x, const own_columns &dx) {
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++) {
        dots[n][0] = dots[n][1] = 0;
        UNROLL
        for (int m = 0; m < OWN_TILES; m++) {
            const fragment<T> values = load_a(x, 16 * n, own_key(m));
            UNROLL
            for (int e = 0; e < 8; e++)
                dots[n][e / 2 % 2] += as_operand(item(values, e)) * dx[n][m][e];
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
    float dots[TOKEN_TILES][2], at_end = x.states * fast_exp2(c_last);
    row_dots(dots, shared.k, x.parts[DK_WRITE]);
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++)
        at_end += dots[n][0] + dots[n][1];
    at_end = warp_reduce(at_end);
    if (lane_id() == 0)
        shared.at_end[warp_id()] = at_end;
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
            const triangle &A = shared.pairs[0][term], &C = shared.pairs[1][term];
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
                shared.dots[warp_id()][part][8 * n + row_of(0)] = dot;
        }
    }
}

/* ---- Results ---- */

/* One warp calls this, with a token in each lane. */
DEVICE void store_gate_gradients(const gradient_arguments &a, const token_range &chunk, int32_t slot,
                                 int32_t head, float dc, const gradient_shared &shared) {
    const rule_inputs &in = a.in;
    const int32_t lane = lane_id();
    const bool exists = lane < chunk.count;
    float dg = exists ? dc : 0;
    UNROLL
    for (int distance = 1; distance < WARP; distance *= 2) {
        const float later = __shfl_down_sync(ALL_LANES, dg, distance);
        dg += lane + distance < WARP ? later : 0;
    }
    UNROLL
    for (int warp = 0; warp < WARPS; warp++)
        dg += shared.at_end[warp];

    if (in.a_log.data) {
        const gate g(in, chunk, lane, head);
        const float da_log = warp_reduce(exists ? dg * g.log_decay() : 0);
        dg *= g.rate() * sigmoid(g.biased());
        const float ddt_bias = warp_reduce(exists ? dg : 0);
        if (a.gate_partials && lane < 2)
            a.gate_partials[(2ll * slot + lane) * in.heads.value + head] = lane ? ddt_bias : da_log;
    }
    if (exists && a.dg.data)
        store_number(a.dg, offset_of(a.dg, chunk, lane, head), dg);
    if (exists && a.dbeta.data) {
        float dbeta = shared.dbeta[lane] * in.beta_scale;
        if (in.beta_sigmoid) {
            const float raw = load_number(in.beta, offset_of(in.beta, chunk, lane, head)).value();
            dbeta *= sigmoid(raw) * sigmoid(-raw);
        }
        store_number(a.dbeta, offset_of(a.dbeta, chunk, lane, head), dbeta);
    }
}

/* Takes `along` times x off dx, which completes the norm's derivative; `along` has a token in each lane. The
 * result joins the group's sum, which after the last head replaces x in its tile. */
DEVICE void finish_gradient(own_columns &dx, key_tile &x, float along, accumulator *group_sum, bool is_first,
                            bool is_last) {
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++) {
        const float rows[] = {__shfl_sync(ALL_LANES, along, 16 * n + row_of(0)),
                              __shfl_sync(ALL_LANES, along, 16 * n + row_of(2))};
        UNROLL
        for (int m = 0; m < OWN_TILES; m++) {
            const fragment<T> values = load_a(x, 16 * n, own_key(m));
            float *sum = (float *)(group_sum + (n * OWN_TILES + m) * THREADS);
            packed<float, 8> earlier = {};
            if (!is_first)
                earlier = load<8>(sum);
            UNROLL
            for (int e = 0; e < 8; e++)
                dx[n][m][e] += item(earlier, e) - rows[e / 2 % 2] * item(values, e);
            __syncwarp();
            if (is_last)
                store_fragment(x, 16 * n, own_key(m), to_fragment<T>(dx[n][m]));
            else
                store(sum, pack<float, 8>(dx[n][m].values));
        }
    }
}

KERNEL(THREADS, K_MIN_BLOCKS) delta_rule_gradients(const __grid_constant__ gradient_arguments a) {
    DYNAMIC_SHARED(gradient_shared, memory);
    gradient_shared &shared = memory[0];
    const rule_inputs &in = a.in;
    uint32_t slot = blockIdx.x;
    const int32_t key_head = take_axis(slot, a.key_heads), group = K_GROUPED ? in.group.value : 1,
                  lane = lane_id();
    await_earlier_kernels();
    admit_later_kernels();
    const token_range chunk = chunk_in_slot(in, slot);
    if (chunk.count <= 0)
        return;
    load_tile_async<THREADS>(shared.q, tile_of(in.q, chunk, key_head, in.key_dim));
    load_tile_async<THREADS>(shared.k, tile_of(in.k, chunk, key_head, in.key_dim));

    ROLLED
    for (int32_t member = 0; member < group; member++) {
        const int32_t head = key_head * group + member;
        const int64_t entry = (int64_t)slot * in.heads.value + head;
        if (threadIdx.x < WARP)
            cp_async<16>(&shared.tokens[lane], (const token_factors *)a.token_factors + entry * WARP + lane);
        sums x = {};
        sum_over_values(x, a, chunk, head, entry, shared);
        share_pairs(x, shared);
        scale_by_decays(x, shared);
        __syncthreads();
        add_pairs(x, shared);
        share_row_dots(x, shared);
        __syncthreads();

        float dots[PARTS] = {};
        UNROLL
        for (int n = 0; n < WARPS * PARTS; n++)
            dots[n % PARTS] += shared.dots[n / PARTS][n % PARTS][lane % CHUNK];
        UNROLL
        for (int n = 0; n < TOKEN_TILES * OWN_TILES * 8; n++)
            x.parts[DK_READ][n / 8 / OWN_TILES][n / 8 % OWN_TILES][n % 8] +=
                x.parts[DK_WRITE][n / 8 / OWN_TILES][n / 8 % OWN_TILES][n % 8];
        /* A scale of 0 makes dq zero, whatever its norm. */
        const token_factors own = shared.tokens[lane];
        const float q_norm = in.l2norm && in.scale != 0 ? own.q / in.scale : 0,
                    k_norm = in.l2norm ? own.k : 0;
        accumulator *group_sums =
            (accumulator *)a.group_sums + (int64_t)blockIdx.x * (2 * CHUNK * KEYS / 8) + threadIdx.x;
        finish_gradient(x.parts[DQ], shared.q, dots[DQ] * q_norm * q_norm, group_sums, member == 0,
                        member == group - 1);
        finish_gradient(x.parts[DK_READ], shared.k, (dots[DK_READ] + dots[DK_WRITE]) * k_norm * k_norm,
                        group_sums + CHUNK * KEYS / 8, member == 0, member == group - 1);
        if (warp_id() == WARPS - 1)
            store_gate_gradients(a, chunk, slot, head, dots[DQ] + dots[DK_READ] - dots[DK_WRITE], shared);
        __syncthreads();
    }
    store_tile<THREADS>(tile_of<T>(a.dq, chunk, key_head, in.key_dim), shared.q);
    store_tile<THREADS>(tile_of<T>(a.dk, chunk, key_head, in.key_dim), shared.k);
}
