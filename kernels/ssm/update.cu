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

constexpr int VECTOR = K_VECTOR, LANES = K_LANES, CHANNELS = K_CHANNELS;
typedef element<K_STATE> state_type;

template <int DTYPE>
DEVICE element<DTYPE> *address_in(const update_view &view, int64_t batch, uint32_t head, uint32_t channel) {
    return (element<DTYPE> *)view.data + batch * view.batch + head * view.head + channel * view.channel;
}

template <int DTYPE>
DEVICE float read(const update_view &view, uint32_t batch, uint32_t head, uint32_t channel) {
    if constexpr (DTYPE)
        return widen(*address_in<DTYPE>(view, batch, head, channel));
    else
        return 0;
}

template <int DTYPE> DEVICE int64_t entry_of(const update_view &indices, uint32_t batch) {
    if constexpr (DTYPE)
        return *address_in<DTYPE>(indices, batch, 0, 0);
    else
        return batch;
}

template <typename E> DEVICE void read_states(const E *row, int64_t stride, int first, float *values) {
    packed<E, VECTOR> vector;
    if (K_ALIGNED)
        vector = load<VECTOR>(row + first);
    UNROLL
    for (int i = 0; i < VECTOR; i++)
        values[i] = K_ALIGNED ? item(vector, i) : widen(row[(first + i) * stride]);
}

KERNEL(UPDATE_THREADS) ssm_update(const __grid_constant__ update_arguments a) {
    const uint32_t warp = blockIdx.x * (UPDATE_THREADS / WARP) + threadIdx.x / WARP;
    const uint32_t head_index = divide(warp, a.head_warps), batch = divide(head_index, a.heads);
    const uint32_t head = head_index - batch * a.heads.value, group = divide(head, a.group_heads);
    const int first_channel =
        (warp - head_index * a.head_warps.value) * (WARP / LANES * CHANNELS) + threadIdx.x % WARP / LANES;
    const int lane = threadIdx.x % LANES;
    await_earlier_kernels();
    admit_later_kernels();
    if (warp >= a.warps)
        return;
    const int64_t entry = entry_of<K_INDICES>(a.indices, batch);
    const bool is_in_pool = !K_INDICES || (entry >= 0 && entry < a.pool);

    /* Threads past the head's end repeat its last channel, so that no load is conditional. They store
     * nothing. */
    int channel[CHANNELS];
    bool exists[CHANNELS];
    float x[CHANNELS], z[CHANNELS], dt[CHANNELS], D[CHANNELS], rate[CHANNELS], y[CHANNELS] = {};
    UNROLL
    for (int k = 0; k < CHANNELS; k++) {
        exists[k] = first_channel + k * (WARP / LANES) < a.width;
        channel[k] = min(first_channel + k * (WARP / LANES), a.width - 1);
        const int own = K_ONE_STEP ? 0 : channel[k];
        x[k] = read<K_X>(a.x, batch, head, channel[k]);
        z[k] = read<K_Z>(a.z, batch, head, channel[k]);
        dt[k] = read<K_DT>(a.dt, batch, head, own) + read<K_BIAS>(a.bias, 0, head, own);
        D[k] = read<K_D>(a.D, 0, head, own);
        rate[k] = K_ONE_DECAY ? read<K_A>(a.A, 0, head, own) : 0;
    }

    for (int first = lane * VECTOR; is_in_pool && first < a.states; first += LANES * VECTOR) {
        state_type *address[CHANNELS];
        packed<state_type, VECTOR> before[CHANNELS];
        float A[CHANNELS][VECTOR], B[VECTOR], C[VECTOR];
        UNROLL
        for (int k = 0; k < CHANNELS; k++) {
            address[k] = address_in<K_STATE>(a.state, entry, head, channel[k]) +
                         first * (VECTOR > 1 ? 1 : a.state.state);
            before[k] = exists[k] ? load<VECTOR>(address[k]) : packed<state_type, VECTOR>{};
            if (!K_ONE_DECAY)
                read_states(address_in<K_A>(a.A, 0, head, channel[k]), a.A.state, first, A[k]);
        }
        read_states(address_in<K_B>(a.B, batch, group, 0), a.B.state, first, B);
        read_states(address_in<K_C>(a.C, batch, group, 0), a.C.state, first, C);
        UNROLL
        for (int k = 0; k < CHANNELS; k++) {
            const float step = K_SOFTPLUS ? softplus(dt[k]) : dt[k], input = step * x[k];
            const float one_decay = fast_exp2(step * LOG2_E * rate[k]);
            float s[VECTOR];
            UNROLL
            for (int i = 0; i < VECTOR; i++) {
                const float decay = K_ONE_DECAY ? one_decay : fast_exp2(step * LOG2_E * A[k][i]);
                s[i] = fmaf(decay, item(before[k], i), input * B[i]);
                y[k] = fmaf(C[i], s[i], y[k]);
            }
            if (exists[k])
                store(address[k], pack<state_type, VECTOR>(s));
        }
        if (!K_LONG)
            break;
    }

    UNROLL
    for (int k = 0; k < CHANNELS; k++) {
        const float sum = warp_reduce<LANES>(y[k]), ungated = K_D ? fmaf(D[k], x[k], sum) : sum;
        if (lane == 0 && exists[k])
            *address_in<K_X>(a.out, batch, head, channel[k]) =
                narrow<element<K_X>>(is_in_pool ? ungated * (K_Z ? silu(z[k]) : 1.0f) : 0.0f);
    }
}
