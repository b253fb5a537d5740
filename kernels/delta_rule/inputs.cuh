/* How every kernel finds its sequence and reads the gates. The small tensors'
 * dtypes and the options are read at run time, so that they add no variants. */
#pragma once

#include "kiln/dtypes.cuh"

#include "delta_rule/arguments.h"

using namespace kiln;

constexpr float LOG2_E = 1.4426950408889634f, L2NORM_EPSILON = 1e-6f;

/* An element of any floating dtype. Nothing waits for its load before value(), so that several overlap. */
struct loaded_number {
    uint32_t bits;
    int32_t dtype;

    DEVICE float value() const {
        return dtype == F16_DTYPE ? f16_bits_to_float(bits)
                                  : __uint_as_float(dtype == F32_DTYPE ? bits : bits << 16);
    }
};

/* 0 if the tensor is omitted, or the element does not exist. */
template <typename View>
DEVICE loaded_number load_number(const View &from, int64_t offset, bool exists = true) {
    loaded_number number = {0, from.dtype};
    if (exists && from.data && from.dtype == F32_DTYPE)
        number.bits = ((const uint32_t *)from.data)[offset];
    if (exists && from.data && from.dtype != F32_DTYPE)
        number.bits = ((const uint16_t *)from.data)[offset];
    return number;
}

/* ---- Sequences ---- */

struct token_range {
    int32_t batch, start, count;
};

/* Unsigned indices take half the instructions to multiply by a stride. */
DEVICE int64_t offset_of(const token_view &view, const token_range &tokens, uint32_t token, uint32_t head,
                         uint32_t channel = 0) {
    return (uint32_t)tokens.batch * view.batch + (tokens.start + token) * view.token + head * view.head +
           channel * view.channel;
}

DEVICE int64_t offset_of(const state_view &view, uint32_t sequence, uint32_t head, uint32_t key,
                         uint32_t value) {
    return sequence * view.sequence + head * view.head + key * view.key + value * view.value;
}

DEVICE int32_t bound_at(const vector_view &cu_seqlens, int32_t index, int32_t length) {
    const int64_t bound = load_integer(cu_seqlens, index * cu_seqlens.stride);
    return bound < 0 ? 0 : bound > length ? length : bound;
}

DEVICE token_range sequence_at(const rule_inputs &in, int32_t sequence) {
    if (!in.cu_seqlens.data)
        return {sequence, 0, in.length};
    const int32_t start = bound_at(in.cu_seqlens, sequence, in.length);
    return {0, start, max(bound_at(in.cu_seqlens, sequence + 1, in.length) - start, 0)};
}

/* Takes the fastest axis, of `size` entries, off a linear index. */
DEVICE int32_t take_axis(uint32_t &index, divisor size) {
    const uint32_t whole = index;
    index = divide(whole, size);
    return whole - index * size.value;
}

/* ---- Gates ---- */

DEVICE float beta_of(const rule_inputs &in, float raw) {
    return in.beta_scale * (!in.beta.data ? 1.0f : in.beta_sigmoid ? sigmoid(raw) : raw);
}

/* A head's parameters of the fused gate. */
struct gate {
    loaded_number a_log = {}, dt_bias = {};
    bool is_fused;

    DEVICE gate(const rule_inputs &in, uint32_t head) : is_fused(in.a_log.data) {
        if (is_fused) {
            a_log = load_number(in.a_log, head * in.a_log.stride);
            dt_bias = load_number(in.dt_bias, head * in.dt_bias.stride);
        }
    }
    DEVICE float rate() const {
        return -expf(a_log.value());
    }
    DEVICE float log_decay(float g) const {
        if (!is_fused)
            return g;
        const float x = g + dt_bias.value();
        return rate() * (fmaxf(x, 0) + log1pf(expf(-fabsf(x))));
    }
    DEVICE float derivative(float g) const {
        return rate() * sigmoid(g + dt_bias.value());
    }
};

DEVICE float norm_factor(const rule_inputs &in, float squares) {
    return in.l2norm ? rsqrtf(squares + L2NORM_EPSILON) : 1.0f;
}
