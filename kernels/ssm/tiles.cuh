/* Moves the scan's tiles between global memory and the threads that own their elements.
 *
 * Aligned rows go straight to and from registers. Any other tensor passes through shared memory, and the
 * block moves it along whichever axis is closer in memory. Past a tile's edge, reads give zeros. */
#pragma once
#include "ssm/block.cuh"

/* Elements of a vector. */
template <typename E> constexpr int PIECE = 16 / sizeof(E) < STEPS ? 16 / sizeof(E) : STEPS;

/* A thread's steps of one row. */
template <typename E> struct run {
    packed<E, PIECE<E>> pieces[STEPS / PIECE<E>];

    DEVICE float operator[](int i) const {
        return item(pieces[i / PIECE<E>], i % PIECE<E>);
    }
    /* Keeps the run packed in its registers, rather than the floats that came from it. */
    DEVICE void forget_values() {
        if constexpr (sizeof(E) == 2) {
            UNROLL
            for (int i = 0; i < STEPS; i += 2)
                forget_derived(pieces[i / PIECE<E>].words[i % PIECE<E> / 2]);
        }
    }
};

template <typename E> struct shared_tile {
    static constexpr int PITCH = TILE_PITCH(TILE, sizeof(E)); /* bytes */
    E *data;

    static DEVICE int offset(int row, int step) {
        return row * (PITCH / sizeof(E)) + step + (uint32_t)step / (128 / sizeof(E)) * (16 / sizeof(E));
    }
    DEVICE run<E> run_at(int offset) const {
        run<E> mine;
        UNROLL
        for (int i = 0; i < STEPS; i += PIECE<E>)
            mine.pieces[i / PIECE<E>] = load<PIECE<E>>(data + offset + i);
        return mine;
    }
};

/* A tile in global memory, of which `rows` and `steps` exist. */
template <typename E> struct global_tile {
    E *data;
    int64_t row_stride, step_stride;
    int rows, steps;

    DEVICE E *at(int row, int step) const {
        return data + row * row_stride + step * step_stride;
    }
    DEVICE bool has(int row, int step) const {
        return row < rows && step < steps;
    }
};

/* The same for delta, where several channels use each row. */
template <typename E> struct shared_rows_tile : global_tile<E> {
    int64_t sharer_stride;
    int first_channel;
    divisor sharers;

    DEVICE E *at(int row, int step) const {
        const uint32_t channel = first_channel + row, shared_row = divide(channel, sharers);
        return global_tile<E>::at(shared_row, step) + (channel - shared_row * sharers.value) * sharer_stride;
    }
};

/* The block's threads share out a tile of ROWS rows in pieces. A thread's piece j lies a constant number of
 * rows and steps from its first. */
