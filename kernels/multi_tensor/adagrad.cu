/* g = grad + early_decay * param;  second += g^2;
 * param -= lr * (g / (sqrt(second) + eps) + late_decay * param). */
#include "multi_tensor/traverse.cuh"

struct adagrad : plain_rule {
    const settings &options;
    scalar lr;

    DEVICE adagrad(const settings &options, uint32_t) : options(options), lr(current<scalar>(options.lr)) {}

    DEVICE void operator()(elements &one) {
        const scalar grad = with_decay(one.grad, known<scalar>(options.early_decay), one.param);
        one.second += grad * grad;
        one.param -= lr * with_decay(grad / (root(one.second) + known<scalar>(options.eps)),
                                     known<scalar>(options.late_decay), one.param);
    }
};

RULE_KERNEL(multi_tensor_adagrad, adagrad)
