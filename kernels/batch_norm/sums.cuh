/* How partial sums combine, and what they finally give.
 *
 * K_GRADIENTS  the sums are those of the gradients, and not of the statistics
 * K_WEIGHT     the dtype of dweight and dbias */
#pragma once

#include "batch_norm/channels.cuh"

/* The same elements, measured from another centre. Keeping the centre near the mean keeps the squares
 * small, and `first` holds what rounding leaves over, so a large mean costs no accuracy. */
DEVICE partial_sums recentred(const partial_sums &sums, float centre) {
    const float shift = centre - sums.centre, first = sums.first - sums.count * shift;
    return {sums.count, centre, first, sums.second - shift * (sums.first + first)};
}

DEVICE partial_sums combined(partial_sums a, partial_sums b) {
    const float count = a.count + b.count;
    if constexpr (!K_GRADIENTS) {
        const float between = a.centre + (b.centre - a.centre) * (b.count * fast_reciprocal(fmaxf(count, 1)));
        a = recentred(a, a.count == 0 ? b.centre : between);
        b = recentred(b, a.centre);
    }
    return {count, a.centre, a.first + b.first, a.second + b.second};
}

/* Combines the lanes of a warp that are a multiple of APART apart. The first of them gets the result. */
template <int APART> DEVICE partial_sums combined_in_warp(partial_sums sums) {
    UNROLL
    for (int distance = WARP / 2; distance >= APART; distance /= 2) {
        const auto other = [&](float value) { return __shfl_xor_sync(ALL_LANES, value, distance); };
        sums = combined(sums, {K_GRADIENTS ? 0 : other(sums.count), K_GRADIENTS ? 0 : other(sums.centre),
                               other(sums.first), other(sums.second)});
    }
    return sums;
}

DEVICE void write_results(const sum_results &to, uint32_t channel, const partial_sums &sums) {
    if constexpr (K_GRADIENTS) {
        typedef element<K_WEIGHT> Weight;
        channel_at(to.first, channel) = sums.first;
        channel_at(to.second, channel) = sums.second;
        if (to.dweight.data)
            channel_at<Weight>(to.dweight, channel) =
                narrow<Weight>(sums.second * channel_at(to.inv_std, channel));
        if (to.dbias.data)
            channel_at<Weight>(to.dbias, channel) = narrow<Weight>(sums.first);
    } else {
        const float count = fmaxf(sums.count, 1), shift = sums.first / count;
        channel_at(to.first, channel) = sums.centre + shift;
        channel_at(to.second, channel) = max_of()(sums.second / count - shift * shift, 0.0f);
    }
}
