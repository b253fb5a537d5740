/* The reference: each step as the definition gives it, in double. */
#include "batch_norm.h"

#include "common/cpu.h"

#include <math.h>

static double get(const kiln_call *call, int32_t param, int64_t index) {
    return get_element(tensor_at(call, param), index);
}

static void set(const kiln_call *call, int32_t param, int64_t index, double value) {
    set_element(tensor_at(call, param), index, value);
}

/* x as (outer, channels, inner), where a position counts through outer and inner. */
typedef struct extent {
    int64_t channels, positions, inner;
} extent;

static extent extent_of(const kiln_call *call) {
    const kiln_tensor *x = tensor_at(call, X);
    extent e = {channel_count(call), position_count(call), 1};
    for (int32_t axis = channel_axis(call) + 1; axis < x->ndim; axis++)
        e.inner *= x->shape[axis];
    return e;
}

static int64_t index_of(extent e, int64_t channel, int64_t position) {
    return (position / e.inner * e.channels + channel) * e.inner + position % e.inner;
}

kiln_status cpu_statistics(const kiln_call *call) {
    const extent e = extent_of(call);
    const double count = (double)max64(e.positions, 1);
    for (int64_t channel = 0; channel < e.channels; channel++) {
        double sum = 0, squares = 0;
        for (int64_t position = 0; position < e.positions; position++)
            sum += get(call, X, index_of(e, channel, position));
        for (int64_t position = 0; position < e.positions; position++) {
            const double distance = get(call, X, index_of(e, channel, position)) - sum / count;
            squares += distance * distance;
        }
        set(call, MEAN, channel, sum / count);
        set(call, VAR, channel, squares / count);
    }
    return KILN_OK;
}

static double total_count(const kiln_call *call, int32_t counts) {
    double total = 0;
    for (int64_t rank = 0; rank < tensor_at(call, counts)->shape[0]; rank++)
        total += fmax(get(call, counts, rank), 0);
    return total;
}

kiln_status cpu_merge(const kiln_call *call) {
    const int64_t ranks = tensor_at(call, RANK_MEANS)->shape[0],
                  channels = tensor_at(call, RANK_MEANS)->shape[1];
    const double total = total_count(call, RANK_COUNTS);
    for (int64_t channel = 0; channel < channels; channel++) {
        double mean = 0, squares = 0;
        for (int64_t rank = 0, index = channel; rank < ranks; rank++, index += channels)
            if (get(call, RANK_COUNTS, rank) > 0)
                mean += get(call, RANK_COUNTS, rank) * get(call, RANK_MEANS, index) / total;
        for (int64_t rank = 0, index = channel; rank < ranks; rank++, index += channels) {
            const double distance = get(call, RANK_MEANS, index) - mean;
            if (get(call, RANK_COUNTS, rank) > 0)
                squares += get(call, RANK_COUNTS, rank) * (get(call, RANK_VARS, index) + distance * distance);
        }
        set(call, MERGED_MEAN, channel, mean);
        set(call, MERGED_VAR, channel, total > 1 ? squares / (total - 1) : (double)NAN);
        set(call, MERGED_INV_STD, channel, 1 / sqrt(squares / fmax(total, 1) + call->args[EPS].as.real));
    }
    return KILN_OK;
}

static double centred(const kiln_call *call, int64_t channel, int64_t index) {
    return get(call, X, index) - get(call, MEAN, channel);
}

static double gain(const kiln_call *call, int64_t channel) {
    return get(call, INV_STD, channel) * (tensor_at(call, WEIGHT) ? get(call, WEIGHT, channel) : 1);
}

static double before_relu(const kiln_call *call, extent e, int64_t index) {
    const int64_t channel = index / e.inner % e.channels;
    return centred(call, channel, index) * gain(call, channel) + get(call, BIAS, channel) +
           get(call, Z, index);
}

kiln_status cpu_forward(const kiln_call *call) {
    const extent e = extent_of(call);
    for (int64_t index = 0; index < e.channels * e.positions; index++) {
        const double y = before_relu(call, e, index);
        set(call, Y, index, flag_at(call, RELU) && y <= 0 ? 0 : y);
    }
    return KILN_OK;
}

kiln_status cpu_relu_backward(const kiln_call *call) {
    const extent e = extent_of(call);
    for (int64_t index = 0; index < e.channels * e.positions; index++)
        set(call, RELU_DX, index, before_relu(call, e, index) <= 0 ? 0 : get(call, RELU_DY, index));
    return KILN_OK;
}

kiln_status cpu_reduce(const kiln_call *call) {
    const extent e = extent_of(call);
    for (int64_t channel = 0; channel < e.channels; channel++) {
        double sum_dy = 0, sum_dy_xmu = 0;
        for (int64_t position = 0; position < e.positions; position++) {
            const int64_t index = index_of(e, channel, position);
            const double dy = get(call, DY, index);
            sum_dy += dy;
            sum_dy_xmu += dy * centred(call, channel, index);
        }
        set(call, SUM_DY, channel, sum_dy);
        set(call, SUM_DY_XMU, channel, sum_dy_xmu);
        set(call, DWEIGHT, channel, sum_dy_xmu * get(call, INV_STD, channel));
        set(call, DBIAS, channel, sum_dy);
    }
    return KILN_OK;
}

kiln_status cpu_backward(const kiln_call *call) {
    const extent e = extent_of(call);
    const double total = total_count(call, COUNTS);
    for (int64_t index = 0; index < e.channels * e.positions; index++) {
        const int64_t channel = index / e.inner % e.channels;
        const double inv_std = get(call, INV_STD, channel);
        const double level = get(call, SUM_DY, channel) / total;
        const double slope = inv_std * inv_std * get(call, SUM_DY_XMU, channel) / total;
        set(call, DX, index,
            gain(call, channel) * (get(call, DY, index) - level - slope * centred(call, channel, index)));
    }
    return KILN_OK;
}
