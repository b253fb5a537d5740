/* The time steps, for kernels in which a warp takes one span of one head, and a lane RUN steps in a row. */
#pragma once

#include "ssd/common.cuh"

constexpr int RUN = SPAN / WARP;
typedef float run[RUN];

/* A step that decays more than this, in powers of two, leaves nothing in fp32. It counts as this much, so
 * that it does not swallow the small steps that are added to it. */
constexpr float MIN_LOG_DECAY = -128;

/* What a warp works on. Neighbouring heads share a block, since they share the sectors of dt. */
struct head_span {
    int row, span, head;
    int warp;  /* the head's place in the block */
    int first; /* the lane's first step */
};

DEVICE head_span head_span_of(const scan_plan &plan, uint32_t block) {
    const int warp = uniform_warp_id(),
              head = take_index(block, (plan.heads + STEP_WARPS - 1) / STEP_WARPS) * STEP_WARPS + warp,
              span = take_index(block, plan.spans);
    return {(int)block, span, head, warp, span * SPAN + lane_id() * RUN};
}

/* A value for each of the block's heads and steps, on its way between the warps and a tensor whose heads are
 * neighbours. The padding keeps the heads in different banks. */
typedef float step_values[STEP_WARPS][SPAN + WARP / STEP_WARPS];

/* Where a thread's share of them lies: value i is at values[head][step + i WARP]. */
struct value_share {
    int head, step;
    int count;
    int64_t offset, stride; /* in the tensor */
};

DEVICE value_share share_of(const scan_plan &plan, const head_span &at, const view &tensor) {
    const int own = threadIdx.x % STEP_WARPS, head = at.head - at.warp + own, step = threadIdx.x / STEP_WARPS,
              t = at.span * SPAN + step;
    return {own, step, head < plan.heads ? (plan.length - t + WARP - 1) / WARP : 0,
            offset_in(tensor, at.row, t, head), WARP * tensor.strides[1]};
}

template <typename T> DEVICE void load_share(run &to, const T *tensor, const value_share &own) {
    T elements[RUN];
    UNROLL
    for (int i = 0; i < RUN; i++)
        elements[i] = i < own.count ? tensor[own.offset + i * own.stride] : T{};
    UNROLL
    for (int i = 0; i < RUN; i++)
        to[i] = widen(elements[i]);
}

/* The block calls it, and it ends with a barrier. Unlike read_float, it has all its loads in flight at once.
 */
DEVICE void load_values(step_values &to, const scan_plan &plan, const head_span &at, const view &from) {
    const value_share own = share_of(plan, at, from);
    run values;
    if (from.dtype == F32_DTYPE)
        load_share(values, (const float *)from.data, own);
    else if (from.dtype == F16_DTYPE)
        load_share(values, (const f16 *)from.data, own);
    else
        load_share(values, (const bf16 *)from.data, own);
    UNROLL
    for (int i = 0; i < RUN; i++)
        to[own.head][own.step + i * WARP] = values[i];
    __syncthreads();
}

/* The block calls it, and it starts with a barrier. */
DEVICE void store_values(const view &to, const scan_plan &plan, const head_span &at,
                         const step_values &from) {
    const value_share own = share_of(plan, at, to);
    __syncthreads();
    ROLLED
    for (int i = 0; i < min(own.count, RUN); i++)
        store_float(to, own.offset + i * own.stride, from[own.head][own.step + i * WARP]);
}

struct time_step {
    float delta, slope; /* slope is d delta / d dt */
    float log_decay;
};

/* One copy serves all of a lane's steps: softplus is long, and eight of them slow to compile. */
__device__ __noinline__ float2 softplus_and_slope(float dt) {
    return {log1pf(expf(dt)), sigmoid(dt)};
}

/* Steps past the end of the row are zeros. */
DEVICE void find_time_steps(time_step (&to)[RUN], const step_values &dt_values, const scan_plan &plan,
                            const step_inputs &in, const head_span &at) {
    const float bias = read_float(in.dt_bias, at.head), rate = read_float(in.a, at.head);
    const auto raw = load<RUN>(dt_values[at.warp] + lane_id() * RUN);
    UNROLL
    for (int i = 0; i < RUN; i++) {
        const float dt = item(raw, i) + bias;
        const auto [soft, soft_slope] = in.has_softplus && dt <= 20 ? softplus_and_slope(dt) : float2{dt, 1};
        const float delta = least_or_nan(greatest_or_nan(soft, in.dt_min), in.dt_max),
                    slope = soft < in.dt_min || soft > in.dt_max ? 0 : soft_slope;
        to[i] =
            at.first + i < plan.length
                ? time_step{delta, slope, greatest_or_nan(delta * rate * 1.4426950408889634f, MIN_LOG_DECAY)}
                : time_step{};
    }
}

/* Replaces each value by its sum with the earlier ones of its sequence, or the later ones, within aligned
 * groups of STEPS steps. Bit i of `cuts` is set if the lane's step i is the first of a sequence, or the last.
 */
template <int STEPS, bool LATER = false> DEVICE void sum_in_sequence(run &values, uint32_t cuts) {
    const auto ordered = [](int i) { return LATER ? RUN - 1 - i : i; };
    const auto from_before = [](float value, int distance) {
        return LATER ? __shfl_down_sync(ALL_LANES, value, distance)
                     : __shfl_up_sync(ALL_LANES, value, distance);
    };
    UNROLL
    for (int i = 1; i < RUN; i++)
        values[ordered(i)] += cuts >> ordered(i) & 1 ? 0 : values[ordered(i - 1)];

    /* A lane adds up the totals of those before it, as far as the nearest that has a cut. */
    const uint32_t votes = __ballot_sync(ALL_LANES, cuts != 0), lane = lane_id();
    const int in_group = (LATER ? WARP - 1 - lane : lane) % (STEPS / RUN),
              to_cut =
                  LATER ? __ffs((votes | 1u << (WARP - 1)) >> lane) - 1 : __clz(votes << (WARP - 1 - lane)),
              reach = min(in_group, to_cut);
    float total = values[ordered(RUN - 1)];
    UNROLL
    for (int distance = 1; distance < STEPS / RUN; distance *= 2) {
        const float other = from_before(total, distance);
        total += distance <= reach ? other : 0;
    }
    const float carried = from_before(total, 1);
    bool is_open = in_group > 0;
    UNROLL
    for (int i = 0; i < RUN; i++) {
        is_open = is_open && !(cuts >> ordered(i) & 1);
        values[ordered(i)] += is_open ? carried : 0;
    }
}
