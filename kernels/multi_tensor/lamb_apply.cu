/* param -= lr * (norm of param / norm of the update) * update, which the list GRAD holds. The ratio is 1
 * unless the rule adapts and neither norm is 0.
 * traverse.cuh has the constants, and says who owns which elements. */
#include "multi_tensor/traverse.cuh"

struct lamb_apply : plain_rule {
    scalar rate;

    DEVICE lamb_apply(const settings &options, uint32_t item) : rate(load_number<scalar>(options.lr)) {
        const scalar param = entry(options.norms[0], item), update = entry(options.norms[1], item);
        if (options.adapts && param != 0 && update != 0)
            rate *= param / update;
    }

    DEVICE void operator()(elements &x) {
        x.param -= rate * x.grad;
    }
};

RULE_KERNEL(multi_tensor_lamb_apply, lamb_apply)
