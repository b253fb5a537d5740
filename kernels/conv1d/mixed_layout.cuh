/* For tensors of which some are channel-first, and others channel-last.
 *
 * A block moves each tensor's tile along that tensor's contiguous axis, and keeps it that way in shared
 * memory. staged.cuh says what its threads do in between.
 *
 * K_CHANNELS, K_STEPS  the size of a tile
 * K_SPAN               steps that cover a tile and its halo */
#pragma once

#include "conv1d/staged.cuh"

constexpr int SEGMENT = K_STEPS * K_CHANNELS / THREADS;

/* A thread's part of one tensor's tile, with a halo of at least BEFORE and AFTER steps. The tile is made of
 * runs of memory, and the block moves several runs in each pass.
 *
 * ACCESS is the number of elements in one access, a piece. It is negative where runs lie along the channels.
 */
template <int ACCESS, int BEFORE, int AFTER> struct tile_fragment {
    static constexpr bool ALONG_STEPS = ACCESS > 0;
    static constexpr int PIECE = ALONG_STEPS ? ACCESS : -ACCESS;
    static constexpr int LEAD = ALONG_STEPS ? (BEFORE + PIECE - 1) / PIECE * PIECE : BEFORE;
    static constexpr int RUN = ALONG_STEPS ? K_SPAN : K_CHANNELS;
    static constexpr int RUNS = ALONG_STEPS ? K_CHANNELS : LEAD + K_STEPS + AFTER;
    static constexpr int PASS = THREADS * PIECE / RUN, PASSES = (RUNS + PASS - 1) / PASS;
    static_assert(LEAD + K_STEPS + AFTER <= K_SPAN, "the span must hold a tile's halo");

    /* Lanes take neighbouring channels. A word between their runs puts them in different banks, and then a
     * piece reaches shared memory word by word. */
    static constexpr int WORD = 4 / sizeof(T), PITCH = ALONG_STEPS ? RUN + WORD : RUN,
                         ELEMENTS = RUNS * PITCH;
    static constexpr int PART = ALONG_STEPS && WORD < PIECE ? WORD : PIECE;

    union {
        packed<T, PIECE> whole;
        packed<T, PART> parts[PIECE / PART];
    } pieces[PASSES] = {};

    static DEVICE auto my_line(T *shared) {
        constexpr int CHANNEL = ALONG_STEPS ? PITCH : 1, STEP = ALONG_STEPS ? 1 : PITCH;
        return line<STEP>{shared + threadIdx.x * CHANNEL + (LEAD + threadIdx.y * SEGMENT) * STEP};
    }

    /* `origin` is the tile's first channel and step. */
    template <typename Move>
    static DEVICE void in_global(const operands &conv, const view &tensor, segment origin, Move move) {
        const int run = my_thread() * PIECE / RUN, column = my_thread() * PIECE % RUN;
        const int channel = origin.channel + (ALONG_STEPS ? run : column);
        const int step = origin.start - LEAD + (ALONG_STEPS ? column : run);
        const uint32_t end =
            min(origin.start + K_STEPS + AFTER, conv.length); /* unsigned: steps below 0 fail too */
        const int64_t pass_bytes = (ALONG_STEPS ? tensor.channel : tensor.step) * PASS * sizeof(T);
        char *address = (char *)at<T>(tensor, origin.row, channel, step);
        if (ALONG_STEPS ? (uint32_t)step < end : channel < conv.dim) {
            UNROLL
            for (int i = 0; i < PASSES; i++, address += pass_bytes) {
                if (ALONG_STEPS ? channel + i * PASS < conv.dim : (uint32_t)(step + i * PASS) < end)
                    move(i, (T *)address);
            }
        }
    }

    template <typename Move> static DEVICE void in_shared(T *shared, Move move) {
        const int run = my_thread() * PIECE / RUN, column = my_thread() * PIECE % RUN;
        UNROLL
        for (int i = 0; i < PASSES; i++) {
            T *address = shared + (run + i * PASS) * PITCH + column;
            if ((i + 1) * PASS <= RUNS || run + i * PASS < RUNS) {
                UNROLL
                for (int j = 0; j < PIECE / PART; j++)
                    move(i, j, address + j * PART);
            }
        }
    }

    DEVICE void read(const operands &conv, const view &from, segment origin) {
        in_global(conv, from, origin,
                  [&](int i, const T *address) { pieces[i].whole = load<PIECE>(address); });
    }

    DEVICE void stage(T *shared) const {
        in_shared(shared, [&](int i, int j, T *address) { store(address, pieces[i].parts[j]); });
    }

    DEVICE void unstage(T *shared) {
        in_shared(shared, [&](int i, int j, const T *address) { pieces[i].parts[j] = load<PART>(address); });
    }

    DEVICE void write(const operands &conv, const view &to, segment origin) const {
        in_global(conv, to, origin, [&](int i, T *address) { store(address, pieces[i].whole); });
    }
};
