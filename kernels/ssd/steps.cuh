/* The time steps, for kernels whose block has a thread for each step of a span. */
#pragma once

#include "ssd/common.cuh"

/* A step that decays more than this, in powers of two, leaves nothing in fp32. It counts as this much, so
 * that it does not swallow the small steps that are added to it. */
constexpr float MIN_LOG_DECAY = -128;

struct time_step {
    float delta, slope; /* slope is d delta / d dt */
    float rate, log_decay;
};

DEVICE time_step time_step_at(const step_inputs &in, int row, int t, int head) {
    const float dt = read_float(in.dt, row, t, head) + read_float(in.dt_bias, head),
                rate = read_float(in.a, head);
    const bool is_curved = in.has_softplus && dt <= 20;
    const float soft = is_curved ? log1pf(expf(dt)) : dt;
    const float delta = least_or_nan(greatest_or_nan(soft, in.dt_min), in.dt_max);
    return {delta,
            soft < in.dt_min || soft > in.dt_max ? 0
            : is_curved                          ? sigmoid(dt)
                                                 : 1,
            rate, greatest_or_nan(delta * rate * 1.4426950408889634f, MIN_LOG_DECAY)};
}

struct running_sum {
    float in_chunk, in_span;
};

/* The sums of `value` over this step and the earlier ones of its sequence, or the later ones. The block calls
 * it, once for each direction. */
template <bool LATER> DEVICE running_sum sum_in_sequence(float value, extent own) {
    __shared__ float totals[SPAN / CHUNK];
    const int place = LATER ? SPAN - 1 - threadIdx.x : threadIdx.x,
              first = LATER ? SPAN - own.end : own.first;
    UNROLL
    for (int distance = 1; distance < CHUNK; distance *= 2) {
        const float other =
            LATER ? __shfl_down_sync(ALL_LANES, value, distance) : __shfl_up_sync(ALL_LANES, value, distance);
        value += place % CHUNK >= distance && place - distance >= first ? other : 0;
    }
    if (place % CHUNK == CHUNK - 1)
        totals[place / CHUNK] = value;
    __syncthreads();
    float before = 0;
    for (int chunk = max(first, 0) / CHUNK; chunk < place / CHUNK; chunk++)
        before += totals[chunk];
    return {value, before + value};
}
