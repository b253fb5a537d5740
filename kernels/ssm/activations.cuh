/* The functions of one step that the scan and the update share. Exponentials limit the scan, so each of these
 * takes as few as it can. */
#pragma once
#include "kiln/prelude.cuh"

constexpr float LOG2_E = 1.4426950408889634f, LN_2 = 0.6931471805599453f;

/* max(x, 0) + log(1 + e), where e = exp(-|x|). The polynomial is log(1 + e) / e on [0, 1], to 2e-7 of its
 * value: time steps are often 1e-3, and log(1 + e) would lose half their digits. */
DEVICE float softplus(float x) {
    const float e = fast_exp2(-fabsf(x) * LOG2_E);
    float ratio = -0.00877893344f;
    ratio = fmaf(ratio, e, 0.0449865682f);
    ratio = fmaf(ratio, e, -0.109022814f);
    ratio = fmaf(ratio, e, 0.17847202f);
    ratio = fmaf(ratio, e, -0.245368641f);
    ratio = fmaf(ratio, e, 0.332840635f);
    ratio = fmaf(ratio, e, -0.499981803f);
    ratio = fmaf(ratio, e, 1.0f);
    return fmaf(ratio, e, fmaxf(x, 0.0f));
}

/* The derivative of softplus from its result y: 1 - exp(-y), by its series where that would cancel. */
DEVICE float softplus_derivative(float y) {
    const float series =
        y * fmaf(y, fmaf(y, fmaf(y, fmaf(y, 1.0f / 120, -1.0f / 24), 1.0f / 6), -0.5f), 1.0f);
    return y < 0.2f ? series : 1.0f - fast_exp2(-y * LOG2_E);
}

DEVICE float silu(float x) {
    return x * sigmoid(x);
}
