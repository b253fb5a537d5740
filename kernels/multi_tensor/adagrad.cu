/* g = grad + early_decay * param;  second += g^2;
 * param -= lr * (g / (sqrt(second) + eps) + late_decay * param).
 * traverse.cuh has the constants, and says who owns which elements. */
#include "multi_tensor/traverse.cuh"

struct adagrad : plain_rule {
    const settings &options;
    scalar lr;

    DEVICE adagrad(const settings &options, uint32_t)
        : options(options), lr(load_number<scalar>(options.lr)) {}

    DEVICE void operator()(elements &x) {
        const scalar grad = with_decay(x.grad, host_value<scalar>(options.early_decay), x.param);
        x.second += grad * grad;
        x.param -= lr * with_decay(grad / (square_root(x.second) + host_value<scalar>(options.eps)),
                                   host_value<scalar>(options.late_decay), x.param);
    }
};

RULE_KERNEL(multi_tensor_adagrad, adagrad)
