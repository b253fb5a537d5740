/* Elements whose dtype is read at run time, so that a small tensor adds no variants of a kernel. A View is
 * any struct with `data` and `dtype`. */
#pragma once

#include "kiln/prelude.cuh"

namespace kiln {

constexpr int F16_DTYPE = 0x11002, F32_DTYPE = 0x12002, I64_DTYPE = 0x14000;

/* In these two the dtype is f32, f16 or bf16. An omitted tensor reads as zeros. */
template <typename View> DEVICE float load_float(const View &from, int64_t offset) {
    if (!from.data)
        return 0;
    if (from.dtype == F32_DTYPE)
        return ((const float *)from.data)[offset];
    const uint16_t bits = ((const uint16_t *)from.data)[offset];
    return from.dtype == F16_DTYPE ? widen(f16{bits}) : widen(bf16{bits});
}

template <typename View> DEVICE void store_float(const View &to, int64_t offset, float value) {
    if (to.dtype == F32_DTYPE)
        ((float *)to.data)[offset] = value;
    else
        ((uint16_t *)to.data)[offset] =
            to.dtype == F16_DTYPE ? narrow<f16>(value).bits : narrow<bf16>(value).bits;
}

/* The dtype is i32 or i64. */
template <typename View> DEVICE int64_t load_integer(const View &from, int64_t offset) {
    return from.dtype == I64_DTYPE ? ((const int64_t *)from.data)[offset]
                                   : ((const int32_t *)from.data)[offset];
}

} // namespace kiln
