/* What the chunked kernels share. In a chunk that starts with the state S, let c be the running sum of g,
 * G[i][j] = exp(c[i] - c[j]), L = G * K K^T below the diagonal, and M = G * Q K^T down from it. With B =
 * diag(beta):
 *
 *     forward    X = V - exp(c) K S          E = (I + L B)^-1 X          O = exp(c) Q S + M B (I + L B)^-1 X
 *                S <- exp(c_last) S + K^T exp(c_last - c) B E
 *     reverse    Y = exp(c_last - c) K dS    D = (I + B L)^-T Y + (M (I + B L)^-1)^T dO
 *                dS <- exp(c_last) dS + Q^T exp(c) dO - K^T exp(c) B D
 *
 * A row of E is a token's error v - S'^T k, and a row of D is the gradient of beta times that, so dV = B D.
 * The norms of q and k are folded into these factors, and no normalized copy exists. f16 lacks the range for
 * that: E / |k| may overflow where E does not. So there a norm's power of two goes to the key or the query.
 *
 * K_CHUNK   tokens in a chunk: 32, or 16 where shared memory is short
 * K_KEYS    key_dim, rounded up to 32
 * K_ALIGNED whether every tile is known to move in vectors
 * K_TERMS   how many numbers of T stand for an entry of a triangle. With near-equal keys the entries' sums
 *           cancel but their rounding errors do not, so bf16 takes two: the rounded value, and the rest */
#pragma once

#include "delta_rule/slots.cuh"
#include "kiln/tiles.cuh"

typedef element<K_DTYPE> T;

constexpr int KEYS = K_KEYS, TERMS = K_TERMS;
constexpr int TOKEN_TILES = CHUNK / 16, KEY_TILES = KEYS / 16;

constexpr bool IS_F16 = K_DTYPE == F16_DTYPE;

typedef shared_tile<T, CHUNK, KEYS> key_tile;

/* A factor that is not negative, as a product. In f16 `power` is a power of two, and `rest` is in (0.5, 1].
 */
struct split_factor {
    float power = 1, rest;

    DEVICE explicit split_factor(float factor) : rest(factor) {
        if constexpr (IS_F16) {
            const uint32_t bits = __float_as_uint(factor), exponent = (bits + 0x007fffff) & 0x7f800000;
            power = __uint_as_float(exponent);
            rest = __uint_as_float(bits - exponent + 0x3f800000);
        }
    }
};

/* The 16 x 16 blocks (i, j) of a lower triangle, one below another. */
constexpr int TRIANGLE_BLOCKS = TOKEN_TILES * (TOKEN_TILES + 1) / 2;
typedef shared_tile<T, TRIANGLE_BLOCKS * 16, 16> triangle;

DEVICE int block_row(int i, int j) {
    return (i * (i + 1) / 2 + j) * 16;
}

/* All that a sweep needs of a chunk besides its tiles. Each block of a triangle is stored transposed. */
struct chunk_record {
    /* For each token, the factors of K S, of Q S or dO, and of E or D. */
    float read[WARP], query[WARP], write[WARP];
    f16 q_powers[WARP], k_powers[WARP]; /* in f16, what the factors of dO, E and D leave to Q and K */
    float decay[8];                     /* exp(c_last), repeated to fill a sector */
    triangle inverse[TERMS];            /* (I + L B)^-1, or in reverse (I + B L)^-1 */
    triangle mix;                       /* M B (I + L B)^-1, or in reverse M (I + B L)^-1 */
};
static_assert(sizeof(chunk_record) == RECORD_BYTES(CHUNK, sizeof(T), TERMS), "the host sizes the records");

/* q and k are the factors that normalize them. c is to the base 2. */
struct alignas(16) token_factors {
    float q, k, beta, c;
};

/* A chunk of one head, from `column` to the head's `width`. */
template <typename Element = const T>
DEVICE global_tile<Element> tile_of(const token_view &view, const token_range &chunk, int32_t head,
                                    int32_t width, int32_t column = 0) {
    return {(Element *)view.data + offset_of(view, chunk, 0, head, column),
            view.token,
            view.channel,
            chunk.count,
            width - column,
            K_ALIGNED || view.is_aligned};
}

/* Saved states are transposed, and kept as the sweep's warps hold them: a fragment for each 16 value
 * channels, each 16 key channels and each lane. This is the lane's first for `column`. */
DEVICE int64_t saved_state_index(const rule_inputs &in, int64_t entry, int32_t column) {
    return (entry * ((in.value_dim + 15) / 16) + column / 16) * (KEY_TILES * WARP) + lane_id();
}

/* What rounding to T loses. */
DEVICE accumulator rounding_error(const accumulator &x) {
    const fragment<T> rounded = to_fragment<T>(x);
    accumulator rest;
    UNROLL
    for (int e = 0; e < 8; e++)
        rest[e] = x[e] - item(rounded, e);
    return rest;
}
