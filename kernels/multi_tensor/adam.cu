/* result = scale * grad;  param -= lr * (Adam's update for that gradient).
 * traverse.cuh has the constants, and says who owns which elements. */
#include "multi_tensor/averages.cuh"

struct adam : plain_rule {
    adam_moments moments;
    scalar scale, lr;

    DEVICE adam(const settings &options, uint32_t)
        : moments(options), scale(load_number<scalar>(options.scale)), lr(load_number<scalar>(options.lr)) {}

    DEVICE void operator()(elements &x) {
        x.result = scale * x.grad;
        x.param -= lr * moments.add(x, x.result);
    }
};

RULE_KERNEL(multi_tensor_adam, adam)