template <typename E, int LAYOUT, int ROWS> struct tile_mover {
    static constexpr int WIDTH = LAYOUT == VECTORS ? PIECE<E> : 1, PIECES = ROWS * TILE / WIDTH;
    static constexpr int COUNT = (PIECES + THREADS - 1) / THREADS;
    static constexpr int INNER = LAYOUT == ALONG_ROWS ? ROWS : TILE / WIDTH;
    packed<E, WIDTH> pieces[COUNT];

    static DEVICE int row_of(uint32_t piece) {
        return LAYOUT == ALONG_ROWS ? piece % INNER : piece / INNER;
    }
    static DEVICE int step_of(uint32_t piece) {
        return LAYOUT == ALONG_ROWS ? piece / INNER : piece % INNER * WIDTH;
    }
    static DEVICE bool has_pieces() {
        return PIECES >= THREADS || threadIdx.x < PIECES;
    }
    template <typename Shared> static DEVICE Shared *in_shared(shared_tile<Shared> tile, int j) {
        return tile.data + tile.offset(row_of(threadIdx.x), step_of(threadIdx.x)) +
               tile.offset(row_of(j * THREADS), step_of(j * THREADS));
    }

    /* Calls visit(j, address, exists) for the thread's pieces. */
    template <typename Visit> static DEVICE void for_each_piece(const global_tile<E> &tile, Visit visit) {
        const int row = row_of(threadIdx.x), step = step_of(threadIdx.x);
        const int rows = pinned(has_pieces() ? tile.rows - row : 0), steps = pinned(tile.steps - step);
        E *address = tile.at(row, step);
        UNROLL
        for (int j = 0; j < COUNT; j++) {
            const int piece = j * THREADS, next = piece + THREADS;
            address = pinned(address);
            visit(j, address, row_of(piece) < rows && step_of(piece) < steps);
            address += (row_of(next) - row_of(piece)) * tile.row_stride +
                       (step_of(next) - step_of(piece)) * tile.step_stride;
        }
    }
    template <typename Visit>
    static DEVICE void for_each_piece(const shared_rows_tile<E> &tile, Visit visit) {
        UNROLL
        for (int j = 0; j < COUNT; j++) {
            const uint32_t piece = threadIdx.x + j * THREADS;
            visit(j, tile.at(row_of(piece), step_of(piece)),
                  has_pieces() && tile.has(row_of(piece), step_of(piece)));
        }
    }

    template <typename Tile> DEVICE void fetch(const Tile &from) {
        for_each_piece(from, [&](int j, const E *address, bool exists) {
            pieces[j] = exists ? load<WIDTH>(address) : packed<E, WIDTH>{};
        });
    }
    template <typename Shared> DEVICE void stage(shared_tile<Shared> to) const {
        if (!has_pieces())
            return;
        UNROLL
        for (int j = 0; j < COUNT; j++) {
            if constexpr (sizeof(Shared) == sizeof(E)) {
                store(in_shared(to, j), pieces[j]);
            } else {
                float values[WIDTH];
                UNROLL
                for (int i = 0; i < WIDTH; i++)
                    values[i] = item(pieces[j], i);
                store(in_shared(to, j), pack<float, WIDTH>(values));
            }
        }
    }
    template <typename Tile> static DEVICE void write(const Tile &to, shared_tile<E> from) {
        for_each_piece(to, [&](int j, E *address, bool exists) {
            const E value = *in_shared(from, j);
            if (exists)
                *address = value;
        });
    }
};

/* Tiles of B or C, which wait in shared memory as floats. To read one: fetch, stage, a barrier, then my_run.
 */
template <int LAYOUT> struct weight_tiles {
    const scan_block &block;
    const rows_view &view;
    const shared_tile<float> shared;
    const int my_offset = pinned(shared.offset(0, my_step(0)));
    tile_mover<B_type, LAYOUT, STATES> mover;

    DEVICE weight_tiles(const scan_block &block, const rows_view &view, shared_arena &arena)
        : block(block), view(view), shared{arena.take<float>(STATES * shared_tile<float>::PITCH)} {}

    DEVICE void fetch(int tile, int first_state) {
        const int64_t step = LAYOUT == VECTORS ? 1 : view.step;
        B_type *data = (B_type *)view.data + block.batch * view.batch + block.group * view.group +
                       first_state * view.row + (block.origin + tile) * step;
        mover.fetch(
            global_tile<B_type>{data, view.row, step, block.states_from(first_state), block.end - tile});
    }
    DEVICE void stage() const {
        mover.stage(shared);
    }
    DEVICE run<float> my_run(int n) const {
        return shared.run_at(my_offset + shared.offset(n, 0));
    }
};

/* Tiles of the block's channels. To read one: fetch, stage, a barrier, then my_run. To write one: put, a
 * barrier, then flush. `tile` is its first step, within the sequence. */
