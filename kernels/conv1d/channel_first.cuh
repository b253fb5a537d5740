/* Channel-first, and any layout that no other kernel suits.
 *
 * One channel's rows are cut into vectors of V steps and laid end to end, so short rows fill a warp as well
 * as long ones do. A warp owns a chunk of those vectors, and takes 32 at a time, a tile.
 *
 * K_VECTOR      V
 * K_VECTORIZED  a bit for each tensor that moves in vectors; the others are gathered element by element
 * K_DEPTH       tiles that a warp loads before it uses the first
 * K_RAGGED      rows start or end inside a vector. Vectors then follow the alignment of the output, a load
 *               may cover neighbouring elements of the same tensor, and those are masked */
#pragma once

#include "conv1d/taps.cuh"

constexpr int V = K_VECTOR;
constexpr int HALO = PAST <= 2 ? PAST : PAST <= 4 ? 4 : 8; /* PAST, as one access */
static_assert(HALO <= V, "a vector's past must lie in the vector before it");

struct chunk {
    int channel, index, first, end; /* the last two count vectors */
};

/* Neighbouring warps take neighbouring memory: along a row, then across the channels. */
DEVICE chunk my_chunk(const channel_first_arguments &a) {
    /* The shuffle shows the compiler that the whole warp has one chunk. */
    const uint32_t warp = blockIdx.x * (THREADS / WARP) + __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
    const uint32_t line = divide(warp, a.row_chunks), outer = divide(line, a.dim);
    const int index = warp < a.warps ? warp + (outer - line) * a.row_chunks.value : a.chunks;
    if (index >= a.chunks)
        return {};
    const int first = index * a.chunk_vectors, left = a.conv.batch * a.row_vectors.value - first;
    return {(int)(line - outer * a.dim.value), index, first, first + min(left, a.chunk_vectors)};
}

struct position {
    int row, step; /* of the vector's first element; before 0 where a row starts inside it */
};

/* A vector at or past `end` lies beyond every row, so nothing is read or written for it. */
DEVICE position position_of(const channel_first_arguments &a, int channel, int vector, int end) {
    const int row = divide(vector, a.row_vectors), step = (vector - row * a.row_vectors.value) * V;
    const bool is_shifted = K_RAGGED && K_VECTORIZED & OUT_VECTORIZED;
    const int shift = is_shifted ? (uint64_t)at<T>(a.conv.out, row, channel, 0) / sizeof(T) % V : 0;
    return {row, vector < end ? step - shift : a.conv.length + HALO};
}

/* A bit for each of the N steps from `step` on that lies in the row. */
template <int N> DEVICE uint32_t in_row_mask(const operands &conv, int step) {
    return ((1u << min(max(conv.length - step, 0), N)) - 1) & ~0u << min(max(-step, 0), N);
}

template <int N> DEVICE void zero_unless(uint32_t bits, float *values) {
    UNROLL
    for (int i = 0; i < N; i++)
        values[i] = bits >> i & 1 ? values[i] : 0.0f;
}

template <int N, int WHICH>
DEVICE packed<T, N> load_vector(const operands &conv, const view &from, int row, int channel, int step) {
    if constexpr (K_VECTORIZED & WHICH) {
        const T *address = at<T>(from, row, channel, 0) + step;
        return step > -N && step < conv.length ? load<N>(address) : packed<T, N>{};
    } else {
        const T *address = at<T>(from, row, channel, step);
        const uint32_t bits = in_row_mask<N>(conv, step);
        float values[N];
        UNROLL
        for (int i = 0; i < N; i++, address += from.step)
            values[i] = bits >> i & 1 ? widen(*address) : 0.0f;
        return pack<T, N>(values);
    }
}

struct raw_input {
    position where;
    packed<T, HALO> past;
    packed<T, V> now;
};

DEVICE raw_input load_input(const operands &conv, int channel, position where) {
    return {where, load_vector<HALO, X_VECTORIZED>(conv, conv.x, where.row, channel, where.step - HALO),
            load_vector<V, X_VECTORIZED>(conv, conv.x, where.row, channel, where.step)};
}

