/* g = scale * grad + early_decay * param;  first = keep * first + gain * g, or g on the first step;
 * param -= lr * (first + late_decay * param), with g + keep * first in place of first for Nesterov's rule,
 * and g where there is no momentum.
 * traverse.cuh has the constants, and says who owns which elements. */
#include "multi_tensor/traverse.cuh"

struct sgd : plain_rule {
    const settings &options;
    scalar scale, lr;

    DEVICE sgd(const settings &options, uint32_t)
        : options(options), scale(load_number<scalar>(options.scale)), lr(load_number<scalar>(options.lr)) {}

    DEVICE void operator()(elements &x) {
        const scalar keep = host_value<scalar>(options.first.keep),
                     gain = host_value<scalar>(options.first.gain);
        scalar update = with_decay(scale * x.grad, host_value<scalar>(options.early_decay), x.param);
        if constexpr (HAS<FIRST>) {
            /* The step follows the momentum as it is stored, as PyTorch's does. */
            x.first = as_stored<FIRST>(options.first_step ? update : keep * x.first + gain * update);
            update = options.nesterov ? update + keep * x.first : x.first;
        }
        x.param -= lr * with_decay(update, host_value<scalar>(options.late_decay), x.param);
    }
};

RULE_KERNEL(multi_tensor_sgd, sgd)
