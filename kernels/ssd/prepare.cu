/* Fills the plan's tables, so that no later kernel repeats this work for each channel or head.
 *
 * K_DTYPE is that of b and c.
 *
 * The first blocks each give the scores c b^T of two chunks of one group. Each of the others gives the steps
 * of one span of one head. */
#include "ssd/steps.cuh"

typedef element<K_DTYPE> T;
constexpr int DEPTH = 128 / sizeof(T);

DEVICE void find_scores(const prepare_arguments &a, uint32_t block) {
    __shared__ shared_tile<T, QUARTER_SPAN, DEPTH> b, c;
    const scan_plan &plan = a.plan;
    const int group = take_index(block, plan.groups),
              first = take_index(block, (plan.length + QUARTER_SPAN - 1) / QUARTER_SPAN) * QUARTER_SPAN,
              row = block;
    const int warp = threadIdx.x / WARP, chunk = warp / 4, i = warp / 2 % 2, j = warp % 2;
    accumulator scores = {};
    ROLLED
    for (int state = 0; state < plan.row_states; state += DEPTH) {
        load_tile_async<SPAN>(b,
                              steps_of<const T>(a.b, row, first, plan.length, group, state, plan.row_states));
        load_tile_async<SPAN>(c,
                              steps_of<const T>(a.c, row, first, plan.length, group, state, plan.row_states));
        cp_async_commit_group();
        cp_async_wait_group<0>();
        __syncthreads();
        UNROLL
        for (int k = 0; k < DEPTH && j <= i; k += 16)
            mma(scores, load_a(c, CHUNK * chunk + 16 * i, k), load_b(b, CHUNK * chunk + 16 * j, k));
        __syncthreads();
    }
    if (j <= i)
        store_sums(plan.scores + scores_offset(plan, row, group, first / CHUNK + chunk) +
                       in_triangle(i, j) * SUMS,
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

DEVICE extent find_extent(bool is_start) {
    __shared__ uint32_t starts[SPAN / WARP];
    const int warp = threadIdx.x / WARP;
    const uint32_t votes = __ballot_sync(ALL_LANES, is_start),
                   up_to_own = ALL_LANES >> (WARP - 1 - lane_id());
    if (lane_id() == 0)
        starts[warp] = votes;
    __syncthreads();
    int first = -1, end = SPAN;
    ROLLED
    for (int w = 0; w < SPAN / WARP; w++) {
        const uint32_t earlier = starts[w] & (w < warp    ? ALL_LANES
                                              : w == warp ? up_to_own
                                                          : 0),
                       later = starts[w] ^ earlier;
        first = earlier ? w * WARP + WARP - 1 - __clz(earlier) : first;
        end = later ? min(end, w * WARP + __ffs(later) - 1) : end;
    }
    return {(int16_t)first, (int16_t)end};
}

DEVICE void find_steps(const prepare_arguments &a, uint32_t block) {
    const scan_plan &plan = a.plan;
    const int head = take_index(block, plan.heads), t = take_index(block, plan.spans) * SPAN + threadIdx.x,
              row = block;
    const time_step now = t < plan.length ? time_step_at(a.steps, row, t, head) : time_step{};
    const extent own =
        plan.extents ? find_extent(t < plan.length && starts_sequence(a, row, t)) : extent{-1, SPAN};
    /* A delta that is not finite spoils its sequence through the decays. As a factor it would spoil others
     * too. */
    const bool is_sound = is_finite(now.delta);
    const running_sum log_decay = sum_in_sequence<false>(is_sound ? now.log_decay : now.delta * 0, own);
    if (t >= plan.pitch)
        return;
    const int64_t at = first_step(plan, row, head) + t;
    *(float2 *)&plan.chunk_steps[at] = {log_decay.in_chunk, is_sound ? now.delta : 0};
    if (plan.span_steps)
        *(float2 *)&plan.span_steps[at] = {log_decay.in_span, is_sound ? now.delta : 0};
    if (plan.extents && head == 0)
        plan.extents[(int64_t)row * plan.pitch + t] = own;
}

KERNEL(SPAN) ssd_prepare(const __grid_constant__ prepare_arguments a) {
    await_earlier_kernels();
    if (blockIdx.x < a.score_blocks)
        find_scores(a, blockIdx.x);
    else
        find_steps(a, blockIdx.x - a.score_blocks);
}
