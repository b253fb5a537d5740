/* state = exp(dt A) state + dt x B;  out = (C . state + D x) silu(z).
 *
 * A warp owns neighbouring channels of one head, or of one group in Mamba-1. K_LANES lanes share a channel,
 * each with vectors of K_VECTOR states, and a thread has K_CHANNELS channels, whose loads are all in flight
 * at once.
 *
 * K_STATE, K_X, K_DT, K_A, ...   each tensor's dtype, or 0 if it is omitted
 * K_ONE_DECAY                    A is the same for all states of a channel, as in Mamba-2
 * K_ONE_STEP                     so are A, dt, D and the bias for all channels of a head
 * K_ALIGNED                      A, B and C can be read in vectors too
 * K_LONG                         the lanes need several vectors each */
#include "kiln/prelude.cuh"

#include "ssm/activations.cuh"
#include "ssm/arguments.h"
#include "ssm/pinned.cuh"

constexpr int VECTOR = K_VECTOR, LANES = K_LANES, CHANNELS = K_CHANNELS;
typedef element<K_STATE> state_type;

/* One head of a tensor, which reads as zeros if it is omitted. */
template <int DTYPE> struct head_of {
    typedef element<DTYPE ? DTYPE : K_X> E;
    const update_view &view;
    E *const data;

    DEVICE head_of(const update_view &view, uint32_t batch, uint32_t head)
        : view(view), data(DTYPE ? pinned((E *)view.data + batch * view.batch + head * view.head) : nullptr) {
    }

    DEVICE E *at(uint32_t channel) const {
        return data + channel * view.channel;
    }
    DEVICE float operator[](uint32_t channel) const {
        return DTYPE ? widen(*at(channel)) : 0;
    }
    DEVICE void read_states(uint32_t channel, int first, bool is_wanted, float *values) const {
        packed<E, VECTOR> vector = {};
        if (K_ALIGNED && is_wanted)
            vector = load<VECTOR>(at(channel) + first);
        UNROLL
        for (int i = 0; i < VECTOR; i++)
            values[i] =
                K_ALIGNED || !is_wanted ? item(vector, i) : widen(at(channel)[(first + i) * view.state]);
    }
};

template <int DTYPE> DEVICE int64_t entry_of(const update_view &indices, uint32_t batch) {
    if constexpr (DTYPE)
        return ((const element<DTYPE> *)indices.data)[batch * indices.batch];
    else
        return batch;
}

KERNEL(UPDATE_THREADS, 5) ssm_update(const __grid_constant__ update_arguments a) {
    const uint32_t warp = blockIdx.x * (UPDATE_THREADS / WARP) + threadIdx.x / WARP;
    const uint32_t head_index = divide(warp, a.head_warps), batch = divide(head_index, a.heads);
    const uint32_t head = head_index - batch * a.heads.value, group = divide(head, a.group_heads);
    const int first_channel =
        (warp - head_index * a.head_warps.value) * (WARP / LANES * CHANNELS) + threadIdx.x % WARP / LANES;
    const int lane = threadIdx.x % LANES;
    /* A small batch waits on latency alone, so addresses are found while the earlier kernel still runs. */
    const head_of<K_STATE> pool(a.state, 0, head);
    const head_of<K_X> xs(a.x, batch, head), out(a.out, batch, head);
    const head_of<K_Z> zs(a.z, batch, head);
    const head_of<K_DT> dts(a.dt, batch, head);
    const head_of<K_BIAS> biases(a.bias, 0, head);
    const head_of<K_D> Ds(a.D, 0, head);
    const head_of<K_A> As(a.A, 0, head);
    const head_of<K_B> Bs(a.B, batch, group);
    const head_of<K_C> Cs(a.C, batch, group);
    if (warp >= a.warps)
        return;
    await_earlier_kernels();
    admit_later_kernels();
    const int64_t entry = entry_of<K_INDICES>(a.indices, batch);
    const bool is_in_pool = !K_INDICES || (entry >= 0 && entry < a.pool);
    const int64_t entry_offset = (is_in_pool ? entry : 0) * a.state.batch;

    /* Threads past the head's end repeat its last channel, so that no load needs a branch. They store
     * nothing. */
    int channel[CHANNELS];
    bool exists[CHANNELS];
    float x[CHANNELS], z[CHANNELS], dt[CHANNELS], D[CHANNELS], rate[CHANNELS], y[CHANNELS] = {};
    UNROLL
    for (int k = 0; k < CHANNELS; k++) {
        exists[k] = first_channel + k * (WARP / LANES) < a.width;
        channel[k] = min(first_channel + k * (WARP / LANES), a.width - 1);
        const int own = K_ONE_STEP ? 0 : channel[k];
        x[k] = xs[channel[k]];
        z[k] = zs[channel[k]];
        dt[k] = dts[own] + biases[own];
        D[k] = Ds[own];
        rate[k] = K_ONE_DECAY ? As[own] : 0;
    }

    int start = 0;
    do {
        const int first = start + lane * VECTOR;
        const bool has_states = is_in_pool && first < a.states;
        state_type *address[CHANNELS];
        packed<state_type, VECTOR> before[CHANNELS];
        float A[CHANNELS][VECTOR], B[VECTOR], C[VECTOR];
        UNROLL
        for (int k = 0; k < CHANNELS; k++) {
            address[k] =
                pinned(pool.at(channel[k]) + entry_offset + first * (VECTOR > 1 ? 1 : a.state.state));
            before[k] = has_states && exists[k] ? load<VECTOR>(address[k]) : packed<state_type, VECTOR>{};
            if (!K_ONE_DECAY)
                As.read_states(channel[k], first, has_states, A[k]);
        }
        Bs.read_states(0, first, has_states, B);
        Cs.read_states(0, first, has_states, C);
        UNROLL
        for (int k = 0; k < CHANNELS; k++) {
            const float step = K_SOFTPLUS ? softplus(dt[k]) : dt[k], input = step * x[k];
            const float one_decay = fast_exp2(step * LOG2_E * rate[k]);
            float s[VECTOR], sum = y[k];
            UNROLL
            for (int i = 0; i < VECTOR; i++) {
                const float decay = K_ONE_DECAY ? one_decay : fast_exp2(step * LOG2_E * A[k][i]);
                s[i] = fmaf(decay, item(before[k], i), input * B[i]);
                sum = fmaf(C[i], s[i], sum);
            }
            y[k] = has_states ? sum : y[k];
            const packed<state_type, VECTOR> after = pack<state_type, VECTOR>(s);
            if (has_states && exists[k])
                store(address[k], after);
        }
        start += LANES * VECTOR;
    } while (K_LONG && start < a.states);

    UNROLL
    for (int k = 0; k < CHANNELS; k++) {
        const float sum = warp_reduce<LANES>(y[k]), ungated = K_D ? fmaf(D[k], x[k], sum) : sum;
        const float result = pinned(is_in_pool ? ungated * (K_Z ? silu(z[k]) : 1.0f) : 0.0f);
        if (lane == 0 && exists[k])
            *out.at(channel[k]) = narrow<element<K_X>>(result);
    }
}
