/* One thread moves a loss scale: down after `hysteresis` overflows in a row, up after `growth_interval`
 * steps without one. */
#include "multi_tensor/numbers.cuh"

KERNEL(1) multi_tensor_loss_scale(const loss_scale_arguments args) {
    await_earlier_kernels();
    admit_later_kernels();
    if (*args.found_inf != 0) {
        *args.growth_tracker = 0;
        if (--*args.hysteresis_tracker <= 0) {
            const float shrunk = *args.scale * args.backoff_factor;
            *args.scale = fabsf(shrunk) < 0x1p-126f ? 0 : shrunk; /* Apex flushes subnormals */
        }
        return;
    }
    *args.hysteresis_tracker = args.hysteresis;
    if (++*args.growth_tracker == args.growth_interval) {
        const float grown = *args.scale * args.growth_factor;
        *args.growth_tracker = 0;
        if (is_finite(grown))
            *args.scale = grown;
    }
}
