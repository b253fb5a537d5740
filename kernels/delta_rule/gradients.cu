/* The gradients of all chunks at once, from what the sweeps saved. In the symbols of chunks.cuh, with
 * A = G * dO (B E)^T down from the diagonal and C = -G * B D (B E)^T below it:
 *
 *     dQ = exp(c) dO S^T + A K                                    dV = B D        dbeta = rowsum(D * E)
 *     dK = dK_read + dK_write       dK_read = -exp(c) B D S^T + C K
 *                                   dK_write = exp(c_last - c) B E dS^T + A^T Q + C^T K
 *     dc = rowsum(Q * dQ + K * (dK_read - dK_write)), and for the last token also <dS, the next S>
 *
 * dg sums dc from the chunk's end, unless refine.cu has found it. D arrives in dv's memory, and is scaled
 * there.
 *
 * K_GROUPED   whether a key head has several value heads
 *
 * A block takes a chunk of one key head, and that head's value heads in turn. A warp owns 32 key channels,
 * for all tokens. */
#include "delta_rule/token_sums.cuh"
#include "delta_rule/value_sums.cuh"

/* One warp calls this, with a token in each lane. */
DEVICE void store_gate_gradients(const gradient_arguments &a, const token_range &chunk, int32_t slot,
                                 int32_t head, float dc, bool is_refined, const gradient_shared &shared) {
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
        dg += shared.tail.at_end[warp];
    if (is_refined) {
        const int32_t strips = (in.value_dim + STRIP - 1) / STRIP;
        const float *shares = a.dg_shares + ((int64_t)slot * in.heads.value + head) * strips * CHUNK + lane;
        dg = 0;
        ROLLED
        for (int32_t strip = 0; exists && strip < strips; strip++)
            dg += shares[strip * CHUNK];
    }

    if (in.a_log.data) {
        const gate head_gate(in, head);
        const float g = load_number(in.g, offset_of(in.g, chunk, lane, head), exists).value();
        const float da_log = warp_reduce(exists ? dg * head_gate.log_decay(g) : 0);
        dg *= head_gate.derivative(g);
        const float ddt_bias = warp_reduce(exists ? dg : 0);
        if (a.gate_partials && lane < 2)
            a.gate_partials[(2ll * slot + lane) * in.heads.value + head] = lane ? ddt_bias : da_log;
    }
    if (exists && a.dg.data)
        store_float(a.dg, offset_of(a.dg, chunk, lane, head), dg);
    if (exists && a.dbeta.data) {
        float dbeta = shared.tail.dbeta[lane] * in.beta_scale;
        if (in.beta_sigmoid) {
            const float raw = load_number(in.beta, offset_of(in.beta, chunk, lane, head)).value();
            dbeta *= sigmoid(raw) * sigmoid(-raw);
        }
        store_float(a.dbeta, offset_of(a.dbeta, chunk, lane, head), dbeta);
    }
}

/* Takes the part along x off dx, which completes the norm's derivative. Each lane gives one token's factor of
 * the norm, and x . dx. The result joins the group's sum, which after the last head replaces x in its tile.
 */
DEVICE void finish_gradient(own_columns &dx, key_tile &x, float factor, float dot, accumulator *group_sum,
                            bool is_first, bool is_last) {
    const split_factor norm(factor);
    const float along = dot * norm.rest * norm.rest;
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++) {
        const float rows[] = {__shfl_sync(ALL_LANES, along, 16 * n + row_of(0)),
                              __shfl_sync(ALL_LANES, along, 16 * n + row_of(2))};
        const float powers[] = {IS_F16 ? __shfl_sync(ALL_LANES, norm.power, 16 * n + row_of(0)) : 1,
                                IS_F16 ? __shfl_sync(ALL_LANES, norm.power, 16 * n + row_of(2)) : 1};
        UNROLL
        for (int m = 0; m < OWN_TILES; m++) {
            const fragment<T> values = load_a(x, 16 * n, own_key(m));
            float *sum = (float *)(group_sum + (n * OWN_TILES + m) * THREADS);
            packed<float, 8> earlier = {};
            if (!is_first)
                earlier = load<8>(sum);
            UNROLL
            for (int e = 0; e < 8; e++)
                dx[n][m][e] =
                    (dx[n][m][e] - rows[e / 2 % 2] * item(values, e)) * powers[e / 2 % 2] + item(earlier, e);
            __syncwarp();
            if (is_last)
                store_fragment(x, 16 * n, own_key(m), to_fragment<T>(dx[n][m]));
            else
                store(sum, pack<float, 8>(dx[n][m].values));
        }
    }
}

KERNEL(THREADS, 1) delta_rule_gradients(const __grid_constant__ gradient_arguments a) {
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
        const int64_t entry = (int64_t)blockIdx.x * group + member;
        if (threadIdx.x < WARP)
            cp_async<16>(&shared.tokens[lane], (const token_factors *)a.token_factors + entry * WARP + lane);
        sums x = {};
        sum_over_values(x, a, chunk, head, entry, shared);
        const bool is_refined = a.marks[entry].is_refined;
        if (member == 0)
            apply_powers(shared);
        __syncthreads();
        weigh_pairs(x, shared, in.scale);
        const float gain = gain_of_pairs(x);
        share_pairs(x, shared, gain);
        scale_by_decays(x, shared, in.scale);
        __syncthreads();
        add_pairs(x, shared, gain);
        share_row_dots(x, shared);
        __syncthreads();

        float dots[PARTS] = {};
        UNROLL
        for (int n = 0; n < WARPS * PARTS; n++)
            dots[n % PARTS] += shared.tail.dots[n / PARTS][n % PARTS][lane % CHUNK];
        UNROLL
        for (int n = 0; n < TOKEN_TILES * OWN_TILES * 8; n++)
            x.parts[DK_READ][n / 8 / OWN_TILES][n / 8 % OWN_TILES][n % 8] +=
                x.parts[DK_WRITE][n / 8 / OWN_TILES][n / 8 % OWN_TILES][n % 8];
        const token_factors own = shared.tokens[lane];
        accumulator *group_sums =
            (accumulator *)a.group_sums + (int64_t)blockIdx.x * (2 * CHUNK * KEYS / 8) + threadIdx.x;
        finish_gradient(x.parts[DQ], shared.q, own.q, in.l2norm ? dots[DQ] : 0, group_sums, member == 0,
                        member == group - 1);
        finish_gradient(x.parts[DK_READ], shared.k, own.k, in.l2norm ? dots[DK_READ] + dots[DK_WRITE] : 0,
                        group_sums + CHUNK * KEYS / 8, member == 0, member == group - 1);
        if (warp_id() == WARPS - 1)
            store_gate_gradients(a, chunk, slot, head, dots[DQ] + dots[DK_READ] - dots[DK_WRITE], is_refined,
                                 shared);
        __syncthreads();
    }
    store_tile<THREADS>(tile_of<T>(a.dq, chunk, key_head, in.key_dim), shared.q);
    store_tile<THREADS>(tile_of<T>(a.dk, chunk, key_head, in.key_dim), shared.k);
}
