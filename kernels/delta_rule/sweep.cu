/* Carries the state through a sequence's chunks, by the formulas of chunks.cuh.
 *
 * K_STAGES     chunks that shared memory holds
 * K_BACKWARD   0 to write O. 1 to write E and save each S; or, where blockIdx.y is 0, D and each dS. Neither
 *              of these two passes needs the other's results, so they share the GPU
 *
 * A block has up to four strips of one head's value channels, and a warp half a strip. The upper half of the
 * block also moves the tiles. With few heads a block gets fewer strips, and those warps get no channels,
 * which takes the copies off the serial path. */
#include "delta_rule/sweep_movers.cuh"

constexpr int STAGES = K_STAGES;

/* Calls move(element, offset, exists) for each element of the state that the lane holds. The tiles take turns
 * at the front, which keeps them in registers with no unrolling: that would double the time to compile. */
template <typename Move>
DEVICE void for_each_element(const rule_inputs &in, const state_view &view, int32_t sequence, int32_t head,
                             int32_t column, state &S, Move move) {
    ROLLED
    for (int m = 0; m < KEY_TILES; m++) {
        accumulator front = S[0];
        UNROLL
        for (int e = 0; e < 8; e++) {
            const int key = 16 * m + column_of(e), value = column + row_of(e);
            move(front[e], offset_of(view, sequence, head, key, value),
                 key < in.key_dim && value < in.value_dim);
        }
        UNROLL
        for (int n = 0; n < KEY_TILES; n++)
            S[n] = n + 1 < KEY_TILES ? S[n + 1] : front;
    }
}

/* The first turns only fill the pipeline, and the last only stores. With one stage, a turn loads the chunk
 * that it then uses. */
template <pass PASS>
DEVICE void run_pipeline(state &S, const sweep_arguments &a, const sweep_job &job, const block_work &work,
                         bool owns_channels, stage *stages) {
    const int32_t chunks = (work.tokens.count + CHUNK - 1) / CHUNK,
                  column = work.column + threadIdx.x / WARP * 16;
    const int64_t heads = a.in.heads.value;
    const auto index_at = [&](int32_t step) { return PASS == REVERSE ? chunks - 1 - step : step; };
    movers<PASS> next(a.in, job, work, index_at(0));
    int32_t turn = 0;
    ROLLED
    for (int32_t step = 1 - STAGES; step <= chunks; step++) {
        if constexpr (STAGES > 1)
            cp_async_wait_group<(STAGES > 1 ? STAGES - 2 : 0)>();
        __syncthreads();
        if (threadIdx.x >= SWEEP_THREADS - MOVERS) {
            const int32_t ahead = step + STAGES - 1;
            if (step > 0)
                next.store_outputs(stages[turn], chunk_of(work.tokens, index_at(step - 1)).count, a.strips);
            if (ahead < chunks)
                next.load_inputs(stages[turn], chunk_of(work.tokens, index_at(ahead)).count, a.strips, heads);
            cp_async_commit_group();
        }
        turn = turn + 1 == STAGES ? 0 : turn + 1;
        if constexpr (STAGES == 1) {
            cp_async_wait_group<0>();
            __syncthreads();
        }
        if (owns_channels && step >= 0 && step < chunks) {
            const int64_t saved = saved_state_index(a.in, work.first_entry + index_at(step) * heads, column);
            advance<PASS>(S, stages[turn], (fragment<T> *)job.states + saved,
                          step == chunks - 1 && job.last.data);
        }
    }
}

template <pass PASS> DEVICE void sweep(const sweep_arguments &a, const sweep_job &job, stage *stages) {
    const rule_inputs &in = a.in;
    uint32_t sequence = blockIdx.x;
    const int32_t block_column = take_axis(sequence, a.column_blocks) * a.strips * STRIP;
    const int32_t head = take_axis(sequence, in.heads), column = block_column + threadIdx.x / WARP * 16;
    const bool owns_channels = column < min(block_column + a.strips * STRIP, in.value_dim);
    const token_range tokens = sequence_at(in, sequence);
    const block_work work = {tokens, head, block_column,
                             (int64_t)first_slot(in, sequence, tokens.start) * in.heads.value + head};

    state S = {};
    if (owns_channels && job.first.data)
        for_each_element(in, job.first, sequence, head, column, S,
                         [&](float &s, int64_t offset, bool exists) {
                             s = load_number(job.first, offset, exists).value();
                         });
    if (tokens.count > 0)
        run_pipeline<PASS>(S, a, job, work, owns_channels, stages);
    if (PASS != ERRORS && owns_channels && job.last.data)
        for_each_element(in, job.last, sequence, head, column, S, [&](float s, int64_t offset, bool exists) {
            if (exists)
                store_float(job.last, offset, s);
        });
}

/* It admits no later kernel early: the blocks of that one would crowd onto the few idle multiprocessors. */
KERNEL(SWEEP_THREADS, 1) delta_rule_sweep(const __grid_constant__ sweep_arguments a) {
    DYNAMIC_SHARED(stage, stages);
    await_earlier_kernels();
    if constexpr (!K_BACKWARD)
        sweep<OUTPUTS>(a, a.forward, stages);
    else if (blockIdx.y == 0)
        sweep<REVERSE>(a, a.reverse, stages);
    else
        sweep<ERRORS>(a, a.forward, stages);
}
