/* Channel-first, and any layout that is not channel-last.
 *
 * One channel's rows are cut into vectors of V steps and laid end to end, so short rows fill a warp as well
 * as long ones do. A warp owns a chunk of those vectors. It takes 32 at a time, a tile, and loads K_DEPTH
 * tiles before it uses the first.
 *
 * With K_RAGGED, rows start or end inside a vector. Vectors then follow the alignment of the output, a load
 * may cover neighbouring elements of the same tensor, and those are masked. */
#pragma once

#include "conv1d/taps.cuh"

constexpr int V = K_VECTOR;
constexpr int HALO = PAST <= 2 ? PAST : PAST <= 4 ? 4 : 8; /* PAST, as one access */
static_assert(HALO <= V, "a vector's past must lie in the vector before it");

struct chunk {
    int channel, index, first, end; /* the last two count vectors */
};

/* Neighbouring warps take neighbouring memory: along a row, then across the channels. */
DEVICE chunk my_chunk(const rows_args &a) {
    /* The shuffle shows the compiler that the whole warp has one chunk. */
    const uint32_t warp = blockIdx.x * (THREADS / WARP) + __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
    const uint32_t line = divide(warp, a.row_chunks), outer = divide(line, a.dim);
    const int index = warp < a.warps ? warp + (outer - line) * a.row_chunks.value : a.chunks;
    if (index >= a.chunks)
        return {};
    const int first = index * a.chunk_vectors, left = a.of.batch * a.row_vectors.value - first;
    return {(int)(line - outer * a.dim.value), index, first, first + min(left, a.chunk_vectors)};
}

struct place {
    int row, step; /* of the vector's first element; before 0 where a row starts inside it */
};

/* A vector at or past `end` lies beyond every row, so nothing is read or written for it. */
DEVICE place place_of(const rows_args &a, int channel, int vector, int end) {
    const int row = divide(vector, a.row_vectors), step = (vector - row * a.row_vectors.value) * V;
    const bool is_shifted = K_RAGGED && K_VECTORS & OUT_VECTORS;
    const int shift = is_shifted ? (uint64_t)at<T>(a.of.out, row, channel, 0) / sizeof(T) % V : 0;
    return {row, vector < end ? step - shift : a.of.length + HALO};
}

DEVICE bool is_inside(const operands &of, int step) {
    return (uint32_t)step < (uint32_t)of.length;
}

template <int N, int WHICH>
DEVICE packed<T, N> fetch(const operands &of, const view &from, span bounds, int row, int channel, int step) {
    const T *address = at<T>(from, row, channel, 0) + step * (K_VECTORS & WHICH ? 1 : from.step);
    if constexpr (K_VECTORS & WHICH) {
        if (step <= -N || step >= of.length)
            return {};
        if (!K_RAGGED || ((uint64_t)address >= bounds.low && (uint64_t)(address + N) <= bounds.high))
            return load<N>(address);
    }
    float values[N];
    UNROLL for (int i = 0; i < N; i++) values[i] =
        is_inside(of, step + i) ? widen(address[i * (K_VECTORS & WHICH ? 1 : from.step)]) : 0.0f;
    return pack<T, N>(values);
}

struct raw_input {
    place where;
    packed<T, HALO> past;
    packed<T, V> now;
};

DEVICE raw_input fetch_input(const rows_args &a, int channel, place where) {
    return {where, fetch<HALO, X_VECTORS>(a.of, a.of.x, a.x_span, where.row, channel, where.step - HALO),
            fetch<V, X_VECTORS>(a.of, a.of.x, a.x_span, where.row, channel, where.step)};
}

/* Fills x[PAST + V] from PAST steps before the vector. */
DEVICE void unpack_input(const operands &of, int channel, const raw_input &raw, float *x) {
    constexpr int EDGE = K_RAGGED ? PAST + V : PAST;
    const int first = raw.where.step - PAST;
    UNROLL for (int i = 0; i < PAST + V; i++) x[i] =
        i < PAST ? item(raw.past, HALO - PAST + i) : item(raw.now, i - PAST);
    if (K_RAGGED && (first < 0 || raw.where.step + V > of.length))
        UNROLL for (int i = 0; i < EDGE; i++) x[i] = is_inside(of, first + i) ? x[i] : 0.0f;
    if (K_INITIAL && first < 0)
        UNROLL for (int i = 0; i < EDGE; i++) x[i] =
            first + i < 0 ? initial_at(of, raw.where.row, channel, first + i) : x[i];
}

template <int N> DEVICE void load_ids(const operands &of, place where, int *ids) {
    UNROLL for (int i = 0; i < N; i++) ids[i] =
        where.step < of.length ? id_at(of, where.row, where.step - PAST + i) : -1;
}

DEVICE void put(const operands &of, int channel, place where, const float *values) {
    constexpr bool IS_VECTOR = K_VECTORS & OUT_VECTORS;
    const int64_t stride = IS_VECTOR ? 1 : of.out.step;
    T *address = at<T>(of.out, where.row, channel, 0) + where.step * stride;
    if (IS_VECTOR && (!K_RAGGED || where.step >= 0) && where.step + V <= of.length)
        store(address, pack<T, V>(values));
    else if (!IS_VECTOR || K_RAGGED)
        UNROLL for (int i = 0; i < V; i++) if (is_inside(of, where.step + i)) address[i * stride] =
            narrow<T>(values[i]);
}