/* Fills x[PAST + V] from PAST steps before the vector. */
DEVICE void unpack_input(const operands &conv, int channel, const raw_input &raw, float *x) {
    const int first = raw.where.step - PAST;
    UNROLL
    for (int i = 0; i < PAST + V; i++)
        x[i] = i < PAST ? item(raw.past, HALO - PAST + i) : item(raw.now, i - PAST);
    if (K_RAGGED && K_VECTORIZED & X_VECTORIZED)
        zero_unless<PAST + V>(in_row_mask<PAST + V>(conv, first), x);
    if (K_INITIAL && first < 0) {
        UNROLL
        for (int i = 0; i < (K_RAGGED ? PAST + V : PAST); i++)
            x[i] = first + i < 0 ? initial_at(conv, raw.where.row, channel, first + i) : x[i];
    }
}

/* Fills ids[N] from PAST steps before the vector. */
template <int N> DEVICE void load_ids(const operands &conv, position where, int *ids) {
    constexpr int BEFORE = (PAST + 3) / 4 * 4, QUADS = (BEFORE - PAST + N + 3) / 4;
    const int first = where.step - BEFORE;
    const int *address = at<int>(conv.ids, where.row, 0, 0) + first;
    if (K_IDS && conv.ids.step == 1 && first >= 0 && first + 4 * QUADS <= conv.length &&
        (uint64_t)address % 16 == 0) {
        packed<int, 4> quads[QUADS];
        UNROLL
        for (int i = 0; i < QUADS; i++)
            quads[i] = load<4>(address + 4 * i);
        UNROLL
        for (int i = 0, from = BEFORE - PAST; i < N; i++, from++)
            ids[i] = quads[from / 4].words[from % 4];
    } else {
        UNROLL
        for (int i = 0; i < N; i++)
            ids[i] = where.step < conv.length ? id_at(conv, where.row, where.step - PAST + i) : -1;
    }
}

/* Gives `work` the ids, or constants if each lane's are of one sequence: the tests of the taps then vanish.
 */
template <int N, typename Work> DEVICE void with_ids(const int (&ids)[N], Work work) {
    const int one_sequence[N] = {};
    int differences = 0;
    UNROLL
    for (int i = 1; i < N; i++)
        differences |= ids[0] ^ ids[i];
    if (!K_IDS || __all_sync(ALL_LANES, differences == 0 && ids[0] >= 0))
        work(one_sequence);
    else
        work(ids);
}

/* Stores N values wherever `starts` has a bit. */
template <int N> DEVICE void store_runs(T *address, uint32_t starts, const float *values) {
    UNROLL
    for (int i = 0; i < V; i += N) {
        const packed<T, N> run = pack<T, N>(values + i);
        if (starts >> i & 1)
            store(address + i, run);
    }
}

/* Stores the values that have their bit, in as few accesses as their alignment allows. */
DEVICE void store_masked(T *address, uint32_t bits, const float *values) {
    const uint32_t pairs = bits & bits >> 1 & 0x55, quads = pairs & pairs >> 2 & 0x11;
    if (bits == (1 << V) - 1) {
        store_runs<V>(address, 1, values);
    } else {
        store_runs<4>(address, quads, values);
        store_runs<2>(address, pairs & ~(quads * 5), values);
        store_runs<1>(address, bits & ~(pairs * 3), values);
    }
}

DEVICE void store_vector(const operands &conv, int channel, position where, const float *values) {
    T *row = at<T>(conv.out, where.row, channel, 0);
    const uint32_t bits = in_row_mask<V>(conv, where.step);
    if constexpr (!(K_VECTORIZED & OUT_VECTORIZED)) {
        UNROLL
        for (int i = 0; i < V; i++)
            if (bits >> i & 1)
                row[(where.step + i) * conv.out.step] = narrow<T>(values[i]);
    } else if constexpr (K_RAGGED) {
        store_masked(row + where.step, bits, values);
    } else if (where.step < conv.length) {
        store(row + where.step, pack<T, V>(values));
    }
}
