/* Carries the state through a sequence's chunks, by the formulas of chunks.cuh.
 *
 * K_WARPS      warps in a block
 * K_STAGES     chunks that shared memory holds
 * K_BACKWARD   0 to write O. 1 to write E and save each S; or, where blockIdx.y is 0, D and each dS. Neither
 *              of these two walks needs the other's results, so they share the GPU
 *
 * A warp owns 16 value channels. It holds their part of the state, and of every other matrix, transposed, so
 * that each product's result is the next one's operand. Warps share the tiles and exchange nothing. */
#include "delta_rule/chunks.cuh"

constexpr int THREADS = K_WARPS * WARP, STAGES = K_STAGES;

enum walk { OUTPUTS, ERRORS, REVERSE };

struct stage {
    key_tile q, k;
    shared_tile<T, CHUNK, 16 * K_WARPS> input;
    chunk_record record;
};

struct sweep_shared {
    stage stages[STAGES];
    shared_tile<T, CHUNK, 16> outputs[K_WARPS];
};
static_assert(sizeof(sweep_shared) == SWEEP_SHARED_BYTES(CHUNK, sizeof(T), TERMS, KEYS, K_WARPS, STAGES),
              "the host sizes this");

typedef accumulator state[KEY_TILES];
typedef accumulator token_sums[TOKEN_TILES];
typedef fragment<T> token_fragments[TOKEN_TILES];

DEVICE void scale_tokens(token_sums &x, const float *factors) {
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++) {
        UNROLL
        for (int e = 0; e < 8; e++)
            x[n][e] *= item(load<2>(factors + 16 * n + column_of(e & 4)), e % 2);
    }
}

DEVICE void round_tokens(token_fragments &to, const token_sums &from) {
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++)
        to[n] = to_fragment<T>(from[n]);
}

/* y += A x, or in reverse A^T x, for a triangle A of the record. */
template <walk WALK> DEVICE void add_product(token_sums &y, const triangle &A, const token_fragments &x) {
    UNROLL
    for (int i = 0; i < TOKEN_TILES; i++) {
        UNROLL
        for (int j = 0; j <= i; j++) {
            if constexpr (WALK == REVERSE)
                mma(y[j], x[i], load_b(A, block_row(i, j), 0));
            else
                mma(y[i], x[j], load_b_transposed(A, block_row(i, j), 0));
        }
    }
}

/* S += keys^T u, with u rounded. */
DEVICE void add_to_state(state &S, const key_tile &keys, const token_sums &u) {
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++) {
        const fragment<T> rounded = to_fragment<T>(u[n]);
        UNROLL
        for (int m = 0; m < KEY_TILES; m++)
            mma(S[m], rounded, load_b_transposed(keys, 16 * n, 16 * m));
    }
}

DEVICE void add_rounding_error(state &S, const key_tile &keys, token_sums &u) {
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++)
        u[n] = rounding_error(u[n]);
    add_to_state(S, keys, u);
}

/* Takes S through one chunk. A later chunk corrects what rounding has added along its keys, as it would any
 * error, so only a state that `is_result` needs a second term. */
template <walk WALK>
DEVICE void advance(state &S, const stage &from, fragment<T> *saved, bool is_result,
                    token_fragments &output) {
    const chunk_record &record = from.record;
    token_sums x = {}, out = {}, solved = {}, input;
    token_fragments x_rounded, input_rounded;
    UNROLL
    for (int m = 0; m < KEY_TILES; m++) {
        const fragment<T> rounded = to_fragment<T>(S[m]);
        if constexpr (WALK != OUTPUTS)
            store((T *)(saved + m * WARP), rounded);
        UNROLL
        for (int n = 0; n < TOKEN_TILES; n++) {
            mma(x[n], rounded, load_b(from.k, 16 * n, 16 * m));
            if constexpr (WALK == OUTPUTS)
                mma(out[n], rounded, load_b(from.q, 16 * n, 16 * m));
        }
    }
    scale_tokens(x, record.read);
    UNROLL
    for (int n = 0; n < TOKEN_TILES; n++) {
        input_rounded[n] = load_a_transposed(from.input, 16 * n, threadIdx.x / WARP * 16);
        input[n] = to_accumulator(input_rounded[n]);
        UNROLL
        for (int e = 0; WALK != REVERSE && e < 8; e++)
            x[n][e] += input[n][e];
    }
    round_tokens(x_rounded, x);

    if constexpr (WALK == REVERSE)
        add_product<WALK>(solved, record.mix, input_rounded);
    UNROLL
    for (int term = 0; term < TERMS; term++)
        add_product<WALK>(solved, record.inverse[term], x_rounded);
    if constexpr (WALK == OUTPUTS) {
        scale_tokens(out, record.query);
        add_product<WALK>(out, record.mix, x_rounded);
    }
    round_tokens(output, WALK == OUTPUTS ? out : solved);

    const float decay = record.decay[0];
    UNROLL
    for (int n = 0; n < KEY_TILES * 8; n++)
        S[n / 8][n % 8] *= decay;
    if constexpr (WALK == REVERSE) {
        scale_tokens(input, record.query);
        add_to_state(S, from.q, input);
    }
    scale_tokens(solved, record.write);
    add_to_state(S, from.k, solved);
    if (TERMS > 1 && WALK != ERRORS && is_result) {
        add_rounding_error(S, from.k, solved);
        if constexpr (WALK == REVERSE)
            add_rounding_error(S, from.q, input);
    }
}

