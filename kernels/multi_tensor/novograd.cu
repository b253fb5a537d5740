/* With q the tensor's unbiased average norm plus eps, the update is either the average of
 * grad / q + early_decay * param, or (the average of grad) / q + late_decay * param.
 * traverse.cuh has the constants, and says who owns which elements. */
#include "multi_tensor/averages.cuh"

struct novograd : plain_rule {
    const settings &options;
    average first;
    scalar lr, early_divisor, late_divisor;

    DEVICE novograd(const settings &options, uint32_t item)
        : options(options), first(options, options.first), lr(load_number<scalar>(options.lr)) {
        const scalar q =
            entry(options.norms[0], item) * square_root(average(options, options.second).correction) +
            host_value<scalar>(options.eps);
        early_divisor = options.normalizes_early ? q : 1;
        late_divisor = options.normalizes_early ? 1 : q;
    }

    DEVICE void operator()(elements &x) {
        const scalar grad =
            with_decay(x.grad / early_divisor, host_value<scalar>(options.early_decay), x.param);
        x.param -= lr * with_decay(first.add(x.first, grad) / late_divisor,
                                   host_value<scalar>(options.late_decay), x.param);
    }
};

RULE_KERNEL(multi_tensor_novograd, novograd)
