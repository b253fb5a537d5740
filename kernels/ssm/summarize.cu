/* What each segment of a sequence hands to the next, so that blocks can scan the segments at the same time.
 *
 *   forwards:    the state at its end       = sum over t of exp(A (the dt after t))     dt[t] u[t] B[t]
 *   backwards:   the gradient at its start  = sum over t of exp(A (the dt up to t))     dy[t] C[t]
 *
 * Both count the segment's own steps alone. With the sum of its dt, they let entering_segment() carry a state
 * across it. Tiles go from the edge where the result belongs, so time steps are only ever added.
 *
 * K_BACKWARDS   the direction. Then the arguments' u and B are dout and C, and K_OUT_DTYPE is that of dout */
#include "ssm/states.cuh"
#include "ssm/tiles.cuh"

typedef either<K_BACKWARDS, element<K_OUT_DTYPE>, T> source_type;

constexpr direction FROM_EDGE = K_BACKWARDS ? FORWARDS : BACKWARDS;

/* Each step's distance from the edge, as a sum of dt. `covered` is the tile's, and becomes the next one's. */
DEVICE void find_distances(const float *dt, float dt_sum, float &covered, float *distance) {
    const float earlier_lanes = from_lane_before<FROM_EDGE>(scan_lanes<FROM_EDGE>(1.0f, dt_sum));
    float sum = covered + (lanes_before<FROM_EDGE>() ? earlier_lanes : 0.0f);
    UNROLL
    for (int j = 0; j < STEPS; j++) {
        const int i = K_BACKWARDS ? j : STEPS - 1 - j;
        distance[i] = K_BACKWARDS ? sum + dt[i] : sum;
        sum += dt[i];
    }
    covered += sum_over_lanes(dt_sum);
}

KERNEL(THREADS) ssm_summarize(const __grid_constant__ scan_arguments a) {
    const scan_block block(a);
    DYNAMIC_SHARED(char, memory);
    shared_arena arena = {memory};
    const state_table rates = {arena.take<float>(state_table::BYTES), my_table_row()};
    weight_tiles<K_B> weights(block, a.B, arena);
    channel_tiles<source_type, K_U> source(block, a.u, arena);
    channel_tiles<delta_type, K_DELTA, K_SHARED_DELTA> delta(block, a.delta, arena);
    channel_tiles<T, K_Z> z(block, a.z, arena);

    if (block.segment == (K_BACKWARDS ? 0 : a.segments.value - 1))
        return;
    const int first_state = blockIdx.y * STATES, count = block.states_from(first_state);
    const auto fetch = [&](int tile) {
        source.fetch(tile);
        delta.fetch(tile);
        z.fetch(tile);
        weights.fetch(tile, first_state);
    };
    const int final_tile = K_BACKWARDS ? block.last_tile() : block.begin;
    int tile = K_BACKWARDS ? block.begin : block.last_tile();
    fetch(tile);
    for_each_entry(block, first_state, [&](int channel, int n, bool exists) {
        rates(channel, n) = exists ? rate_of(block, channel, first_state + n) : 0;
    });
    float bias[CHANNELS], covered[CHANNELS] = {}, sums[CHANNELS][STATES] = {};
    UNROLL
    for (int k = 0; k < CHANNELS; k++)
        bias[k] = my_bias(block, k);

    for (bool is_final = false; !is_final;) {
        source.stage(), delta.stage(), z.stage(), weights.stage();
        __syncthreads();
        float distance[CHANNELS][STEPS], input[CHANNELS][STEPS];
        UNROLL
        for (int k = 0; k < CHANNELS; k++) {
            const run<source_type> my_source = source.my_run(k);
            const run<T> my_z = z.my_run(k);
            float dt[STEPS];
            const float dt_sum = find_time_steps(delta.my_run(k), bias[k], block.end - tile, dt);
            find_distances(dt, dt_sum, covered[k], distance[k]);
            UNROLL
            for (int i = 0; i < STEPS; i++)
                input[k][i] = my_source[i] * (!K_BACKWARDS ? dt[i] : K_Z ? silu(my_z[i]) : 1.0f);
        }
        is_final = tile == final_tile;
        tile += K_BACKWARDS ? TILE : -TILE;
        if (!is_final)
            fetch(tile);
        UNROLL
        for (int n = 0; n < STATES; n++) {
            const run<weight_type> weight = weights.my_run(n);
            UNROLL
            for (int k = 0; k < CHANNELS; k++) {
                const float rate = rates.mine(k, n);
                UNROLL
                for (int i = 0; i < STEPS; i++)
                    sums[k][n] = fmaf(fast_exp2(distance[k][i] * rate), input[k][i] * weight[i], sums[k][n]);
            }
        }
        __syncthreads();
    }

    UNROLL
    for (int k = 0; k < CHANNELS; k++) {
        const int64_t row = block.scratch_row(block.segment, my_channel(k));
        const bool is_writer = my_lane() == 0 && my_channel(k) < block.channels;
        if (is_writer && first_state == 0)
            a.segment_dt[row] = covered[k];
        UNROLL
        for (int n = 0; n < STATES; n++) {
            const float sum = sum_over_lanes(sums[k][n]);
            if (is_writer && n < count)
                a.segment_states[row * a.states + first_state + n] = sum;
        }
    }
}
