/* The reference: each step as the definition gives it, in double. */
#include "batch_norm.h"

#include "common/cpu.h"

#include <math.h>

/* x as (outer, channels, inner), where a position counts through outer and inner. */
typedef struct extent {
    int64_t channels, positions, inner;
} extent;

static extent extent_of(const kiln_call *call) {
    const kiln_tensor *x = input_args_of(call).x;
    extent e = {channel_count(call), position_count(call), 1};
    for (int32_t axis = channel_axis(call) + 1; axis < x->ndim; axis++)
        e.inner *= x->shape[axis];
    return e;
}

static int64_t index_of(extent e, int64_t channel, int64_t position) {
    return (position / e.inner * e.channels + channel) * e.inner + position % e.inner;
}

kiln_status cpu_statistics(const kiln_call *call) {
    const statistics_args args = statistics_args_of(call);
    const extent e = extent_of(call);
    const double count = (double)max64(e.positions, 1);
    for (int64_t channel = 0; channel < e.channels; channel++) {
        double sum = 0, squares = 0;
        for (int64_t position = 0; position < e.positions; position++)
            sum += get_element(args.x, index_of(e, channel, position));
        for (int64_t position = 0; position < e.positions; position++) {
            const double distance = get_element(args.x, index_of(e, channel, position)) - sum / count;
            squares += distance * distance;
        }
        set_element(args.mean, channel, sum / count);
        set_element(args.var, channel, squares / count);
    }
    return KILN_OK;
}

static double total_count(const kiln_tensor *counts) {
    double total = 0;
    for (int64_t rank = 0; rank < counts->shape[0]; rank++)
        total += fmax(get_element(counts, rank), 0);
    return total;
}

kiln_status cpu_merge(const kiln_call *call) {
    const merge_args args = merge_args_of(call);
    const int64_t ranks = args.means->shape[0], channels = args.means->shape[1];
    const double total = total_count(args.counts);
    for (int64_t channel = 0; channel < channels; channel++) {
        double mean = 0, squares = 0;
        for (int64_t rank = 0, index = channel; rank < ranks; rank++, index += channels)
            if (get_element(args.counts, rank) > 0)
                mean += get_element(args.counts, rank) * get_element(args.means, index) / total;
        for (int64_t rank = 0, index = channel; rank < ranks; rank++, index += channels) {
            const double distance = get_element(args.means, index) - mean;
            if (get_element(args.counts, rank) > 0)
                squares +=
                    get_element(args.counts, rank) * (get_element(args.vars, index) + distance * distance);
        }
        set_element(args.mean, channel, mean);
        set_element(args.var, channel, total > 1 ? squares / (total - 1) : (double)NAN);
        set_element(args.inv_std, channel, 1 / sqrt(squares / fmax(total, 1) + args.eps));
    }
    return KILN_OK;
}

static double centred(const kiln_call *call, int64_t channel, int64_t index) {
    const normalized_args args = normalized_args_of(call);
    return get_element(args.x, index) - get_element(args.mean, channel);
}

static double gain(const kiln_call *call, int64_t channel) {
    const normalized_args args = normalized_args_of(call);
    return get_element(args.inv_std, channel) * (args.weight ? get_element(args.weight, channel) : 1);
}

static double before_relu(const kiln_call *call, extent e, int64_t index) {
    const affine_args args = affine_args_of(call);
    const int64_t channel = index / e.inner % e.channels;
    return centred(call, channel, index) * gain(call, channel) + get_element(args.bias, channel) +
           get_element(args.z, index);
}

kiln_status cpu_forward(const kiln_call *call) {
    const forward_args args = forward_args_of(call);
    const extent e = extent_of(call);
    for (int64_t index = 0; index < e.channels * e.positions; index++) {
        const double y = before_relu(call, e, index);
        set_element(args.y, index, args.relu && y <= 0 ? 0 : y);
    }
    return KILN_OK;
}

kiln_status cpu_relu_backward(const kiln_call *call) {
    const relu_backward_args args = relu_backward_args_of(call);
    const extent e = extent_of(call);
    for (int64_t index = 0; index < e.channels * e.positions; index++)
        set_element(args.dz, index, before_relu(call, e, index) <= 0 ? 0 : get_element(args.dy, index));
    return KILN_OK;
}

kiln_status cpu_reduce(const kiln_call *call) {
    const reduce_args args = reduce_args_of(call);
    const extent e = extent_of(call);
    for (int64_t channel = 0; channel < e.channels; channel++) {
        double sum_dy = 0, sum_dy_xmu = 0;
        for (int64_t position = 0; position < e.positions; position++) {
            const int64_t index = index_of(e, channel, position);
            const double dy = get_element(args.dy, index);
            sum_dy += dy;
            sum_dy_xmu += dy * centred(call, channel, index);
        }
        set_element(args.sum_dy, channel, sum_dy);
        set_element(args.sum_dy_xmu, channel, sum_dy_xmu);
        set_element(args.dweight, channel, sum_dy_xmu * get_element(args.inv_std, channel));
        set_element(args.dbias, channel, sum_dy);
    }
    return KILN_OK;
}

kiln_status cpu_backward(const kiln_call *call) {
    const backward_args args = backward_args_of(call);
    const extent e = extent_of(call);
    const double total = total_count(args.counts);
    for (int64_t index = 0; index < e.channels * e.positions; index++) {
        const int64_t channel = index / e.inner % e.channels;
        const double inv_std = get_element(args.inv_std, channel);
        const double mean_dy = get_element(args.sum_dy, channel) / total;
        const double scale = inv_std * inv_std * get_element(args.sum_dy_xmu, channel) / total;
        set_element(args.dx, index,
                    gain(call, channel) *
                        (get_element(args.dy, index) - mean_dy - scale * centred(call, channel, index)));
    }
    return KILN_OK;
}
