/* The reductions. `all` and `any` are the min and the max of values that are 0 or 1. */
#pragma once

#include "kiln/prelude.cuh"

#include "grid/arguments.h"

DEVICE float identity_of(int kind) {
    return kind == KIND_MIN ? infinity() : kind == KIND_MAX ? -infinity() : kind == KIND_ALL;
}

/* A NaN on either side stays. */
struct combine_as {
    int kind;
    template <typename T> DEVICE T operator()(T a, T b) const {
        if (kind == KIND_SUM)
            return a + b;
        return (kind == KIND_MIN || kind == KIND_ALL ? a < b : a > b) || a != a ? a : b;
    }
    DEVICE float operator()(float a, float b) const {
        return kind == KIND_SUM                       ? a + b
               : kind == KIND_MIN || kind == KIND_ALL ? least_or_nan(a, b)
                                                      : greatest_or_nan(a, b);
    }
};