/* Calls move(element, offset, exists) for each element of the state that the lane holds. The tiles take turns
 * at the front, which keeps them in registers with no unrolling: that would double the time to compile. */
template <typename Move>
DEVICE void for_each_element(const rule_inputs &in, const state_view &view, int64_t corner, int32_t column,
                             state &S, Move move) {
    ROLLED
    for (int m = 0; m < KEY_TILES; m++) {
        accumulator front = S[0];
        UNROLL
        for (int e = 0; e < 8; e++) {
            const int key = 16 * m + column_of(e), value = column + row_of(e);
            move(front[e], corner + key * view.key + value * view.value,
                 key < in.key_dim && value < in.value_dim);
        }
        UNROLL
        for (int n = 0; n < KEY_TILES; n++)
            S[n] = n + 1 < KEY_TILES ? S[n + 1] : front;
    }
}

template <walk WALK>
DEVICE void load_stage(stage &to, const rule_inputs &in, const sweep_job &job, const token_range &chunk,
                       int64_t entry, int32_t head, int32_t block_column) {
    constexpr int BYTES = sizeof(chunk_record) - (WALK == ERRORS ? sizeof(triangle) : 0);
    const int32_t key_head = divide(head, in.group);
    load_tile_async<THREADS>(to.k, tile_of(in.k, chunk, key_head, in.key_dim));
    if constexpr (WALK != ERRORS)
        load_tile_async<THREADS>(to.q, tile_of(in.q, chunk, key_head, in.key_dim));
    load_tile_async<THREADS>(to.input, tile_of(job.input, chunk, head, in.value_dim, block_column));
    const char *record = (const char *)((const chunk_record *)job.records + entry);
    UNROLL
    for (int first = 0; first < BYTES; first += 16 * THREADS) {
        const int byte = first + 16 * threadIdx.x;
        if (first + 16 * THREADS <= BYTES || byte < BYTES)
            cp_async<16>((char *)&to.record + byte, record + byte);
    }
}

template <walk WALK> DEVICE void sweep(const sweep_arguments &a, const sweep_job &job, sweep_shared &shared) {
    const rule_inputs &in = a.in;
    uint32_t sequence = blockIdx.x;
    const int32_t block_column = take_axis(sequence, a.column_blocks) * (16 * K_WARPS);
    const int32_t head = take_axis(sequence, in.heads), warp = threadIdx.x / WARP,
                  column = block_column + 16 * warp;
    const token_range tokens = sequence_at(in, sequence);
    const int32_t chunks = (tokens.count + CHUNK - 1) / CHUNK, slot = first_slot(in, sequence, tokens.start);
    const auto index_at = [&](int32_t step) { return WALK == REVERSE ? chunks - 1 - step : step; };
    const auto entry_at = [&](int32_t step) {
        return (int64_t)(slot + index_at(step)) * in.heads.value + head;
    };

    state S = {};
    if (job.first.data)
        for_each_element(in, job.first, sequence * job.first.sequence + head * job.first.head, column, S,
                         [&](float &s, int64_t offset, bool exists) {
                             s = load_number(job.first, offset, exists).value();
                         });

    /* The first turns only fill the pipeline. With one stage, a turn loads the chunk that it then uses. */
    int32_t filled = 0;
    ROLLED
    for (int32_t step = 1 - STAGES; step < chunks; step++) {
        if constexpr (STAGES > 1)
            cp_async_wait_group<(STAGES > 1 ? STAGES - 2 : 0)>();
        __syncthreads();
        const int32_t ahead = step + STAGES - 1;
        if (ahead < chunks)
            load_stage<WALK>(shared.stages[filled], in, job, chunk_of(tokens, index_at(ahead)),
                             entry_at(ahead), head, block_column);
        cp_async_commit_group();
        filled = filled + 1 == STAGES ? 0 : filled + 1;
        if constexpr (STAGES == 1) {
            cp_async_wait_group<0>();
            __syncthreads();
        }
        if (step < 0 || column >= in.value_dim)
            continue;

        token_fragments output;
        advance<WALK>(S, shared.stages[filled],
                      (fragment<T> *)job.states + saved_state_index(in, entry_at(step), column),
                      step == chunks - 1 && job.last.data, output);
        UNROLL
        for (int n = 0; n < TOKEN_TILES; n++)
            store_transposed(shared.outputs[warp], 16 * n, 0, output[n]);
        __syncwarp();
        store_tile<WARP>(tile_of<T>(job.output, chunk_of(tokens, index_at(step)), head, in.value_dim, column),
                         shared.outputs[warp], lane_id());
    }

    if (WALK != ERRORS && job.last.data)
        for_each_element(in, job.last, sequence * job.last.sequence + head * job.last.head, column, S,
                         [&](float s, int64_t offset, bool exists) {
                             if (exists)
                                 store_number(job.last, offset, s);
                         });
}

KERNEL(THREADS, 1) delta_rule_sweep(const __grid_constant__ sweep_arguments a) {
    DYNAMIC_SHARED(sweep_shared, memory);
    await_earlier_kernels();
    if constexpr (!K_BACKWARD)
        sweep<OUTPUTS>(a, a.forward, memory[0]);
    else if (blockIdx.y == 0)
        sweep<REVERSE>(a, a.reverse, memory[0]);
    else
        sweep<ERRORS>(a, a.forward, memory[0]);
}
