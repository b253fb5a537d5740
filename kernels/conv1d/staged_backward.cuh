/* The gradients of a segment in shared memory; see staged.cuh. */
#pragma once

#include "conv1d/partials.cuh"
#include "conv1d/staged.cuh"

/* Each step adds to the gradients of the WIDTH inputs that it read, and the oldest of them is then complete.
 * So this reads `steps` + PAST steps. It does so even past the row's end, and ignores what it finds there:
 * without branches, the steps overlap. No load moves ahead of a store, so results are stored BATCH at a time.
 *
 * `steps` is MAX_STEPS, or else a smaller multiple of STEP_GROUP and of BATCH.
 * Without TESTS_IDS, all that it reads must be of one sequence. */
template <int MAX_STEPS, int BATCH, bool TESTS_IDS = true, typename X, typename Dout, typename Dx>
DEVICE void backward_segment(const operands &conv, const segment &mine, int steps, const taps &filter, X x,
                             Dout dout, Dx dx, taps &sums) {
    const int left = conv.length - mine.start;
    window recent(conv, mine, x);
    const int *ids = TESTS_IDS ? recent.ids : nullptr;
    float pending[WIDTH] = {}, complete[MAX_STEPS];
    UNROLL
    for (int i = 0, oldest = -PAST; i < MAX_STEPS + PAST; i++, oldest++) {
        if (oldest > 0 && oldest % STEP_GROUP == 0 && oldest == steps)
            break;
        recent.advance(conv, x[i], i < left);
        const float unmasked = dz_of(filter, recent.x, ids, widen(dout[i])), own = i < left ? unmasked : 0.0f;
        const bool counts = i < (i < STEP_GROUP || steps == MAX_STEPS ? left : min(left, steps));
        if (i < MAX_STEPS)
            add_gradients(sums, recent.x, ids, counts ? unmasked : 0.0f, counts_if_zeroed(counts));
        slide<WIDTH>(pending, 0.0f);
        spread_dz(pending, filter, ids, own);
        if (oldest < 0)
            continue;
        complete[oldest] = K_DFINAL
                               ? with_dfinal(conv, mine.row, mine.channel, mine.start + oldest, pending[0])
                               : pending[0];
        if (oldest % BATCH == BATCH - 1 || oldest == MAX_STEPS - 1) {
            UNROLL
            for (int j = 0, done = oldest / BATCH * BATCH; j < BATCH; j++, done++) {
                if (done <= oldest && done < left)
                    dx[done] = narrow<T>(complete[done]);
            }
        }
    }
}
