/* pinned() hides where a value came from. The compiler then works it out at this point and keeps it in a
 * register, where it would otherwise do so at each use: with 64-bit strides, ten instructions an element. */
#pragma once
#include "kiln/prelude.cuh"

DEVICE int pinned(int value) {
    uint32_t word = value;
    forget_derived(word);
    return word;
}

DEVICE float pinned(float value) {
    return __int_as_float(pinned(__float_as_int(value)));
}

template <typename E> DEVICE E *pinned(E *global) {
    uint32_t low = (uint64_t)global, high = (uint64_t)global >> 32;
    forget_derived(low), forget_derived(high);
    return (E *)__cvta_global_to_generic((uint64_t)high << 32 | low);
}
