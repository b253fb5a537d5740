/* Matrices in shared memory, and how they move to and from global memory and fragments. docs/tiles.md
 * describes them. */
#pragma once

#include "kiln/fragments.cuh"
#include "kiln/ptx/cp_async.cuh"

namespace kiln {

/* The columns are cut into panels of up to 128 bytes. Within a panel's row the 16-byte vectors are swizzled,
 * so that neither a row nor a column of fragments meets a bank twice. */
template <typename T, int ROWS, int COLUMNS> struct alignas(16) shared_tile {
    static_assert(ROWS % 16 == 0 && COLUMNS % 16 == 0, "a tile is made of 16 x 16 fragments");
    static constexpr int VECTOR = 16 / sizeof(T);
    static constexpr int PANEL = COLUMNS % (8 * VECTOR) == 0 ? 8 * VECTOR : COLUMNS % 32 == 0 ? 32 : 16;
    T elements[ROWS * COLUMNS];

    /* Element (row + down, column + across), where row and column are multiples of 16 and across is below 16.
     * Kept apart, they leave the compiler a few addresses for each lane, and constants. */
    DEVICE T *find(int row, int column, uint32_t down, uint32_t across) const {
        constexpr uint32_t VECTORS = PANEL / VECTOR;
        const uint32_t swizzle = sizeof(T) == 2 ? down * VECTORS / 8 % VECTORS
                                 : VECTORS == 8 ? (down ^ down / 4 % 2) % 4 * 2
                                                : (down / 2 ^ down / 4) % 2 * 2;
        const int own = (down * PANEL + (across ^ swizzle * VECTOR) ^ column & PANEL - 1) * sizeof(T);
        return (T *)((char *)elements + own) + row * PANEL + (column & -PANEL) * ROWS;
    }

    /* The elements of an aligned vector of 16 bytes are neighbours. */
    DEVICE T &at(int row, int column) {
        return *find(0, column & -16, row, column & 15);
    }
    DEVICE const T &at(int row, int column) const {
        return *find(0, column & -16, row, column & 15);
    }
};

/* ---- Between a tile and fragments. Every lane calls these; `row` and `column` are multiples of 16, and name
 * the corner in the tile, transposed or not. ---- */

namespace detail {

/* The row that a lane gives to ldmatrix or stmatrix. The four matrices go down first, or across first. */
template <typename Tile>
DEVICE void *matrix_row(const Tile &tile, int row, int column, bool is_across_first) {
    const uint32_t lane = lane_id(), second = lane & 8, third = lane / 16 * 8;
    return tile.find(row, column, lane % 8 + (is_across_first ? third : second),
                     is_across_first ? second : third);
}

template <bool IS_B, bool TRANS, typename T, int ROWS, int COLUMNS>
DEVICE fragment<T> load_fragment(const shared_tile<T, ROWS, COLUMNS> &from, int row, int column) {
    fragment<T> result;
    if constexpr (sizeof(T) == 2) {
        const uint4 words = ldmatrix_x4<TRANS>(matrix_row(from, row, column, IS_B != TRANS));
        result = {{words.x, IS_B ? words.z : words.y, IS_B ? words.y : words.z, words.w}};
    } else if constexpr (TRANS) {
        UNROLL
        for (int i = 0; i < 8; i++)
            result.words[i] = *from.find(row, column, column_of(i), row_of(i));
    } else {
        UNROLL
        for (int i = 0; i < 8; i += 2) {
            const auto pair = ::load<2>(from.find(row, column, row_of(i), column_of(i)));
            result.words[i] = pair.words[0];
            result.words[i + 1] = pair.words[1];
        }
    }
    return result;
}

} // namespace detail

/* load_a and load_b give the same fragment, in the registers that mma wants for its operand a or b. */
template <typename Tile> DEVICE auto load_a(const Tile &from, int row, int column) {
    return detail::load_fragment<false, false>(from, row, column);
}
template <typename Tile> DEVICE auto load_b(const Tile &from, int row, int column) {
    return detail::load_fragment<true, false>(from, row, column);
}
template <typename Tile> DEVICE auto load_a_transposed(const Tile &from, int row, int column) {
    return detail::load_fragment<false, true>(from, row, column);
}
template <typename Tile> DEVICE auto load_b_transposed(const Tile &from, int row, int column) {
    return detail::load_fragment<true, true>(from, row, column);
}

template <typename T, int ROWS, int COLUMNS>
DEVICE void store_fragment(shared_tile<T, ROWS, COLUMNS> &to, int row, int column, const fragment<T> &from) {
    if constexpr (sizeof(T) == 2) {
#if __CUDA_ARCH__ >= 900
        stmatrix_x4<false>(detail::matrix_row(to, row, column, false),
                           {from.words[0], from.words[1], from.words[2], from.words[3]});
#else
        UNROLL
        for (int i = 0; i < 8; i += 2)
            ::store(to.find(row, column, row_of(i), column_of(i)), packed<T, 2>{{from.words[i / 2]}});
#endif
    } else {
        UNROLL
        for (int i = 0; i < 8; i += 2)
            ::store(to.find(row, column, row_of(i), column_of(i)),
                    packed<T, 2>{{from.words[i], from.words[i + 1]}});
    }
}

template <typename T, int ROWS, int COLUMNS>
DEVICE void store_transposed(shared_tile<T, ROWS, COLUMNS> &to, int row, int column,
                             const fragment<T> &from) {
    if constexpr (sizeof(T) == 2) {
#if __CUDA_ARCH__ >= 900
        stmatrix_x4<true>(detail::matrix_row(to, row, column, true),
                          {from.words[0], from.words[1], from.words[2], from.words[3]});
#else
        store_fragment(to, row, column, transposed(from));
#endif
    } else {
        UNROLL
        for (int i = 0; i < 8; i++)
            *to.find(row, column, column_of(i), row_of(i)) = from.words[i];
    }
}

/* ---- Between a tile and global memory. THREADS threads call these, numbered by `thread`. ---- */

/* The part of global memory that a tile stands for. It may have fewer rows and columns than the tile. */
template <typename T> struct global_tile {
    T *data;
    int64_t row_stride, column_stride;
    int rows, columns;
    /* The columns are neighbours, and data, row_stride and columns are multiples of 16 bytes. Where this is a
     * constant, only one way of copying is compiled. */
    bool is_aligned;
    int first_row = 0; /* the rows above it count as absent too */

    DEVICE bool has(int row, int column) const {
        return row >= first_row && row < rows && column < columns;
    }
};

namespace detail {

/* Calls move(the tile's vector, its address in global memory, whether it exists there) for a thread's
 * vectors.
 */
template <int THREADS, int ROWS, int COLUMNS, typename Tile, typename Global, typename Move>
DEVICE void for_each_vector(Tile &tile, const Global &global, uint32_t thread, Move move) {
    constexpr uint32_t ACROSS = COLUMNS / Tile::VECTOR, COUNT = ROWS * ACROSS;
    const int64_t row_bytes = global.row_stride * (int64_t)sizeof(*global.data);
    UNROLL
    for (uint32_t first = 0; first < COUNT; first += THREADS) {
        /* Where a turn moves whole rows, the next differs from it by constants. */
        constexpr bool IS_REGULAR = THREADS % ACROSS == 0;
        const uint32_t own = IS_REGULAR ? thread % THREADS : first + thread,
                       above = IS_REGULAR ? first / ACROSS : 0;
        const int row = above + own / ACROSS, column = own % ACROSS * Tile::VECTOR;
        if (first + THREADS <= COUNT || row < ROWS)
            move(&tile.at(above % 8 + own / ACROSS, column) + above / 8 * 8 * Tile::PANEL,
                 (char *)(global.data + column) + own / ACROSS * row_bytes + above * row_bytes,
                 global.has(row, column));
    }
}

} // namespace detail

/* Starts to fill the tile, with zeros where `from` ends. It is full after cp_async_commit_group,
 * cp_async_wait_group and a barrier. */
template <int THREADS, typename T, int ROWS, int COLUMNS>
DEVICE void load_tile_async(shared_tile<T, ROWS, COLUMNS> &to, const global_tile<const T> &from,
                            uint32_t thread = threadIdx.x) {
    if (from.is_aligned) {
        detail::for_each_vector<THREADS, ROWS, COLUMNS>(
            to, from, thread,
            [](T *vector, const void *global, bool exists) { cp_async<16>(vector, global, exists); });
        return;
    }
#pragma unroll 4
    for (int i = thread; i < ROWS * COLUMNS; i += THREADS) {
        const int row = i / COLUMNS, column = i % COLUMNS;
        to.at(row, column) =
            from.has(row, column) ? from.data[row * from.row_stride + column * from.column_stride] : T{};
    }
}

template <int THREADS, typename T, int ROWS, int COLUMNS>
DEVICE void store_tile(const global_tile<T> &to, const shared_tile<T, ROWS, COLUMNS> &from,
                       uint32_t thread = threadIdx.x) {
    if (to.is_aligned) {
        detail::for_each_vector<THREADS, ROWS, COLUMNS>(from, to, thread,
                                                        [](const T *vector, void *global, bool exists) {
                                                            if (exists)
                                                                *(uint4 *)global = *(const uint4 *)vector;
                                                        });
        return;
    }
    ROLLED
    for (int i = thread; i < ROWS * COLUMNS; i += THREADS) {
        const int row = i / COLUMNS, column = i % COLUMNS;
        if (to.has(row, column))
            to.data[row * to.row_stride + column * to.column_stride] = from.at(row, column);
    }
}

} // namespace kiln
