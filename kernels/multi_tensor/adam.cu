/* result = scale * grad;  param -= lr * (Adam's update for that gradient). */
#include "multi_tensor/averages.cuh"

struct adam : plain_rule {
    adam_moments moments;
    scalar scale, lr;

    DEVICE adam(const settings &options, uint32_t)
        : moments(options), scale(current<scalar>(options.scale)), lr(current<scalar>(options.lr)) {}

    DEVICE void operator()(elements &one) {
        one.result = scale * one.grad;
        one.param -= lr * moments.add(one, one.result);
    }
};

RULE_KERNEL(multi_tensor_adam, adam)
