/* Makes the records of chunks.cuh, for all chunks at once. A block is one warp, and takes a chunk of one
 * head.
 * The tensor cores give K K^T and Q K^T, whose diagonals hold the norms. */
#include "delta_rule/substitution.cuh"

struct prepare_shared {
    union {
        struct {
            key_tile q, k;
        } tiles;
        chunk_products products;
    };
    token_factors tokens[WARP];
};
static_assert(sizeof(prepare_shared) == PREPARE_SHARED_BYTES(CHUNK, sizeof(T), KEYS), "the host sizes this");

/* Any decay below this gives 0. The limit keeps a huge one from swallowing the small ones after it. */
constexpr float MIN_LOG2_DECAY = -128;

DEVICE float running_sum(float value) {
    UNROLL
    for (int distance = 1; distance < WARP; distance *= 2) {
        const float earlier = __shfl_up_sync(ALL_LANES, value, distance);
        value += lane_id() >= distance ? earlier : 0;
    }
    return value;
}

/* Entry (lane, lane) of a matrix, given a function from i to its block (i, i). */
template <typename Blocks> DEVICE float own_diagonal(Blocks block) {
    const int lane = lane_id(), holder = lane % 8 * 4 + lane % 8 / 2;
    float own = 0;
    UNROLL
    for (int eighth = 0; eighth < 2 * TOKEN_TILES; eighth++) {
        const accumulator &from = block(eighth / 2);
        const int e = eighth % 2 * 6;
        const float value = __shfl_sync(ALL_LANES, lane / 4 % 2 ? from[e + 1] : from[e], holder);
        own = lane / 8 == eighth ? value : own;
    }
    return own;
}

/* The sweep copies a record whole, so even the bytes that it does not use are written. */
DEVICE void store_factors(chunk_record &to, float read, float query, float write, float decay,
                          const token_factors &own) {
    to.q_powers[lane_id()] = narrow<f16>(split_factor(own.q).power);
    to.k_powers[lane_id()] = narrow<f16>(split_factor(own.k).power);
    to.read[lane_id()] = read;
    to.query[lane_id()] = query;
    to.write[lane_id()] = write;
    if (lane_id() < 8)
        to.decay[lane_id()] = decay;
}

/* Whether most tokens have the key of the token before, within 7% and with next to no decay between them.
 * Each lane gives the square of its key's length. */
DEVICE bool repeats_keys(const chunk_products &products, int32_t count, float square) {
    const int lane = lane_id();
    const float overlap = lane > 0 && lane < count ? products.L[lane][lane - 1] : 0;
    const float if_equal = square * __shfl_up_sync(ALL_LANES, square, 1);
    const bool repeats = overlap * overlap > 0.99f * if_equal;
    return 4 * __popc(__ballot_sync(ALL_LANES, repeats)) >= 3 * (count - 1);
}

KERNEL(WARP) delta_rule_prepare(const __grid_constant__ prepare_arguments a) {
    DYNAMIC_SHARED(prepare_shared, memory);
    prepare_shared &shared = memory[0];
    const rule_inputs &in = a.in;
    uint32_t slot = blockIdx.x;
    const int32_t head = take_axis(slot, in.heads), key_head = divide(head, in.group), lane = lane_id();
    await_earlier_kernels();
    admit_later_kernels();
    const token_range chunk = chunk_in_slot(in, slot);
    if (chunk.count <= 0)
        return;

    load_tile_async<WARP>(shared.tiles.k, tile_of(in.k, chunk, key_head, in.key_dim));
    load_tile_async<WARP>(shared.tiles.q, tile_of(in.q, chunk, key_head, in.key_dim));
    cp_async_commit_group();
    const bool exists = lane < chunk.count;
    const gate head_gate(in, head);
    const loaded_number g = load_number(in.g, offset_of(in.g, chunk, lane, head), exists);
    const loaded_number raw_beta = load_number(in.beta, offset_of(in.beta, chunk, lane, head), exists);
    const float c =
        running_sum(exists ? greatest_or_nan(head_gate.log_decay(g.value()) * LOG2_E, MIN_LOG2_DECAY) : 0);
    const float beta = exists ? beta_of(in, raw_beta.value()) : 0;
    cp_async_wait_group<0>();
    __syncwarp();

    accumulator kk[TOKEN_TILES][TOKEN_TILES] = {}, qk[TOKEN_TILES][TOKEN_TILES] = {}, qq[TOKEN_TILES] = {};
    _Pragma("unroll 2") for (int key = 0; key < KEYS; key += 16) {
        fragment<T> k[TOKEN_TILES];
        UNROLL
        for (int i = 0; i < TOKEN_TILES; i++) {
            const fragment<T> q = load_a(shared.tiles.q, 16 * i, key);
            k[i] = load_a(shared.tiles.k, 16 * i, key);
            mma(qq[i], q, q);
            UNROLL
            for (int j = 0; j <= i; j++) {
                mma(kk[i][j], k[i], k[j]);
                mma(qk[i][j], q, k[j]);
            }
        }
    }
    const float k_squares = own_diagonal([&](int i) -> const accumulator & { return kk[i][i]; });
    const float q_squares = own_diagonal([&](int i) -> const accumulator & { return qq[i]; });
    const token_factors own = {norm_factor(in, q_squares), norm_factor(in, k_squares), beta, c};
    shared.tokens[lane] = own;
    __syncwarp();

    /* Entries above the diagonal may overflow, but are never read. */
    UNROLL
    for (int i = 0; i < TOKEN_TILES; i++) {
        UNROLL
        for (int j = 0; j <= i; j++) {
            UNROLL
            for (int e = 0; e < 8; e++) {
                const token_factors row = shared.tokens[16 * i + row_of(e)],
                                    column = shared.tokens[16 * j + column_of(e)];
                const float weight = fast_exp2(row.c - column.c) * column.k;
                kk[i][j][e] *= weight * row.k;
                qk[i][j][e] *= weight * (row.q * in.scale);
            }
            UNROLL
            for (int e = 0; e < 8; e += 2) {
                const int row = 16 * i + row_of(e), column = 16 * j + column_of(e);
                store(&shared.products.L[row][column], pack<float, 2>(kk[i][j].values + e));
                store(&shared.products.M[row][column], pack<float, 2>(qk[i][j].values + e));
            }
        }
    }
    __syncwarp();

    chunk_record *forward = (chunk_record *)a.forward_records + blockIdx.x;
    chunk_record *reverse = a.reverse_records ? (chunk_record *)a.reverse_records + blockIdx.x : nullptr;
    const float c_last = __shfl_sync(ALL_LANES, c, WARP - 1), decay = fast_exp2(c_last);
    const float from_start = fast_exp2(c), to_end = fast_exp2(c_last - c);
    const float query = from_start * in.scale, write = split_factor(own.k).rest * beta;
    store_factors(*forward, -from_start * own.k, query * own.q, to_end * write, decay, own);
    if (reverse) {
        store_factors(*reverse, to_end * own.k, query * split_factor(own.q).rest, -from_start * write, decay,
                      own);
        ((token_factors *)a.token_factors)[(int64_t)blockIdx.x * WARP + lane] = own;
        a.marks[blockIdx.x] = {repeats_keys(shared.products, chunk.count, own.k * own.k * k_squares), false};
    }
    substitute(shared.products, shared.tokens, forward, reverse);
}
