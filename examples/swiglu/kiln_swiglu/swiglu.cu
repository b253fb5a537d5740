/* out = silu(gate) * up, and its gradients. A thread owns one vector of 16 bytes; the last may own less. */
#include "kiln/prelude.cuh"

using T = element<K_GATE>;

template <int N> DEVICE void forward(const T *gate, const T *up, T *out) {
    const packed<T, N> gates = load<N>(gate), ups = load<N>(up);
    float results[N];
    UNROLL
    for (int i = 0; i < N; i++) {
        const float g = item(gates, i);
        results[i] = g * sigmoid(g) * item(ups, i);
    }
    store(out, pack<T, N>(results));
}

template <int N> DEVICE void backward(const T *gate, const T *up, const T *dout, T *dgate, T *dup) {
    const packed<T, N> gates = load<N>(gate), ups = load<N>(up), douts = load<N>(dout);
    float dgates[N], dups[N];
    UNROLL
    for (int i = 0; i < N; i++) {
        const float g = item(gates, i), s = sigmoid(g);
        dgates[i] = item(douts, i) * item(ups, i) * (s + g * s * (1 - s));
        dups[i] = item(douts, i) * (g * s);
    }
    store(dgate, pack<T, N>(dgates));
    store(dup, pack<T, N>(dups));
}

DEVICE int64_t first_element() {
    await_earlier_kernels();
    admit_later_kernels();
    return ((int64_t)blockIdx.x * K_THREADS + threadIdx.x) * K_VECTOR;
}

KERNEL(K_THREADS) swiglu_forward(const T *gate, const T *up, T *out, int64_t count) {
    int64_t at = first_element();
    if (at + K_VECTOR <= count)
        return forward<K_VECTOR>(gate + at, up + at, out + at);
    ROLLED
    for (; at < count; at++)
        forward<1>(gate + at, up + at, out + at);
}

KERNEL(K_THREADS)
swiglu_backward(const T *gate, const T *up, const T *dout, T *dgate, T *dup, int64_t count) {
    int64_t at = first_element();
    if (at + K_VECTOR <= count)
        return backward<K_VECTOR>(gate + at, up + at, dout + at, dgate + at, dup + at);
    ROLLED
    for (; at < count; at++)
        backward<1>(gate + at, up + at, dout + at, dgate + at, dup + at);
}
