/* The statistics of all ranks together. With n the sum of their counts:
 *     mean = sum count means / n      squares = sum count (vars + (means - mean)^2)
 * A thread owns a channel. There is so little to do that it is done in double. */
#include "batch_norm/channels.cuh"

KERNEL(MERGE_THREADS) batch_norm_merge(const merge_arguments a) {
    const uint32_t channel = blockIdx.x * MERGE_THREADS + threadIdx.x;
    if (channel >= a.channels)
        return;
    await_earlier_kernels();
    admit_later_kernels();
    double total = 0, mean = 0, squares = 0;
    for (int32_t rank = 0; rank < a.ranks; rank++) {
        const double count = channel_at<int32_t>(a.counts, rank);
        const double distance = (&channel_at(a.means, channel))[rank * a.means_rank] - mean;
        const double var = (&channel_at(a.vars, channel))[rank * a.vars_rank];
        if (count > 0) {
            const double fraction = count / (total + count);
            mean += distance * fraction;
            squares += count * var + distance * distance * total * fraction;
            total += count;
        }
    }
    channel_at(a.mean, channel) = (float)mean;
    channel_at(a.var, channel) = total > 1 ? (float)(squares / (total - 1)) : __uint_as_float(0x7fffffff);
    channel_at(a.inv_std, channel) = (float)(1 / sqrt(squares / fmax(total, 1.0) + a.eps));
}