template <typename E, int LAYOUT, bool SHARED_ROWS = false> struct channel_tiles {
    static constexpr bool IS_STAGED = LAYOUT == ALONG_TIME || LAYOUT == ALONG_ROWS;
    const scan_block &block;
    const rows_view &view;
    const shared_tile<E> shared;
    tile_mover<E, LAYOUT, BLOCK_CHANNELS> mover;
    run<E> runs[CHANNELS];

    DEVICE channel_tiles(const scan_block &block, const rows_view &view, shared_arena &arena)
        : block(block),
          view(view), shared{arena.take<E>(IS_STAGED ? BLOCK_CHANNELS * shared_tile<E>::PITCH : 0)} {}

    DEVICE auto in_global(int tile) const {
        const int64_t step = LAYOUT == VECTORS ? 1 : view.step;
        E *data = (E *)view.data + block.batch * view.batch +
                  (SHARED_ROWS ? 0 : block.first_channel * view.row) + (block.origin + tile) * step;
        const global_tile<E> rows = {data, view.row, step, block.channels, block.end - tile};
        if constexpr (SHARED_ROWS)
            return shared_rows_tile<E>{rows, view.sharer, block.first_channel, block.a.delta_sharers};
        else
            return rows;
    }

    DEVICE void fetch(int tile) {
        const auto from = in_global(tile);
        if constexpr (IS_STAGED) {
            mover.fetch(from);
        } else if constexpr (LAYOUT == VECTORS) {
            UNROLL
            for (int k = 0; k < CHANNELS; k++) {
                const E *address = pinned(from.at(my_channel(k), my_step(0)));
                UNROLL
                for (int i = 0; i < STEPS; i += PIECE<E>)
                    runs[k].pieces[i / PIECE<E>] = from.has(my_channel(k), my_step(i))
                                                       ? load<PIECE<E>>(address + i)
                                                       : packed<E, PIECE<E>>{};
            }
        }
    }
    /* Asks L2 for a tile that comes later. */
    DEVICE void prefetch(int tile) const {
        const auto from = in_global(tile);
        if constexpr (LAYOUT == ALONG_ROWS) {
            if (threadIdx.x < TILE && from.has(0, threadIdx.x))
                prefetch_to_l2(from.at(0, threadIdx.x));
        } else if constexpr (LAYOUT != OMITTED) {
            UNROLL
            for (int k = 0; k < CHANNELS; k++)
                if (from.has(my_channel(k), my_step(0)))
                    prefetch_to_l2(from.at(my_channel(k), my_step(0)));
        }
    }
    DEVICE void stage() const {
        if constexpr (IS_STAGED)
            mover.stage(shared);
    }
    DEVICE run<E> my_run(int k) const {
        return IS_STAGED           ? shared.run_at(shared.offset(my_channel(k), my_step(0)))
               : LAYOUT == VECTORS ? runs[k]
                                   : run<E>{};
    }

    DEVICE void put(int tile, int k, const float *values) const {
        const auto to = in_global(tile);
        E *address = IS_STAGED ? shared.data + shared.offset(my_channel(k), my_step(0))
                               : to.at(my_channel(k), my_step(0));
        UNROLL
        for (int i = 0; i < STEPS; i += PIECE<E>) {
            const packed<E, PIECE<E>> piece = pack<E, PIECE<E>>(values + i);
            if (IS_STAGED || (LAYOUT == VECTORS && to.has(my_channel(k), my_step(i))))
                store(address + i, piece);
        }
    }
    DEVICE void flush(int tile) const {
        if constexpr (IS_STAGED)
            mover.write(in_global(tile), shared);
    }
    /* Writes zeros where a packed batch has no sequence. */
    DEVICE void clear_outside() const {
        if constexpr (LAYOUT != OMITTED)
            block.for_steps_outside(block.channels,
                                    [&](int row, int step) { *in_global(0).at(row, step) = E{}; });
    }
};

/* The time steps of one of the thread's channels, and their sum. Past the tile's `steps` they are 0, so that
 * the state neither decays nor grows there. */
DEVICE float find_time_steps(const run<delta_type> &delta, float bias, int steps, float *dt) {
    float sum = 0;
    UNROLL
    for (int i = 0; i < STEPS; i++) {
        const float value = K_SOFTPLUS ? softplus(delta[i] + bias) : delta[i] + bias;
        const int first_of_piece = K_DELTA == VECTORS ? i / PIECE<delta_type> * PIECE<delta_type> : i;
        dt[i] = first_of_piece < steps - my_step(0) ? value : 0.0f;
        sum += dt[i];
    }
    return sum;
}
