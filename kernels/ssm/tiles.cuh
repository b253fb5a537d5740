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

template <typename E> struct padded_tile {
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

/* A thread's elements of a tensor in global memory. Rows and steps count from its first element in the
 * sequence, which is `row` and `step` of the block's. With SHARED_ROWS, several channels use each row. */
template <typename E, int LAYOUT, bool SHARED_ROWS = false> struct global_rows {
    const scan_block &block;
    const rows_view &view;
    const int row, step;
    E *const first;

    DEVICE global_rows(const scan_block &block, const rows_view &view, int64_t offset, int row, int step)
        : block(block), view(view), row(row), step(step),
          first(pinned((E *)view.data + block.batch * view.batch + (block.origin + step) * step_stride() +
                       (SHARED_ROWS ? 0 : offset + pinned(row) * view.row))) {}

    DEVICE int64_t step_stride() const {
        return LAYOUT == VECTORS ? 1 : view.step;
    }
    DEVICE E *at(int rows, int steps) const {
        if (!SHARED_ROWS)
            return first + steps * step_stride() + rows * view.row;
        const divisor sharers = block.a.delta_sharers;
        const uint32_t channel = block.first_channel + row + rows, shared_row = divide(channel, sharers);
        return first + steps * step_stride() + shared_row * view.row +
               (channel - shared_row * sharers.value) * view.sharer;
    }
    /* How many steps of the segment there are from the thread's first in this tile. */
    DEVICE int steps_from(int tile) const {
        return block.end - tile - step;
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
    template <typename Shared> static DEVICE Shared *in_shared(padded_tile<Shared> tile, int j) {
        return tile.data + tile.offset(row_of(threadIdx.x), step_of(threadIdx.x)) +
               tile.offset(row_of(j * THREADS), step_of(j * THREADS));
    }

    /* Calls visit(j, address, exists) for the thread's pieces of the `rows` rows from `first_row`. */
    template <bool SHARED_ROWS, typename Visit>
    static DEVICE void for_each_piece(const global_rows<E, LAYOUT, SHARED_ROWS> &global, int tile,
                                      int first_row, int rows, Visit visit) {
        const int my_rows = pinned(has_pieces() ? rows - global.row : 0),
                  my_steps = pinned(global.steps_from(tile));
        E *address = global.at(first_row, tile);
        UNROLL
        for (int j = 0; j < COUNT; j++) {
            const int piece = j * THREADS, next = piece + THREADS;
            address = SHARED_ROWS ? global.at(row_of(piece), tile + step_of(piece)) : pinned(address);
            visit(j, address, row_of(piece) < my_rows && step_of(piece) < my_steps);
            address += (row_of(next) - row_of(piece)) * global.view.row +
                       (step_of(next) - step_of(piece)) * global.step_stride();
        }
    }

    template <typename Rows> DEVICE void fetch(const Rows &from, int tile, int first_row, int rows) {
        for_each_piece(from, tile, first_row, rows, [&](int j, const E *address, bool exists) {
            pieces[j] = exists ? load<WIDTH>(address) : packed<E, WIDTH>{};
        });
    }
    template <typename Shared> DEVICE void stage(padded_tile<Shared> to) const {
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
    template <typename Rows>
    static DEVICE void write(const Rows &to, int tile, int rows, padded_tile<E> from) {
        for_each_piece(to, tile, 0, rows, [&](int j, E *address, bool exists) {
            const E value = *in_shared(from, j);
            if (exists)
                *address = value;
        });
    }
};

/* Tiles of B or C, which the block shares. To read one: fetch, stage, a barrier, then my_run. */
template <int LAYOUT> struct weight_tiles {
    typedef tile_mover<B_type, LAYOUT, STATES> mover_type;
    const global_rows<B_type, LAYOUT> global;
    const padded_tile<weight_type> shared;
    const int my_offset = pinned(shared.offset(0, my_step(0)));
    mover_type mover;

    DEVICE weight_tiles(const scan_block &block, const rows_view &view, shared_arena &arena)
        : global(block, view, block.group * view.group, mover_type::row_of(threadIdx.x),
                 mover_type::step_of(threadIdx.x)),
          shared{arena.take<weight_type>(STATES * padded_tile<weight_type>::PITCH)} {}

    DEVICE void fetch(int tile, int first_state) {
        mover.fetch(global, tile, first_state, global.block.states_from(first_state));
    }
    DEVICE void stage() const {
        mover.stage(shared);
    }
    DEVICE run<weight_type> my_run(int n) const {
        return shared.run_at(my_offset + shared.offset(n, 0));
    }
};

/* Tiles of the block's channels. To read one: fetch, stage, a barrier, then my_run. To write one: put, a
 * barrier, then flush. `tile` is its first step, within the sequence. */
template <typename E, int LAYOUT, bool SHARED_ROWS = false> struct channel_tiles {
    static constexpr bool IS_STAGED = LAYOUT == ALONG_TIME || LAYOUT == ALONG_ROWS;
    static constexpr int SETS = THREADS / LANES; /* rows from a thread's channel to its next */
    typedef tile_mover<E, LAYOUT, BLOCK_CHANNELS> mover_type;
    const scan_block &block;
    const global_rows<E, LAYOUT, SHARED_ROWS> global;
    const padded_tile<E> shared;
    mover_type mover;
    run<E> runs[CHANNELS];

    DEVICE channel_tiles(const scan_block &block, const rows_view &view, shared_arena &arena)
        : block(block), global(block, view, block.first_channel * view.row,
                               IS_STAGED ? mover_type::row_of(threadIdx.x) : my_channel(0),
                               IS_STAGED ? mover_type::step_of(threadIdx.x) : my_step(0)),
          shared{arena.take<E>(IS_STAGED ? BLOCK_CHANNELS * padded_tile<E>::PITCH : 0)} {}

    /* Whether the thread's channel k has its step i, in a tensor that is not staged. */
    DEVICE bool has(int tile, int k, int i) const {
        return my_channel(k) < block.channels && i < global.steps_from(tile);
    }

    DEVICE void fetch(int tile) {
        if constexpr (IS_STAGED) {
            mover.fetch(global, tile, 0, block.channels);
        } else if constexpr (LAYOUT == VECTORS) {
            UNROLL
            for (int k = 0; k < CHANNELS; k++) {
                const E *address = pinned(global.at(k * SETS, tile));
                UNROLL
                for (int i = 0; i < STEPS; i += PIECE<E>)
                    runs[k].pieces[i / PIECE<E>] =
                        has(tile, k, i) ? load<PIECE<E>>(address + i) : packed<E, PIECE<E>>{};
            }
        }
    }
    /* Asks L2 for a tile that comes later. */
    DEVICE void prefetch(int tile) const {
        if constexpr (LAYOUT == ALONG_ROWS) {
            const int steps = tile + threadIdx.x - global.step;
            if (threadIdx.x < TILE && steps < global.steps_from(0))
                prefetch_to_l2(global.at(-global.row, steps));
        } else if constexpr (LAYOUT != OMITTED) {
            UNROLL
            for (int k = 0; k < CHANNELS; k++)
                if (my_channel(k) < block.channels && tile + my_step(0) < block.end)
                    prefetch_to_l2(global.at(IS_STAGED ? my_channel(k) - global.row : k * SETS,
                                             IS_STAGED ? tile + my_step(0) - global.step : tile));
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
        E *address =
            IS_STAGED ? shared.data + shared.offset(my_channel(k), my_step(0)) : global.at(k * SETS, tile);
        UNROLL
        for (int i = 0; i < STEPS; i += PIECE<E>) {
            const packed<E, PIECE<E>> piece = pack<E, PIECE<E>>(values + i);
            if (IS_STAGED || (LAYOUT == VECTORS && has(tile, k, i)))
                store(address + i, piece);
        }
    }
    DEVICE void flush(int tile) const {
        if constexpr (IS_STAGED)
            mover.write(global, tile, block.channels, shared);
    }
    /* Writes zeros where a packed batch has no sequence. */
    DEVICE void clear_outside() const {
        if constexpr (LAYOUT != OMITTED)
            block.for_steps_outside(block.channels, [&](int row, int step) {
                *global.at(row - global.row, step - global.step) = E{};
            });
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
