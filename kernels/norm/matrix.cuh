/* Finds and converts the elements of tensors that are seen as one matrix of rows.
 *
 * K_ROW_AXES     axes that count rows
 * K_COLUMN_AXES  axes that count columns; 0 where every row is dense
 * K_GROUPED      consecutive rows are the groups of a wider one, and each group has its own weight and bias
 */
#pragma once

#include "kiln/prelude.cuh"
#include "norm/arguments.h"

/* A dtype of 0 stands for an omitted tensor. */
template <int DTYPE> using element_or_float = element<DTYPE ? DTYPE : 0x12002>;

template <int FIRST, int COUNT>
DEVICE int64_t offset_along(const matrix_shape &shape, const matrix_view &view, uint32_t index) {
    int64_t offset = 0;
    UNROLL
    for (int axis = FIRST; axis < FIRST + COUNT - 1; axis++) {
        const uint32_t outer = divide(index, shape.axes[axis]);
        offset += (index - outer * shape.axes[axis].value) * view.strides[axis];
        index = outer;
    }
    return offset + index * view.strides[FIRST + COUNT - 1];
}

template <int DTYPE>
DEVICE element_or_float<DTYPE> *in_first_row(const matrix_shape &shape, const matrix_view &view,
                                             int64_t column) {
    if constexpr (K_COLUMN_AXES > 0)
        column = offset_along<K_ROW_AXES, K_COLUMN_AXES>(shape, view, column);
    return (element_or_float<DTYPE> *)view.data + column;
}

template <int DTYPE>
DEVICE element_or_float<DTYPE> *at(const matrix_shape &shape, const matrix_view &view, uint32_t row,
                                   int64_t column) {
    return in_first_row<DTYPE>(shape, view, column) + offset_along<0, K_ROW_AXES>(shape, view, row);
}

DEVICE uint32_t group_of(const matrix_shape &shape, uint32_t row) {
    return K_GROUPED ? row - divide(row, shape.axes[0]) * shape.axes[0].value : 0;
}

/* In the weight or the bias. */
template <int DTYPE>
DEVICE element_or_float<DTYPE> *parameter_at(const matrix_shape &shape, const matrix_view &view,
                                             uint32_t group, int64_t column) {
    return in_first_row<DTYPE>(shape, view, column) + group * view.strides[0];
}

template <typename Number> DEVICE Number value_of(const scalar &both) {
    return sizeof(Number) == 8 ? (Number)both.f64 : (Number)both.f32;
}

template <typename T, int N, typename Number> DEVICE packed<T, N> rounded(const Number (&values)[N]) {
    real<T> converted[N];
    UNROLL
    for (int i = 0; i < N; i++)
        converted[i] = values[i];
    return pack<T, N>(converted);
}
