/* What the kernels of the chunked scan share. docs/ssd.md says how they fit together. */
#pragma once

#include "kiln/dtypes.cuh"
#include "kiln/tiles.cuh"
#include "ssd/arguments.h"

using namespace kiln;

/* Takes the innermost index off a flat one. */
DEVICE int take_index(uint32_t &flat, uint32_t count) {
    const uint32_t index = flat % count;
    flat /= count;
    return index;
}

/* This form lets the compiler keep the results in uniform registers. */
DEVICE int take_index(uint32_t &flat, divisor count) {
    const uint32_t quotient = divide(flat, count), index = flat - quotient * count.value;
    flat = quotient;
    return index;
}

DEVICE int64_t offset_in(const view &tensor, int i, int j = 0, int k = 0, int l = 0) {
    return i * tensor.strides[0] + j * tensor.strides[1] + k * tensor.strides[2] + l * tensor.strides[3];
}

/* An omitted tensor reads as zeros. */
DEVICE float read_float(const view &from, int i, int j = 0, int k = 0, int l = 0) {
    return load_float(from, offset_in(from, i, j, k, l));
}

DEVICE int64_t read_integer(const view &from, int i, int j = 0) {
    return load_integer(from, offset_in(from, i, j));
}

/* Steps `first` to `end` of a tensor, and `columns` columns of them, from the element at `offset`. */
template <typename T>
DEVICE global_tile<T> steps_of(const view &tensor, int64_t offset, uint32_t first, int end, int columns) {
    const uint32_t stride = tensor.strides[1] & MAX_STEP_STRIDE, bytes = stride * sizeof(T);
    return {(T *)((char *)((T *)tensor.data + offset) + (uint64_t)first * bytes),
            stride,
            1,
            end - (int)first,
            columns,
            true};
}

/* The same for one head or group, from `column` to `columns`. */
template <typename T>
DEVICE global_tile<T> steps_of(const view &tensor, int row, int first, int end, int head, int column,
                               int columns) {
    return steps_of<T>(tensor, offset_in(tensor, row, 0, head) + column, first, end, columns - column);
}

/* Where a head's steps start in the plan's tables. */
DEVICE int64_t first_step(const scan_plan &plan, int row, int head) {
    return ((int64_t)row * plan.heads + head) * plan.pitch;
}

/* Where a head's (width, padded_states) matrix starts among the checkpoints. */
DEVICE int64_t checkpoint_offset(const scan_plan &plan, int row, int span, int head) {
    return (((int64_t)row * plan.spans + span) * plan.heads + head) * plan.width * plan.padded_states;
}

DEVICE extent extent_of(const scan_plan &plan, int row, int t) {
    return plan.extents && t < plan.pitch ? plan.extents[(int64_t)row * plan.pitch + t] : extent{-1, SPAN};
}

/* ---- Accumulators in memory lie as the lanes hold them, so that they move in whole vectors. ---- */

constexpr int SUMS = 16 * 16;

DEVICE accumulator load_sums(const float *from) {
    const float4 low = ((const float4 *)from)[lane_id()], high = ((const float4 *)from)[WARP + lane_id()];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

DEVICE void store_sums(float *to, const accumulator &from) {
    ((float4 *)to)[lane_id()] = {from[0], from[1], from[2], from[3]};
    ((float4 *)to)[WARP + lane_id()] = {from[4], from[5], from[6], from[7]};
}

/* The place of fragment (i, j) in a lower triangle. */
DEVICE int in_triangle(int i, int j) {
    return i * (i + 1) / 2 + j;
}

DEVICE int64_t scores_offset(const scan_plan &plan, int row, int group, int chunk) {
    return (((int64_t)row * plan.groups + group) * (plan.pitch / CHUNK) + chunk) * (CHUNK_SCORES * SUMS);
}

/* A lane's elements lie in two rows and four columns of a fragment. These say in which. */
DEVICE int own_row(int i) {
    return i / 2 % 2;
}
DEVICE int own_column(int i) {
    return i % 2 + i / 4 * 2;
}

DEVICE step load_step(const step *from) {
    const float2 both = *(const float2 *)from;
    return {both.x, both.y};
}

/* The steps of a lane's rows and columns, where the fragment starts at `first`. */
DEVICE void load_row_steps(step (&to)[2], const step *first) {
    UNROLL
    for (int i = 0; i < 2; i++)
        to[i] = load_step(first + row_of(2 * i));
}
DEVICE void load_column_steps(step (&to)[4], const step *first) {
    UNROLL
    for (int i = 0; i < 4; i += 2) {
        const float4 pair = *(const float4 *)&first[column_of(2 * i)];
        to[i] = {pair.x, pair.y};
        to[i + 1] = {pair.z, pair.w};
    }
}
