/* g = scale * grad + early_decay * param;  first = keep * first + gain * g, or g on the first step;
 * param -= lr * (first + late_decay * param), with g + keep * first in place of first for Nesterov's rule,
 * and g where there is no momentum. */
#include "multi_tensor/traverse.cuh"

struct sgd : plain_rule {
    const settings &options;
    scalar scale, lr;

    DEVICE sgd(const settings &options, uint32_t)
        : options(options), scale(current<scalar>(options.scale)), lr(current<scalar>(options.lr)) {}

    DEVICE void operator()(elements &one) {
        const scalar keep = known<scalar>(options.first.keep), gain = known<scalar>(options.first.gain);
        scalar update = with_decay(scale * one.grad, known<scalar>(options.early_decay), one.param);
        if constexpr (HAS<FIRST>) {
            /* The step follows the momentum as it is stored, as PyTorch's does. */
            one.first = as_stored<FIRST>(options.first_step ? update : keep * one.first + gain * update);
            update = options.nesterov ? update + keep * one.first : one.first;
        }
        one.param -= lr * with_decay(update, known<scalar>(options.late_decay), one.param);
    }
};

RULE_KERNEL(multi_tensor_sgd, sgd)
