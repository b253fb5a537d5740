/* With q the tensor's unbiased average norm plus eps, the update is either the average of
 * grad / q + early_decay * param, or (the average of grad) / q + late_decay * param. */
#include "multi_tensor/averages.cuh"

struct novograd : plain_rule {
    const settings &options;
    average first;
    scalar lr, early_divisor, late_divisor;

    DEVICE novograd(const settings &options, uint32_t item)
        : options(options), first(options, options.first), lr(current<scalar>(options.lr)) {
        const scalar q = entry(options.norms[0], item) * root(average(options, options.second).correction) +
                         known<scalar>(options.eps);
        early_divisor = options.normalizes_early ? q : 1;
        late_divisor = options.normalizes_early ? 1 : q;
    }

    DEVICE void operator()(elements &one) {
        const scalar grad =
            with_decay(one.grad / early_divisor, known<scalar>(options.early_decay), one.param);
        one.param -= lr * with_decay(first.add(one.first, grad) / late_divisor,
                                     known<scalar>(options.late_decay), one.param);
    }
};

RULE_KERNEL(multi_tensor_novograd, novograd)
