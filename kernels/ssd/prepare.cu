/* Fills the plan's tables, so that no later kernel repeats this work for each channel or head.
 *
 * K_DTYPE is that of b and c.
 *
 * The first blocks each give the scores c b^T of one chunk of one group. In the others, each warp gives the
 * steps of one span of one head. */
#include "ssd/steps.cuh"

typedef element<K_DTYPE> T;
constexpr int THREADS = STEP_WARPS * WARP, DEPTH = 256 / sizeof(T);

struct score_buffers {
    shared_tile<T, CHUNK, DEPTH> b, c;
};

/* A warp's steps, with a row for each lane. They pass through here so that the stores fill whole sectors. */
typedef shared_tile<float, WARP, 2 * RUN> step_tile;

struct step_buffers {
    step_tile tiles[STEP_WARPS];
    step_values dt;
};

DEVICE void find_scores(const prepare_arguments &a, uint32_t block, score_buffers &buffers) {
    auto &[b, c] = buffers;
    const scan_plan &plan = a.plan;
    const int group = take_index(block, plan.groups),
              first = take_index(block, (plan.length + CHUNK - 1) / CHUNK) * CHUNK, row = block;
    const int warp = threadIdx.x / WARP, i = warp / 2, j = warp % 2;
    accumulator scores = {};
    ROLLED
    for (int state = 0; state < plan.row_states; state += DEPTH) {
        load_tile_async<THREADS>(
            b, steps_of<const T>(a.b, row, first, plan.length, group, state, plan.row_states));
        load_tile_async<THREADS>(
            c, steps_of<const T>(a.c, row, first, plan.length, group, state, plan.row_states));
        cp_async_commit_group();
        cp_async_wait_group<0>();
        __syncthreads();
        UNROLL
        for (int k = 0; k < DEPTH && j <= i; k += 16)
            mma(scores, load_a(c, 16 * i, k), load_b(b, 16 * j, k));
        __syncthreads();
    }
    if (j <= i)
        store_sums(plan.scores + scores_offset(plan, row, group, first / CHUNK) + in_triangle(i, j) * SUMS,
                   scores);
}

DEVICE bool starts_sequence(const prepare_arguments &a, int row, int t) {
    if (a.seq_idx.data && read_integer(a.seq_idx, row, t) != (t ? read_integer(a.seq_idx, row, t - 1) : 0))
        return true;
    if (!a.cu_seqlens.data)
        return false;
    int low = 0, high = a.sequences;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (read_integer(a.cu_seqlens, middle) < t)
            low = middle + 1;
        else
            high = middle;
    }
    return read_integer(a.cu_seqlens, low) == t;
}

/* Bit i of `starts` is set if the lane's step i starts a sequence. */
DEVICE void store_extents(const scan_plan &plan, const head_span &at, uint32_t starts) {
    const int lane = lane_id(), base = lane * RUN;
    const uint32_t votes = __ballot_sync(ALL_LANES, starts != 0), earlier = votes & ((1u << lane) - 1),
                   later = votes & (~1u << lane);
    const int last_before = __shfl_sync(ALL_LANES, base + WARP - 1 - __clz(starts),
                                        earlier ? WARP - 1 - __clz(earlier) : 0),
              first_after = __shfl_sync(ALL_LANES, base + __ffs(starts) - 1, later ? __ffs(later) - 1 : 0);
    ROLLED
    for (int i = 0; i < RUN && at.first < plan.pitch; i++) {
        const uint32_t up_to_own = starts & ((2u << i) - 1), after = starts ^ up_to_own;
        const int first = up_to_own ? base + WARP - 1 - __clz(up_to_own)
                          : earlier ? last_before
                                    : -1,
                  end = after   ? base + __ffs(after) - 1
                        : later ? first_after
                                : SPAN;
        plan.extents[(int64_t)at.row * plan.pitch + at.first + i] = {(int16_t)first, (int16_t)end};
    }
}

template <int STEPS>
DEVICE void store_steps(step *table, step_tile &tile, const scan_plan &plan, const head_span &at,
                        const time_step (&now)[RUN], uint32_t starts) {
    /* A delta that is not finite spoils its sequence through the decays. As a factor it would spoil others
     * too. */
    run log_decays;
    UNROLL
    for (int i = 0; i < RUN; i++)
        log_decays[i] = is_finite(now[i].delta) ? now[i].log_decay : now[i].delta * 0;
    sum_in_sequence<STEPS>(log_decays, starts);
    const auto delta = [&](int i) { return is_finite(now[i].delta) ? now[i].delta : 0; };
    UNROLL
    for (int i = 0; i < RUN; i += 2)
        *(float4 *)&tile.at(lane_id(), 2 * i) = {log_decays[i], delta(i), log_decays[i + 1], delta(i + 1)};
    __syncwarp();
    const int start = at.span * SPAN;
    store_tile<WARP>({&table[first_step(plan, at.row, at.head) + start].log_decay, 2 * RUN, 1,
                      (plan.pitch - start) / RUN, 2 * RUN, true},
                     tile, lane_id());
    __syncwarp();
}

DEVICE void find_steps(const prepare_arguments &a, uint32_t block, step_buffers &buffers) {
    auto &[tiles, dt] = buffers;
    const scan_plan &plan = a.plan;
    const head_span at = head_span_of(plan, block);
    load_values(dt, plan, at, a.steps.dt);
    if (at.head >= plan.heads)
        return;
    time_step now[RUN];
    find_time_steps(now, dt, plan, a.steps, at);
    uint32_t starts = 0;
    if (plan.extents) {
        ROLLED
        for (int i = 0; i < RUN && at.first + i < plan.length; i++)
            starts |= starts_sequence(a, at.row, at.first + i) << i;
        if (at.head == 0)
            store_extents(plan, at, starts);
    }
    store_steps<CHUNK>(plan.chunk_steps, tiles[at.warp], plan, at, now, starts);
    if (plan.span_steps)
        store_steps<SPAN>(plan.span_steps, tiles[at.warp], plan, at, now, starts);
}

KERNEL(THREADS) ssd_prepare(const __grid_constant__ prepare_arguments a) {
    __shared__ union {
        score_buffers scores;
        step_buffers steps;
    } buffers;
    await_earlier_kernels();
    if (blockIdx.x < a.score_blocks)
        find_scores(a, blockIdx.x, buffers.scores);
    else
        find_steps(a, blockIdx.x - a.score_blocks, buffers.steps);
}
