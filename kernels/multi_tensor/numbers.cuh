/* Reads the options of a pass. */
#pragma once

#include "kiln/prelude.cuh"

#include "multi_tensor/arguments.h"

/* A number that cannot be on the device. */
template <typename T> DEVICE T host_value(const number &given) {
    if constexpr (sizeof(T) == 8)
        return given.value;
    else
        return given.rounded;
}

template <typename T> DEVICE T load_number(const number &given) {
    if (!given.device)
        return host_value<T>(given);
    if (given.dtype == 0x12002)
        return *(const float *)given.device;
    if (given.dtype == 0x12000)
        return (T) * (const int32_t *)given.device;
    if (given.dtype == 0x14000)
        return (T) * (const int64_t *)given.device;
    return (T) * (const double *)given.device;
}

DEVICE float &entry(const column &values, uint32_t item) {
    return values.data[item * values.stride];
}

DEVICE float square_root(float value) {
    return sqrtf(value);
}
DEVICE double square_root(double value) {
    return sqrt(value);
}
