/* ddt, and partial sums of da, dd and the bias's gradient, from the dots of products.cu. The gradient of a
 * step's exponent, delta a, is the sum of all that crosses that step:
 *
 *     from an earlier step to it or a later one
 *     from S to it or a later step                          (a sum over the later steps)
 *     from an earlier step to dS                            (a sum over the earlier steps)
 *     from S to dS
 *
 * A warp owns one span of one head. */
#include "ssd/steps.cuh"
#include "ssd/sums.cuh"

/* c[t] . b[t], which lies on the diagonal of the scores. */
DEVICE float own_score(const float *chunk_scores, int t) {
    const int fragment = t % CHUNK / 16, lane = t % 8 * 4 + t % 8 / 2, is_low = t % 16 / 8;
    return chunk_scores[in_triangle(fragment, fragment) * SUMS + (is_low * WARP + lane) * 4 + 2 * is_low +
                        t % 2];
}

/* The sum of S dS. */
DEVICE float sum_overlaps(const dt_gradient_arguments &a, const head_span &at) {
    const float *shares = overlaps_of(a.plan, a.sums, at.row, at.span, at.head);
    float total = 0;
    ROLLED
    for (int i = 4 * lane_id(); i < a.sums.state_tiles * OVERLAP_SHARES; i += 4 * WARP) {
        const auto own = load<4>(shares + i);
        total += item(own, 0) + item(own, 1) + item(own, 2) + item(own, 3);
    }
    return warp_reduce(total);
}

/* As sum_in_sequence, but without each step's own value. It is wrong at the first step of a sequence. */
template <int STEPS> DEVICE void sum_before(run &values, uint32_t starts) {
    sum_in_sequence<STEPS>(values, starts);
    const float carried = __shfl_up_sync(ALL_LANES, values[RUN - 1], 1);
    UNROLL
    for (int i = RUN - 1; i > 0; i--)
        values[i] = values[i - 1];
    values[0] = lane_id() % (STEPS / RUN) ? carried : 0;
}

/* The pairs that cross each step, of those within aligned groups of STEPS steps. Each pair counts positively
 * at its later step and negatively at its earlier one, so a sum from either end of the group gives them. What
 * rounding leaves of a pair stays in that sum, so it runs from the nearer end. */
template <int STEPS> DEVICE void sum_crossing_pairs(run &pairs, uint32_t starts, uint32_t ends) {
    run earlier;
    UNROLL
    for (int i = 0; i < RUN; i++)
        earlier[i] = -pairs[i];
    sum_before<STEPS / 2>(earlier, starts);
    sum_in_sequence<STEPS / 2, true>(pairs, ends);
    UNROLL
    for (int i = 0; i < RUN; i++)
        pairs[i] = lane_id() * RUN % STEPS < STEPS / 2 ? earlier[i] : pairs[i];
}

