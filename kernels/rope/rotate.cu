/* For each pair of channels, `half` apart:
 *     forward:   y1 = x1 cos1 - x2 sin1      y2 = x2 cos2 + x1 sin2
 *     backward: dx1 = dy1 cos1 + dy2 sin2   dx2 = dy2 cos2 - dy1 sin1
 *
 * K_DTYPE, K_TABLE     the dtypes of x and of the tables
 * K_VECTOR, K_THREADS  elements in a vector, and threads in a block
 * K_ANGLES             the tables hold angles, and not their cosines and sines
 * K_PACKED, K_IMAGE    the tokens are packed sequences, or the pixels of images
 *
 * A thread owns a slot (a vector of pairs) in K_HEADS heads of one token, which share its sines and cosines.
 * Slots past the rotated channels copy two vectors. In an image, those rotate by the column instead. */
#include "kiln/prelude.cuh"
#include "rope/arguments.h"

typedef element<K_DTYPE> T;
typedef element<K_TABLE> Table;
constexpr int VECTOR = K_VECTOR, HEADS = K_HEADS;

/* 1 / 2 pi in two floats takes out whole turns, to within 2^-48 of the angle. sincosf would do as well, but
 * needs local memory for the angles of long sequences. */
DEVICE void sine_and_cosine(float angle, float *sine, float *cosine) {
    const float high = 0.15915494f, low = 6.4206382e-9f;
    const float turns = fmaf(angle, low, fmaf(angle, high, -rintf(angle * high)));
    if constexpr (sizeof(T) == 2)
        __sincosf(turns * 6.2831853f, sine, cosine);
    else
        sincospif(2 * turns, sine, cosine);
}

DEVICE packed<Table, VECTOR> read_table(const table_view &table, int32_t position, int32_t channel) {
    return load<VECTOR>((const Table *)table.data + position * table.position +
                        (VECTOR > 1 ? channel : channel * table.channel));
}

/* The position of a token in its packed sequence, or -1 if it is in none. */
DEVICE int64_t position_in_sequence(const rope_arguments &a, int32_t token) {
    int32_t low = 0, high = a.sequences + 1;
    while (low < high) {
        const int32_t middle = low + (high - low) / 2;
        if (a.bounds[middle * a.bounds_stride] <= token)
            low = middle + 1;
        else
            high = middle;
    }
    return low == 0 || low > a.sequences ? -1 : (int64_t)token - a.bounds[(low - 1) * a.bounds_stride];
}

DEVICE void rotate(const rope_arguments &a, bool by_column, int64_t position, int32_t channel,
                   packed<T, VECTOR> (&x)[HEADS][2]) {
    const bool is_past_table = K_PACKED && position >= a.positions;
    float cosine[2][VECTOR], sine[2][VECTOR];
    UNROLL
    for (int side = 0; side < 2; side++) {
        packed<Table, VECTOR> first = {}, second = {};
        if (!is_past_table) {
            first = read_table(by_column ? a.cos[1] : a.cos[0], (int32_t)position, channel + side * a.half);
            if constexpr (!K_ANGLES)
                second =
                    read_table(by_column ? a.sin[1] : a.sin[0], (int32_t)position, channel + side * a.half);
        }
        UNROLL
        for (int i = 0; i < VECTOR; i++) {
            cosine[side][i] = is_past_table ? __uint_as_float(0x7fc00000) : item(first, i);
            sine[side][i] = item(second, i);
            if constexpr (K_ANGLES)
                sine_and_cosine(cosine[side][i], &sine[side][i], &cosine[side][i]);
        }
    }
    UNROLL
    for (int head = 0; head < HEADS; head++) {
        float y[2][VECTOR];
        UNROLL
        for (int i = 0; i < VECTOR; i++) {
            const float x1 = item(x[head][0], i), x2 = item(x[head][1], i);
            y[0][i] = x1 * cosine[0][i] + x2 * (a.backward ? sine[1][i] : -sine[0][i]);
            y[1][i] = x2 * cosine[1][i] + x1 * (a.backward ? -sine[0][i] : sine[1][i]);
        }
        UNROLL
        for (int side = 0; side < 2; side++)
            x[head][side] = pack<T, VECTOR>(y[side]);
    }
}

/* Gives the remainder, and leaves the quotient in `number`. */
DEVICE uint32_t divmod(uint32_t &number, divisor base) {
    const uint32_t quotient = divide(number, base), remainder = number - quotient * base.value;
    number = quotient;
    return remainder;
}

/* The vectors that a thread owns: two sides in each of its heads. */
struct owned_vectors {
    uint32_t outer, row, column, heads[HEADS];
    int32_t channels[2];

    DEVICE bool has(const rope_arguments &a, int head, int side) const {
        return heads[head] < a.heads && channels[side] < a.dim;
    }

    DEVICE T *at(const token_view &view, int head, int side) const {
        const int64_t *strides = view.strides;
        T *token = (T *)view.data + (outer * strides[OUTER] + row * strides[ROW] + column * strides[COLUMN]);
        return token + heads[head] * strides[HEAD] + channels[side] * (VECTOR > 1 ? 1 : strides[CHANNEL]);
    }
};

KERNEL(K_THREADS) rope_rotate(const rope_arguments a) {
    uint32_t index = blockIdx.x * K_THREADS + threadIdx.x;
    if (index >= a.threads)
        return;
    owned_vectors own;
    const int32_t slot = divmod(index, a.slots) * VECTOR;
    const uint32_t group = divmod(index, a.groups);
    UNROLL
    for (int head = 0; head < HEADS; head++)
        own.heads[head] = group + head * a.groups.value;
    own.outer = index + a.first_token;
    own.column = divmod(own.outer, a.columns);
    own.row = divmod(own.outer, a.rows);
    const bool is_later = slot >= a.half, rotates = K_IMAGE || !is_later, by_column = K_IMAGE && is_later;
    own.channels[0] = !rotates ? 2 * slot : by_column ? slot + a.half : slot;
    own.channels[1] = own.channels[0] + (rotates ? a.half : VECTOR);

    await_earlier_kernels();
    admit_later_kernels();
    packed<T, VECTOR> x[HEADS][2] = {};
    UNROLL
    for (int i = 0; i < 2 * HEADS; i++) {
        if (own.has(a, i / 2, i % 2))
            x[i / 2][i % 2] = load<VECTOR>(own.at(a.from, i / 2, i % 2));
    }
    const int64_t position = K_PACKED ? position_in_sequence(a, own.row) : by_column ? own.column : own.row;
    if (rotates && position >= 0)
        rotate(a, by_column, position, by_column ? slot - a.half : slot, x);
    UNROLL
    for (int i = 0; i < 2 * HEADS; i++) {
        if (own.has(a, i / 2, i % 2))
            store(own.at(a.to, i / 2, i % 2), x[i / 2][i % 2]);
    }
}
