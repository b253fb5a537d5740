/* Reads and writes the elements of a tensor in host memory as doubles, for CPU providers and tests.
 * `offset` counts elements from kiln_data. Of a complex element they reach the real part alone. */
#ifndef KILN_ELEMENTS_H
#define KILN_ELEMENTS_H

#include "half.h"
#include "kiln.h"

static inline double kiln_from_f8(kiln_dtype dtype, uint8_t bits) {
    if (dtype == KILN_F8E5M2)
        return kiln_from_f16((kiln_f16)(bits << 8));
    /* In an f16's places, the bias is 8 too large. */
    return (bits & 0x7f) == 0x7f ? kiln_from_f16(0x7fff)
                                 : 256 * kiln_from_f16((kiln_f16)((bits & 0x80) << 8 | (bits & 0x7f) << 7));
}

/* Rounds to nearest even. Past the largest number comes infinity, or for KILN_F8E4M3 NaN. */
static inline uint8_t kiln_to_f8(kiln_dtype dtype, double value) {
    const int largest = dtype == KILN_F8E5M2 ? 0x7b : 0x7e, sign = kiln_to_f16(value) >> 8 & 0x80;
    const double size = sign ? -value : value;
    int bits = 0;
    if (value != value)
        return 0x7f;
    for (int bit = 64; bit; bit /= 2)
        if (bits + bit <= largest && kiln_from_f8(dtype, (uint8_t)(bits + bit)) <= size)
            bits += bit;
    const int below = bits - (bits == largest);
    const double gap = kiln_from_f8(dtype, (uint8_t)(below + 1)) - kiln_from_f8(dtype, (uint8_t)below);
    const double tie = kiln_from_f8(dtype, (uint8_t)bits) + gap / 2;
    return (uint8_t)(sign | (bits + (size > tie || (size == tie && bits % 2))));
}

/* A view of a complex tensor through which kiln_get and kiln_set reach the imaginary parts. */
static inline kiln_tensor kiln_imaginary(const kiln_tensor *tensor) {
    kiln_tensor parts = *tensor;
    parts.byte_offset += (uint64_t)kiln_dtype_bytes(tensor->dtype) / 2;
    return parts;
}

static inline double kiln_get(const kiln_tensor *tensor, int64_t offset) {
    const void *data = kiln_data(tensor);
    switch (tensor->dtype) {
    case KILN_F32:
        return ((const float *)data)[offset];
    case KILN_F16:
        return kiln_from_f16(((const kiln_f16 *)data)[offset]);
    case KILN_BF16:
        return kiln_from_bf16(((const kiln_bf16 *)data)[offset]);
    case KILN_F64:
        return ((const double *)data)[offset];
    case KILN_I64:
        return (double)((const int64_t *)data)[offset];
    case KILN_I32:
        return ((const int32_t *)data)[offset];
    case KILN_I16:
        return ((const int16_t *)data)[offset];
    case KILN_I8:
        return ((const int8_t *)data)[offset];
    case KILN_U32:
        return ((const uint32_t *)data)[offset];
    case KILN_F8E4M3:
    case KILN_F8E5M2:
        return kiln_from_f8(tensor->dtype, ((const uint8_t *)data)[offset]);
    case KILN_C64:
        return ((const float *)data)[2 * offset];
    case KILN_C128:
        return ((const double *)data)[2 * offset];
    default:
        return ((const uint8_t *)data)[offset];
    }
}

/* Floating dtypes round to nearest even. For the others, `value` must be in range. */
static inline void kiln_set(const kiln_tensor *tensor, int64_t offset, double value) {
    void *data = kiln_data(tensor);
    switch (tensor->dtype) {
    case KILN_F32:
        ((float *)data)[offset] = (float)value;
        break;
    case KILN_F16:
        ((kiln_f16 *)data)[offset] = kiln_to_f16(value);
        break;
    case KILN_BF16:
        ((kiln_bf16 *)data)[offset] = kiln_to_bf16(value);
        break;
    case KILN_F64:
        ((double *)data)[offset] = value;
        break;
    case KILN_I64:
        ((int64_t *)data)[offset] = (int64_t)value;
        break;
    case KILN_I32:
        ((int32_t *)data)[offset] = (int32_t)value;
        break;
    case KILN_I16:
        ((int16_t *)data)[offset] = (int16_t)value;
        break;
    case KILN_U32:
        ((uint32_t *)data)[offset] = (uint32_t)value;
        break;
    case KILN_F8E4M3:
    case KILN_F8E5M2:
        ((uint8_t *)data)[offset] = kiln_to_f8(tensor->dtype, value);
        break;
    case KILN_C64:
        ((float *)data)[2 * offset] = (float)value;
        break;
    case KILN_C128:
        ((double *)data)[2 * offset] = value;
        break;
    default:
        ((uint8_t *)data)[offset] = (uint8_t)(int32_t)value;
    }
}

#endif