/* Replaces the head's dt in `values` by ddt. */
DEVICE void differentiate(const dt_gradient_arguments &a, const head_span &at, step_values &values) {
    const scan_plan &plan = a.plan;
    const int start = at.span * SPAN, end = min(start + SPAN, plan.length);
    /* Lanes past the end read the span's first steps, and drop them. */
    const int first = at.first < end ? at.first : start;
    const auto dots = [&](int kind) {
        return load<RUN>(a.sums.dots + dots_offset(plan, a.sums, at.row, at.head, kind) + first);
    };
    const bool has_halves = end - start > HALF_SPAN, is_late = first - start >= HALF_SPAN;
    const auto rows = dots(ROW_DOTS), columns = dots(COLUMN_DOTS), self = dots(SELF_DOTS),
               far = has_halves ? dots(FAR_DOTS) : packed<float, RUN>{};
    const step *steps = plan.span_steps + first_step(plan, at.row, at.head);
    const auto own_steps = load<2 * RUN>(&steps[first].log_decay);
    const float last = steps[end - 1].log_decay, rate = read_float(a.steps.a, at.head);
    const float *scores =
        plan.scores + scores_offset(plan, at.row, at.head / plan.group_heads, first / CHUNK);

    run from_state = {}, to_dstate = {};
    ROLLED
    for (int tile = 0; tile < a.sums.state_tiles; tile++) {
        const auto of_c = dots(STATE_DOTS + 2 * tile + SIDE_C), of_b = dots(STATE_DOTS + 2 * tile + SIDE_B);
        UNROLL
        for (int i = 0; i < RUN; i++) {
            from_state[i] += item(of_c, i);
            to_dstate[i] += item(of_b, i);
        }
    }
    const float overlap = sum_overlaps(a, at);

    run arriving, leaving, near_pairs, far_pairs, ddelta;
    uint32_t starts = 0, ends = 0;
    double dd = 0; /* in fp32 this sum would round as much as all the dots in it */
    UNROLL
    for (int i = 0; i < RUN; i++) {
        const bool exists = at.first + i < end;
        const extent own = extent_of(plan, at.row, at.first + i);
        starts |= (own.first == at.first - start + i) << i;
        ends |= (own.end == at.first - start + i + 1) << i;
        const float log_decay = item(own_steps, 2 * i), delta = item(own_steps, 2 * i + 1);
        const float to_later = item(columns, i) + (is_late ? 0 : item(far, i)),
                    from_start = own.first < 0 ? from_state[i] * fast_exp2(log_decay) : 0,
                    to_end = own.end == SPAN ? to_dstate[i] * fast_exp2(last - log_decay) : 0;
        arriving[i] = exists ? from_start : 0;
        near_pairs[i] = exists ? item(rows, i) - delta * item(columns, i) : 0;
        far_pairs[i] = exists ? (is_late ? 1 : -delta) * item(far, i) : 0;
        leaving[i] = exists ? delta * to_end : 0;
        ddelta[i] = to_end + to_later + item(self, i) * own_score(scores, first % CHUNK / RUN * RUN + i);
        dd += exists ? item(self, i) : 0;
    }
    const float through = __any_sync(ALL_LANES, starts != 0) ? 0 : overlap * fast_exp2(last);
    sum_in_sequence<SPAN, true>(arriving, ends);
    sum_before<SPAN>(leaving, starts);
    sum_crossing_pairs<HALF_SPAN>(near_pairs, starts, ends);
    sum_crossing_pairs<SPAN>(far_pairs, starts, ends);

    time_step now[RUN];
    find_time_steps(now, values, plan, a.steps, at);
    float da = 0, dbias = 0;
    UNROLL
    for (int i = 0; i < RUN; i++) {
        /* Nothing crosses these steps, whatever rounding has left. */
        const bool is_cut = at.first + i >= end || starts >> i & 1 || now[i].log_decay == MIN_LOG_DECAY;
        const float dexponent =
                        is_cut ? 0 : near_pairs[i] + far_pairs[i] + arriving[i] + leaving[i] + through,
                    ddt = now[i].slope == 0 ? 0 : (ddelta[i] + rate * dexponent) * now[i].slope;
        values[at.warp][lane_id() * RUN + i] = ddt;
        da += now[i].delta * dexponent;
        dbias += ddt;
    }
    const int64_t part = ((int64_t)at.row * plan.spans + at.span) * plan.heads + at.head;
    da = warp_reduce(da), dbias = warp_reduce(dbias), dd = warp_reduce(dd);
    if (lane_id() == 0) {
        a.da[part] = da;
        a.dbias[part] = dbias;
        a.dd[part] = (float)dd;
    }
}

KERNEL(STEP_WARPS *WARP) ssd_dt_gradient(const __grid_constant__ dt_gradient_arguments a) {
    __shared__ __align__(16) step_values values;
    const head_span at = head_span_of(a.plan, blockIdx.x);
    await_earlier_kernels();
    admit_later_kernels();
    load_values(values, a.plan, at, a.steps.dt);
    if (at.head < a.plan.heads)
        differentiate(a, at, values);
    store_values(a.ddt, a.plan, at, values);
}
