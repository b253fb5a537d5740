#pragma once

#include "kiln/prelude.cuh"

#include "multi_tensor/arguments.h"

/* A number that cannot be on the device. */
template <typename T> DEVICE T known(const number &given) {
    if constexpr (sizeof(T) == 8)
        return given.value;
    else
        return given.rounded;
}

template <typename T> DEVICE T current(const number &given) {
    if (!given.device)
        return known<T>(given);
    if (given.dtype == 0x12002)
        return *(const float *)given.device;
    if (given.dtype == 0x12000)
        return (T) * (const int32_t *)given.device;
    if (given.dtype == 0x14000)
        return (T) * (const int64_t *)given.device;
    return (T) * (const double *)given.device;
}

DEVICE float &entry(const column &of, uint32_t item) {
    return of.data[item * of.stride];
}

DEVICE float root(float value) {
    return sqrtf(value);
}
DEVICE double root(double value) {
    return sqrt(value);
}
