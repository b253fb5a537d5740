/* ddt, and partial sums of da, dd and the bias's gradient, from the dots of products.cu. The gradient of a
 * step's exponent, delta a, is the sum of all that crosses that step:
 *
 *     from S or an earlier step, to it or a later one       (a sum over the later steps)
 *     from an earlier step to dS                            (a sum over the earlier steps)
 *     from S to dS
 *
 * K_DTYPE is that of x.
 *
 * A block owns one span of one head, and a thread one step. */
#include "ssd/steps.cuh"
#include "ssd/sums.cuh"

typedef element<K_DTYPE> T;

/* The sum of dy x from the elements, where SELF_DOTS do not give it, or not to the precision of fp32. Each of
 * DD_PARTS groups of threads takes some steps. Returns a thread's sum over its channels. */
DEVICE float sum_dd(const dt_gradient_arguments &a, int row, int head, int start, int64_t part) {
    constexpr int CHANNELS = SPAN / DD_PARTS;
    const int own = threadIdx.x / CHANNELS, end = min(start + SPAN, a.plan.length);
    float total = 0;
    for (int channel = threadIdx.x % CHANNELS; channel < a.plan.width; channel += CHANNELS) {
        const auto first = [&](const view &of) {
            return (const T *)of.data + offset_in(of, row, start + own, head) + channel;
        };
        const T *x = first(a.x), *dout = first(a.dout), *z = first(a.z);
        float sum = 0;
#pragma unroll 4
        for (int i = 0; i < end - start - own; i += DD_PARTS) {
            const float gate = a.z.data ? widen(z[i * a.z.strides[1]]) : 0;
            sum += widen(x[i * a.x.strides[1]]) * widen(dout[i * a.dout.strides[1]]) *
                   (a.z.data ? gate * sigmoid(gate) : 1);
        }
        if (a.dd_has_width)
            a.dd[((part * DD_PARTS + own) * a.plan.heads + head) * a.plan.width + channel] = sum;
        total += sum;
    }
    return total;
}

/* c[t] . b[t], which lies on the diagonal of the scores. */
DEVICE float own_score(const scan_plan &plan, int row, int group, int t) {
    const int fragment = t % CHUNK / 16, lane = t % 8 * 4 + t % 8 / 2, is_low = t % 16 / 8;
    return plan.scores[scores_offset(plan, row, group, t / CHUNK) + in_triangle(fragment, fragment) * SUMS +
                       (is_low * WARP + lane) * 4 + 2 * is_low + t % 2];
}

KERNEL(SPAN, 4) ssd_dt_gradient(const __grid_constant__ dt_gradient_arguments a) {
    const scan_plan &plan = a.plan;
    uint32_t block = blockIdx.x;
    const int head = take_index(block, plan.heads);
    const int64_t part = block;
    const int span = take_index(block, plan.spans), row = block;
    const int start = span * SPAN, end = min(start + SPAN, plan.length), t = start + threadIdx.x;
    const bool has_halves = end - start > HALF_SPAN, is_late = threadIdx.x >= HALF_SPAN;
    await_earlier_kernels();
    admit_later_kernels();

    const extent own = extent_of(plan, row, t);
    const bool meets_state = own.first < 0, meets_dstate = own.end == SPAN;
    time_step now = {};
    float arriving = 0, to_dstate = 0, ddelta = 0, through = 0, self = 0;
    if (t < end) {
        const float *dots = a.sums.dots + dots_offset(plan, a.sums, row, head, 0) + t;
        const auto dot = [&](int64_t kind) { return dots[kind * plan.pitch]; };
        const step *steps = plan.span_steps + first_step(plan, row, head);
        const float log_decay = steps[t].log_decay, last = steps[end - 1].log_decay,
                    far = has_halves ? dot(FAR_DOTS) : 0;
        const float rows = dot(ROW_DOTS) + (is_late ? far : 0),
                    columns = dot(COLUMN_DOTS) + (is_late ? 0 : far);
        const float score = own_score(plan, row, head / plan.group_heads, t);
        self = dot(SELF_DOTS);
        now = time_step_at(a.steps, row, t, head);
        float from_state = 0;
        ROLLED
        for (int tile = 0; tile < a.sums.state_tiles; tile++) {
            const float2 parts =
                ((const float2 *)a.sums.overlaps)[(part * plan.heads + head) * a.sums.state_tiles + tile];
            from_state += dot(STATE_DOTS + 2 * tile + SIDE_C);
            to_dstate += dot(STATE_DOTS + 2 * tile + SIDE_B);
            through += parts.x + parts.y;
        }
        to_dstate = meets_dstate ? to_dstate * fast_exp2(last - log_decay) : 0;
        through = meets_state && meets_dstate ? through * fast_exp2(last) : 0;
        arriving = (meets_state ? from_state * fast_exp2(log_decay) : 0) + (rows - now.delta * columns);
        ddelta = to_dstate + columns + self * score;
    }
    const float leaving = __fmul_rn(now.delta, to_dstate);
    const float crossing = sum_in_sequence<true>(arriving, own).in_span +
                           (sum_in_sequence<false>(leaving, own).in_span - leaving) + through;
    /* Nothing crosses these steps, whatever rounding has left. */
    const bool is_cut = t >= end || (int)threadIdx.x == own.first || now.log_decay == MIN_LOG_DECAY;
    const float dexponent = is_cut ? 0 : crossing,
                ddt = now.slope == 0 ? 0 : (ddelta + now.rate * dexponent) * now.slope;
    if (t < end)
        write_float(a.ddt, offset_in(a.ddt, row, t, head), ddt);

    const float da = block_reduce<SPAN>(now.delta * dexponent), dbias = block_reduce<SPAN>(ddt),
                dd = block_reduce<SPAN>(a.x.data ? sum_dd(a, row, head, start, part) : self);
    if (threadIdx.x == 0) {
        a.da[blockIdx.x] = da;
        a.dbias[blockIdx.x] = dbias;
        if (!a.dd_has_width)
            a.dd[blockIdx.x] = dd;
    }
}
